//! Writes causes and explanations in Chinese. [`crate::english`] has the same sentences in English.
//!
//! Text that a job or the operating system wrote stays as it is.

mod messages;

pub use messages::translate;

use crate::{
    api::SeatHolder,
    cause::{Cause, Consequence, Reason},
    chain::Awaited,
    english::{English, NAMED_PROCESSES},
    explanation::{
        Activity, AlertDetail, Delay, Exclusion, Fact, Gap, Ineligibility, NextStep, Note, Obstacle, OldProcesses,
        OldRevision, WhichRun,
    },
    health::{Health, Unrepaired},
    keys::LISTING,
    limits::{KEYS_PER_JOB, WAITING_TRIGGERS},
    name::Name,
    pause::Pause,
    rendered::Rendered,
    run::State,
    sentence,
    sentence::Sentence,
};

pub trait Chinese {
    fn chinese(&self) -> Sentence;
}

pub fn state_name(state: State) -> &'static str {
    match state {
        State::Queued => "排队中",
        State::Running => "运行中",
        State::Stopping => "停止中",
        State::Succeeded => "成功",
        State::Failed => "失败",
        State::TimedOut => "超时",
        State::Stopped => "已停止",
        State::Lost => "丢失",
        State::Skipped => "已跳过",
        State::Missed => "错过",
    }
}

impl<T: Chinese> Chinese for Rendered<T> {
    fn chinese(&self) -> Sentence {
        self.value().map_or_else(|| sentence![translate(self)], |value| value.chinese())
    }
}

impl<T: Chinese> Chinese for Option<T> {
    fn chinese(&self) -> Sentence {
        sentence![self.as_ref().map(|value| value.chinese())]
    }
}

fn seat(pool: Option<&Name>) -> Sentence {
    pool.map_or_else(|| sentence![" max_parallel 的席位"], |pool| sentence!["资源池 ", pool, " 的席位"])
}

fn shard(number: u32, key: Option<&str>) -> Sentence {
    match key {
        Some(key) => sentence!["键 `", key, "`"],
        None if number == LISTING => sentence!["列表任务"],
        None => sentence!["分片 ", number],
    }
}

fn awaited(jobs: &[Awaited]) -> Sentence {
    Sentence::join(jobs.iter().map(|Awaited { job, at }| sentence![job, at.map(|at| sentence!["（", at, "）"])]), "、")
}

