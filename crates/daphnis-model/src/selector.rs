//! A selector chooses jobs by their labels.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

/// A job matches if it has all of these labels. So the empty selector matches every job.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Selector(BTreeSet<(String, String)>);

/// A label can list several values with commas between them, and then it has each of them.
pub fn has_value(label: &str, wanted: &str) -> bool {
    wanted.split(',').all(|wanted| label.split(',').any(|own| own.trim() == wanted.trim()))
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns one entry for each key, with commas between its values.
    pub fn into_labels(self) -> BTreeMap<String, String> {
        let mut labels = BTreeMap::<String, String>::new();
        for (key, value) in self.0 {
            labels.entry(key).and_modify(|values| *values = format!("{values},{value}")).or_insert(value);
        }
        labels
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|(key, wanted)| labels.get(key).is_some_and(|own| has_value(own, wanted)))
    }
}

impl FromIterator<Self> for Selector {
    fn from_iter<I: IntoIterator<Item = Self>>(all: I) -> Self {
        Self(all.into_iter().flat_map(|selector| selector.0).collect())
    }
}

impl FromStr for Selector {
    type Err = String;

    /// In `groups=a,b`, the part without a key belongs to the key before it.
    fn from_str(text: &str) -> Result<Self, String> {
        let (mut labels, mut last_key) = (BTreeSet::new(), "");
        for part in text.split(',') {
            let (key, value) = part.split_once('=').unwrap_or((last_key, part));
            if key.trim().is_empty() {
                return Err(format!("`{text:.200}` is not a selector; write it like team=billing"));
            }
            labels.insert((key.trim().into(), value.trim().into()));
            last_key = key;
        }
        Ok(Self(labels))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","))
    }
}

written_as_text!(Selector, "Labels that a job must all have, like team=billing,tier=1");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_with_several_values_has_each_of_them() {
        let labels = [("groups", "billing, core"), ("tier", "1")].map(|(key, value)| (key.into(), value.into())).into();
        let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        assert!(["groups=billing", "groups=core,billing", " tier = 1 ,groups=core"].into_iter().all(matches));
        assert!(!["groups=bill", "groups=billing,web", "tier=1,zone=a", "tier="].into_iter().any(matches));
        let repeated: Selector = ["groups=b", "groups=a"].iter().map(|text| text.parse().unwrap()).collect();
        assert_eq!(repeated.into_labels(), [("groups".into(), "a,b".into())].into());
        assert!(["", "billing", "=a"].iter().all(|text| text.parse::<Selector>().is_err()));
    }
}
