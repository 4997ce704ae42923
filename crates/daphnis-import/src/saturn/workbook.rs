//! Saturn's exported workbook, also after a person has worked on it.

use std::collections::BTreeSet;

use calamine::{Data, Range, Reader, Sheets};

use super::{Config, Draft, config::text, xls, xlsx};
use crate::{Error, Imported, Remark, bare_key};

/// Headers have had a leading 运行 and a trailing 时间 in some versions, so those are left off.
const HEADERS: [(&str, &str); 34] = [
    ("作业名称", "jobName"),
    ("作业类型", "jobType"),
    ("作业实现类", "jobClass"),
    ("cron表达式", "cron"),
    ("作业描述", "description"),
    ("本地模式", "localMode"),
    ("分片数", "shardingTotalCount"),
    ("超时kill线程进程", "timeoutSeconds"),
    ("超时", "timeoutSeconds"),
    ("自定义参数", "jobParameter"),
    ("分片序列号参数对照表", "shardingItemParameters"),
    ("queue名", "queueName"),
    ("执行结果发送的channel", "channelName"),
    ("优先executor", "preferList"),
    ("只使用优先executor", PREFERRED_ONLY),
    ("统计处理数据量的间隔秒数", "processCountIntervalSeconds"),
    ("负荷", "loadLevel"),
    ("显示控制台输出日志", "showNormalLog"),
    ("暂停日期段", "pausePeriodDate"),
    ("暂停时间段", "pausePeriodTime"),
    ("串行消费", "useSerial"),
    ("作业重要等级", "jobDegree"),
    ("上报运行状态", "enabledReport"),
    ("作业模式", "jobMode"),
    ("依赖的作业", "dependencies"),
    ("所属分组", "groups"),
    ("超时告警", "timeout4AlarmSeconds"),
    ("时区", "timeZone"),
    ("failover", "failover"),
    ("失败重跑", "rerun"),
    ("上游作业", "upStream"),
    ("下游作业", "downStream"),
    ("禁用超时告警", "disableTimeoutSeconds"),
    ("是否启用", "enabled"),
];
/// The opposite of `useDispreferList`.
const PREFERRED_ONLY: &str = "preferredOnly";
/// A sheet with this many of Saturn's columns lacks none, so any other column is the user's own.
const ALL_COLUMNS: usize = 32;

pub fn is_workbook(bytes: &[u8]) -> bool {
    bytes.starts_with(xls::MAGIC) || bytes.starts_with(b"PK\x03\x04")
}

pub fn read(bytes: &[u8], imported: &mut Imported) -> Result<Vec<Draft>, Error> {
    let unreadable =
        |error| Error(format!("cannot read the workbook ({error}); save it again as .xls or .xlsx, with no password"));
    let opened = match bytes.starts_with(xls::MAGIC) {
        true => xls::open(bytes),
        false => xlsx::open(bytes).map(Sheets::Xlsx),
    };
    let mut workbook = opened.map_err(unreadable)?;
    let mut drafts = Vec::new();
    for name in workbook.sheet_names() {
        let cells = workbook.worksheet_range(&name).map_err(unreadable)?;
        let found = sheet(&name, &cells, imported).map_err(|problem| Error(format!("sheet `{name}`: {problem}")))?;
        drafts.extend(found);
    }
    Ok(drafts)
}

