//! Describes in words what starts a job.

use daphnis_model::{job::JobSpec, time::Span};

use crate::translations::preferences::Preferences;

pub const WEEKDAYS: [(&str, &str); 7] = [
    ("Sunday", "周日"),
    ("Monday", "周一"),
    ("Tuesday", "周二"),
    ("Wednesday", "周三"),
    ("Thursday", "周四"),
    ("Friday", "周五"),
    ("Saturday", "周六"),
];
const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
/// If a schedule has more times of day than this, it is described field by field.
const LISTED_TIMES: usize = 6;

pub fn starts(prefs: &Preferences, spec: &JobSpec) -> String {
    let schedule = spec.schedule.iter().map(|schedule| in_words(prefs, &schedule.to_string()));
    let after = spec.after.iter().map(|after| {
        let names: Vec<&str> = after.jobs.iter().map(|name| &**name).collect();
        let names = names.join(if after.any { prefs.t(" or ", " 或 ") } else { prefs.t(" and ", " 和 ") });
        say!(prefs, "After {names}", "在 {names} 成功之后")
    });
    let starts: Vec<String> = schedule
        .chain(after)
        .chain(spec.service.then(|| prefs.t("Always, as a service", "作为服务持续运行").into()))
        .collect();
    if starts.is_empty() { prefs.t("On demand", "仅手动触发").into() } else { starts.join(prefs.t("; ", "；")) }
}