impl Chinese for Reason {
    fn chinese(&self) -> Sentence {
        match self {
            Self::Message { text } => sentence![text],
            Self::CannotStart { problem } => sentence![translate(problem)],
            Self::ExitStatus { status } => sentence!["退出码 ", status],
            Self::KilledBySignal { signal } => sentence!["被 ", signal, " 终止"],
            Self::LeaseLost => sentence!["其执行器的租约已失效"],
            Self::ExecutorVanished { executor } => sentence!["执行器 ", executor, " 失联"],
            Self::ExecutorShutDown => sentence!["其执行器已关闭"],
            Self::ExecutorLeft { executor } => sentence!["其执行器 ", executor, " 已退出"],
            Self::ForceStopped => sentence!["已被强制停止"],
            Self::StoppedBeforeStart => sentence!["启动前即被强制停止"],
            Self::HookLost => sentence!["已被强制停止，但 post_force_stop 多次随执行器失联而丢失"],
            Self::Replaced => sentence!["被之后的触发取代"],
            Self::TimedOut { timeout } => sentence!["超过了 ", timeout, " 的超时时间"],
            Self::Stalled { stall_timeout } => sentence!["已卡住：", stall_timeout, " 内没有任何动静"],
            Self::Paused => sentence!["作业处于暂停状态"],
            Self::Blackout => sentence!["处于暂停时段"],
            Self::ShardBusy => sentence!["该分片正忙于另一次运行"],
            Self::TooManyWaiting => sentence!["等待中的运行过多"],
            Self::NoEligibleExecutor => sentence!["没有符合条件的执行器"],
            Self::ExecutorHeldUp => sentence!["其执行器受阻，直至下一次触发到期"],
            Self::NoOwner => sentence!["直至下一次触发到期，该分片都没有执行器"],
            Self::TooLate { max_lateness, had_executor } => {
                let problem = if *had_executor { "未能启动" } else { "没有符合条件的执行器" };
                sentence!["在 max_lateness（", max_lateness, "）内", problem]
            }
            Self::WaitingForSlot => sentence!["正在等待槽位"],
            Self::WaitingForSeat { pool } => sentence!["正在等待", seat(pool.as_ref())],
            Self::WaitingForKeys => sentence!["正在等待作业的所有键处理完毕"],
            Self::Listed { keys, left_out } => {
                let others = (*left_out > 0).then(|| sentence!["，另有 ", left_out, " 个键仍在其他运行中，已略过"]);
                sentence!["列出了 ", keys, " 个新键", others]
            }
            Self::ListLost => sentence!["执行器在保存键之前退出"],
            Self::ListTooLarge => sentence!["键列表超过 8 MiB 的上限"],
            Self::ListNotText { line } => sentence!["键列表的第 ", line, " 行不是 UTF-8 文本"],
            Self::KeyNotOneLine { line } => {
                sentence!["键列表的第 ", line, " 个键含有 NUL 字符或换行；UTF-16 文件须带字节顺序标记"]
            }
            Self::KeyTooLong { line } => sentence!["列表第 ", line, " 行超过单个键 4 KiB 的上限"],
            Self::TooManyKeys { new, unfinished } => {
                sentence![
                    new,
                    " 个新键加上 ",
                    unfinished,
                    " 个未完成的键，超过每个作业 ",
                    KEYS_PER_JOB,
                    " 个的上限；请每次少列一些"
                ]
            }
            Self::KeyUnfinished => sentence!["该键在另一次运行中尚未完成"],
            Self::ServiceExited => sentence!["进程自行退出"],
            Self::ServiceMoved => sentence!["因排空、重启或再平衡而离开原执行器"],
            Self::ServiceReplaced => sentence!["已被新版本的运行取代"],
            Self::ServiceRunning => sentence!["该分片已在运行"],
            Self::ServiceStopped => sentence!["该分片此前已被停止，因此修改作业不会启动它"],
            Self::OutOfMemory { limit } => sentence!["超出 ", limit.to_string(), " 的内存上限"],
            Self::WaitingToRunHook => sentence!["正在等待执行器运行 post_force_stop"],
            Self::UpstreamLate { jobs, within } => sentence![Sentence::join(jobs, "、"), " 未在 ", within, " 内成功"],
            Self::WaitingForUpstream { jobs, more } => {
                sentence!["正在等待 ", awaited(jobs), (*more > 0).then(|| sentence![" 及另外 ", more, " 个作业"])]
            }
            Self::UpstreamUnsuccessful { job, at, state } => {
                sentence![job, " 在 ", at, " 的运行状态为“", state_name(*state), "”"]
            }
            Self::JobDisabled => sentence!["当时作业已禁用"],
            Self::AfterChanged => sentence!["等待期间作业的 after 被修改"],
            Self::Superseded { run } => sentence!["已由运行 ", run, " 代替"],
            Self::OutputTooLarge => sentence!["其输出超过了 4 KiB 的上限"],
            Self::OutputNotText => sentence!["其输出不是 UTF-8 文本文件，或含有 NUL 字符"],
            Self::UpstreamTooLarge { job } => sentence![job, " 的输出和参数超过了单次运行 8 MiB 的上限"],
            Self::UpstreamTooLargeForHeader => {
                sentence!["上游结果超过了请求头 4 KiB 的上限；请将 http 中的 upstream 设为 body 或 none"]
            }
            Self::UpstreamUnavailable { job } => sentence!["存储中已没有 ", job, " 的输出；重跑时会从历史记录读取"],
            Self::TooManyOrders => {
                sentence!["已有 ", WAITING_TRIGGERS, " 次运行在等待，达到上限；请稍后再试，或强制停止它们"]
            }
            Self::OrdersTooLarge => sentence!["该作业未完成的指令超过 512 KiB 上限；请稍后再试，或减少分片"],
            Self::NoShards => sentence!["没有符合条件的执行器，因此该 `each_executor` 作业没有分片"],
            Self::OnlyOutcomeKept => sentence!["长时间没有服务器接收历史，仅保留了结果"],
            Self::DatabaseWentBack => sentence!["数据库已从备份恢复，无法得知其结果"],
            Self::StoreLost => sentence!["ZooKeeper 的数据已丢失，无法得知其结果"],
        }
    }
}

