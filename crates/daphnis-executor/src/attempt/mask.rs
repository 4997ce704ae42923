//! Hides secret values in a stream of output, wherever the stream is cut.

use aho_corasick::{AhoCorasick, MatchKind};

const MASK: &[u8] = b"***";
/// A line of a longer secret is hidden on its own too, unless it is too short to give anything away.
const SHORTEST_LINE: usize = 8;

pub struct Mask {
    secrets: Vec<Vec<u8>>,
    finder: AhoCorasick,
    /// The end of the stream so far, if it may be the start of a secret.
    held: Vec<u8>,
}

impl Mask {
    /// `None` if there is nothing to hide.
    pub fn new(values: &[String]) -> Option<Self> {
        let lines =
            values.iter().flat_map(|value| value.lines()).map(str::trim).filter(|line| line.len() >= SHORTEST_LINE);
        let all = values.iter().map(String::as_str).chain(lines).filter(|secret| !secret.is_empty());
        let secrets: Vec<Vec<u8>> = all.map(Into::into).collect();
        secrets.first()?;
        // Building fails only past two billion states, far above what the limits on values allow.
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&secrets).ok()?;
        Some(Self { secrets, finder, held: Vec::new() })
    }

    /// What can be shown of the stream, now that `bytes` have been added to it.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut text = std::mem::take(&mut self.held);
        text.extend(bytes);
        let may_begin_secret = |at: &usize| {
            self.secrets.iter().any(|secret| secret.len() > text.len() - at && secret.starts_with(&text[*at..]))
        };
        let earliest = text.len().saturating_sub(self.finder.max_pattern_len());
        let doubtful = (earliest..text.len()).find(may_begin_secret).unwrap_or(text.len());
        let last_match = self.finder.find_iter(&text).take_while(|found| found.start() < doubtful).last();
        self.held = text.split_off(last_match.map_or(doubtful, |found| found.end().max(doubtful)));
        self.whole(&text)
    }

    pub fn finish(&mut self) -> Vec<u8> {
        let held = std::mem::take(&mut self.held);
        self.whole(&held)
    }

    pub fn whole(&self, text: &[u8]) -> Vec<u8> {
        self.finder.replace_all_bytes(text, &vec![MASK; self.secrets.len()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_however_the_stream_is_cut() {
        let secrets = ["hunter2".into(), "hunter22x".into(), "-----KEY\nc2VjcmV0IGxpbmU=".into()];
        let text = b"a hunter2 b hunter22x c c2VjcmV0IGxpbmU= hunt";
        for size in 1..text.len() {
            let mut mask = Mask::new(&secrets).unwrap();
            let mut shown: Vec<u8> = text.chunks(size).flat_map(|chunk| mask.push(chunk)).collect();
            shown.extend(mask.finish());
            assert_eq!(String::from_utf8(shown).unwrap(), "a *** b *** c *** hunt", "in pieces of {size}");
        }
    }
}
