//! Builds the query for one page of a list.

use crate::{
    page::Paging,
    sql::statement::{Param, Value},
};

/// A `WHERE` clause that has only the conditions in use, so that the planner can pick an index for them.
#[derive(Default)]
pub struct Filter {
    pub conditions: Vec<String>,
    values: Vec<Value>,
}

impl Filter {
    /// Adds a condition if `value` is given. `test` is the text before the parameter, such as `job =`.
    pub fn and(mut self, test: &str, value: Option<impl Param>) -> Self {
        if let Some(value) = value {
            let parameter = self.bind(value.value());
            self.conditions.push(format!("{test} {parameter}"));
        }
        self
    }

    /// Keeps the rows in which `column` has `text`, if that is given, in any letter case.
    pub fn containing(mut self, column: &str, text: Option<&str>) -> Self {
        if let Some(text) = text.map(str::trim).filter(|text| !text.is_empty()) {
            // The two databases have no function in common that finds text without giving `%` and `_` a meaning.
            let parameter = self.bind(text.to_ascii_lowercase().value());
            self.conditions.push(format!("replace(lower({column}), {parameter}, '') <> lower({column})"));
        }
        self
    }

    /// Keeps the rows that sort below `key` by `columns`.
    pub fn below(mut self, columns: &[&str], key: Option<Vec<Value>>) -> Self {
        let parameters: Vec<String> = key.into_iter().flatten().map(|value| self.bind(value)).collect();
        if let Some((column, parameter)) = columns.first().zip(parameters.first()) {
            // The first column is also compared on its own, because an index can serve that comparison.
            let (columns, parameters) = (columns.join(", "), parameters.join(", "));
            self.conditions.push(format!("{column} <= {parameter} AND ({columns}) < ({parameters})"));
        }
        self
    }

    /// Adds a parameter, and returns how a condition names it.
    pub fn bind(&mut self, value: Value) -> String {
        self.values.push(value);
        format!("?{}", self.values.len())
    }

    /// Returns the whole query and its parameters, with the sorting and the limit of one page.
    pub fn finish(mut self, select: &str, columns: &[&str], paging: &Paging) -> (String, Vec<Value>) {
        let limit = self.bind(Param::value(&(paging.limit + 1)));
        let conditions = if self.conditions.is_empty() { "1 = 1".into() } else { self.conditions.join(" AND ") };
        (format!("{select} WHERE {conditions} ORDER BY {} DESC LIMIT {limit}", columns.join(" DESC, ")), self.values)
    }
}
