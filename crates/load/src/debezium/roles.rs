//! What the table makes of an event's columns.

use super::Caveat;
use crate::names::find_name;
use crate::text::Context;
use crate::value::{Members, Text, Value};

pub(super) const FULL_IDENTITY_ADVICE: &str = "Set REPLICA IDENTITY FULL on the source table, or load into a table with a PRIMARY KEY that \
     is ordered by __source_lsn or not at all";

pub(super) struct Roles<'a> {
    pub context: &'a Context,
    /// The event's `before` is known to have the values of all columns.
    pub is_before_whole: bool,
}

impl Roles<'_> {
    fn is_among(&self, key: &str, columns: &[String]) -> bool {
        let columns = columns.iter().map(String::as_str);
        find_name(self.context.options.renamed(key), columns).is_some()
    }

    pub fn is_key(&self, key: &str) -> bool {
        self.is_among(key, &self.context.target.key)
    }

    fn value<'a>(&self, row: &'a Members, column: &String) -> Option<&'a Value<'a>> {
        let found = row.iter().find(|(key, _)| key == column);
        let found = found.or_else(|| {
            row.iter()
                .find(|(key, _)| self.is_among(key, std::slice::from_ref(column)))
        });
        found.map(|(_, value)| value.plain())
    }

    /// By default PostgreSQL sends the key alone. Debezium fills the other columns with nulls,
    /// zeros or their defaults, and only the first two can be told from real values.
    fn has_only_key(&self, before: &Members) -> bool {
        let is_made_up = |(key, value): &(Text, Value)| {
            is_filler(value) || key.starts_with("__") || self.is_key(key)
        };
        !self.is_before_whole && before.iter().all(is_made_up)
    }

    pub fn is_moved(&self, before: &Members, after: &Members) -> bool {
        let differs = |column| {
            self.value(before, column)
                .is_some_and(|old| Some(old) != self.value(after, column))
        };
        let is_rekeyed =
            |column| differs(column) && self.value(before, column) != Some(&Value::Null);
        let target = &self.context.target;
        target.key.iter().any(is_rekeyed)
            || (target.key_scope().iter().any(differs) && !self.has_only_key(before))
    }

    /// A delete with a made-up partition or ordering value would delete nothing.
    pub fn check_can_delete(&self, before: &Members) -> Result<Caveat, String> {
        let target = &self.context.target;
        let is_sent = |column: &&String| column.starts_with("__") || self.is_key(column);
        let mut needed = target.key_scope().iter().chain(&target.ordering);
        match needed.find(|it| !is_sent(it)) {
            Some(column) if self.has_only_key(before) => Err(format!(
                "column {column}: the table needs it to apply a delete, but `before` has only the \
                 key. {FULL_IDENTITY_ADVICE}"
            )),
            Some(_) if !self.is_before_whole => Ok(Caveat::MayHaveDefaults),
            _ => Ok(Caveat::None),
        }
    }
}

pub(super) fn is_filler(value: &Value) -> bool {
    let is_zero =
        |text: &str| ["", "0", "0.0", "AA=="].contains(&text) || text.starts_with("1970-01-01");
    matches!(value.plain(), Value::Null | Value::Boolean(false))
        || value.text().is_some_and(is_zero)
}
