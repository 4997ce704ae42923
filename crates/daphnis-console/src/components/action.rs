//! This module lists the actions that a list of jobs offers, and describes each action.

use daphnis_model::access::Role;

use crate::translations::preferences::Preferences;

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Trigger,
    Enable,
    Disable,
    Label,
    Prefer,
    ForceStop,
    Delete,
}

impl Action {
    pub const ALL: [Self; 7] =
        [Self::Trigger, Self::Enable, Self::Disable, Self::Label, Self::Prefer, Self::ForceStop, Self::Delete];

    pub fn key(self) -> &'static str {
        match self {
            Self::Trigger => "trigger",
            Self::Enable => "enable",
            Self::Disable => "disable",
            Self::Label => "label",
            Self::Prefer => "prefer",
            Self::ForceStop => "force-stop",
            Self::Delete => "delete",
        }
    }

    pub fn role(self) -> Role {
        if matches!(self, Self::Label | Self::Prefer | Self::Delete) { Role::Editor } else { Role::Operator }
    }

    pub fn verb(self, prefs: &Preferences) -> &'static str {
        match self {
            Self::Trigger => prefs.t("Trigger", "立即执行"),
            Self::Enable => prefs.t("Enable", "启用"),
            Self::Disable => prefs.t("Disable", "禁用"),
            Self::Label => prefs.t("Set a label", "设置标签"),
            Self::Prefer => prefs.t("Prefer executors", "设置优先执行器"),
            Self::ForceStop => prefs.t("Force-stop", "强制停止"),
            Self::Delete => prefs.t("Delete", "删除"),
        }
    }

    pub fn effect(self, prefs: &Preferences) -> &'static str {
        match self {
            Self::Trigger => prefs.t("Each runs once, on all its shards.", "每个作业在其全部分片上运行一次。"),
            Self::Enable => prefs.t(
                "Fires start again from now. Those that fell due meanwhile are not caught up.",
                "从现在起恢复触发。禁用期间到期的触发不会补跑。",
            ),
            Self::Disable => prefs.t(
                "Nothing more fires. What is running now goes on to its end, but a service is stopped.",
                "不再触发。正在运行的任务会继续直至结束，服务则会被停止。",
            ),
            Self::Label | Self::Prefer => prefs.t(
                "Each gets a new revision. Running attempts are not touched.",
                "每个作业将生成新版本，不影响正在运行的任务。",
            ),
            Self::ForceStop => prefs.t(
                "Running processes are ended, waiting runs are dropped, and the stop hooks run. The schedule goes on.",
                "将终止运行中的进程、丢弃等待中的运行并执行停止钩子。定时调度不受影响。",
            ),
            Self::Delete => prefs.t(
                "Whatever is running is force-stopped, and the definition is removed. This cannot be undone.",
                "运行中的任务将被强制停止，作业定义将被移除。此操作无法撤销。",
            ),
        }
    }
}
