//! What the scheduler says of jobs, in Chinese. It says it in English, and stores it so; the rest stays as it is.

use super::preferences::Preferences;

/// `{}` stands for any text, `{#}` for a number and `{~}` for another phrase. The first match counts.
const PHRASES: &[(&str, &str)] = &[
    // The answers of `why`.
    ("It is disabled.", "作业已禁用。"),
    ("No executor can run it ({~}).", "没有执行器能运行它（{0}）。"),
    ("{~}, {}, is `{~}`. It started at {}.", "{0} {1} 的状态为{2}，开始于 {3}。"),
    ("{~}, {}, is `{~}`.", "{0} {1} 的状态为{2}。"),
    ("The last run", "最近一次运行"),
    ("The run before", "此前的运行"),
    ("Its run", "当时的运行"),
    ("Its next fire is due at {}.", "下次触发时间为 {0}。"),
    ("Its next fire, at {}, is in a blackout and will be skipped.", "下次触发（{0}）处于暂停时段，将被跳过。"),
    ("Its schedule has no more fires.", "调度不会再触发。"),
    ("It has no schedule, so it runs only on demand.", "没有调度，仅在手动触发时运行。"),
    ("It waits for {} to succeed on every shard, until {}.", "正在等待 {0} 的全部分片成功，截止 {1}。"),
    ("It waits for {} to succeed on every shard.", "正在等待 {0} 的全部分片成功。"),
    (
        "It runs on each eligible executor, and has had none.",
        "它在每个符合条件的执行器上运行，但一直没有这样的执行器。",
    ),
    ("The job did not exist at {}: it was created at {}.", "作业在 {0} 尚不存在，创建于 {1}。"),
    ("At {} it had no schedule, and ran only on demand.", "在 {0} 时没有调度，仅手动触发。"),
    ("At {} it had no schedule, and ran only after other jobs.", "在 {0} 时没有调度，仅由上游作业触发。"),
    (
        "At {} it was disabled, since {}. Such fires are not caught up.",
        "在 {0} 时处于禁用状态（自 {1} 起），不会补跑。",
    ),
    ("No fire of revision {} was due at {}; the next was due at {}.", "版本 {0} 在 {1} 没有触发，下一次为 {2}。"),
    ("No fire of revision {} was due at {}.", "版本 {0} 在 {1} 没有触发。"),
    (
        "The fire of {} has no record: it is still waiting, or older than history is kept.",
        "{0} 的触发没有记录：仍在等待，或已超出保留期。",
    ),
    ("{#} more {} in other states.", "另有 {0} 个分片处于其他状态。"),
    ("1 shard {~}.", "1 个分片{0}。"),
    ("{#} shards {~}.", "{0} 个分片{1}。"),
    ("{~}, with {} more {} behind it", "{0}，其后还有 {1} 次运行在等待"),
    ("held by run {}: {~}", "被 {0} 占用：{1}"),
    ("a process on {} cannot be killed", "{0} 上有进程无法终止"),
    (
        "executor {} is out of reach, and may run it until its outage_tolerance ends, at {}",
        "执行器 {0} 失联，在 outage_tolerance 结束（{1}）之前它可能仍在运行",
    ),
    (
        "executor {} is out of reach, and may run it until its outage_tolerance ends",
        "执行器 {0} 失联，在 outage_tolerance 结束之前它可能仍在运行",
    ),
    ("if you are sure that the host is dead: {}", "如确认该主机已宕机：{0}"),
    ("kill that process as root, then: {}", "请以 root 身份终止该进程，然后执行：{0}"),
    ("kill that process as root", "请以 root 身份终止该进程"),
    ("Executor {} is unhealthy, and takes no work: {}.", "执行器 {0} 异常，不再接收任务：{1}。"),
    ("Executor {} could not start it, and is passed over for now: {}.", "执行器 {0} 无法启动它，暂时不再使用：{1}。"),
    (
        "Its outage_tolerance is not in force yet, so an outage of ZooKeeper ends its attempts.",
        "outage_tolerance 尚未生效，ZooKeeper 不可用时任务会被终止。",
    ),
    ("upgrade the {}", "请升级：{0}"),
    ("repair an unhealthy executor", "请修复异常的执行器"),
    ("running run {} on {}", "正在 {1} 上执行 {0}"),
    ("stopping run {}, waiting for an executor to run post_force_stop", "正在停止 {0}，等待执行器运行 post_force_stop"),
    ("stopping run {} on {}", "正在 {1} 上停止 {0}"),
    ("waiting to retry run {} at {}", "将于 {1} 重试 {0}"),
    ("waiting with run {} for an executor", "正在等待执行器来执行 {0}"),
    ("waiting with run {} for a free slot", "正在等待空闲槽位来执行 {0}"),
    ("with {} {} waiting for an executor", "有 {0} 次运行在等待执行器"),
    ("start one: {}", "请启动执行器：{0}"),
    ("raise the executors' --slots, or add an executor", "请调高执行器的 --slots，或增加执行器"),
    (
        "undrain an executor (daphnis undrain NAME), or start one with the labels",
        "请恢复一个已排空的执行器，或启动带有所需标签的执行器",
    ),
    (
        "start an executor with those labels (--label KEY=VALUE), or change the job's `placement`",
        "请启动带有这些标签的执行器（--label KEY=VALUE），或修改作业的 `placement`",
    ),
    // Alerts.
    ("shard {#} on {}: {~}", "分片 {0}（{1}）：{2}"),
    ("shard {#}: {~}", "分片 {0}：{1}"),
    ("{#} {} running for more than {}", "{0} 个分片已运行超过 {2}"),
    ("it crashed, froze or was cut off from ZooKeeper", "已崩溃、冻结或与 ZooKeeper 断开"),
    ("no executor is connected", "没有已连接的执行器"),
    ("1 executor: {~}", "共 1 个执行器：{0}"),
    ("{#} executors: {~}", "共 {0} 个执行器：{1}"),
    ("{#} lack {}, {~}", "{0} 个缺少 {1}，{2}"),
    ("1 lacks {}, {~}", "1 个缺少 {0}，{1}"),
    ("{#} lack {}", "{0} 个缺少 {1}"),
    ("1 lacks {}", "1 个缺少 {0}"),
    ("{#} unhealthy, {~}", "{0} 个异常，{1}"),
    ("{#} unhealthy", "{0} 个异常"),
    ("{#} draining", "{0} 个正在排空"),
    // The causes of outcomes.
    ("{~}; trying another executor", "{0}；改由其他执行器尝试"),
    ("{~}; retry {} after {}", "{0}；{2} 后进行第 {1} 次重试"),
    ("{~}, and max_failovers ({}) is spent", "{0}，且 max_failovers（{1}）已用尽"),
    ("{~} within max_lateness ({})", "在 max_lateness（{1}）内{0}"),
    ("exit status {#}", "退出码 {0}"),
    ("executor {} vanished", "执行器 {0} 失联"),
    ("force-stopped", "已被强制停止"),
    ("force-stopped before it started", "启动前即被强制停止"),
    ("it ran past its timeout of {}", "超过了 {0} 的超时时间"),
    ("it stalled: no sign of life for {}", "已卡住：{0} 内没有任何动静"),
    ("it fell in a blackout", "处于暂停时段"),
    ("it could not start", "未能启动"),
    ("a later fire replaced it", "被之后的触发取代"),
    ("its executor shut down", "其执行器已关闭"),
    ("its executor has left", "其执行器已退出"),
    ("its executor was held up until a later fire was due", "其执行器受阻，直至下一次触发到期"),
    ("the shard had no executor until a later fire was due", "直至下一次触发到期，该分片都没有执行器"),
    ("the shard was busy with another run", "该分片正忙于另一次运行"),
    ("too many runs were already waiting", "等待中的运行过多"),
    ("no executor was eligible", "没有符合条件的执行器"),
    ("waiting for a slot", "正在等待槽位"),
];
/// A job's own message can be long, and is no phrase.
const LONGEST: usize = 600;
const DEEPEST: usize = 4;

