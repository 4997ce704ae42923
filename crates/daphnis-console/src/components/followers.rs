//! Names the jobs that follow a run which a person orders, both before and after the order.

use daphnis_engine::chain::Graph;
use daphnis_model::{api::Follower, name::Name};
use maud::{Markup, html};

use crate::{components::parts, request::fields::Fields, translations::preferences::Preferences};

/// This is the name of the tick that keeps the jobs below from starting.
pub const NO_DOWNSTREAM: &str = "no_downstream";
/// A list names this many jobs, and counts the rest.
const NAMED: usize = 12;

pub fn list(prefs: &Preferences, names: impl ExactSizeIterator<Item = impl ToString>) -> String {
    let more = names.len().saturating_sub(NAMED);
    let named = names.take(NAMED).map(|name| name.to_string()).collect::<Vec<_>>().join(prefs.t(", ", "、"));
    if more > 0 { say!(prefs, "{named} and {more} more", "{named} 及另外 {more} 个") } else { named }
}

/// Draws the tick and the jobs that it is about. The result is empty if no job comes after this one.
pub fn choice(prefs: &Preferences, graph: &Graph, job: &Name, fields: &Fields) -> Markup {
    let below = graph.descendants(job);
    let label = prefs.t("Do not start the jobs that come after it", "不启动下游作业");
    html! {
        @if !below.is_empty() {
            @let names = list(prefs, below.iter());
            div.field {
                (parts::tick(NO_DOWNSTREAM, label, fields.has(NO_DOWNSTREAM)))
                small { (say!(
                    prefs,
                    "Otherwise these follow once all its shards have succeeded: {names}",
                    "否则其全部分片成功后，将依次启动：{names}"
                )) }
            }
        }
    }
}

/// Describes the jobs that the service expects to follow, with whatever may hold each of them back.
pub fn describe(prefs: &Preferences, followers: &[Follower]) -> Option<String> {
    let described = followers.iter().map(|Follower { job, enabled, waits_for }| {
        let others = list(prefs, waits_for.iter());
        match (enabled, waits_for.is_empty()) {
            (false, _) => say!(prefs, "{job} (disabled, so skipped)", "{job}（已禁用，将跳过）"),
            (true, false) => say!(prefs, "{job} (which also needs {others})", "{job}（还需要 {others}）"),
            (true, true) => job.to_string(),
        }
    });
    let names = list(prefs, described);
    (!followers.is_empty()).then(|| say!(prefs, "These jobs follow: {names}.", "随后运行的作业：{names}。"))
}
