//! Translates messages that exist only as English text, such as errors. `messages.tsv` is their catalogue.
//!
//! In an entry's English, `{}` stands for text that is kept, and `{:}` for a message that is translated in turn. In its
//! Chinese, `{0}`, `{1}` and so on stand for those.

use std::{cmp::Reverse, sync::LazyLock};

const CATALOGUE: &str = include_str!("messages.tsv");
const DEEPEST: u32 = 6;
/// A longer line is mostly a user's own text, and matching it would take too long.
const LONGEST_LINE: usize = 2000;

struct Entry {
    /// These are the stretches of English before, between and after the placeholders.
    literals: Vec<&'static str>,
    is_nested: Vec<bool>,
    chinese: &'static str,
}

/// The entries with the most literal text come first, because they are the most specific.
static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let mut entries: Vec<Entry> = CATALOGUE.lines().filter_map(Entry::parse).collect();
    entries.sort_by_key(|entry| Reverse(entry.literals.iter().map(|literal| literal.len()).sum::<usize>()));
    entries
});

/// A message that the catalogue lacks stays as it is.
pub fn translate(message: &str) -> String {
    message.split('\n').map(|line| translate_line(line, 0)).collect::<Vec<_>>().join("\n")
}

fn translate_line(line: &str, depth: u32) -> String {
    if depth > DEEPEST || line.len() > LONGEST_LINE {
        return line.into();
    }
    match (ENTRIES.iter().find_map(|entry| Some((entry, entry.capture(line)?))), line.split_once("; ")) {
        (Some((entry, values)), _) => entry.fill(&values, depth),
        (None, Some((first, rest))) => {
            let (chinese, rest) = (translate_line(first, depth + 1), translate_line(rest, depth + 1));
            format!("{chinese}{}{rest}", if chinese == first { "; " } else { "；" })
        }
        (None, None) => line.into(),
    }
}

impl Entry {
    fn parse(line: &'static str) -> Option<Self> {
        let (english, chinese) = line.split_once('\t').filter(|_| !line.starts_with('#'))?;
        let (mut literals, mut is_nested) = (Vec::new(), Vec::new());
        for part in english.split("{:}") {
            for (index, literal) in part.split("{}").enumerate() {
                is_nested.extend((!literals.is_empty()).then_some(index == 0));
                literals.push(literal);
            }
        }
        Some(Self { literals, is_nested, chinese })
    }

    /// Returns the text at each placeholder, if the line matches.
    fn capture<'a>(&self, line: &'a str) -> Option<Vec<&'a str>> {
        let [first, between @ .., last] = &self.literals[..] else { return (self.literals == [line]).then(Vec::new) };
        let (mut rest, mut values) = (line.strip_prefix(first)?.strip_suffix(last)?, Vec::new());
        for literal in between {
            let (value, after) = rest.split_once(literal)?;
            values.push(value);
            rest = after;
        }
        values.push(rest);
        Some(values)
    }

    /// The Chinese is read only once, so a value that looks like a placeholder stays text.
    fn fill(&self, values: &[&str], depth: u32) -> String {
        let mut pieces = self.chinese.split('{');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let placeholder = piece.split_once('}').and_then(|(number, rest)| Some((number.parse().ok()?, rest)));
            text += &match placeholder.filter(|(number, _): &(usize, _)| *number < values.len()) {
                Some((number, rest)) if self.is_nested[number] => translate_line(values[number], depth + 1) + rest,
                Some((number, rest)) => format!("{}{rest}", values[number]),
                None => format!("{{{piece}"),
            };
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn sources(folder: &Path) -> String {
        let read = |path: std::path::PathBuf| match path.extension() {
            _ if path.is_dir() => sources(&path),
            Some(extension) if extension == "rs" => std::fs::read_to_string(path).unwrap(),
            _ => String::new(),
        };
        std::fs::read_dir(folder).unwrap().map(|entry| read(entry.unwrap().path())).collect()
    }

    #[test]
    fn every_entry_is_a_message_that_the_sources_still_have() {
        let sources = sources(Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap());
        let sources: String = sources.split("\\\n").map(str::trim_start).collect();
        let sources = sources.replace("\\\"", "\"");
        let unescaped = sources.replace("{{", "{").replace("}}", "}");
        let own = CATALOGUE.lines().take_while(|line| !line.starts_with("# Libraries")).filter_map(Entry::parse);
        let mut literals: Vec<_> = own.flat_map(|entry| entry.literals).collect();
        literals.retain(|literal| !unescaped.contains(literal) && !sources.contains(literal));
        assert_eq!(literals, [""; 0]);
    }

    #[test]
    fn a_nested_message_is_translated_and_names_are_kept() {
        let text = translate("there is no job `{1}` in namespace `default`; did you mean `report`?");
        let latin: Vec<_> = text.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty()).collect();
        assert!(text.contains("`{1}`") && latin.len() == 2, "{text}");
        assert_eq!(translate("a job's own words; and more"), "a job's own words; and more");
    }
}
