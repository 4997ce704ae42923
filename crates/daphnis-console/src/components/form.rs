//! Converts a job to form fields and back. A value that no field can hold exactly goes in the last field, as YAML.

use daphnis_model::{
    job::JobSpec,
    jobfile::{
        tree,
        tree::{Element, Entry, Value as Tree},
    },
};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeSet;

use crate::{components::parts, request::fields::Fields, translations::preferences::Preferences};

/// This field holds, as YAML, the values that no other field can hold.
pub const MORE: &str = "more";

#[derive(Clone, Copy)]
enum Kind {
    Line,
    Text,
    Choice(&'static [&'static str]),
    /// The field holds names that are separated by commas.
    List,
    /// The field holds one `KEY=VALUE` on each line.
    Pairs,
    /// The field holds pairs whose values have no comma, because that would look like a choice of values.
    Required,
    Shards,
}

type Words = (&'static str, &'static str);

struct Field {
    /// These are the keys of the field in a job file, joined with dots.
    path: &'static str,
    kind: Kind,
    label: Words,
    example: &'static str,
}

const fn field(
    path: &'static str,
    kind: Kind,
    english: &'static str,
    chinese: &'static str,
    example: &'static str,
) -> Field {
    Field { path, kind, label: (english, chinese), example }
}

struct Group {
    title: Words,
    hint: Words,
    fields: &'static [Field],
}

const GROUPS: &[Group] = &[
    Group {
        title: ("What it runs", "运行内容"),
        hint: (
            "A shell command, a handler in a worker, or a URL: one of the three. Stages go under more settings.",
            "命令、工作进程中的处理器或 URL，三选一。多阶段作业请写在“更多设置”中。",
        ),
        fields: &[
            field("command", Kind::Text, "Command", "命令", "./settle.sh \"$DAPHNIS_SHARD_PARAM\""),
            field("handler.worker", Kind::Line, "Worker", "工作进程", "python3 billing.py"),
            field("handler.name", Kind::Line, "Handler", "处理器", "report"),
            field("http.url", Kind::Line, "URL", "URL", "https://…"),
            field("param", Kind::Line, "Parameter", "参数", ""),
            field("workdir", Kind::Line, "Working folder", "工作目录", ""),
            field("user", Kind::Line, "User", "运行用户", ""),
            field("env", Kind::Pairs, "Environment", "环境变量", "KEY=value"),
        ],
    },
    Group {
        title: ("When", "何时运行"),
        hint: (
            "Crontab, Quartz, `@daily`, `@every 90s` or `@delay 5s`. With no schedule and no job to come after, it runs on demand.",
            "支持 crontab、Quartz、`@daily`、`@every 90s` 或 `@delay 5s`。不填调度和上游作业则仅手动触发。",
        ),
        fields: &[
            field("schedule", Kind::Line, "Schedule", "调度表达式", "0 30 2 * * ?"),
            field("timezone", Kind::Line, "Time zone", "时区", "UTC"),
            field("calendar", Kind::Line, "Calendar", "日历", ""),
            field("after", Kind::List, "After these jobs", "上游作业", ""),
            field("overlap", Kind::Choice(&["skip", "queue", "replace"]), "If still running", "上次未结束时", "skip"),
            field("service", Kind::Choice(&["true", "false"]), "Run always, as a service", "作为服务持续运行", "false"),
            field("enabled", Kind::Choice(&["true", "false"]), "Enabled", "启用", "true"),
        ],
    },
    Group {
        title: ("Shards", "分片"),
        hint: (
            "A count, a parameter for each shard with commas between, or `each_executor`. Or leave it empty, and give a \
             command that prints one shard's key on each line.",
            "填写数量、以逗号分隔的各分片参数，或 `each_executor`。也可留空，改填一条每行输出一个分片键的命令。",
        ),
        fields: &[
            field("shards", Kind::Shards, "Shards", "分片", "1"),
            field("shards.from", Kind::Line, "Command that lists them", "列出分片的命令", "ls inbox"),
            field("max_parallel", Kind::Line, "Most at once", "最大并行数", ""),
            field("pool", Kind::Line, "Pool", "资源池", ""),
            field("memory", Kind::Line, "Memory of each", "单分片内存上限", "2GiB"),
            field("placement.prefer.name", Kind::List, "Preferred executors", "优先执行器", ""),
            field("placement.load", Kind::Line, "Load of each", "单分片负载", "1"),
            field(
                "placement.require",
                Kind::Required,
                "Labels that executors must have",
                "执行器须具备的标签",
                "zone=a",
            ),
        ],
    },
    Group {
        title: ("When it goes wrong", "异常处理"),
        hint: (
            "Durations read like `90s` or `1h30m`. A time of day reads like `06:00`, in the job's zone.",
            "时长写作 `90s` 或 `1h30m`。时刻写作 `06:00`，按作业时区计。",
        ),
        fields: &[
            field("timeout", Kind::Line, "Timeout", "超时", ""),
            field("retry.times", Kind::Line, "Retries", "重试次数", "0"),
            field("retry.backoff", Kind::Line, "First wait to retry", "首次重试间隔", "10s"),
            field("retry.max_backoff", Kind::Line, "Longest wait to retry", "最长重试间隔", "1d"),
            field("failover", Kind::Choice(&["true", "false"]), "Fail over", "故障转移", "true"),
            field(
                "outage_tolerance",
                Kind::Line,
                "Keep running without ZooKeeper for",
                "ZooKeeper 不可用时继续运行的时长",
                "",
            ),
            field("alerts.notify", Kind::List, "Channels to alert", "通知渠道", ""),
            field("alerts.slower_than", Kind::Line, "Alert if slower than", "运行超过此时长则告警", ""),
            field("alerts.done_by", Kind::Line, "Alert unless done by", "此时刻前未完成则告警", ""),
            field("hooks.post_force_stop", Kind::Text, "Command after a force-stop", "强制停止后执行的命令", ""),
        ],
    },
    Group {
        title: ("About it", "说明"),
        hint: ("Lists of jobs can be searched and filtered by these.", "作业列表可按这些内容搜索和筛选。"),
        fields: &[
            field("description", Kind::Text, "Description", "描述", ""),
            field("labels", Kind::Pairs, "Labels", "标签", "team=billing"),
        ],
    },
];

