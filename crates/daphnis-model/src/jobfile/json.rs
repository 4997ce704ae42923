//! Reads JSON into the same tree as YAML. A YAML parser refuses some valid JSON, and needs far more memory for it.

use std::{cell::Cell, fmt, io};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::{
    error::Error,
    tree::{Element, Value, entries},
};
use crate::limits::JOB_FILE_DEPTH;

/// Follows the parser through the text, because `serde_json` gives a position only with an error.
struct Position<'a> {
    text: &'a str,
    offset: Cell<usize>,
    line: Cell<usize>,
    /// This is the line of the last byte that was not white space.
    token_line: Cell<usize>,
    /// The text is JSON, and this is wrong with it all the same.
    fault: Cell<Option<Error>>,
}

impl io::Read for &Position<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some((slot, &byte)) = buffer.first_mut().zip(self.text.as_bytes().get(self.offset.get())) else {
            return Ok(0);
        };
        *slot = byte;
        self.offset.update(|offset| offset + 1);
        self.line.update(|line| line + usize::from(byte == b'\n'));
        if !byte.is_ascii_whitespace() {
            self.token_line.set(self.line.get());
        }
        Ok(1)
    }
}

#[derive(Clone, Copy)]
struct Builder<'a> {
    position: &'a Position<'a>,
    depth: usize,
}

impl Builder<'_> {
    fn element(self, value: Value) -> Element {
        Element { line: self.position.token_line.get(), value }
    }

    /// Returns the number that has just been read, as it was typed. So `1.10` keeps its last digit.
    fn number(self) -> Element {
        let is_part = |byte: &u8| byte.is_ascii_digit() || b"+-.eE".contains(byte);
        let read = self.position.text.as_bytes().get(..self.position.offset.get()).unwrap_or_default();
        let digits = read.rsplit(|byte| !is_part(byte)).find(|piece| !piece.is_empty()).unwrap_or_default();
        self.element(Value::Text(String::from_utf8_lossy(digits).into()))
    }

    fn refuse<E: de::Error>(self, fault: Error) -> E {
        self.position.fault.set(Some(fault));
        E::custom("")
    }

    fn inside<E: de::Error>(self) -> Result<(usize, Self), E> {
        let line = self.position.token_line.get();
        if self.depth == JOB_FILE_DEPTH {
            return Err(self.refuse(Error::at(line, format!("nesting is over the limit of {JOB_FILE_DEPTH} levels"))));
        }
        Ok((line, Self { depth: self.depth + 1, ..self }))
    }
}

impl<'de> DeserializeSeed<'de> for Builder<'_> {
    type Value = Element;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Element, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Builder<'_> {
    type Value = Element;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Element, E> {
        Ok(self.element(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Element, E> {
        Ok(self.element(Value::Text(value.to_string().into())))
    }

    fn visit_i64<E>(self, _: i64) -> Result<Element, E> {
        Ok(self.number())
    }

    fn visit_u64<E>(self, _: u64) -> Result<Element, E> {
        Ok(self.number())
    }

    fn visit_f64<E>(self, _: f64) -> Result<Element, E> {
        Ok(self.number())
    }

    fn visit_str<E>(self, text: &str) -> Result<Element, E> {
        Ok(self.element(Value::Text(text.into())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Element, A::Error> {
        let (line, inner) = self.inside()?;
        let items = std::iter::from_fn(|| list.next_element_seed(inner).transpose());
        Ok(Element { line, value: Value::List(items.collect::<Result<_, _>>()?) })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Element, A::Error> {
        let ((line, inner), mut items) = (self.inside()?, Vec::new());
        while let Some((key, value)) = map.next_entry_seed(inner, inner)? {
            items.extend([key, value]);
        }
        Ok(Element { line, value: Value::Map(entries(items).map_err(|fault| self.refuse(fault))?.into()) })
    }
}

/// The outer error says that the text is not JSON.
pub(super) fn parse(text: &str) -> Result<Result<Element, Error>, Error> {
    let position = Position { text, offset: 0.into(), line: 1.into(), token_line: 1.into(), fault: None.into() };
    let mut parser = serde_json::Deserializer::from_reader(&position);
    let parsed = Builder { position: &position, depth: 0 }.deserialize(&mut parser);
    match (parsed.and_then(|element| parser.end().map(|()| element)), position.fault.take()) {
        (Ok(element), _) => Ok(Ok(element)),
        (Err(_), Some(fault)) => Ok(Err(fault)),
        (Err(error), None) => Err(Error::at(error.line().max(1), format!("this is not valid JSON ({error})"))),
    }
}
