//! A job as Saturn describes it.

use daphnis_model::name::Name;
use serde::{Deserialize, Serialize};

use crate::{bare_key, comma_list};

/// A value that a workbook or a znode holds as text.
trait Field: Sized {
    fn read(text: &str) -> Result<Option<Self>, String>;
}

impl Field for String {
    fn read(text: &str) -> Result<Option<Self>, String> {
        Ok(Some(text.into()))
    }
}

impl Field for i32 {
    fn read(text: &str) -> Result<Option<Self>, String> {
        // A Chinese keyboard types digits of its own.
        let narrow =
            |c: char| if ('０'..='９').contains(&c) { char::from(b'0' + (c as u32 - '０' as u32) as u8) } else { c };
        let text: String = text.trim().chars().map(narrow).collect();
        // A spreadsheet may show 2 as 2.0, but 2.000 may also be two thousand.
        let whole = text.strip_suffix(".0").or(text.strip_suffix(".00")).unwrap_or(&text);
        let groups: Vec<_> = whole.split(|c: char| c == ',' || c.is_whitespace()).collect();
        let is_grouped = groups[1..].iter().all(|group| group.len() == 3);
        match if is_grouped { groups.concat() } else { whole.into() }.parse() {
            _ if text.is_empty() => Ok(None),
            Ok(number) => Ok(Some(number)),
            Err(_) => Err(format!("`{text}` is not a whole number; write digits alone")),
        }
    }
}

impl Field for bool {
    /// Saturn takes `yes` and `1` for false, which cannot be what their author meant.
    fn read(text: &str) -> Result<Option<Self>, String> {
        match text.trim().to_lowercase().as_str() {
            "" => Ok(None),
            "true" => Ok(Some(true)),
            "false" | "no" | "0" | "否" => Ok(Some(false)),
            _ => Err(format!("`{text}` is neither true nor false; write one of those")),
        }
    }
}

macro_rules! config {
    ($($(#[$meta:meta])* $field:ident: $type:ty = $key:literal,)+) => {
        /// Saturn's `jobConfig`. A field that is `None` was not given, and unknown keys are ignored.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Config {
            $($(#[$meta])* #[serde(rename = $key, skip_serializing_if = "Option::is_none")] pub $field: Option<$type>,)+
        }

        impl Config {
            pub(super) const KEYS: &[&str] = &[$($key),+];

            pub(super) fn set(&mut self, key: &str, text: &str) -> Result<(), String> {
                match key {
                    $($key => self.$field = Field::read(text)?,)+
                    _ => {}
                }
                Ok(())
            }

            pub(super) fn get(&self, key: &str) -> Option<String> {
                match key {
                    $($key => self.$field.as_ref().map(ToString::to_string),)+
                    _ => None,
                }
            }

            /// This, with whatever `changes` gives.
            pub fn with(self, changes: Self) -> Self {
                Self { $($field: changes.$field.or(self.$field),)+ }
            }
        }
    };
}

config! {
    job_name: String = "jobName",
    job_type: String = "jobType",
    job_class: String = "jobClass",
    description: String = "description",
    cron: String = "cron",
    time_zone: String = "timeZone",
    sharding_total_count: i32 = "shardingTotalCount",
    sharding_item_parameters: String = "shardingItemParameters",
    job_parameter: String = "jobParameter",
    enabled: bool = "enabled",
    timeout_seconds: i32 = "timeoutSeconds",
    timeout4_alarm_seconds: i32 = "timeout4AlarmSeconds",
    disable_timeout_seconds: i32 = "disableTimeoutSeconds",
    pause_period_date: String = "pausePeriodDate",
    pause_period_time: String = "pausePeriodTime",
    prefer_list: String = "preferList",
    use_disprefer_list: bool = "useDispreferList",
    local_mode: bool = "localMode",
    load_level: i32 = "loadLevel",
    failover: bool = "failover",
    rerun: bool = "rerun",
    enabled_report: bool = "enabledReport",
    show_normal_log: bool = "showNormalLog",
    #[serde(alias = "processCountInterValSeconds")]
    process_count_interval_seconds: i32 = "processCountIntervalSeconds",
    groups: String = "groups",
    up_stream: String = "upStream",
    down_stream: String = "downStream",
    job_degree: i32 = "jobDegree",
    queue_name: String = "queueName",
    channel_name: String = "channelName",
    use_serial: bool = "useSerial",
    job_mode: String = "jobMode",
    custom_context: String = "customContext",
    dependencies: String = "dependencies",
}

/// The text of a field without the space around it, or nothing.
pub(super) fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default().trim()
}

impl Config {
    /// Saturn's spelling of a key in any letter case.
    pub(super) fn key(typed: &str) -> Option<&'static str> {
        let typed = bare_key(typed);
        Self::KEYS.iter().copied().find(|key| key.eq_ignore_ascii_case(&typed))
    }

    /// The jobs that should have this one in their `after`.
    pub fn downstream(&self) -> Result<Vec<Name>, String> {
        comma_list(text(&self.down_stream)).map(str::parse).collect()
    }
}