/// A mistake says what is wrong, and names the field beside which the message is shown.
pub struct Mistake {
    pub field: &'static str,
    pub message: String,
}

fn fields() -> impl Iterator<Item = &'static Field> {
    GROUPS.iter().flat_map(|group| group.fields)
}

impl Kind {
    /// Returns `value` as the text of a field, or `None` if reading that text back would give a different value.
    fn write(self, value: &Value) -> Option<String> {
        let plain = |text: &&str| !text.is_empty() && text.trim() == *text && !text.contains(char::is_control);
        let item =
            |value: &Value| value.as_str().filter(plain).filter(|text| !text.contains([',', '，'])).map(String::from);
        match (self, value) {
            (Self::Text, Value::String(text)) => {
                Some(text.clone()).filter(|text| !text.trim().is_empty() && !text.contains(['\r', '\0']))
            }
            (Self::List | Self::Shards, Value::Array(items)) => {
                let text = items.iter().map(item).collect::<Option<Vec<_>>>()?.join(", ");
                (items.len() > 1 || (items.len() == 1 && matches!(self, Self::List))).then_some(text)
            }
            (Self::List, _) => item(value),
            (Self::Pairs | Self::Required, Value::Object(pairs)) => {
                let lines = pairs.iter().map(|(key, value)| {
                    let key = Some(key.as_str()).filter(plain).filter(|key| !key.contains('='))?;
                    Some(format!(
                        "{key}={}",
                        value
                            .as_str()
                            .filter(plain)
                            .filter(|text| matches!(self, Self::Pairs) || !text.contains(','))?
                    ))
                });
                Some(lines.collect::<Option<Vec<_>>>()?.join("\n"))
            }
            (_, Value::Number(_) | Value::Bool(_)) => Some(value.to_string()),
            (_, value) => value.as_str().filter(plain).map(Into::into),
        }
    }