impl Preferences {
    pub fn phrase(&self, english: &str) -> String {
        if self.is_chinese && english.len() <= LONGEST { self.translate(english, DEEPEST) } else { english.into() }
    }

    fn translate(&self, english: &str, depth: usize) -> String {
        let Some(depth) = depth.checked_sub(1) else { return english.into() };
        let (first, cause) = english.split_once(": ").unwrap_or((english, ""));
        if let Ok(state) = first.parse() {
            let colon = if cause.is_empty() { "" } else { "：" };
            return format!("{}{colon}{}", self.state(state), self.translate(cause, depth));
        }
        let Some((gaps, chinese)) = PHRASES.iter().find_map(|(form, chinese)| Some((fit(form, english)?, chinese)))
        else {
            return english.into();
        };
        let pieces = chinese.split(['{', '}']).enumerate().map(|(index, piece)| {
            match piece.parse().ok().filter(|_| index % 2 == 1).and_then(|number: usize| gaps.get(number)) {
                Some((text, true)) => self.translate(text, depth),
                Some((text, false)) => (*text).into(),
                None => piece.into(),
            }
        });
        pieces.collect()
    }
}

/// What stands in the gaps of `form`, and whether each is a phrase. A gap takes as little as it can.
fn fit<'a>(form: &str, text: &'a str) -> Option<Vec<(&'a str, bool)>> {
    let mut pieces = form.split('{').peekable();
    let (mut rest, mut gaps) = (text.strip_prefix(pieces.next()?)?, Vec::new());
    while let Some(piece) = pieces.next() {
        let (mark, words) = piece.split_once('}')?;
        let gap;
        (gap, rest) = if pieces.peek().is_some() { rest.split_once(words)? } else { (rest.strip_suffix(words)?, "") };
        if mark == "#" {
            gap.parse::<u64>().ok()?;
        }
        gaps.push((gap, mark == "~"));
    }
    rest.is_empty().then_some(gaps)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn phrases_nest_and_names_and_unknown_text_stay() {
        let prefs = Preferences { is_chinese: true, ..Preferences::of(&Default::default()) };
        for (english, chinese) in [
            ("2 shards timed_out: it ran past its timeout of 5s.", "2 个分片超时：超过了 5s 的超时时间。"),
            ("shard 1 on failed: executor {0} vanished", "分片 1（failed）：执行器 {0} 失联"),
            ("3 executors: 2 lack zone=a, 1 draining", "共 3 个执行器：2 个缺少 zone=a，1 个正在排空"),
            ("the queue is draining", "the queue is draining"),
        ] {
            assert_eq!(prefs.phrase(english), chinese);
        }
    }
}
