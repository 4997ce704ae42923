//! Puts alerts into words, in the language of a channel.

use daphnis_engine::alerts::{Incident, News};
use daphnis_model::{
    alert::{AlertEvent, Channel, Language},
    chinese::Chinese,
    count,
    english::English,
    name::Name,
};

use crate::alerts::notice::Report;

#[derive(Clone, Copy)]
pub struct Wording {
    is_chinese: bool,
}

/// Formats a sentence in the channel's language.
macro_rules! say {
    ($wording:expr, $english:literal, $chinese:literal) => {
        if $wording.is_chinese { format!($chinese) } else { format!($english) }
    };
}

/// Returns the words for the trouble and for its end, first in English and then in Chinese.
fn verbs(event: AlertEvent) -> [(&'static str, &'static str); 2] {
    let of_run = |english, chinese| [(english, "has succeeded again"), (chinese, "已再次成功")];
    match event {
        AlertEvent::Failed => of_run("failed", "失败"),
        AlertEvent::TimedOut => of_run("timed out", "超时"),
        AlertEvent::Lost => of_run("was lost with its executor", "随执行器丢失"),
        AlertEvent::Missed => of_run("missed a run", "错过了一次运行"),
        AlertEvent::Skipped => of_run("skipped a run", "跳过了一次运行"),
        AlertEvent::Output => [("wrote output", ""), ("有输出", "")],
        AlertEvent::Slow => [("is slow", "is no longer running slow"), ("运行过久", "不再运行过久")],
        AlertEvent::Overdue => [("is overdue", "is no longer overdue"), ("逾期未完成", "不再逾期")],
        AlertEvent::Unplaced => {
            [("has no eligible executor", "has an executor again"), ("没有合适的执行器", "已有可用的执行器")]
        }
        AlertEvent::Unkillable => [("cannot be killed", "has ended at last"), ("无法终止", "终于结束")],
        AlertEvent::Raised => [("raised an alarm", ""), ("上报了告警", "")],
        AlertEvent::ExecutorLost => [("was lost", "is back"), ("失联", "已恢复连接")],
        AlertEvent::HistoryGap => {
            [("has a gap in its history", "has handed in what it held"), ("的历史记录有缺口", "已补交暂存的记录")]
        }
        AlertEvent::CannotStart => [
            ("cannot start on one or more executors", "is tried on every executor again"),
            ("无法在一个或多个执行器上启动", "已重新在所有执行器上尝试"),
        ],
        AlertEvent::ExecutorUnhealthy => [("is unhealthy", "is healthy again"), ("异常", "已恢复正常")],
        AlertEvent::CertificateExpiring => {
            [("has a certificate that expires", "has a renewed certificate"), ("的证书即将过期", "的证书已续期")]
        }
        AlertEvent::StoreWentBack => {
            [("has gone back in time in ZooKeeper", "is restored"), ("在 ZooKeeper 中的数据已回退", "已恢复")]
        }
        AlertEvent::DatabaseWentBack => [("has a database from a backup", ""), ("的数据库来自备份", "")],
        AlertEvent::CrashLoop => [("keeps crashing", "stays up again"), ("反复崩溃", "已恢复稳定")],
    }
}

impl Wording {
    pub fn of(channel: &Channel) -> Self {
        Self { is_chinese: channel.language == Some(Language::Chinese) }
    }