impl Chinese for Cause {
    fn chinese(&self) -> Sentence {
        let consequences = self.then.iter().map(|consequence| match consequence {
            Consequence::Retry { number, after } => sentence!["；", after, " 后进行第 ", number, " 次重试"],
            Consequence::Restart { number, after } => {
                sentence!["；", after, " ", "后第 ", number, " 次重启"]
            }
            Consequence::TryingAnotherExecutor => sentence!["；改由其他执行器尝试"],
            Consequence::FailoversSpent { max_failovers } => {
                sentence!["，且 max_failovers（", max_failovers, "）已用尽"]
            }
            Consequence::HookNotRun => sentence!["；没有可用的执行器，post_force_stop 未运行"],
            Consequence::Remark(remark) => sentence!["；", remark.chinese()],
        });
        sentence![self.reason.chinese(), Sentence::join(consequences, "")]
    }
}

impl Chinese for Fact {
    fn chinese(&self) -> Sentence {
        match self {
            Self::Disabled => sentence!["作业已禁用。"],
            Self::Paused(pause) => sentence!["作业已暂停：", pause.chinese(), "。"],
            Self::Health(health) => sentence!["其健康状态为", health_name(*health), "。"],
            Self::Unrepaired(runs) => sentence![runs.chinese(), "。"],
            Self::OldRevision(old) => sentence![old.chinese(), "。"],
            Self::FireWaits { fire } => sentence![fire, " 的触发仍在等待。"],
            Self::InTheWay { run } => sentence!["当时该分片正忙于运行 ", run, "。"],
            Self::Late { by, cause } => {
                let cause = match cause {
                    Delay::Run(run) => sentence!["在等待运行 ", run, " 结束"],
                    Delay::Pause => sentence!["作业处于暂停状态"],
                    Delay::Executor(executor) => sentence!["在等待执行器，直至 ", executor, " 加入"],
                    Delay::Other => sentence!["在等待空闲槽位、席位或可用的执行器"],
                };
                sentence!["它晚了 ", by, " 才启动，因为", cause, "。"]
            }
            Self::NoExecutor(why) => sentence!["没有执行器能运行它（", why.chinese(), "）。"],
            Self::ExecutorUnhealthy { executor, problem } => {
                sentence!["执行器 ", executor, " 异常，不再接收任务：", translate(problem), "。"]
            }
            Self::CannotStart { executor, problem, is_passed_over } => {
                let effect = match is_passed_over {
                    true => "该作业暂时优先使用其他执行器。",
                    false => "主节点版本过旧，无法迁移该作业。",
                };
                sentence!["执行器 ", executor, " 无法启动它：", translate(problem), "。", effect]
            }
            Self::ToleranceNotInForce => sentence!["outage_tolerance 尚未生效，ZooKeeper 不可用时任务会被终止。"],
            Self::Shards { count, activity, behind } => {
                let behind = (*behind > 0).then(|| sentence!["，其后还有 ", behind, " 次运行在等待"]);
                sentence![count, " 个分片", activity.chinese(), behind, "。"]
            }
            Self::MoreShards { count } => sentence!["另有 ", count, " 个分片处于其他状态。"],
            Self::Run { which, run, state, started_at } => {
                let which = match which {
                    WhichRun::Last => "最近一次运行 ",
                    WhichRun::Asked => "当时的运行 ",
                    WhichRun::BeforeAsked => "此前的运行 ",
                };
                let started = started_at.map(|at| sentence!["，开始于 ", at]);
                sentence![which, run, " 的状态为", state_name(*state), started, "。"]
            }
            Self::ClockWasAhead { until } => {
                sentence!["某个大幅超前的时钟已消耗了直至 ", until, " 的触发，它们不会重复。"]
            }
            Self::RunAwaitsUpstream { run, reason, until } => {
                sentence!["运行 ", run, " ", reason.chinese(), until.map(|at| sentence!["，截止于 ", at]), "。"]
            }
            Self::MoreRunsAwaitUpstream { count } => sentence!["另有 ", count, " 次更早的运行在等待上游作业。"],
            Self::BackfillWaitsFor { job } => sentence!["其补跑正在等待 ", job, " 跟上进度。"],
            Self::NextCycle { at } => sentence!["下一次运行的计划时间为 ", at, "。"],
            Self::OutsideCalendar { date, calendar } => {
                sentence![date.to_string(), " 不在日历 ", calendar, " 中，因此当天不触发。"]
            }
            Self::Repaired { by } => sentence!["运行 ", by, " 已将其修复。"],
            Self::NoUpstreamOutcome { at } => {
                sentence!["它没有 ", at, " 的运行，因为该时间的上游运行尚未结束并启动它。"]
            }
            Self::AwaitsUpstream { jobs, any, until } => {
                let jobs = Sentence::join(jobs, if *any { " 或 " } else { " 和 " });
                sentence!["正在等待 ", jobs, " 的全部分片成功", until.map(|at| sentence!["，截止 ", at]), "。"]
            }
            Self::NextFire { at } => sentence!["下次触发时间为 ", at, "。"],
            Self::NextFireInBlackout { at } => sentence!["下次触发（", at, "）处于暂停时段，将被跳过。"],
            Self::NextFireAfterDelay { delay } => sentence!["本次运行结束 ", delay, " ", "后再次触发。"],
            Self::Seats { pool, seats, holders, more, ahead } => {
                let limit =
                    pool.as_ref().map_or_else(|| sentence!["其 max_parallel "], |pool| sentence!["资源池 ", pool, " "]);
                let holders = holders.iter().map(|SeatHolder { job, run, shard: number, key }| {
                    sentence![job, " 的", shard(*number, key.as_deref()), "（运行 ", run.to_string(), "）"]
                });
                let (holders, more) =
                    (Sentence::join(holders, "、"), (*more > 0).then(|| sentence!["及另外 ", more, " 个"]));
                let ahead = (*ahead > 0).then(|| sentence!["其他作业有 ", ahead, " 个分片排在前面。"]);
                sentence![limit, "共有 ", seats, " 个席位，当前占用者：", holders, more, "。", ahead]
            }
            Self::Rollout { revision, done, shards, halted_at } => {
                let state = halted_at.map(|at| sentence!["分片 ", at, " 未能持续运行，重启已暂停。"]);
                sentence![
                    "正在逐个重启到版本 ",
                    revision,
                    "，已进行到 ",
                    shards,
                    " 个分片中的第 ",
                    done,
                    " 个。",
                    state
                ]
            }
            Self::ServiceDown { shards } => sentence!["该服务有 ", shards, " 个分片已停止。"],
            Self::NoMoreFires => sentence!["调度不会再触发。"],
            Self::OnDemand => sentence!["没有调度，仅在手动触发时运行。"],
            Self::DidNotExist { at, created_at } => {
                sentence!["作业在 ", at, " 尚不存在", created_at.map(|at| sentence!["，创建于 ", at]), "。"]
            }
            Self::HadNoSchedule { at, had_upstream } => {
                sentence!["在 ", at, " 时没有调度，", if *had_upstream { "仅由上游作业触发。" } else { "仅手动触发。" }]
            }
            Self::NoFireWasDue { revision, at, next } => {
                sentence![
                    "版本 ",
                    revision,
                    " 在 ",
                    at,
                    " 没有触发",
                    next.map(|next| sentence!["，下一次为 ", next]),
                    "。"
                ]
            }
            Self::WasDisabled { at, since } => sentence!["在 ", at, " 时处于禁用状态（自 ", since, " 起），不会补跑。"],
            Self::HadNoHosts => sentence!["它在每个符合条件的执行器上运行，但一直没有这样的执行器。"],
            Self::NoRecord { fire } => sentence![fire, " 的触发没有记录：已超出保留期，或尚未写入历史。"],
            Self::StoreWentBack { to } => sentence![AlertDetail::StoreWentBack { to: *to }.chinese(), "。"],
            Self::NoHistory => sentence!["无法读取数据库，因此健康状况和最近一次运行未知。"],
            Self::HistoryGap(gap) => sentence!["请注意：", gap.chinese(), "。"],
        }
    }
}

