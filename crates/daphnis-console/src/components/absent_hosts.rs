//! Shows the hosts that are not connected, although an `each_executor` job still has a shard for them.

use std::collections::BTreeMap;

use daphnis_model::{access::Role, api::ExecutorRow, name::Name};
use daphnis_service::Jobs;
use maud::{Markup, html};

use crate::{
    components::{followers, parts},
    request::view::View,
    translations::preferences::Preferences,
};

/// Returns the jobs that expect each absent host. A drained host has a row of its own, and nothing expects it.
pub fn find<'a>(jobs: &'a Jobs, executors: &[ExecutorRow]) -> BTreeMap<&'a Name, Vec<&'a Name>> {
    let mut absent: BTreeMap<&Name, Vec<&Name>> = BTreeMap::new();
    for job in jobs.values() {
        job.control.current.roster.hosts().for_each(|host| absent.entry(host).or_default().push(&job.name));
    }
    executors.iter().for_each(|row| drop(absent.remove(&row.name)));
    absent
}

/// Says what follows for `jobs` once their host is drained or declared dead.
pub fn effect(prefs: &Preferences, jobs: &[&Name]) -> String {
    let names = followers::list(prefs, jobs.iter());
    say!(
        prefs,
        "It is not connected. These jobs will no longer have a shard for it: {names}",
        "它当前未连接。以下作业将不再为它保留分片：{names}"
    )
}

/// Draws a card with the orders that end the wait for each host. The result is empty if no host is absent.
pub fn draw(v: &View, absent: &BTreeMap<&Name, Vec<&Name>>) -> Markup {
    if absent.is_empty() {
        return html! {};
    }
    let rows = html! {
        @for (host, jobs) in absent {
            tr {
                td { a.name href=(v.executor_url(host)) { (host) } }
                td.wide { (followers::list(v, jobs.iter())) }
                td { div.actions {
                    @if v.may(Role::Operator) {
                        (parts::ask(&format!("{}/drain", v.executor_url(host)), "small", "", v.t("Drain", "排空")))
                    }
                    (parts::declare_dead_button(v, host, "small"))
                } }
            }
        }
    };
    let body = html! {
        p #absent .fine.quiet { (parts::prose(v.t(
            "An `each_executor` job misses its shard on such a host until the host is back, drained or declared dead.",
            "在这些主机恢复、被排空或被宣告宕机之前，`each_executor` 作业在其上的分片都会记为错过。",
        ))) }
        (parts::table(&[v.t("Executor", "执行器"), v.t("Expected by", "相关作业"), ""], rows))
    };
    parts::card(v.t("Absent hosts", "缺席的主机"), html! {}, body)
}