    fn read(self, typed: &str) -> Result<Tree, String> {
        let text = |text: &str| Tree::Text(text.trim().into());
        Ok(match self {
            Self::Text => Tree::Text(typed.into()),
            Self::Shards if !typed.contains([',', '，']) => text(typed),
            Self::Shards if has_thousands(typed.trim()) => {
                return Err("write a count without commas, or put a space after each comma of a list".into());
            }
            Self::List | Self::Shards if typed.split([',', '，']).any(|item| item.trim().is_empty()) => {
                return Err("an item is empty; remove the extra comma".into());
            }
            Self::List | Self::Shards => Tree::List(typed.split([',', '，']).map(|item| element(text(item))).collect()),
            Self::Pairs | Self::Required => {
                let mut keys = BTreeSet::new();
                let pairs = typed.lines().filter(|line| !line.trim().is_empty()).map(|line| {
                    let (key, value) = line.split_once('=').ok_or_else(|| format!("write `{line}` as KEY=VALUE"))?;
                    if !keys.insert(key.trim()) {
                        return Err(format!("`{}` is given twice", key.trim()));
                    } else if matches!(self, Self::Required) && value.contains(',') {
                        return Err("give one value; for a choice of values, write a list under More settings".into());
                    }
                    Ok(entry(key.trim(), text(value)))
                });
                Tree::Map(pairs.collect::<Result<_, String>>()?)
            }
            Self::Line | Self::Choice(_) => text(typed),
        })
    }
}

/// Returns whether `text` looks like 1,000.
fn has_thousands(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_digit() || c == ',') && text.split(',').skip(1).all(|digits| digits.len() == 3)
}

fn element(value: Tree) -> Element {
    Element { line: 0, value }
}

fn entry(key: &str, value: Tree) -> Entry {
    Entry { key: key.into(), line: 0, element: element(value) }
}

/// Takes the value at `path` out of `job` if `kind` can hold it, with any map that this leaves empty.
fn take(job: &mut Value, path: &str, kind: Kind) -> Option<String> {
    let (key, rest) = path.split_once('.').map_or((path, None), |(key, rest)| (key, Some(rest)));
    let map = job.as_object_mut()?;
    let value = map.get_mut(key)?;
    let text = match rest {
        Some(rest) => take(value, rest, kind)?,
        None => kind.write(value)?,
    };
    if rest.is_none() || value.as_object().is_some_and(|inner| inner.is_empty()) {
        map.remove(key);
    }
    Some(text)
}

pub fn fill(spec: &JobSpec, form: &mut Fields) -> anyhow::Result<()> {
    let mut rest = serde_json::to_value(spec.as_written())?;
    for field in fields() {
        form.set(field.path, take(&mut rest, field.path, field.kind).unwrap_or_default());
    }
    let is_empty = rest.as_object().is_some_and(|rest| rest.is_empty());
    form.set(MORE, if is_empty { String::new() } else { serde_saphyr::to_string(&rest)? });
    Ok(())
}

/// Adds `new` to `entries`, and merges maps that have the same key. If any other key appears twice, the error is the
/// path of that key.
fn merge(entries: &mut Vec<Entry>, new: Entry) -> Result<(), String> {
    let Some(old) = entries.iter_mut().find(|old| old.key == new.key) else {
        entries.push(new);
        return Ok(());
    };
    let (Tree::Map(first), Tree::Map(second)) = (&old.element.value, &new.element.value) else {
        return Err(new.key.to_string());
    };
    let mut joined = first.to_vec();
    second
        .iter()
        .try_for_each(|inner| merge(&mut joined, inner.clone()).map_err(|path| format!("{}.{path}", new.key)))?;
    old.element.value = Tree::Map(joined.into());
    Ok(())
}

