//! `shardingItemParameters`, read by the rules of Saturn's executor.

use std::collections::HashMap;

use crate::java;

const DEEPEST_NESTING: usize = 32;
/// Bytes that may be read while one value is expanded.
const EXPANSION_BUDGET: usize = 1 << 20;

/// Each key with its value, in order, before substitution and escapes.
pub fn entries(text: &str) -> Result<Vec<(&str, &str)>, String> {
    // A comma separates if an even number of quotes follow it.
    let mut is_quoted = text.matches('"').count() % 2 == 1;
    let pieces = text.split(move |c| {
        is_quoted ^= c == '"';
        c == ',' && !is_quoted
    });
    let entries = pieces.filter(|piece| !piece.trim().is_empty()).map(|piece| {
        let (key, value) =
            piece.split_once('=').ok_or_else(|| format!("`{piece}` has no `=`; write a comma in a value as ##"))?;
        let value = java::trim(value);
        let value = value.strip_prefix('"').unwrap_or(value);
        Ok((java::trim(key), value.strip_suffix('"').unwrap_or(value)))
    });
    entries.collect()
}

/// How to write `value` so that [`entries`] gives it back, or else the same once it is unescaped.
pub fn written(value: &str) -> String {
    // Each has to leave its quotes balanced, for the sake of the entries before it.
    let reads_back = |text: &String| {
        text.matches('"').count().is_multiple_of(2) && entries(&format!("0={text}")) == Ok(vec![("0", value)])
    };
    [value.into(), format!("\"{value}\"")].into_iter().find(reads_back).unwrap_or_else(|| escaped(value))
}

pub fn escaped(value: &str) -> String {
    value.replace('"', "!!").replace(',', "##")
}

pub fn unescaped(value: &str) -> String {
    value.replace("!!", "\"").replace("@@", "=").replace("##", ",")
}

/// The `k=v` pairs of a `jobParameter`.
pub struct Placeholders<'a>(HashMap<&'a str, &'a str>);

impl<'a> Placeholders<'a> {
    pub fn new(job_parameter: &'a str) -> Self {
        let pairs = job_parameter.split(',').filter_map(|piece| match java::split(piece, '=')[..] {
            [name, value] => Some((java::trim(name), java::trim(value))),
            _ => None,
        });
        Self(pairs.collect())
    }

    /// Replaces each `{name}` that is known, also within names and values.
    pub fn substitute(&self, text: &str) -> Result<String, String> {
        if self.0.is_empty() { Ok(text.into()) } else { self.expand(text, 0, &mut { EXPANSION_BUDGET }) }
    }

    fn expand(&self, mut text: &str, depth: usize, budget: &mut usize) -> Result<String, String> {
        *budget = budget.checked_sub(text.len() + 1).ok_or("the `{name}`s expand to over 1 MiB")?;
        if depth > DEEPEST_NESTING {
            return Err(format!("a `{{name}}` refers to itself, or is nested over {DEEPEST_NESTING} deep"));
        }
        let mut result = String::new();
        while let Some((open, close)) = first_braces(text) {
            result += &text[..open];
            match self.0.get(self.expand(&text[open + 1..close], depth + 1, budget)?.as_str()) {
                Some(value) => result += &self.expand(value, depth + 1, budget)?,
                None => result += &text[open..=close],
            }
            text = &text[close + 1..];
        }
        Ok(result + text)
    }
}

/// The first `{` and the `}` that matches it.
fn first_braces(text: &str) -> Option<(usize, usize)> {
    let (open, mut depth) = (text.find('{')?, 0);
    let length = text[open..].find(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        depth == 0
    })?;
    Some((open, open + length))
}