impl Chinese for Activity {
    fn chinese(&self) -> Sentence {
        match self {
            Self::Held { run, obstacle } => sentence!["被 ", run, " 占用：", obstacle.chinese()],
            Self::Running { run, executor } => sentence!["正在 ", executor, " 上执行 ", run],
            Self::Stopping { run, executor } => sentence!["正在 ", executor, " 上停止 ", run],
            Self::AwaitingHook { run } => sentence!["正在停止 ", run, "，等待执行器运行 post_force_stop"],
            Self::AwaitingRetry { run, at } => sentence!["将于 ", at, " 重试 ", run],
            Self::AwaitingExecutor { run } => sentence!["正在等待执行器来执行 ", run],
            Self::AwaitingSlot { run } => sentence!["正在等待空闲槽位来执行 ", run],
            Self::AwaitingSeat { run, pool } => sentence!["正在等待", seat(pool.as_ref()), "来执行 ", run],
            Self::AwaitingKeys { run } => sentence!["正在等待作业的所有键处理完毕，以继续 ", run],
            Self::AwaitingRestart { run, at, restarts } => sentence!["将于 ", at, " 第 ", restarts, " 次重启 ", run],
            Self::Queued { runs } => sentence!["有 ", runs, " 次运行在等待执行器"],
            Self::Paused { runs } => sentence!["有 ", runs, " 次运行在等待暂停结束"],
            Self::InState { state, cause } => {
                sentence![state_name(*state), cause.is_some().then_some("："), cause.chinese()]
            }
        }
    }
}