pub fn read(form: &Fields) -> Result<JobSpec, Mistake> {
    let in_more = |message: String| Mistake { field: MORE, message };
    let mut entries = Vec::new();
    for field in fields().filter(|field| form.has(field.path)) {
        let value = field.kind.read(form.raw(field.path)).map_err(|message| Mistake { field: field.path, message })?;
        let (first, rest) = field.path.split_once('.').unwrap_or((field.path, ""));
        let keys = rest.rsplit('.').filter(|key| !key.is_empty());
        let value = keys.fold(value, |value, key| Tree::Map([entry(key, value)].into()));
        merge(&mut entries, entry(first, value)).map_err(in_more)?;
    }
    let more =
        tree::parse(form.raw(MORE)).map_err(|error| in_more(format!("line {}: {error}", error.line.unwrap_or(1))))?;
    for document in more {
        let twice = |path| in_more(format!("`{path}` is given twice; keep it here or in its field"));
        match document.value {
            Tree::Null => {}
            Tree::Map(more) => more.iter().try_for_each(|new| merge(&mut entries, new.clone())).map_err(twice)?,
            _ => return Err(in_more("write keys with values, like `jitter: 30s`".into())),
        }
    }
    JobSpec::deserialize(&element(Tree::Map(entries.into()))).map_err(|mut error| {
        error.keys.reverse();
        let path = error.keys.join(".");
        match error.line.filter(|line| *line > 0) {
            Some(line) => in_more(format!("line {line}: {}", error.message)),
            None => place(form, &path, &error.message),
        }
    })
}

/// Finds the field that a problem with `path` is about.
pub fn place(form: &Fields, path: &str, message: &str) -> Mistake {
    let is_within = |inner: &str, outer: &str| {
        inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let related = fields().filter(|field| is_within(path, field.path) || is_within(field.path, path));
    match related.min_by_key(|field| !form.has(field.path)) {
        Some(field) => Mistake { field: field.path, message: message.into() },
        None if path.is_empty() => Mistake { field: "command", message: message.into() },
        None => Mistake { field: MORE, message: format!("{path}: {message}") },
    }
}

pub fn mistakes_at(prefs: &Preferences, mistakes: &[Mistake], name: &str) -> Markup {
    html! {
        @for mistake in mistakes.iter().filter(|mistake| mistake.field == name) {
            small.mistake role="alert" { (parts::prose(&prefs.message(&mistake.message))) }
        }
    }
}

fn has_path(document: &Element, path: &str) -> bool {
    let inner = path.split('.').try_fold(document, |element, key| match &element.value {
        Tree::Map(entries) => entries.iter().find(|entry| &*entry.key == key).map(|entry| &entry.element),
        _ => None,
    });
    inner.is_some()
}

fn choice_name<'a>(prefs: &Preferences, choice: &'a str) -> &'a str {
    match choice {
        "true" => prefs.t("Yes", "是"),
        "false" => prefs.t("No", "否"),
        "skip" => prefs.t("Skip the fire", "跳过本次"),
        "queue" => prefs.t("Queue the fire", "排队等待"),
        "replace" => prefs.t("Stop it, and start anew", "停止并重新开始"),
        other => other,
    }
}