    pub fn title(self, namespace: &Name, reports: &[&Report<'_>]) -> String {
        let resolved = reports.iter().filter(|report| report.news == News::Resolved).count() as u64;
        let alerts = |number| if self.is_chinese { format!("{number} 条告警") } else { count(number, "alert") };
        let (firing, over) = (alerts(reports.len() as u64 - resolved), alerts(resolved));
        let headline = match reports {
            [only] => self.headline(only.incident, only.news),
            _ if resolved == 0 => firing,
            _ if resolved == reports.len() as u64 => say!(self, "{over} over", "{over}已恢复"),
            _ => say!(self, "{firing}, and {resolved} over", "{firing}，另有 {resolved} 条已恢复"),
        };
        let is_drill = reports.len() > 1 && reports.iter().all(|report| report.incident.is_drill);
        let headline = if is_drill { say!(self, "[drill] {headline}", "[演练] {headline}") } else { headline };
        say!(self, "Daphnis, {namespace}: {headline}", "Daphnis，{namespace}：{headline}")
    }

    pub fn more(self, more: usize) -> String {
        say!(self, "And {more} more.", "另有 {more} 条。")
    }

    /// Returns the title and the text of a test message.
    pub fn test(self, namespace: &Name, channel: &Name) -> (String, String) {
        let title = say!(self, "Daphnis, {namespace}: a test", "Daphnis，{namespace}：测试");
        (title, say!(self, "The channel {channel} works.", "通知渠道 {channel} 工作正常。"))
    }

    fn phrase(self, value: &(impl English + Chinese)) -> String {
        if self.is_chinese { value.chinese() } else { value.english() }.to_string()
    }

    fn headline(self, Incident { event, subject, closure, is_drill, .. }: &Incident, news: News) -> String {
        let (trouble, recovery) = verbs(*event)[usize::from(self.is_chinese)];
        let kind = match event {
            AlertEvent::StoreWentBack | AlertEvent::DatabaseWentBack => say!(self, "namespace ", "命名空间 "),
            _ if event.is_about_executor() => say!(self, "executor ", "执行器 "),
            _ => String::new(),
        };
        let kind = if *is_drill { say!(self, "[drill] {kind}", "[演练] {kind}") } else { kind };
        match news {
            News::Firing => format!("{kind}{subject} {trouble}"),
            News::Passed => {
                say!(self, "{kind}{subject} {trouble}, and {recovery}", "{kind}{subject} {trouble}，随后{recovery}")
            }
            News::Resolved if let Some(closure) = closure => {
                say!(
                    self,
                    "the alert that {kind}{subject} {trouble} is closed: {closure}",
                    "“{kind}{subject} {trouble}”的告警已关闭"
                )
            }
            News::Resolved => format!("{kind}{subject} {recovery}"),
        }
    }

    /// The shards of one run count as one time.
    fn times(self, Incident { times, runs, .. }: &Incident) -> String {
        match (runs, times) {
            (_, ..=1) => String::new(),
            (1, _) => {
                say!(self, " (1 run, {times} shards, the latest below)", "（1 次运行，{times} 个分片，以下为最近一个）")
            }
            (2.., _) => say!(self, " ({runs} runs, the latest below)", "（{runs} 次运行，以下为最近一次）"),
            (0, _) => say!(self, " ({times} times, the latest below)", "（{times} 次，以下为最近一次）"),
        }
    }

    pub fn line(self, Report { incident, news, unrepaired, .. }: &Report<'_>, log: Option<&str>) -> String {
        let (headline, times, event) = (self.headline(incident, *news), self.times(incident), incident.event);
        let run = incident.run.map(|run| say!(self, "run {run}, ", "运行 {run}，")).unwrap_or_default();
        let (detail, trouble) = (format!("\n  {run}{}", self.phrase(&incident.detail)), verbs(event)[1].0);
        let mut line = match news {
            News::Resolved if event != AlertEvent::HistoryGap && !incident.has_unreported_runs() => {
                say!(self, "[resolved] {headline}.", "[已恢复] {headline}。")
            }
            News::Resolved => {
                say!(
                    self,
                    "[resolved] {headline}. Until then: {event}{times}.{detail}",
                    "[已恢复] {headline}。此前：{trouble}{times}。{detail}"
                )
            }
            _ => say!(self, "[{event}] {headline}{times}.{detail}", "[告警] {headline}{times}。{detail}"),
        };
        if unrepaired.count > 0 {
            let runs = self.phrase(unrepaired);
            line += &say!(self, "\n  It still has {runs}.", "\n  仍有 {runs}。");
        }
        line + &log.map(|log| format!("\n{}", log.trim_end())).unwrap_or_default()
    }
}
