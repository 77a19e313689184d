//! A table's properties, sorted by what they are about.

use std::collections::HashSet;
use std::fmt::{self, Display};

use grebe_base::{Error, Result};

use super::vocabulary::{Meaning, Subject, meaning_of};

/// The properties that take effect. Hudi has several names for most subjects.
pub(super) struct Properties<'a>(Vec<Given<'a, Subject>>);

/// A property and what it was found to say. Displays as it was written.
pub(super) struct Given<'a, T> {
    name: &'a str,
    text: &'a str,
    pub value: T,
}

impl<'a> Properties<'a> {
    /// Refuses what is not supported, and returns notes on what has no effect.
    pub fn sort(given: &'a [(String, String)]) -> Result<(Self, Vec<String>)> {
        let (mut effective, mut notes, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for (name, text) in given {
            let lowercase = name.trim().to_ascii_lowercase();
            let property = Given {
                name,
                text: text.trim(),
                value: meaning_of(&lowercase),
            };
            if !seen.insert(lowercase) {
                return Err(Error::invalid(format!("property '{name}' is given twice")));
            }
            match property.value {
                Meaning::Sets(subject) => effective.push(property.with(subject)),
                Meaning::Always(value) if property.text.eq_ignore_ascii_case(value) => {}
                Meaning::Always(value) => {
                    let reason = format!("{property} is not supported: it can only be '{value}'");
                    return Err(Error::invalid(reason));
                }
                Meaning::NoEffect(why) => {
                    notes.push(format!(
                        "property '{name}' is kept, but has no effect: {why}"
                    ));
                }
                Meaning::Refused(why) => {
                    let reason = format!("property '{name}' is not supported: {why}");
                    return Err(Error::invalid(reason));
                }
                Meaning::Misspelled(right) => {
                    let reason = format!("unknown property '{name}': did you mean '{right}'?");
                    return Err(Error::invalid(reason));
                }
            }
        }
        Ok((Self(effective), notes))
    }

    pub fn mentions(&self, subject: Subject) -> bool {
        self.0.iter().any(|it| it.value == subject)
    }

    /// What the properties say about `subject`. Those that speak of it must agree.
    pub fn value<T: PartialEq>(
        &self,
        subject: Subject,
        parse: impl Fn(&str) -> Result<T>,
    ) -> Result<Option<Given<'a, T>>> {
        let mut first: Option<Given<T>> = None;
        for property in self.0.iter().filter(|it| it.value == subject) {
            let value = parse(property.text).map_err(|error| error.context(property))?;
            match &first {
                Some(first) if first.value != value => return Err(property.contradicts(first)),
                Some(_) => {}
                None => first = Some(property.with(value)),
            }
        }
        Ok(first)
    }
}

impl<'a, T> Given<'a, T> {
    pub fn with<U>(&self, value: U) -> Given<'a, U> {
        let Self { name, text, .. } = *self;
        Given { name, text, value }
    }

    pub fn contradicts(&self, other: impl Display) -> Error {
        Error::invalid(format!("{self} contradicts {other}"))
    }
}

impl<T> Display for Given<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "'{}' = '{}'", self.name, self.text)
    }
}

pub(super) fn boolean(text: &str) -> Result<bool> {
    let value = text.to_ascii_lowercase().parse();
    value.map_err(|_| Error::invalid("expected 'true' or 'false'"))
}