pub fn draw(prefs: &Preferences, form: &Fields, mistakes: &[Mistake]) -> Markup {
    let words = |(english, chinese): Words| prefs.t(english, chinese);
    let invalid = |name: &str| mistakes.iter().any(|mistake| mistake.field == name).then_some("true");
    let more = tree::parse(form.raw(MORE)).unwrap_or_default();
    // A browser drops the first line end in a text area.
    let area = |name: &str, example: &str| {
        html! {
            textarea name=(name) rows=((form.raw(name).lines().count() + 1).clamp(2, 20)) placeholder=(example)
                spellcheck="false" aria-invalid=[invalid(name)] { "\n" (form.raw(name)) }
        }
    };
    html! {
        @for group in GROUPS {
            section.group {
                header { h2 { (words(group.title)) } p { (parts::prose(words(group.hint))) } }
                div {
                    @for Field { path, kind, label, example } in group.fields {
                        label.field.whole[matches!(kind, Kind::Text | Kind::Pairs | Kind::Required | Kind::Shards)] {
                            span title=(path) { (words(*label)) }
                            @match kind {
                                Kind::Text | Kind::Pairs | Kind::Required => (area(path, example)),
                                Kind::Choice(choices) => select name=(path) {
                                    option value="" {
                                        @if *path == "enabled" && form.has("revision") {
                                            (prefs.t("Stays as it is", "保持不变"))
                                        } @else { (choice_name(prefs, example)) (prefs.t(" (default)", "（默认）")) }
                                    }
                                    @for choice in *choices {
                                        option value=(choice) selected[form.get(path) == *choice] {
                                            (choice_name(prefs, choice))
                                        }
                                    }
                                },
                                _ => input name=(path) value=(form.raw(path)) placeholder=(example) spellcheck="false"
                                    aria-invalid=[invalid(path)];,
                            }
                            (mistakes_at(prefs, mistakes, path))
                            @if !form.has(path) && more.iter().any(|document| has_path(document, path)) {
                                small { (prefs.t("Its value is below, under “More settings”.", "其值在下方的“更多设置”中。")) }
                            }
                        }
                    }
                }
            }
        }
        section.group {
            header {
                h2 { (prefs.t("More settings", "更多设置")) }
                p { (prefs.t("Any other key of a job file.", "作业文件支持的其他任意配置项。")) }
            }
            div { label.field.whole { span { "YAML" } (area(MORE, "jitter: 30s")) (mistakes_at(prefs, mistakes, MORE)) } }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_that_could_mean_two_things_is_refused_at_its_field() {
        let typed = [
            ("shards", "1,000"),
            ("shards", "a,,b"),
            ("env", "A=1\nA=2"),
            ("placement.require", "zone=a,b"),
            ("placement.prefer.name", "vm, "),
        ];
        for (path, text) in typed {
            let form = Fields(vec![("command".into(), "true".into()), (path.into(), text.into())]);
            assert_eq!(read(&form).map_err(|mistake| mistake.field), Err(path), "{text}");
        }
    }

    #[test]
    fn a_job_comes_back_from_the_form_as_it_went_in() {
        let jobs = [
            json!(
                {
                    "command": "a\n  b\n",
                    "shards": ["x", "y"],
                    "env": {"A": "b=c"},
                    "retry": {"times": 2},
                    "failover": false
                }
            ),
            json!({"command": "a", "shards": {"from": "ls", "timeout": "5s"}, "max_parallel": 2, "pool": "db"}),
            json!({"command": "a", "shards": {"from": ["ls", "-1"]}, "memory": "2GiB", "service": true}),
            json!({"command": "a", "calendar": "cn", "alerts": {"done_by": "06:00"}}),
            json!({"command": ["a", "b c"], "shards": ["7"], "param": " x ", "env": {"A": {"file": "/a"}, "B": ""}}),
            json!({"command": "a\r\nb", "shards": ["a,b", ""], "description": " ", "after": {"any": ["a", "b"]}}),
            json!({"http": {"url": "http://a", "body": "no\n"}, "shards": "each_executor", "labels": {"a=b": "010"}}),
            json!({"handler": {"worker": "w", "name": "n", "isolation": "shared"}, "after": ["a"], "jitter": "5s"}),
            json!(
                {
                    "stages": [{"name": "a", "command": "null"}],
                    "placement": {"require": {"z": ["a", "b"]}, "prefer": {"name": "n", "z": "a"}}
                }
            ),
        ];
        for job in jobs {
            let (spec, mut form) = (serde_json::from_value::<JobSpec>(job).unwrap(), Fields::default());
            fill(&spec, &mut form).unwrap();
            assert_eq!(read(&form).map_err(|mistake| mistake.message), Ok(spec));
        }
    }
}