impl Chinese for Obstacle {
    fn chinese(&self) -> Sentence {
        match self {
            Self::Unkillable { executor, .. } => sentence![executor, " 上有进程无法终止"],
            Self::OutOfReach { executor, until } => {
                let until = until.map(|at| sentence!["（", at, "）"]);
                sentence!["执行器 ", executor, " 失联，在 outage_tolerance 结束", until, "之前它可能仍在运行"]
            }
        }
    }
}

impl Chinese for NextStep {
    fn chinese(&self) -> Sentence {
        let command = |start: &str, name: &Name| sentence!["daphnis ", start, " ", name.in_shell().to_string()];
        match self {
            // These are commands, which read the same in every language.
            Self::Enable { .. } | Self::Trigger { .. } | Self::Rerun { .. } | Self::Backfill { .. } => self.english(),
            Self::AskWhy { .. } | Self::AskWhyAt { .. } | Self::ReadLogs { .. } | Self::FollowOrStop { .. } => {
                self.english()
            }
            Self::StartExecutor { namespace } => {
                sentence!["请启动执行器：", command("executor --zookeeper HOSTS --namespace", namespace)]
            }
            Self::RequireReserved => {
                sentence!["请启动不带 --reserved 的执行器，或为作业设置专用执行器能满足的 `placement.require`"]
            }
            Self::Resume(_) | Self::StopRun { .. } => self.english(),
            Self::RepairOrAcknowledge { job } => {
                sentence!["请逐个重跑或补跑；如果无需再做：", command("acknowledge", job), " RUN"]
            }
            Self::RepairExecutor => sentence!["请修复异常的执行器"],
            Self::UndrainExecutor => sentence!["请恢复一个已排空的执行器，或启动一个符合作业 `placement` 的执行器"],
            Self::AddLabels => sentence!["请启动带有这些标签的执行器（--label KEY=VALUE），或修改作业的 `placement`"],
            Self::AddSlots => sentence!["请调高执行器的 --slots，或增加满足作业 `require` 和 `prefer` 的执行器"],
            Self::FixOrRollBack { .. } => sentence!["请查看日志，然后修复作业或回滚到之前的版本"],
            Self::Upgrade(old) => sentence!["请升级", old.chinese()],
            Self::ChangeSchedule => sentence!["请修改 `schedule`，并用 daphnis next 检查"],
            Self::RecreateJob => sentence!["请导出该作业，删除后重新应用"],
            Self::KillAsRoot { then_declare_dead } => {
                let declare =
                    then_declare_dead.as_ref().map(|name| sentence!["，然后执行：", command("declare-dead", name)]);
                sentence!["请以 root 身份终止该进程", declare]
            }
            Self::StartOrDrain { executor } => {
                sentence!["启动执行器 ", executor, " 后重跑；如果它不会再回来：", command("drain", executor)]
            }
            Self::DeclareDead { executor } => sentence!["如确认该主机已宕机：", command("declare-dead", executor)],
        }
    }
}