fn sheet(name: &str, cells: &Range<Data>, imported: &mut Imported) -> Result<Vec<Draft>, String> {
    let (top, left) = cells.start().unwrap_or_default();
    let (mut header, mut columns, mut drafts) = (&[][..], Vec::new(), Vec::new());
    let mut unknown = BTreeSet::new();
    for (number, row) in (top + 1..).zip(cells.rows()).filter(|(_, row)| !row.iter().all(is_blank)) {
        let keys: Vec<_> = row.iter().map(key).collect();
        if keys.contains(&Some("jobName")) && keys.iter().flatten().count() > 2 {
            if let Some((_, key)) = keys.iter().enumerate().find(|(at, key)| key.is_some() && keys[..*at].contains(key))
            {
                return Err(format!("two columns hold {}; remove one", key.unwrap_or_default()));
            }
            (header, columns) = (row, keys);
        } else if columns.is_empty() {
            if row.iter().any(is_job_type) {
                return Err(format!("row {number} has no header above it; add Saturn's, from 作业名称 or jobName on"));
            }
        } else if let Some(draft) = job(&columns, row, &format!("sheet `{name}`, row {number}")) {
            drafts.push(draft);
            let strays = (0..row.len()).filter(|at| columns[*at].is_none() && !is_blank(&row[*at]));
            unknown.extend(strays.map(|at| (left as usize + at, header[at].to_string())));
        } else {
            imported.notes.push(Remark::new(
                "",
                &format!("sheet `{name}`, row {number}"),
                "this is not a job, and is skipped",
            ));
        }
    }
    let is_complete = columns.iter().flatten().count() >= ALL_COLUMNS;
    for (index, title) in unknown {
        let field = format!("sheet `{name}`, column {}", letters(index));
        let remark =
            Remark::new("", &field, format!("the header {title:?} is not Saturn's, so the column is not read"));
        if is_complete { &mut imported.notes } else { &mut imported.losses }.push(remark);
    }
    Ok(drafts)
}

/// `None` for a row such as a subtitle or a total.
fn job(columns: &[Option<&'static str>], row: &[Data], place: &str) -> Option<Draft> {
    let (mut config, mut problem) = (Config::default(), None);
    for (key, cell) in columns.iter().zip(row).filter_map(|(key, cell)| Some(((*key)?, cell))) {
        let field = if key == PREFERRED_ONLY { "useDispreferList" } else { key };
        let read = match cell {
            Data::Error(error) => Err(format!("the cell holds the error {error}")),
            Data::DateTime(_) | Data::DateTimeIso(_) | Data::DurationIso(_) => {
                Err("the spreadsheet has made a date of the cell; format it as text, and type it again".into())
            }
            _ => config.set(field, cell.to_string().trim()),
        };
        if key == PREFERRED_ONLY {
            config.use_disprefer_list = config.use_disprefer_list.map(|only| !only);
        }
        problem = problem.or(read.err().map(|problem| (field, problem)));
    }
    let name = text(&config.job_name);
    let essentials = [&config.job_type, &config.job_class, &config.cron, &config.sharding_item_parameters];
    match problem {
        _ if essentials.into_iter().all(|field| text(field).is_empty()) => {
            // Saturn allows only these characters in a job's name.
            let is_job = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let problem = "the row has only a name. Saturn exports a job so if it is in its database but not in its \
                           ZooKeeper; import the JSON of allJobs, or delete the row";
            is_job.then(|| Err(Remark::new(name, "jobType", format!("{place}: {problem}"))))
        }
        Some((field, problem)) => Some(Err(Remark::new(name, field, format!("{place}: {problem}")))),
        None if name.is_empty() => Some(Err(Remark::new("", "jobName", format!("{place}: it is missing")))),
        None => Some(Ok(config)),
    }
}

fn key(cell: &Data) -> Option<&'static str> {
    let Data::String(title) = cell else { return None };
    let bare = bare_key(title);
    let short = bare.trim_start_matches("运行").trim_end_matches("时间");
    HEADERS.into_iter().find(|(header, _)| *header == short).map(|(_, key)| key).or_else(|| Config::key(title))
}

fn is_blank(cell: &Data) -> bool {
    matches!(cell, Data::Empty) || matches!(cell, Data::String(text) if text.trim().is_empty())
}

fn is_job_type(cell: &Data) -> bool {
    let text = cell.to_string().trim().to_uppercase();
    ["JAVA_JOB", "SHELL_JOB", "MSG_JOB", "VSHELL"].contains(&text.trim_start_matches("PASSIVE_"))
}

/// A column's name in a spreadsheet.
fn letters(index: usize) -> String {
    let last = char::from(b'A' + (index % 26) as u8);
    if index < 26 { last.into() } else { format!("{}{last}", letters(index / 26 - 1)) }
}
