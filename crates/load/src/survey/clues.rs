//! What the values that can be read in one way say about those that can be read in two.

use clap::ValueEnum;
use grebe_base::Result;

use super::{Place, Sighting};
use crate::notes::Notes;
use crate::options::{DateOrder, DecimalForm, EpochUnit, Mark, spelled};

/// A choice that a file makes without saying so.
pub(super) trait Convention: ValueEnum + Copy + PartialEq {
    const FLAG: &str;
    const QUESTION: &str;
}

impl Convention for Mark {
    const FLAG: &str = "--decimal-mark";
    const QUESTION: &str = "which is the decimal mark";
}

impl Convention for DateOrder {
    const FLAG: &str = "--date-order";
    const QUESTION: &str = "whether the day or the month is first";
}

impl Convention for EpochUnit {
    const FLAG: &str = "--epoch-unit";
    const QUESTION: &str = "what it counts since 1970";
}

impl Convention for DecimalForm {
    const FLAG: &str = "--decimals";
    const QUESTION: &str = "whether it is base64 or text";
}

/// Of one column in one file. Each sighting is the first of its kind.
pub(super) struct Evidence<T> {
    proofs: Vec<(T, Sighting)>,
    /// With the choice that a file makes unless it shows another, if there is such a one.
    doubts: Vec<(Option<T>, Sighting)>,
}

impl<T> Default for Evidence<T> {
    fn default() -> Self {
        Self {
            proofs: Vec::new(),
            doubts: Vec::new(),
        }
    }
}

impl<T: Convention> Evidence<T> {
    pub fn prove(&mut self, choice: T, at: Place, text: &str) {
        if !self.proofs.iter().any(|(it, _)| *it == choice) {
            self.proofs.push((choice, at.sight(text)));
        }
    }

    pub fn doubt(&mut self, usual: Option<T>, at: Place, text: &str) {
        if !self.doubts.iter().any(|(it, _)| *it == usual) {
            self.doubts.push((usual, at.sight(text)));
        }
    }

    pub fn proofs(&self) -> impl Iterator<Item = T> {
        self.proofs.iter().map(|(choice, _)| *choice)
    }

    /// By the flag, else by the column's own values, else by those of the file's other columns.
    pub fn settle(
        &self,
        flag: Option<T>,
        in_file: &[T],
        column: &str,
        notes: &mut Notes,
    ) -> Result<Option<T>> {
        if flag.is_some() {
            return Ok(flag);
        }
        let choices: Vec<_> = T::value_variants().iter().map(spelled).collect();
        let advice = format!("give {} {}", T::FLAG, choices.join(" or "));
        let proven =
            match &self.proofs[..] {
                [(_, first), (_, second), ..] => {
                    return Err(second.refuse(column, format!(
                    "{second} and {first} on line {} disagree on {}: {advice}, and correct the \
                     values that differ",
                    first.line,
                    T::QUESTION
                )));
                }
                [(only, _)] => Some(*only),
                [] => in_file
                    .first()
                    .copied()
                    .filter(|first| in_file.iter().all(|it| it == first)),
            };
        let Some((usual, doubtful)) = self.doubts.iter().min_by_key(|(usual, _)| usual.is_some())
        else {
            return Ok(self.proofs().next());
        };
        match proven.or(usual.filter(|_| in_file.is_empty())) {
            Some(choice) if Some(choice) == *usual => Ok(Some(choice)),
            Some(choice) => {
                let topic = format!(
                    "read as with {} {}, which other values show",
                    T::FLAG,
                    spelled(&choice)
                );
                notes.add(
                    format_args!("{}, {doubtful}", doubtful.place(column)),
                    &topic,
                );
                Ok(Some(choice))
            }
            None => Err(doubtful.refuse(
                column,
                format!(
                    "{doubtful} is ambiguous, and no other value shows {}: {advice}",
                    T::QUESTION
                ),
            )),
        }
    }
}

#[derive(Default)]
pub(super) struct Clues {
    pub mark: Evidence<Mark>,
    pub order: Evidence<DateOrder>,
    pub unit: Evidence<EpochUnit>,
    pub form: Evidence<DecimalForm>,
}

/// How one column of one file is to be read.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reading {
    pub mark: Option<Mark>,
    pub order: Option<DateOrder>,
    pub unit: Option<EpochUnit>,
    pub form: Option<DecimalForm>,
}