impl Chinese for Note {
    fn chinese(&self) -> Sentence {
        match self {
            Self::NoExecutor(why) => sentence!["当前没有执行器能运行它（", why.chinese(), "）"],
            Self::InLaterRun { run, shards } => {
                sentence![
                    "分片 ",
                    shards.first().copied(),
                    " 等 ",
                    shards.len() as u32,
                    " 个分片属于之后的运行 ",
                    run.to_string()
                ]
            }
            Self::Paused(pause) => sentence!["暂停期间不会启动新的运行：", pause.chinese()],
            Self::OldRevision(old) => sentence![old.chinese(), "；如需结束它：", old.next_step().chinese()],
            Self::KeysLeftOut { keys } => sentence!["有 ", keys, " 个键在其他运行中尚未完成，已略过"],
            Self::StartsWithout(jobs) => sentence![awaited(jobs), " 尚未成功，本次运行不含任何上游结果"],
            Self::Held(obstacle) => sentence![obstacle.chinese(), "；", obstacle.next_step().chinese()],
        }
    }
}

pub fn health_name(health: Health) -> &'static str {
    match health {
        Health::Failed => "失败",
        Health::Hung => "卡住",
        Health::Overdue => "逾期未完成",
        Health::Missed => "错过",
        Health::Unplaced => "无法分配",
        Health::Healthy => "正常",
    }
}

impl Chinese for Pause {
    fn chinese(&self) -> Sentence {
        let scope = if self.selector.is_empty() {
            sentence!["所有作业"]
        } else {
            sentence!["带有 ", self.selector.to_string(), " 的作业"]
        };
        sentence![self.by, " 于 ", self.at, " 暂停了", scope, "（", self.reason, "）"]
    }
}

impl Chinese for Unrepaired {
    fn chinese(&self) -> Sentence {
        let more = (self.count > self.newest.len() as u64).then_some(" 等");
        sentence![self.count, " 次失败的运行尚未修复：", Sentence::join(&self.newest, "、"), more]
    }
}

impl Chinese for OldRevision {
    fn chinese(&self) -> Sentence {
        sentence![self.job, " 版本 ", self.revision, " 的运行 ", self.run, " 仍占用 ", self.shards, " 个分片"]
    }
}

impl Chinese for Ineligibility {
    fn chinese(&self) -> Sentence {
        if self.0.is_empty() {
            return sentence!["没有已连接的执行器"];
        }
        let groups = self.0.iter().map(|(exclusion, count)| match exclusion {
            Exclusion::LacksLabel { key, values } => sentence![count, " 个缺少 ", key, "=", values.join("|")],
            Exclusion::Unhealthy => sentence![count, " 个异常"],
            Exclusion::Draining => sentence![count, " 个正在排空"],
            Exclusion::Reserved => sentence![count, " 个为专用执行器"],
        });
        sentence!["共 ", self.executors(), " 个执行器：", Sentence::join(groups, "，")]
    }
}

impl Chinese for OldProcesses {
    fn chinese(&self) -> Sentence {
        let executors: Vec<String> = self.executors.iter().map(|name| format!("`{name}`")).collect();
        let kinds =
            [("执行器 ", &executors), ("服务器 ", &self.servers)].into_iter().filter(|(_, names)| !names.is_empty());
        let lists = kinds.map(|(kind, names)| {
            let more = (names.len() > NAMED_PROCESSES).then(|| sentence![" 等 ", names.len(), " 个"]);
            sentence![kind, Sentence::join(names.iter().take(NAMED_PROCESSES), "、"), more]
        });
        Sentence::join(lists, " 和")
    }
}

