//! These charts show outcomes and lateness over time. Lengths are percentages, so text keeps its size at any width.

use std::collections::BTreeMap;

use daphnis_model::time::{DAY, HOUR, MINUTE, Millis, SECOND, WallTime};
use daphnis_service::Activity;
use maud::{Markup, html};

use crate::{
    components::parts::card,
    translations::preferences::{Preferences, grouped},
};

pub struct Chart<'a> {
    pub prefs: &'a Preferences,
    pub from: WallTime,
    pub step: Millis,
    pub steps: i64,
    pub activity: &'a BTreeMap<i64, Activity>,
}

pub fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

/// Returns the smallest round number that is at least `most` and whose half is also round.
fn ceiling(most: u64) -> u64 {
    let candidates = (0..18).flat_map(|power| [2, 4, 6, 8, 10].map(|digit| digit * 10_u64.pow(power)));
    candidates.into_iter().find(|top| *top >= most).unwrap_or(most)
}

impl Chart<'_> {
    pub fn outcomes(&self) -> Markup {
        let prefs = self.prefs;
        let stack = |step: &Activity| {
            [
                ("troubled", prefs.t("failed or missed", "失败或错过"), step.troubled),
                ("other", prefs.t("stopped or skipped", "停止或跳过"), step.other),
                ("succeeded", prefs.t("succeeded", "成功"), step.succeeded),
            ]
        };
        let top = ceiling(self.shown().map(|(_, step)| step.troubled + step.other + step.succeeded).max().unwrap_or(0));
        let bars = self.shown().map(|(index, step)| {
            let tip = stack(step).map(|(_, label, count)| format!("{} {label}", grouped(count))).join("\n");
            let mut below = 0.0;
            let rects = stack(step).into_iter().filter(|(.., count)| *count > 0).map(|(class, _, count)| {
                // A bar has a minimum height, so that one failure among thousands is still visible.
                let height = (count as f64 / top as f64).max(0.025).min(1.0 - below);
                below += height;
                self.bar(class, index, below, height)
            });
            self.column(index, &tip, html! { @for rect in rects { (rect) } })
        });
        let total = |kind: usize| self.shown().map(|(_, step)| stack(step)[kind].2).sum::<u64>();
        let legend = html! {
            @for (kind, (class, label, _)) in stack(&Activity::default()).into_iter().enumerate().rev() {
                (key(class, &grouped(total(kind)), label))
            }
        };
        let title = prefs.t("Shard outcomes", "分片结果");
        self.figure(title, [grouped(top), grouped(top / 2)], html! { @for bar in bars { (bar) } }, legend)
    }

    pub fn lateness(&self) -> Markup {
        let prefs = self.prefs;
        let started = || self.shown().filter(|(_, step)| step.starts > 0);
        let mean = |total: Millis, starts: u64| total / starts.max(1) as Millis;
        let worst = started().map(|(_, step)| step.worst_lateness).max().unwrap_or(0);
        let unit = [HOUR, MINUTE, SECOND].into_iter().find(|unit| worst > *unit).unwrap_or(1);
        let top = ceiling((worst.max(0) as u64).div_ceil(unit as u64)) as Millis * unit;
        let (mean_label, worst_label) = (prefs.t("on average", "平均"), prefs.t("at worst", "最差"));
        let bars = started().map(|(index, step)| {
            let (mean, worst) = (mean(step.total_lateness, step.starts), step.worst_lateness);
            let tip = format!("{} {mean_label}\n{} {worst_label}", prefs.length(mean), prefs.length(worst));
            let bar = |class, late: Millis| {
                let height = (late as f64 / top as f64).max(0.01);
                self.bar(class, index, height, height)
            };
            self.column(index, &tip, html! { (bar("worst", worst)) (bar("mean", mean)) })
        });
        let overall =
            mean(started().map(|(_, step)| step.total_lateness).sum(), started().map(|(_, step)| step.starts).sum());
        let legend = html! {
            (key("mean", &prefs.length(overall), mean_label))
            (key("worst", &prefs.length(worst), worst_label))
        };
        let title = prefs.t("Lateness of scheduled starts", "定时启动延迟");
        self.figure(title, [prefs.length(top), prefs.length(top / 2)], html! { @for bar in bars { (bar) } }, legend)
    }

    fn shown(&self) -> impl Iterator<Item = (i64, &Activity)> {
        self.activity.range(..self.steps).map(|(index, step)| (*index, step))
    }

    fn across(&self, steps: f64) -> String {
        percent(steps / self.steps as f64)
    }

    fn bar(&self, class: &str, index: i64, top: f64, height: f64) -> Markup {
        html! {
            rect class=(class) x=(self.across(index as f64 + 0.12)) width=(self.across(0.76))
                y=(percent(1.0 - top)) height=(percent(height)) {}
        }
    }

    fn column(&self, index: i64, tip: &str, bars: Markup) -> Markup {
        html! {
            g {
                title { (self.prefs.format(self.from + index * self.step, "%m-%d %H:%M")) "\n" (tip) }
                rect.column x=(self.across(index as f64)) width=(self.across(1.0)) height="100%" {}
                (bars)
            }
        }
    }

    fn figure(&self, title: &str, [top, half]: [String; 2], bars: Markup, legend: Markup) -> Markup {
        let format = if self.step * self.steps > DAY { "%m-%d" } else { "%H:%M" };
        let body = html! {
            figure.chart {
                svg role="img" aria-label=(title) {
                    @for (y, label) in [("0%", &*top), ("50%", &*half), ("100%", "0")] {
                        line x2="100%" y1=(y) y2=(y) {}
                        text x="-8" y=(y) dy="4" text-anchor="end" { (label) }
                    }
                    @for index in (0..4).map(|quarter| quarter * self.steps / 4) {
                        text x=(self.across(index as f64)) y="100%" dy="18" {
                            (self.prefs.format(self.from + index * self.step, format))
                        }
                    }
                    text x="100%" y="100%" dy="18" text-anchor="end" { (self.prefs.t("now", "现在")) }
                    @if bars.0.is_empty() {
                        text x="50%" y="32%" text-anchor="middle" {
                            (self.prefs.t("Nothing in this period", "该时段内没有数据"))
                        }
                    }
                    (bars)
                }
                figcaption { (legend) }
            }
        };
        card(title, html! {}, body)
    }
}

fn key(class: &str, value: &str, label: &str) -> Markup {
    html! {
        span { svg aria-hidden="true" { rect class=(class) width="10" height="10" rx="2" {} } b { (value) } (label) }
    }
}
