//! Hides secret values in a stream of output, wherever the stream is cut. Each byte is looked at once.

use std::{
    collections::{HashMap, VecDeque},
    ops::Range,
    sync::{Arc, Weak},
};

use aho_corasick::{
    Anchored,
    automaton::{Automaton, StateID},
    nfa::contiguous::NFA,
};
use anyhow::Result;
use parking_lot::Mutex;

const MASK: &[u8] = b"***";
/// A line of a longer secret is hidden on its own too, unless it is too short to give anything away.
const SHORTEST_LINE: usize = 8;

/// Finds a job's secret values.
pub struct Secrets {
    values: Vec<String>,
    finder: NFA,
    start: StateID,
    /// For each state of `finder`, this says how many of the last bytes may be the start of a secret.
    depths: HashMap<StateID, usize>,
}

impl Secrets {
    /// Building the finder takes milliseconds for a large value, so attempts that run at the same time share it.
    pub fn shared(values: Vec<String>) -> Result<Arc<Self>> {
        static IN_USE: Mutex<Vec<Weak<Secrets>>> = Mutex::new(Vec::new());
        let mut in_use = IN_USE.lock();
        in_use.retain(|secrets| secrets.strong_count() > 0);
        if let Some(known) = in_use.iter().filter_map(Weak::upgrade).find(|known| known.values == values) {
            return Ok(known);
        }
        let secrets = Arc::new(Self::new(values)?);
        in_use.push(Arc::downgrade(&secrets));
        Ok(secrets)
    }

    fn new(values: Vec<String>) -> Result<Self> {
        let lines =
            values.iter().flat_map(|value| value.lines()).map(str::trim).filter(|line| line.len() >= SHORTEST_LINE);
        let mut all: Vec<&str> =
            values.iter().map(String::as_str).chain(lines).filter(|text| !text.is_empty()).collect();
        all.sort_unstable();
        all.dedup();
        let finder = NFA::builder().prefilter(false).build(&all)?;
        let (start, mut depths) = (finder.start_state(Anchored::No)?, HashMap::new());
        for secret in all {
            let mut state = start;
            for (depth, byte) in (1..).zip(secret.bytes()) {
                state = finder.next_state(Anchored::No, state, byte);
                depths.insert(state, depth);
            }
        }
        Ok(Self { values, finder, start, depths })
    }

    pub fn hide(self: &Arc<Self>, text: &str) -> String {
        let mut mask = Mask::new(self);
        String::from_utf8_lossy(&[mask.push(text.as_bytes()), mask.finish()].concat()).into_owned()
    }
}

/// Hides the secrets in one stream. A position is a count of that stream's bytes.
pub struct Mask {
    secrets: Arc<Secrets>,
    state: StateID,
    /// `held` is the end of the stream that is neither shown nor hidden yet. It begins at the position `held_from`.
    held: Vec<u8>,
    held_from: usize,
    /// These secrets reach into `held`, from first to last. Secrets that overlap count as one.
    found: VecDeque<Range<usize>>,
}

impl Mask {
    pub fn new(secrets: &Arc<Secrets>) -> Self {
        Self { secrets: secrets.clone(), state: secrets.start, held: Vec::new(), held_from: 0, found: VecDeque::new() }
    }

    /// Adds `bytes` to the stream, and returns the output that can now be shown.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let finder = &self.secrets.finder;
        for (end, byte) in (self.held_from + self.held.len() + 1..).zip(bytes) {
            self.state = finder.next_state(Anchored::No, self.state, *byte);
            if finder.is_match(self.state) {
                // The first of the secrets that end here is the longest.
                let mut start = end - finder.pattern_len(finder.match_pattern(self.state, 0));
                while let Some(overlapped) = self.found.pop_back_if(|earlier| earlier.end > start) {
                    start = start.min(overlapped.start);
                }
                self.found.push_back(start..end);
            }
        }
        self.held.extend(bytes);
        let doubtful = self.secrets.depths.get(&self.state).copied().unwrap_or(0);
        self.release(self.held_from + self.held.len() - doubtful)
    }

    pub fn finish(&mut self) -> Vec<u8> {
        self.state = self.secrets.start;
        self.release(self.held_from + self.held.len())
    }

    /// No secret that is yet to be found begins before the position `until`.
    fn release(&mut self, until: usize) -> Vec<u8> {
        let (mut shown, mut next) = (Vec::new(), self.held_from);
        while let Some(secret) = self.found.pop_front_if(|secret| secret.start < until) {
            // A secret that begins before `next` overlaps a secret that has been hidden already.
            if secret.start >= next {
                shown.extend(&self.held[next - self.held_from..secret.start - self.held_from]);
                shown.extend(MASK);
            }
            next = secret.end;
        }
        let end = next.max(until);
        shown.extend(&self.held[next - self.held_from..end - self.held_from]);
        self.held.drain(..end - std::mem::replace(&mut self.held_from, end));
        shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_pieces(secrets: &[String], text: &str, size: usize) -> String {
        let mut mask = Mask::new(&Secrets::shared(secrets.to_vec()).unwrap());
        let mut shown: Vec<u8> = text.as_bytes().chunks(size).flat_map(|chunk| mask.push(chunk)).collect();
        shown.extend(mask.finish());
        String::from_utf8(shown).unwrap()
    }

    #[test]
    fn a_secret_is_hidden_however_the_stream_is_cut() {
        let secrets = ["hunter2".into(), "hunter22x".into(), "-----KEY\nc2VjcmV0IGxpbmU=".into(), String::new()];
        let text = "a hunter2 b hunter22x c c2VjcmV0IGxpbmU= hunt";
        for size in 1..text.len() {
            assert_eq!(in_pieces(&secrets, text, size), "a *** b *** c *** hunt", "in pieces of {size}");
        }
    }

    #[test]
    fn exactly_the_bytes_of_secrets_are_hidden_also_where_they_overlap() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut word = |longest| (0..rng.usize(1..longest)).map(|_| rng.char('a'..='c')).collect::<String>();
            let (secrets, text) = ([word(6), word(6), word(4)], word(40));
            let is_hidden = |at: usize| {
                (0..=at).any(|start| secrets.iter().any(|s| start + s.len() > at && text[start..].starts_with(s)))
            };
            let expected: String = text.char_indices().filter(|(at, _)| !is_hidden(*at)).map(|(_, c)| c).collect();
            let whole = in_pieces(&secrets, &text, text.len());
            assert_eq!(whole.replace('*', ""), expected, "{secrets:?} in {text}");
            assert_eq!(in_pieces(&secrets, &text, rng.usize(1..5)), whole, "{secrets:?} in {text}");
        }
    }
}
