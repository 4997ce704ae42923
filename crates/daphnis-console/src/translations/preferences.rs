//! Preferences hold the reader's language, theme and clock, and format times and states to match.

use axum::http::{HeaderMap, header};
use axum_extra::extract::CookieJar;
use daphnis_model::{
    access::Role,
    alert::AlertEvent,
    run::{RunKind, State},
    time::{DAY, HOUR, MINUTE, Millis, SECOND, WallTime, Zone, to_the_second},
};
use maud::{Markup, html};

/// A clock decides in which zone times are shown.
#[derive(Clone, Copy, PartialEq)]
pub enum Clock {
    /// A job's times are in the job's zone, and other times are in the browser's.
    Job,
    Local,
    Utc,
}

impl Clock {
    pub const ALL: [Self; 3] = [Self::Job, Self::Local, Self::Utc];

    /// Returns the value that stands for this clock in the cookie.
    pub fn key(self) -> &'static str {
        match self {
            Self::Job => "job",
            Self::Local => "local",
            Self::Utc => "utc",
        }
    }
}

#[derive(Clone)]
pub struct Preferences {
    pub is_chinese: bool,
    /// The theme is `auto`, `light` or `dark`.
    pub theme: &'static str,
    pub clock: Clock,
    /// This is the browser's time zone. It is known only after the script has reported it.
    pub local_zone: Option<Zone>,
    /// This is the zone of the job whose times are being shown, if they are a job's.
    pub job_zone: Option<Zone>,
}

impl Preferences {
    pub fn of(headers: &HeaderMap) -> Self {
        let jar = CookieJar::from_headers(headers);
        let chosen = |name: &str| jar.get(&format!("daphnis-{name}")).map(|cookie| cookie.value());
        let accepted = headers.get(header::ACCEPT_LANGUAGE).and_then(|value| value.to_str().ok());
        Self {
            is_chinese: chosen("language").or(accepted).is_some_and(|language| language.starts_with("zh")),
            theme: ["light", "dark"].into_iter().find(|theme| chosen("theme") == Some(theme)).unwrap_or("auto"),
            clock: Clock::ALL.into_iter().find(|clock| chosen("clock") == Some(clock.key())).unwrap_or(Clock::Job),
            local_zone: chosen("zone").and_then(|zone| zone.parse().ok()),
            job_zone: None,
        }
    }

    /// Returns the preferences for showing the times of a job that has this zone.
    pub fn in_zone(&self, zone: &Zone) -> Self {
        Self { job_zone: Some(zone.clone()), ..self.clone() }
    }

    pub fn t<'a>(&self, english: &'a str, chinese: &'a str) -> &'a str {
        if self.is_chinese { chinese } else { english }
    }

    /// Formats a count, like "3 shards". The Chinese noun must include its measure word.
    pub fn count(&self, number: impl TryInto<u64>, english: &str, chinese: &str) -> String {
        let number = number.try_into().unwrap_or(0);
        let (digits, plural) = (grouped(number), if number == 1 { "" } else { "s" });
        say!(self, "{digits} {english}{plural}", "{digits} {chinese}")
    }

    pub fn shards(&self, number: impl TryInto<u64>) -> String {
        self.count(number, "shard", "个分片")
    }

    pub fn jobs(&self, number: impl TryInto<u64>) -> String {
        self.count(number, "job", "个作业")
    }

    /// Returns the zone of the times that belong to no job.
    pub fn reader_zone(&self) -> Zone {
        self.local_zone.clone().filter(|_| self.clock != Clock::Utc).unwrap_or(Zone::UTC)
    }

    pub fn zone(&self) -> Zone {
        self.job_zone.clone().filter(|_| self.clock == Clock::Job).unwrap_or_else(|| self.reader_zone())
    }

    pub fn format(&self, at: WallTime, format: &str) -> String {
        self.zone().local(at).strftime(format).to_string()
    }

    /// Formats the offset that is in force at `at`, like "+08:00".
    pub fn offset(&self, at: WallTime) -> String {
        if self.zone().to_string() == "UTC" { "UTC".into() } else { self.format(at, "%:z") }
    }

    /// The offset is always there, because one page can have times of several zones.
    pub fn full_time(&self, at: WallTime) -> String {
        format!("{} {}", self.format(at, "%Y-%m-%d %H:%M:%S"), self.offset(at))
    }

    pub fn time(&self, at: WallTime) -> Markup {
        html! { time datetime=(to_the_second(at)) title=(self.relative(at)) { (self.full_time(at)) } }
    }

    /// Renders a relative time, like "5m ago" or "in 3h", with the exact time as its tooltip.
    pub fn ago(&self, at: WallTime) -> Markup {
        html! { time datetime=(to_the_second(at)) title=(self.full_time(at)) { (self.relative(at)) } }
    }

