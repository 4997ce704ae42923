//! Lists all that a person should look at: channels that do not work, open alerts, and jobs in trouble.

use std::{cmp::Reverse, collections::BTreeSet};

use daphnis_engine::{alerts::Incident, eligibility::Fleet};
use daphnis_model::{
    alert::AlertEvent,
    api::ChannelRow,
    health::Health,
    name::Name,
    run::State,
    time::{DAY, WallTime},
};
use daphnis_service::Jobs;
use maud::{Markup, html};

use crate::{
    components::{
        attention::{Attention, Concern},
        parts,
    },
    pages::alerts,
    request::view::View,
    translations::preferences::grouped,
};

/// The card shows this many alerts, and half as many rows of each other kind.
const ROWS: usize = 6;

pub struct NeedsAttention<'a> {
    pub v: &'a View,
    pub jobs: &'a Jobs,
    pub fleet: &'a Fleet,
    pub attention: &'a Attention,
    pub incidents: &'a [Incident],
    pub channels: &'a [ChannelRow],
}

fn row(badge: Markup, subject: Markup, detail: &str, when: Markup) -> Markup {
    html! { tr { td { (badge) } td { (subject) } td.wide { span.clip title=(detail) { (detail) } } td.quiet { (when) } } }
}

impl NeedsAttention<'_> {
    pub fn draw(&self) -> Markup {
        let Self { v, attention, .. } = *self;
        // Alerts about unplaced jobs are left out, because the current state shows those jobs sooner than alerts do.
        let is_shown = |incident: &&Incident| {
            incident.resolved_at.is_none() && !incident.event.is_opt_in() && incident.event != AlertEvent::Unplaced
        };
        let mut open: Vec<&Incident> = self.incidents.iter().filter(is_shown).collect();
        open.sort_by_key(|incident| Reverse((incident.last_at, incident.id)));
        let alerted: BTreeSet<&Name> =
            open.iter().filter(|one| one.event.is_failure()).map(|one| &one.subject).collect();
        let unrepaired: Vec<_> = attention.unrepaired.iter().filter(|(job, _)| !alerted.contains(job)).collect();
        let (unplaced, channels) = (
            attention.troubles.jobs(Health::Unplaced),
            Vec::from_iter(self.channels.iter().filter_map(|one| self.channel(one))),
        );
        let total = channels.len() + open.len() + unplaced.len() + unrepaired.len();
        let rows: Vec<Markup> = (channels.into_iter().take(ROWS / 2))
            .chain(open.into_iter().take(ROWS).map(|incident| self.alert(incident)))
            .chain(unplaced.iter().take(ROWS / 2).map(|job| self.unplaced(job)))
            .chain(unrepaired.into_iter().take(ROWS / 2).map(|(job, runs)| self.unrepaired(job, *runs)))
            .collect();
        let more = match grouped((total - rows.len()) as u64) {
            count if total > rows.len() => say!(v, "{count} more", "另有 {count} 项"),
            _ => v.t("All alerts", "全部告警").into(),
        };
        let body = html! {
            @if rows.is_empty() {
                p.fine { (parts::badge(State::Succeeded, v.t("Nothing needs attention", "一切正常"))) }
            } @else { div.scroll { table.attention.stacks { tbody { @for row in rows { (row) } } } } }
        };
        parts::card(v.t("Needs attention", "需要关注"), html! { a href=(v.url("/alerts")) { (more) } }, body)
    }

    /// A dropped message is shown for a day, even if the channel works again.
    fn channel(&self, channel: &ChannelRow) -> Option<Markup> {
        let (v, now) = (self.v, daphnis_clock::wall());
        let dropped = channel.last_dropped.first().filter(|dropped| now - WallTime::from(dropped.at) < DAY);
        let (label, error) = match &channel.error {
            Some(error) => (v.t("Channel failing", "渠道故障"), error),
            None => (v.t("Message dropped", "消息已丢弃"), &dropped?.error),
        };
        let detail = format!("{} · {}", alerts::backlog(v, channel), v.message(error));
        let link = html! { a.name href=(v.url("/alerts#channels")) { (channel.name) } };
        let when = html! { @if let Some(dropped) = dropped { (v.ago(WallTime::from(dropped.at))) } };
        Some(row(parts::badge(State::Failed, label), link, &detail, when))
    }

    fn alert(&self, incident @ Incident { event, subject, .. }: &Incident) -> Markup {
        let (v, (label, sign)) = (self.v, self.v.event(*event));
        let prefs = if !event.is_about_job() { v.prefs.clone() } else { v.for_row(self.jobs, subject) };
        let link = alerts::subject(v, *event, subject, incident.run);
        let link = html! { (link) (alerts::drill_mark(v, incident.is_drill)) };
        row(parts::badge(sign, label), link, &prefs.phrase(&incident.detail), prefs.ago(incident.last_at))
    }

    fn unplaced(&self, name: &Name) -> Markup {
        let (v, reason) =
            (self.v, self.jobs.get(name).and_then(|job| self.fleet.why_none_is_eligible(&job.spec.placement)));
        let link = html! { a.name href=(v.job_url(name, "")) { (name) } };
        row(
            parts::badge(State::Missed, Concern::Unplaced.label(v)),
            link,
            &match reason {
                Some(_) => v.phrase(&reason),
                None => v.t("No executor can start it", "没有执行器能启动该作业").into(),
            },
            html! { (v.t("now", "当前")) },
        )
    }

    fn unrepaired(&self, name: &Name, runs: u64) -> Markup {
        let (v, is_failed) = (self.v, self.attention.troubles.health(name) == Health::Failed);
        let concern = if is_failed { Concern::Failed } else { Concern::Unrepaired };
        let link = html! { a.name href=(v.job_url(name, "/runs?state=unrepaired")) { (name) } };
        row(
            parts::badge(concern.sign(), concern.label(v)),
            link,
            &v.count(runs, "unrepaired run", "次运行未修复"),
            html! {},
        )
    }
}
