//! Operators, who define random jobs and give random orders.

use daphnis_engine::plan::{apply, apply::Deletion, why, why::Present};
use daphnis_model::{api::Apply, job::JobSpec, level::Level, name::Name, pause::Pause, time::SECOND};
use serde_json::{Value, json};

use crate::{
    checker::Promise,
    machine::ZONES,
    world::{Mix, World},
};

pub const JOBS: [&str; 3] = ["a", "b", "c"];

impl World {
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// Returns one of `choices` half of the time, and null otherwise.
    fn maybe(&mut self, choices: &[Value]) -> Value {
        choices.get(self.rng.usize(..choices.len() * 2)).cloned().unwrap_or_default()
    }

    fn random_spec(&mut self, name: &str) -> Option<JobSpec> {
        let stages: Vec<_> =
            (0..self.pick(&[0, 0, 2, 3])).map(|stage| json!({"name": format!("s{stage}"), "command": "x"})).collect();
        let zone = self.pick(&ZONES[..self.hosts.len().min(2)]);
        let after = [json!(["a"]), json!({"any": ["a", "b"]}), json!({"all": ["a", "b"], "within": "3s"})];
        let spec = json!({
            "schedule": self.pick(&[json!("@every 1s"), json!("@every 2s"), json!("*/5 * * * * ?"), Value::Null]),
            "shards": self.pick(&[json!(1), json!(2), json!(3), json!(4), json!("each_executor")]),
            "command": stages.is_empty().then_some("x"),
            "stages": stages,
            "after": match name {
                "c" => self.maybe(&after),
                // With a link from `c` to `a`, some applies would make a cycle.
                _ => self.maybe(&[json!([if name == "a" { "c" } else { "a" }])]).as_array().filter(|_| self.rng.bool()).cloned().into(),
            },
            "timeout": self.maybe(&[json!("2s")]),
            "retry": self.maybe(&[json!({"times": 2, "backoff": "300ms"})]),
            "failover": self.maybe(&[json!(false)]).as_bool().filter(|_| self.rng.bool()),
            "max_failovers": self.maybe(&[json!(0), json!(1), json!(9)]),
            "outage_tolerance": match self.mix {
                Mix::Outages => self.pick(&[json!("12s"), json!("20s"), json!("40s")]),
                _ => self.maybe(&[json!("0s"), json!("12s"), json!("20s")]),
            },
            "overlap": self.maybe(&[json!("queue"), json!("replace")]),
            "catch_up": self.maybe(&[json!("all")]),
            "max_lateness": self.maybe(&[json!("3s"), json!("20s")]),
            "jitter": self.maybe(&[json!("700ms"), json!("3s")]).as_str().filter(|_| self.rng.bool()),
            "blackout": self.pick(&[json!([]), json!([]), json!([{"times": "00:00:10..00:00:20"}])]),
            "placement": self.pick(&[json!({}), json!({"load": 3}), json!({"require": {"zone": zone}}), json!({"prefer": {"zone": zone}})]),
            "hooks": {"post_force_stop": self.maybe(&[json!("x")])},
        });
        let spec = serde_json::from_value(spec).ok()?;
        if self.mix == Mix::Shapes { self.reshape(name, &spec) } else { Some(spec) }
    }

    /// Applies one job, together with any job that it comes after and that is missing.
    pub fn define_job(&mut self) {
        if self.mix == Mix::Chain {
            return self.define_chain();
        }
        let (existing, mut request) = (self.jobs(), Apply::default());
        let mut wanted = vec![self.pick(&JOBS).to_owned()];
        while let Some(name) = wanted.pop() {
            let (Ok(name), Some(mut spec)) = (name.parse::<Name>(), self.random_spec(&name)) else {
                return self
                    .checker
                    .expect(Promise::Heals, false, || "the simulator made a job that is not valid".into());
            };
            // A default that the fleet cannot handle yet is simply not in force. Anything else is refused.
            if !self.raise_level(spec.wanted_level()) {
                spec.outage_tolerance = None;
            }
            if !spec.faults(&name).is_empty() {
                wanted.push(name.to_string());
                continue;
            }
            let is_missing =
                |other: &&Name| !request.jobs.contains_key(*other) && existing.iter().all(|job| job.name != **other);
            wanted.extend(spec.after.iter().flat_map(|after| &after.jobs).filter(is_missing).map(Name::to_string));
            request.jobs.insert(name, spec);
        }
        self.apply(request, &Deletion::Pruned);
    }