    fn relative(&self, at: WallTime) -> String {
        // A time can come from an address, and the lowest number has no absolute value.
        let ahead = (at - daphnis_clock::wall()).max(-Millis::MAX);
        if (-SECOND..=0).contains(&ahead) {
            return self.t("now", "现在").into();
        }
        let unit = if ahead.abs() < MINUTE { SECOND } else { MINUTE };
        let length = self.length((ahead.abs() / unit * unit).max(SECOND));
        if ahead > 0 { say!(self, "in {length}", "{length}后") } else { say!(self, "{length} ago", "{length}前") }
    }

    /// Formats a duration in its two largest units.
    pub fn length(&self, length: Millis) -> String {
        let units =
            [(DAY, "d", "天"), (HOUR, "h", "小时"), (MINUTE, "m", "分钟"), (SECOND, "s", "秒"), (1, "ms", "毫秒")];
        let length = length.max(0);
        let first = units.iter().position(|(size, ..)| length >= *size).unwrap_or(units.len() - 1);
        let part =
            |index: usize, rest: Millis| format!("{}{}", rest / units[index].0, self.t(units[index].1, units[index].2));
        let rest = length % units[first].0;
        match units[first].0 {
            SECOND if length < 10 * SECOND && rest >= 100 => {
                format!("{}.{}{}", length / SECOND, rest / 100, self.t("s", "秒"))
            }
            size if size > SECOND && rest >= units[first + 1].0 => {
                format!("{}{}{}", part(first, length), self.t(" ", ""), part(first + 1, rest))
            }
            _ => part(first, length),
        }
    }

    pub fn state(&self, state: State) -> &'static str {
        match state {
            State::Queued => self.t("Queued", "排队中"),
            State::Running => self.t("Running", "运行中"),
            State::Stopping => self.t("Stopping", "停止中"),
            State::Succeeded => self.t("Succeeded", "成功"),
            State::Failed => self.t("Failed", "失败"),
            State::TimedOut => self.t("Timed out", "超时"),
            State::Stopped => self.t("Stopped", "已停止"),
            State::Lost => self.t("Lost", "丢失"),
            State::Skipped => self.t("Skipped", "已跳过"),
            State::Missed => self.t("Missed", "错过"),
        }
    }

    pub fn kind(&self, kind: RunKind) -> &'static str {
        match kind {
            RunKind::Scheduled => self.t("Scheduled", "定时"),
            RunKind::Manual => self.t("Manual", "手动"),
            RunKind::Upstream => self.t("Upstream", "上游触发"),
            RunKind::Backfill => self.t("Backfill", "补跑"),
        }
    }

    pub fn role(&self, role: Role) -> &'static str {
        match role {
            Role::Viewer => self.t("Viewer", "查看者"),
            Role::Operator => self.t("Operator", "操作员"),
            Role::Editor => self.t("Editor", "编辑者"),
            Role::Admin => self.t("Admin", "管理员"),
        }
    }

    /// Returns the name of the event, and the state whose colour and icon are used for the event.
    pub fn event(&self, event: AlertEvent) -> (&'static str, State) {
        let same = |state| (self.state(state), state);
        match event {
            AlertEvent::Failed => same(State::Failed),
            AlertEvent::TimedOut => same(State::TimedOut),
            AlertEvent::Lost => same(State::Lost),
            AlertEvent::Missed => same(State::Missed),
            AlertEvent::Skipped => same(State::Skipped),
            AlertEvent::Output => (self.t("Output", "有输出"), State::Queued),
            AlertEvent::Slow => (self.t("Slow", "运行过久"), State::TimedOut),
            AlertEvent::Overdue => (self.t("Overdue", "逾期未完成"), State::TimedOut),
            AlertEvent::Unplaced => (self.t("Unplaced", "无法分配"), State::Missed),
            AlertEvent::Unkillable => (self.t("Unkillable", "无法终止"), State::Failed),
            AlertEvent::Raised => (self.t("Raised", "作业上报"), State::Missed),
            AlertEvent::ExecutorLost => (self.t("Executor lost", "执行器失联"), State::Lost),
            AlertEvent::HistoryGap => (self.t("History gap", "历史缺口"), State::Missed),
            AlertEvent::CannotStart => (self.t("Cannot start", "无法启动"), State::Missed),
            AlertEvent::ExecutorUnhealthy => (self.t("Executor unhealthy", "执行器异常"), State::Failed),
            AlertEvent::CertificateExpiring => (self.t("Certificate expires", "证书即将过期"), State::Missed),
            AlertEvent::StoreWentBack => (self.t("Old copy in ZooKeeper", "ZooKeeper 数据回退"), State::Failed),
            AlertEvent::DatabaseWentBack => (self.t("Database from a backup", "数据库来自备份"), State::Failed),
            AlertEvent::CrashLoop => (self.t("Keeps crashing", "反复崩溃"), State::Failed),
        }
    }
}

/// Formats a number with commas between the thousands, like 25,000.
pub fn grouped(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}
