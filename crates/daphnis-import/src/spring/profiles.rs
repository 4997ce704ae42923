//! Which of Spring's profiles are active, and whether a condition such as `prod & !eu` holds.

use std::iter::Peekable;

use super::{Document, Placeholders};
use crate::{Error, Imported, comma_list};

pub(super) const INCLUDE: &str = "spring.profiles.include";
const MOST_PROFILES: usize = 100;
const LONGEST_CONDITION: usize = 1024;

/// The files of a later profile override those of an earlier one.
pub struct Profiles(Vec<String>);

impl Profiles {
    /// `given` takes the place of `spring.profiles.active`, as on Spring's own command line.
    pub fn active(documents: &[Document], given: &[String], imported: &mut Imported) -> Result<Self, Error> {
        let always = documents.iter().filter(|document| !document.has_condition());
        let mut properties = Document::merged(always.clone());
        // Unlike other properties, the includes of all documents add up.
        let includes = Vec::from_iter(always.rev().filter_map(|document| document.get(INCLUDE)));
        properties.set(INCLUDE, &includes.join(","));
        let mut placeholders = Placeholders::new(&properties);
        let mut list = |key: &str| -> Result<Vec<String>, Error> {
            let key = format!("spring.profiles.{key}");
            let value = placeholders.resolve(properties.get(&key).unwrap_or_default());
            let value = value.map_err(|problem| Error(format!("{key}: {problem}. Or give --profile")))?;
            Ok(comma_list(&value).map(Into::into).collect())
        };
        let mut waiting = [list("include")?, if given.is_empty() { list("active")? } else { given.into() }].concat();
        if waiting.is_empty() {
            waiting = Some(list("default")?).filter(|names| !names.is_empty()).unwrap_or(vec!["default".into()]);
        }
        waiting.reverse();
        let mut names = Vec::new();
        while let Some(name) = waiting.pop() {
            if names.len() == MOST_PROFILES {
                return Err(Error(format!("there are more active profiles than the limit of {MOST_PROFILES}")));
            } else if !names.contains(&name) {
                waiting.extend(list(&format!("group.{name}"))?.into_iter().rev());
                names.push(name);
            }
        }
        placeholders.describe_defaults().into_iter().for_each(|note| imported.note(note));
        Ok(Self(names))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|name| &**name)
    }

    pub fn describe(&self) -> String {
        format!("Spring's active profiles are: {}; --profile chooses others", self.0.join(", "))
    }

    /// Of several conditions with commas between them, one is enough.
    pub fn matches(&self, conditions: &str) -> Result<bool, Error> {
        let holds = |condition: &str| {
            let spaced = ["(", ")", "&", "|", "!"]
                .iter()
                .fold(condition.to_owned(), |text, sign| text.replace(sign, &format!(" {sign} ")));
            let mut tokens = spaced.split_whitespace().peekable();
            self.expression(&mut tokens).filter(|_| tokens.next().is_none())
        };
        let results = Some(conditions)
            .filter(|text| text.len() <= LONGEST_CONDITION)
            .and_then(|text| comma_list(text).map(holds).collect::<Option<Vec<_>>>());
        let results = results
            .ok_or_else(|| Error(format!("`{conditions}` is not a condition on profiles, like `prod & !eu`")))?;
        Ok(results.is_empty() || results.contains(&true))
    }

    /// Spring does not let `&` and `|` be mixed without brackets, so neither binds more tightly.
    fn expression<'a>(&self, tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Option<bool> {
        let (mut holds, mut first) = (self.operand(tokens)?, None);
        while let Some(sign) = tokens.next_if(|token| ["&", "|"].contains(token)) {
            let next = self.operand(tokens).filter(|_| *first.get_or_insert(sign) == sign)?;
            holds = if sign == "&" { holds && next } else { holds || next };
        }
        Some(holds)
    }

    fn operand<'a>(&self, tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Option<bool> {
        match tokens.next()? {
            "!" => self.operand(tokens).map(|holds| !holds),
            "(" => self.expression(tokens).filter(|_| tokens.next() == Some(")")),
            ")" | "&" | "|" => None,
            name => Some(self.names().any(|active| active == name)),
        }
    }
}