    fn order_job(&mut self) -> Option<()> {
        let jobs = self.jobs();
        let job = self.rng.choice(jobs)?;
        let (uid, shards) = (job.control.uid, self.pick(&[vec![], vec![], vec![0], vec![1, 2]]));
        // A chain gets mostly repairs, because little of it would run if it were stopped and disabled as often.
        let is_repair = self.mix == Mix::Chain && job.control.current.enabled && self.rng.u8(..4) > 0;
        let choice = if self.mix == Mix::Chain && !job.control.current.enabled { 8 } else { self.rng.u8(..15) };
        match if is_repair { self.pick(&[11, 13, 13]) } else { choice } {
            0..3 => self.trigger(&job, &shards)?,
            3..6 => self.stop(&job, None, &shards)?,
            6 | 7 => {
                let run = Some(self.rng.choice(self.checker.open_runs(uid))?);
                self.stop(&job, run, &shards)?;
            }
            8 | 9 => self.edit(&job, |edit| apply::switch(edit, !job.control.current.enabled, &[])),
            10 if self.mix != Mix::Chain => self.apply(
                Apply::default(),
                &if shards == [0] { Deletion::All } else { Deletion::Named([job.name].into()) },
            ),
            10 | 11 => self.backfill(&job)?,
            12 => {
                let (fleet, snapshot, last_run) =
                    (&self.fleet(), &self.snapshot(&job), self.checker.past_runs(uid).pop());
                let (namespace, last_run) = (&Name::default_namespace(), last_run.as_ref().map(|run| (run, None)));
                let findings = why::now(Present {
                    job: &job,
                    namespace,
                    fleet,
                    snapshot,
                    graph: &self.graph(),
                    pools: &crate::shapes::pools(),
                    tickets: &[],
                    lagging: None,
                    last_run,
                    old_processes: None,
                    now: self.now,
                });
                self.checker
                    .expect(Promise::Heals, !findings.is_empty(), || format!("`why` says nothing of {}", job.name));
            }
            _ => self.rerun(&job, &shards)?,
        }
        Some(())
    }

    /// Half of the pauses are of one job, and the others of all.
    fn toggle_pause(&mut self) {
        let job = Some(self.pick(&JOBS)).filter(|_| self.rng.bool()).and_then(|name| name.parse::<Name>().ok());
        let selector = job.as_ref().and_then(|_| "no=job".parse().ok()).unwrap_or_default();
        let pause =
            Pause { selector, kept: job.into_iter().collect(), reason: String::new(), by: String::new(), at: self.now };
        // A fleet that is paused for half of the time would run too little to show other faults.
        let pause = Some(pause).filter(|_| self.rng.u8(..3) == 0);
        if pause.is_none() || self.raise_level(Level::PAUSES) {
            self.order_fleet(|orders| orders.pauses = Vec::from_iter(pause.filter(|_| orders.pauses.is_empty())));
        }
    }

    pub fn next_order(&mut self) {
        if !self.is_troubled {
            return;
        }
        self.totals.orders += 1;
        let host = self.rng.usize(..self.hosts.len());
        let (name, member) = (self.hosts[host].name.clone(), self.hosts[host].session.clone());
        match self.rng.u8(..20) {
            0..4 => self.define_job(),
            4 if self.mix != Mix::Chain => self.order_fleet(|orders| {
                if !orders.drained.remove(&name) {
                    orders.drained.insert(name);
                }
            }),
            5 => self.order_fleet(|orders| orders.restart.extend(member.map(|(member, _)| member))),
            6 => self.order_fleet(|orders| orders.rebalances += 1),
            7 if self.mix != Mix::Chain => self.toggle_pause(),
            _ => _ = self.order_job(),
        }
        self.within(if self.mix == Mix::Chain { SECOND } else { 3 * SECOND }, Self::next_order);
    }
}
