//! The lines of a crontab, as far as all crons read them alike.

pub enum Line<'a> {
    Blank,
    Comment(&'a str),
    Variable(&'a str, &'a str),
    /// A schedule, and what follows it.
    Entry(String, &'a str),
    Unreadable,
}

pub fn parse(line: &str) -> Line<'_> {
    let line = line.trim();
    if line.is_empty() {
        Line::Blank
    } else if line.starts_with('#') {
        Line::Comment(line.trim_matches('#').trim())
    } else if let Some((name, value)) = line.split_once('=')
        && let name = unquoted(name.trim())
        && !name.is_empty()
        && !name.contains(|c: char| c.is_whitespace() || c == ':')
    {
        Line::Variable(name, unquoted(value.trim()))
    } else {
        entry(line).unwrap_or(Line::Unreadable)
    }
}

fn unquoted(text: &str) -> &str {
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

fn entry(line: &str) -> Option<Line<'_>> {
    // In cronie a dash keeps the run out of the system's log.
    let mut rest = line.strip_prefix('-').unwrap_or(line);
    let mut fields = Vec::new();
    for _ in 0..if rest.starts_with('@') { 1 } else { 5 } {
        let (field, after) = first_word(rest)?;
        fields.push(field);
        rest = after;
    }
    (fields.len() == 1 || starts_with_time(&fields.join(" "))).then(|| Line::Entry(fields.join(" "), rest))
}

/// Returns whether the first two words are a minute and an hour.
pub fn starts_with_time(line: &str) -> bool {
    let is_time = |field: &&str| field.chars().all(|c| c.is_ascii_digit() || "*,-/~".contains(c));
    line.split_whitespace().take(2).filter(is_time).count() == 2
}

/// A word and the rest, if there is any.
pub fn first_word(text: &str) -> Option<(&str, &str)> {
    text.split_once(char::is_whitespace)
        .map(|(word, rest)| (word, rest.trim_start()))
        .filter(|(word, _)| !word.is_empty())
}

/// Cron takes a step that is longer than the hour or the day for its start alone, where Daphnis refuses it.
pub fn without_long_steps(schedule: &str) -> String {
    if schedule.split(' ').count() > 5 {
        return schedule.into();
    }
    let fields = schedule.split(' ').enumerate().map(|(index, field)| {
        let step = field.strip_prefix("*/").and_then(|step| step.parse::<u32>().ok());
        if step.zip([60, 24].get(index)).is_some_and(|(step, size)| step > *size) { "0" } else { field }
    });
    fields.collect::<Vec<_>>().join(" ")
}

/// Whether a comment is one that describes no job: an entry that is switched off, or the usual legend of the fields.
pub fn is_boilerplate(comment: &str) -> bool {
    let words = comment.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
    let starts = [
        "m h dom",
        "min hour",
        "minute hour",
        "do not edit",
        "|",
        ".-",
        "+-",
        "┌",
        "│",
        "(cron version",
        "(/tmp/",
        "(- installed",
    ];
    // A comment in another encoding cannot be read, and no encoding is guessed.
    comment.contains('\u{fffd}')
        || matches!(parse(comment), Line::Entry(..) | Line::Variable(..))
        || starts.iter().any(|start| words.starts_with(start))
}
