//! The same work on Daphnis and on its peers. They take turns in each round, because a machine's speed drifts.

use std::collections::BTreeMap;

use anyhow::Result;
use daphnis_model::time::{MINUTE, SECOND};

use crate::{
    Options,
    rig::timed,
    row,
    trial::{Contender, Trial},
    witness::Window,
};

const LOADS: [u32; 3] = [90, 1200, 9000];
const BURST: u32 = 10_000;
/// The most that a scheduler holds is found to within this many runs a second.
const STEP: u32 = 3000;

/// Prints the median figure of each contender, with its ratio to River's. Returns the medians.
async fn compare(
    options: &Options,
    measure: &str,
    mut figure: impl AsyncFnMut(Contender, Option<i64>) -> Result<i64>,
) -> Result<BTreeMap<Contender, i64>> {
    let mut figures: BTreeMap<Contender, Vec<i64>> = BTreeMap::new();
    for _ in 0..options.rounds() {
        for contender in options.contenders() {
            let earlier = figures.entry(contender).or_default();
            earlier.push(figure(contender, earlier.last().copied()).await?);
        }
    }
    figures.values_mut().for_each(|figures| figures.sort_unstable());
    let medians: BTreeMap<_, _> = figures.iter().map(|(contender, all)| (*contender, all[all.len() / 2])).collect();
    for (contender, median) in &medians {
        let ratio = medians
            .get(&Contender::River)
            .map(|river| format!(", {:.2} times River's", *median as f64 / *river as f64));
        row(
            format!("{measure}: {contender}"),
            format!("{median}{}, of {:?}", ratio.unwrap_or_default(), figures[contender]),
        );
    }
    Ok(medians)
}

/// Returns each contender's windows of the last round, for the chart.
pub async fn lateness(options: &Options) -> Result<Vec<(String, Vec<Window>)>> {
    let loads = if options.loads.is_empty() { &LOADS[..if options.smoke { 1 } else { 3 }] } else { &options.loads };
    let mut curves: BTreeMap<Contender, BTreeMap<u32, Window>> = BTreeMap::new();
    for &load in loads {
        let p99 = async |contender, _| {
            let window = Trial::start(options, contender, load, SECOND).await?.watch(options.seconds(10)).await?;
            curves.entry(contender).or_default().insert(load, window);
            Ok(window.p99)
        };
        compare(options, &format!("p99 lateness at {load} a second, in ms"), p99).await?;
    }
    Ok(curves.into_iter().map(|(contender, curve)| (contender.to_string(), curve.into_values().collect())).collect())
}

pub async fn burst(options: &Options) -> Result<()> {
    let last_start = async |contender, _| Trial::start(options, contender, BURST, MINUTE).await?.watch_burst().await;
    compare(options, &format!("The last of {BURST} runs due at once, in ms"), last_start).await.map(drop)
}

pub async fn most(options: &Options) -> Result<()> {
    let search = async |contender, earlier: Option<i64>| {
        let given =
            options.contenders().iter().position(|other| *other == contender).and_then(|at| options.loads.get(at));
        let first = earlier.map(|load| load as u32).or(given.copied()).unwrap_or(5 * STEP);
        most_held(options, contender, first.max(STEP)).await.map(i64::from)
    };
    let medians = compare(options, "Most runs a second", search).await?;
    for (contender, most) in
        medians.into_iter().filter(|(contender, most)| *contender <= Contender::Postgres && *most > 0)
    {
        overload(options, contender, most as u32).await?;
    }
    Ok(())
}

/// Raises the load while it is held for a moment, and then lowers it until it is held for a minute.
async fn most_held(options: &Options, contender: Contender, mut load: u32) -> Result<u32> {
    let start = async |load| Trial::start(options, contender, load, SECOND).await;
    while start(load + STEP).await?.watch(10).await?.is_held() {
        load += STEP;
    }
    while load > 0 && !start(load).await?.watch(60).await?.is_held() {
        load = load.saturating_sub(STEP);
    }
    Ok(load)
}

async fn overload(options: &Options, contender: Contender, most: u32) -> Result<()> {
    const SECONDS: i64 = 20;
    let trial = Trial::start(options, contender, 2 * most, SECOND).await?;
    let rate = trial.watch(SECONDS).await?.started / SECONDS;
    row("  runs a second at twice its most", format!("{rate}, {}% of {most}", 100 * rate / i64::from(most)));
    if let Some(rig) = trial.rig() {
        let order = timed(rig.fleet.ok(&["disable", "j1"])).await?;
        row("  `disable` then; executors whose lease has lapsed", format!("{order:.0?}; {}", rig.lapsed_leases()));
    }
    Ok(())
}