/// Describes a schedule in words. `text` must be a valid schedule.
fn in_words(prefs: &Preferences, text: &str) -> String {
    let upper = text.to_uppercase();
    if let Some(Ok(Span(interval))) = text.to_lowercase().strip_prefix("@every ").map(str::parse) {
        // `prefs.length` keeps only two units. An interval with more is shown exactly, so that it is not rounded.
        let exact = Span(interval).to_string();
        let length = if exact.matches(char::is_alphabetic).count() > 2 { exact } else { prefs.length(interval) };
        return say!(prefs, "Every {length}", "每 {length}");
    }
    if let Some(Ok(delay @ Span(_))) = text.to_lowercase().strip_prefix("@delay ").map(str::parse) {
        return say!(prefs, "{delay} after each run has ended", "每次运行结束 {delay} 后");
    }
    let fields = match upper.as_str() {
        "@YEARLY" | "@ANNUALLY" => "0 0 1 1 *",
        "@MONTHLY" => "0 0 1 * *",
        "@WEEKLY" => "0 0 * * 0",
        "@DAILY" | "@MIDNIGHT" => "0 0 * * *",
        "@HOURLY" => "0 * * * *",
        fields => fields,
    };
    let fields: Vec<&str> = fields.split(' ').map(|field| if field == "?" { "*" } else { field }).collect();
    let (sunday, [second, minute, hour, day, month, weekday, year]) = match fields[..] {
        [a, b, c, d, e] => (0, ["0", a, b, c, d, e, "*"]),
        [a, b, c, d, e, f] => (1, [a, b, c, d, e, f, "*"]),
        [a, b, c, d, e, f, g] => (1, [a, b, c, d, e, f, g]),
        _ => return text.into(),
    };
    let (time, is_daily) = time_of_day(prefs, second, minute, hour);
    let days = match (days_of_month(prefs, day), weekdays(prefs, weekday, sunday)) {
        (Some(days), Some(weekdays)) if day.starts_with('*') || weekday.starts_with('*') => {
            Some(say!(prefs, "{days}, if also {weekdays}", "{days}且为{weekdays}"))
        }
        (Some(days), Some(weekdays)) => Some(say!(prefs, "{days} and also {weekdays}", "{days}以及{weekdays}")),
        (days, weekdays) => days.or(weekdays).or(is_daily.then(|| prefs.t("every day", "每天").into())),
    };
    let months = (month != "*").then(|| {
        let months = items(prefs, &month.replace('*', "1"), |month| month_name(prefs, month));
        say!(prefs, "in {months}", "{months}")
    });
    let years = (year != "*").then(|| {
        let years = items(prefs, year, str::to_owned);
        say!(prefs, "in {years}", "{years}年")
    });
    let parts = if prefs.is_chinese { [years, months, days, Some(time)] } else { [Some(time), days, months, years] };
    let sentence = parts.into_iter().flatten().collect::<Vec<_>>().join(prefs.t(", ", " "));
    let mut letters = sentence.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// Describes the time of day, and also returns whether the description is a list of clock times.
fn time_of_day(prefs: &Preferences, second: &str, minute: &str, hour: &str) -> (String, bool) {
    let numbers = |field: &str| field.split(',').map(|item| item.parse::<u32>().ok()).collect::<Option<Vec<_>>>();
    if let (Ok(second), Some(minutes), Some(hours)) = (second.parse::<u32>(), numbers(minute), numbers(hour))
        && minutes.len() * hours.len() <= LISTED_TIMES
    {
        let second = if second == 0 { String::new() } else { format!(":{second:02}") };
        let second = &second;
        let times =
            hours.iter().flat_map(|hour| minutes.iter().map(move |minute| format!("{hour:02}:{minute:02}{second}")));
        let times = times.collect::<Vec<_>>().join(prefs.t(", ", "、"));
        return (say!(prefs, "at {times}", "{times}"), true);
    }
    let units =
        [(second, 60, "second", "秒", "秒"), (minute, 60, "minute", "分钟", "分"), (hour, 24, "hour", "小时", "点")];
    let mut parts = Vec::new();
    // This is true if the next smaller unit already says "every", so that "every hour" would add nothing.
    let mut repeats = false;
    for (field, size, unit, length, mark) in units {
        let step = ["*/", "0/", "/"].iter().find_map(|start| field.strip_prefix(start)?.parse::<u32>().ok());
        let step = if field == "*" { Some(1) } else { step.filter(|step| *step > 0 && size % step == 0) };
        let list = items(prefs, &field.replace('*', "0"), str::to_owned);
        match step {
            None if parts.is_empty() && field == "0" && unit != "hour" => {}
            None if unit == "hour" && parts.is_empty() => {
                parts.push(say!(prefs, "on the hour, at hour {list}", "{list}点的整点"));
            }
            None if repeats || unit == "hour" => parts.push(say!(prefs, "during {unit} {list}", "{list}{mark}")),
            None => parts.push(say!(prefs, "at {unit} {list}", "第{list}{mark}")),
            Some(1) if repeats => {}
            Some(1) => parts.push(say!(prefs, "every {unit}", "每{length}")),
            Some(step) if repeats => {
                parts.push(say!(prefs, "during one {unit} in {step}", "每{step}{length}中的第一{length}内"))
            }
            Some(step) => parts.push(say!(prefs, "every {step} {unit}s", "每{step}{length}")),
        }
        repeats = step.is_some();
    }
    if prefs.is_chinese {
        parts.reverse();
    }
    (parts.join(prefs.t(", ", " ")), false)
}

fn days_of_month(prefs: &Preferences, field: &str) -> Option<String> {
    let (day, is_nearest) = field.strip_suffix('W').map_or((field, false), |day| (day, true));
    let days = match (day, day.strip_prefix("L-")) {
        ("*", _) => return None,
        ("L", _) => prefs.t("the last day of the month", "每月最后一天").into(),
        (_, Some(before)) => say!(prefs, "the day {before} before the month's last", "每月最后一天的前{before}天"),
        _ => {
            let days = items(prefs, &day.replace('*', "1"), str::to_owned);
            say!(prefs, "day {days} of the month", "每月{days}日")
        }
    };
    Some(match is_nearest {
        true => say!(prefs, "on the weekday nearest to {days}", "离{days}最近的工作日"),
        false => say!(prefs, "on {days}", "{days}"),
    })
}

/// Describes the days of the week. `sunday` is the number that the cron dialect gives to Sunday.
fn weekdays(prefs: &Preferences, field: &str, sunday: usize) -> Option<String> {
    let name = |day: &str| {
        let named = WEEKDAYS.iter().position(|(name, _)| name[..3].eq_ignore_ascii_case(day));
        let index = named.or_else(|| Some(day.parse::<usize>().ok()?.checked_sub(sunday)? % 7));
        index.map_or(day, |index| prefs.t(WEEKDAYS[index].0, WEEKDAYS[index].1)).to_owned()
    };
    Some(if field == "*" {
        return None;
    } else if let Some((day, nth)) = field.split_once('#') {
        let (day, ending) =
            (name(day), ["1st", "2nd", "3rd", "4th", "5th"].into_iter().find(|word| word.starts_with(nth))?);
        say!(prefs, "on the {ending} {day} of the month", "每月第{nth}个{day}")
    } else if let Some(day) = field.strip_suffix('L').filter(|day| !day.is_empty()) {
        let day = name(day);
        say!(prefs, "on the last {day} of the month", "每月最后一个{day}")
    } else {
        let days = items(prefs, &field.replace('L', "SAT").replace('*', "SUN"), name);
        say!(prefs, "on {days}", "{days}")
    })
}

fn month_name(prefs: &Preferences, month: &str) -> String {
    let named = MONTHS.iter().position(|name| name[..3].eq_ignore_ascii_case(month));
    match named.or_else(|| month.parse::<usize>().ok()?.checked_sub(1)).filter(|index| *index < MONTHS.len()) {
        Some(index) if prefs.is_chinese => format!("{}月", index + 1),
        Some(index) => MONTHS[index].into(),
        None => month.into(),
    }
}

/// Describes the values, ranges and steps of one field.
fn items(prefs: &Preferences, field: &str, name: impl Fn(&str) -> String) -> String {
    let item = |item: &str| {
        let (range, step) = item.split_once('/').map_or((item, None), |(range, step)| (range, Some(step)));
        let range = match range.split_once('-').map(|(first, last)| (name(first), name(last))) {
            Some((first, last)) => say!(prefs, "{first} to {last}", "{first}至{last}"),
            None if matches!(range, "*" | "") => prefs.t("the first onwards", "从头起").into(),
            None if step.is_some() => format!("{}{}", name(range), prefs.t(" onwards", "起")),
            None => name(range),
        };
        step.map_or(range.clone(), |step| say!(prefs, "{range} in steps of {step}", "{range}（步长{step}）"))
    };
    field.split(',').map(item).collect::<Vec<_>>().join(prefs.t(", ", "、"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedules_read_as_they_fire() {
        let english = Preferences::of(&Default::default());
        let chinese = Preferences { is_chinese: true, ..english.clone() };
        for (schedule, words, in_chinese) in [
            ("0 30 2 * * ?", "At 02:30, every day", "每天 02:30"),
            ("@every 90s", "Every 1m 30s", "每 1分钟30秒"),
            ("@hourly", "Every hour", "每小时"),
            ("* * * * *", "Every minute", "每分钟"),
            ("0/10 * * * * ?", "Every 10 seconds", "每10秒"),
            ("15 * * * *", "At minute 15, every hour", "每小时 第15分"),
            (
                "*/5 9-17 * * 1-5",
                "Every 5 minutes, during hour 9 to 17, on Monday to Friday",
                "周一至周五 9至17点 每5分钟",
            ),
            ("0 0 9 ? * 2", "At 09:00, on Monday", "周一 09:00"),
            ("0 9 * * 2", "At 09:00, on Tuesday", "周二 09:00"),
            ("0 9 * * 7", "At 09:00, on Sunday", "周日 09:00"),
            ("0 0 1 * 1", "At 00:00, on day 1 of the month and also on Monday", "每月1日以及周一 00:00"),
            ("0 0 18 L * ?", "At 18:00, on the last day of the month", "每月最后一天 18:00"),
            (
                "0 0 8 ? jan 6#3 2030",
                "At 08:00, on the 3rd Friday of the month, in January, in 2030",
                "2030年 1月 每月第3个周五 08:00",
            ),
            ("*/7 * * * *", "At minute 0 onwards in steps of 7, every hour", "每小时 第0起（步长7）分"),
        ] {
            assert_eq!((&*in_words(&english, schedule), &*in_words(&chinese, schedule)), (words, in_chinese));
        }
    }
}
