//! What a client may do after its transaction or its locks went with its session.

use grebe_base::{Error, Result};
use grebe_sql::Control;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Held {
    pub transaction: bool,
    pub locks: bool,
}

impl Held {
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            transaction: self.transaction || other.transaction,
            locks: self.locks || other.locks,
        }
    }

    fn name(self) -> &'static str {
        match (self.transaction, self.locks) {
            (true, true) => "transaction and locks",
            (true, false) => "transaction",
            (false, _) => "locks",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Read,
    Write,
    Control(Control),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Loss {
    #[default]
    None,
    Certain {
        held: Held,
        is_told: bool,
    },
    /// The client names no session, and looks like one that lost this.
    Suspected {
        held: Held,
        stops_reads: bool,
    },
}

impl Loss {
    /// What the client still has to take note of.
    pub fn outstanding(self) -> Held {
        match self {
            Self::Certain { held, .. } => held,
            _ => Held::default(),
        }
    }

    /// A refusal is not the end of it: a client that merely tries again would auto-commit.
    pub fn admit(&mut self, step: Step) -> Result<()> {
        use Control::*;
        match *self {
            Self::None => Ok(()),
            Self::Suspected { held, stops_reads } => match step {
                Step::Read if !stops_reads => Ok(()),
                Step::Control(Rollback | Begin | Lock | Unlock) => {
                    *self = Self::None;
                    Ok(())
                }
                _ => Err(suspected(held)),
            },
            Self::Certain { held, is_told } => {
                let mut left = held;
                match step {
                    Step::Control(Rollback) => {
                        left.transaction = false;
                        // Locks outlast a rollback, so its sender may still be counting on them.
                        left.locks &= !is_told;
                    }
                    Step::Control(Commit) => left.transaction = false,
                    Step::Control(Unlock) => left.locks = false,
                    Step::Control(Begin) if is_told => left.transaction = false,
                    Step::Control(Lock) if is_told => left.locks = false,
                    _ => {}
                }
                let is_admitted = match step {
                    Step::Control(Rollback | Begin) => !left.transaction,
                    Step::Control(Lock | Unlock) => is_told && left.is_empty(),
                    _ => false,
                };
                *self = match left.is_empty() {
                    true => Self::None,
                    false => Self::Certain {
                        held: left,
                        is_told: is_told || !is_admitted,
                    },
                };
                is_admitted.then_some(()).ok_or_else(|| certain(held, left))
            }
        }
    }
}

fn certain(lost: Held, left: Held) -> Error {
    let remedy = match (left.transaction, left.locks) {
        (true, _) => ": send ROLLBACK to go on",
        (false, true) => ": send UNLOCK TABLE, LOCK TABLE or ROLLBACK to go on",
        (false, false) => "",
    };
    Error::aborted(format!(
        "this session lost its {} when its connection closed, the server restarted or the leader \
         changed, and what it had not committed is gone{remedy}",
        lost.name()
    ))
}

fn suspected(lost: Held) -> Error {
    Error::aborted(format!(
        "a connection from this host lost its {}, and this one may be its continuation, as the \
         client names no session: send ROLLBACK to go on, and have the client send back the \
         cookie or the authorization header of each reply",
        lost.name()
    ))
}

#[cfg(test)]
mod tests {
    use Control::*;

    use super::*;

    /// Which of the steps are let through.
    fn admitted(mut loss: Loss, steps: &[Step]) -> Vec<bool> {
        steps.iter().map(|step| loss.admit(*step).is_ok()).collect()
    }

    #[test]
    fn only_taking_note_ends_a_loss() {
        let (read, write, control) = (Step::Read, Step::Write, Step::Control);
        let lost = |transaction, locks| Loss::Certain {
            held: Held { transaction, locks },
            is_told: false,
        };
        let (transaction, locks) = (lost(true, false), lost(false, true));
        for (loss, steps, expected) in [
            (transaction, [write, write, read], [false, false, false]),
            (transaction, [control(Rollback), write, read], [true; 3]),
            (
                transaction,
                [control(Commit), write, read],
                [false, true, true],
            ),
            (
                transaction,
                [write, control(Begin), write],
                [false, true, true],
            ),
            (transaction, [write, control(Lock), write], [false; 3]),
            (
                locks,
                [control(Lock), control(Lock), write],
                [false, true, true],
            ),
            (locks, [control(Unlock), write, read], [false, true, true]),
            (locks, [control(Begin), write, read], [true, false, false]),
            (
                locks,
                [control(Rollback), write, read],
                [true, false, false],
            ),
            (
                locks,
                [write, control(Rollback), write],
                [false, true, true],
            ),
            (lost(true, true), [control(Commit), write, read], [false; 3]),
        ] {
            assert_eq!(admitted(loss, &steps), expected, "{loss:?} {steps:?}");
        }
    }
}
