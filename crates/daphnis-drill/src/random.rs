//! A seeded mix of faults that overlap. The seed fixes the choices; timing is the machine's.

use std::time::{Duration, Instant};

use anyhow::Result;
use daphnis_sandbox::{LinkState, process, process::Signal, wait_for};
use fastrand::Rng;

use crate::rig::{Rig, mend};

/// What a fault does, and so what ends it.
#[derive(Clone, PartialEq)]
enum Trouble {
    /// Its supervisor mends it.
    Crash(String),
    Freeze(String, u32),
    Host(String),
    Links(String),
    Server,
    ZooKeeper,
}

impl Trouble {
    fn victim(&self) -> Option<&String> {
        match self {
            Self::Crash(name) | Self::Freeze(name, _) | Self::Host(name) | Self::Links(name) => Some(name),
            Self::Server | Self::ZooKeeper => None,
        }
    }
}

pub async fn act(rig: &mut Rig<'_>) -> Result<()> {
    let mut rng = Rng::with_seed(rig.options.seed);
    let end = Instant::now() + rig.options.duration;
    let mut troubles: Vec<(Instant, Trouble)> = Vec::new();
    while Instant::now() < end {
        for (_, trouble) in troubles.extract_if(.., |(until, _)| *until <= Instant::now()).collect::<Vec<_>>() {
            heal(rig, trouble).await?;
        }
        // Lengths around the session timeout are where leases are decided.
        let length = rig.finding.session_timeout.duration().mul_f64(rng.f64() * 1.5);
        let (kind, name, server) = (rng.u8(..40), rng.choice(rig.fleet.names()).unwrap_or_default(), rng.usize(..3));
        let is_spared = troubles.iter().any(|(_, trouble)| match kind {
            0..35 => trouble.victim() == Some(&name),
            35 => *trouble == Trouble::Server,
            _ => *trouble == Trouble::ZooKeeper,
        });
        let trouble = match kind {
            _ if is_spared => None,
            0..35 => harm_executor(rig, kind, name)?,
            35 => {
                rig.mark("the server is killed".into(), &[]);
                rig.fleet.kill_server();
                Some(Trouble::Server)
            }
            _ => harm_zookeeper(rig, kind, server),
        };
        let pause = Duration::from_millis(rng.u64(100..1500));
        if let Some(trouble) = trouble {
            troubles.push((
                Instant::now() + if matches!(trouble, Trouble::Crash(_)) { length / 4 } else { length },
                trouble,
            ));
            tokio::time::sleep(pause).await;
        } else {
            tokio::time::sleep(pause / 10).await;
        }
    }
    rig.finding.note("the faults end".into());
    for (_, trouble) in troubles {
        heal(rig, trouble).await?;
    }
    wait_for("the server", async || rig.fleet.listed().await.ok()).await.map(drop)
}

fn harm_executor(rig: &mut Rig<'_>, kind: u8, name: String) -> Result<Option<Trouble>> {
    let Some(pid) = rig.fleet.executor_pid(&name) else { return Ok(None) };
    let mut mark = |fault: String| _ = rig.mark(fault, &[&name]);
    Ok(Some(match kind {
        0..9 => {
            mark(format!("kill -9 of {name}"));
            process::send(pid, Signal::SIGKILL);
            Trouble::Crash(name)
        }
        9..14 => {
            mark(format!("{name} is frozen"));
            process::send(pid, Signal::SIGSTOP);
            Trouble::Freeze(name, pid)
        }
        14..18 => {
            mark(format!("the host of {name} dies"));
            rig.fleet.kill_host(&name)?;
            Trouble::Host(name)
        }
        18..20 => {
            mark(format!("kill -9 of the supervisor of {name}"));
            rig.fleet.supervisor(&name)?.signal(Signal::SIGKILL);
            Trouble::Host(name)
        }
        20..24 => {
            mark(format!("SIGTERM to {name}"));
            rig.fleet.supervisor(&name)?.signal(Signal::SIGTERM);
            Trouble::Host(name)
        }
        24..30 => {
            mark(format!("{name} is cut off"));
            rig.fleet.set_links(&name, LinkState::Cut);
            Trouble::Links(name)
        }
        _ => {
            mark(format!("replies to {name} are being lost"));
            rig.fleet.set_links(&name, LinkState::LosingReplies { about: "/shards/", every: 3 });
            Trouble::Links(name)
        }
    }))
}

fn harm_zookeeper(rig: &mut Rig<'_>, kind: u8, server: usize) -> Option<Trouble> {
    let (names, ensemble) = (rig.fleet.names(), rig.ensemble.as_deref_mut()?);
    let fault = match kind {
        36 | 37 => {
            ensemble.kill(server);
            "is killed"
        }
        38 => {
            ensemble.set_frozen(server, true);
            "hangs"
        }
        _ => {
            ensemble.set_isolated(server, true);
            "is cut off from the others"
        }
    };
    rig.mark(format!("ZooKeeper server {} {fault}", server + 1), &names.iter().map(String::as_str).collect::<Vec<_>>());
    Some(Trouble::ZooKeeper)
}

async fn heal(rig: &mut Rig<'_>, trouble: Trouble) -> Result<()> {
    match trouble {
        Trouble::Crash(_) => {}
        // Its supervisor may have replaced it, and its id may be another's by now.
        Trouble::Freeze(name, pid) => rig
            .fleet
            .executor_pid(&name)
            .filter(|now| *now == pid)
            .into_iter()
            .for_each(|pid| process::send(pid, Signal::SIGCONT)),
        Trouble::Host(name) => rig.fleet.relaunch(&name).await?,
        Trouble::Links(name) => rig.fleet.set_links(&name, LinkState::Open),
        Trouble::Server => rig.fleet.launch_server(&[])?,
        Trouble::ZooKeeper => rig.ensemble.as_deref_mut().map_or(Ok(()), mend)?,
    }
    Ok(())
}
