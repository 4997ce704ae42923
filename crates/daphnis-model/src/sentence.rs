//! Text for people in which runs and times stay typed, so that the console can make links and use the reader's zone.

use std::fmt;

use crate::{
    name::Name,
    run::RunId,
    time::{Span, WallTime, Zone},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sentence(pub Vec<Piece>);

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    Run(RunId),
    Time(WallTime),
}

/// Joins text, numbers, names, runs, times and other sentences into one [`Sentence`].
#[macro_export]
macro_rules! sentence {
    ($($part:expr),* $(,)?) => {{
        let mut sentence = $crate::sentence::Sentence::default();
        $($crate::sentence::Part::add_to(&$part, &mut sentence);)*
        sentence
    }};
}

/// What [`sentence!`] takes.
pub trait Part {
    fn add_to(&self, sentence: &mut Sentence);
}

macro_rules! parts_as_text {
    ($($type:ty),+) => {
        $(impl Part for $type {
            fn add_to(&self, sentence: &mut Sentence) {
                sentence.0.push(Piece::Text(self.to_string()));
            }
        })+
    };
}

parts_as_text!(str, String, Name, Span, i32, u32, u64, usize);

impl Part for RunId {
    fn add_to(&self, sentence: &mut Sentence) {
        sentence.0.push(Piece::Run(*self));
    }
}

impl Part for WallTime {
    fn add_to(&self, sentence: &mut Sentence) {
        sentence.0.push(Piece::Time(*self));
    }
}

impl Part for Sentence {
    fn add_to(&self, sentence: &mut Sentence) {
        sentence.0.extend_from_slice(&self.0);
    }
}

impl<T: Part + ?Sized> Part for &T {
    fn add_to(&self, sentence: &mut Sentence) {
        T::add_to(self, sentence);
    }
}

impl<T: Part> Part for Option<T> {
    fn add_to(&self, sentence: &mut Sentence) {
        self.iter().for_each(|part| part.add_to(sentence));
    }
}

impl Sentence {
    pub fn in_zone(&self, zone: &Zone) -> String {
        let pieces = self.0.iter().map(|piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Run(run) => run.to_string(),
            Piece::Time(time) => zone.show(*time),
        });
        pieces.collect()
    }

    pub fn join(parts: impl IntoIterator<Item = impl Part>, separator: &str) -> Self {
        let mut sentence = Self::default();
        for (index, part) in parts.into_iter().enumerate() {
            (index > 0).then_some(separator).add_to(&mut sentence);
            part.add_to(&mut sentence);
        }
        sentence
    }
}

impl fmt::Display for Sentence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.in_zone(&Zone::UTC))
    }
}