impl Chinese for Gap {
    fn chinese(&self) -> Sentence {
        let Self { executor, first_at, last_at, loss, .. } = self;
        match last_at.zip(loss.as_ref()) {
            Some((last_at, loss)) => {
                sentence![executor, " 从 ", first_at, " 到 ", last_at, " 的历史有缺口（", translate(loss), "）"]
            }
            None => sentence![executor, " 尚未提交自 ", first_at, " 以来的结果"],
        }
    }
}

impl Chinese for AlertDetail {
    fn chinese(&self) -> Sentence {
        match self {
            Self::Text { text } => sentence![text],
            Self::Run { cause } => cause.chinese(),
            Self::Shard { shard: number, key, executor, cause } => {
                let on = executor.as_ref().map(|executor| sentence!["（", executor, "）"]);
                sentence![shard(*number, key.as_deref()), on, cause.is_some().then_some("："), cause.chinese()]
            }
            Self::Slow { shards, limit } => sentence![shards, " 个分片已运行超过 ", limit],
            Self::Hung { shards, usual } => {
                let usual =
                    usual.map_or_else(|| sentence!["此前没有成功的运行"], |usual| sentence!["近期最长耗时为 ", usual]);
                sentence![shards, " 个分片仍在运行，已耽误下一次触发；", usual]
            }
            Self::StillFailed => sentence!["作业已重新启用，且失败后尚未成功"],
            Self::Overdue { at: None, deadline, .. } => sentence!["截至 ", deadline, " 没有成功的运行"],
            Self::Overdue { at: Some(at), deadline, state } => {
                let state =
                    state.map_or_else(|| sentence!["尚未开始"], |state| sentence!["状态为“", state_name(state), "”"]);
                sentence![at, " 的运行截至 ", deadline, " 仍未成功，", state]
            }
            Self::Unplaced { ineligibility } => ineligibility.chinese(),
            Self::Unkillable { shard: number, executor } => {
                sentence![
                    shard(*number, None),
                    "：",
                    executor,
                    " 上有进程无法终止；在它退出之前，该分片不会启动其他任务"
                ]
            }
            Self::CannotStart { executor, others, problem } => {
                sentence![
                    "在 ",
                    executor,
                    (*others > 0).then(|| sentence![" 及另外 ", others, " 个执行器"]),
                    " 上：",
                    translate(problem)
                ]
            }
            Self::ExecutorLost => sentence!["已崩溃、冻结或与 ZooKeeper 断开"],
            Self::JournalFull => sentence!["事件日志已满，其结果暂存于本机磁盘"],
            Self::CertificateExpiring { file, at } => {
                sentence![file, " 的有效期至 ", at, "；请用 `daphnis certificates` 续期，并重启已加载它的进程"]
            }
            Self::StoreWentBack { to } => {
                sentence!["ZooKeeper 的数据是约 ", to, " 的旧副本；管理员执行 `daphnis restore` 之前不会启动任何任务"]
            }
            Self::DatabaseWentBack { from, to } => {
                sentence![
                    "缺少 ",
                    from,
                    " 至 ",
                    to,
                    " 的运行记录、审计日志以及通知渠道和令牌的变更。请重新吊销当时已吊销的令牌"
                ]
            }
            Self::BacklogAbandoned => sentence!["它已失联；除非它恢复，否则其磁盘上的结果将丢失"],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::Span;

    #[test]
    fn a_cause_is_translated_and_a_jobs_own_words_are_not() {
        let shards = |reason: Reason| {
            let activity = Activity::InState { state: State::TimedOut, cause: Some(reason.into()) };
            Fact::Shards { count: 2, activity, behind: 0 }.chinese().to_string()
        };
        assert_eq!(shards(Reason::TimedOut { timeout: Span(5000) }), "2 个分片超时：超过了 5s 的超时时间。");
        assert_eq!(shards("exit status 3".into()), "2 个分片超时：exit status 3。");
    }
}
