//! A place in a table's changes, and the resume token that stands for it.

use std::fmt::{self, Display};
use std::str::FromStr;

use grebe_base::{Error, Result};
use grebe_hudi::InstantTime;

const AFTER_TIME: &str = "1";
const AFTER_COMMIT: &str = "2";
const BEGINNING: &str = "0";
const ID_DIGITS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// Tells a table from an earlier one of its name.
    pub table: u128,
    /// Commits completed up to this time have been sent whole.
    pub after: Option<InstantTime>,
    /// Whether `after` is the time of a commit, and not just one that the subscriber chose.
    pub is_commit: bool,
    pub within: Option<Within>,
}

/// How much of the next commit has been sent. Its changes come from files that never change, and
/// in one order, so a count is enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Within {
    pub completed: InstantTime,
    pub lane: usize,
    pub rows: usize,
}

impl Display for Place {
    /// The id comes last, where its fixed length gives away a token that was cut short.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_commit {
            AFTER_COMMIT
        } else {
            AFTER_TIME
        };
        match self.after {
            Some(time) => write!(f, "{kind}-{time}-")?,
            None => write!(f, "{kind}-{BEGINNING}-")?,
        }
        if let Some(within) = self.within {
            write!(f, "{}-{}-{}-", within.completed, within.lane, within.rows)?;
        }
        write!(f, "{:0ID_DIGITS$x}", self.table)
    }
}

impl FromStr for Place {
    type Err = Error;

    fn from_str(token: &str) -> Result<Self> {
        parse(token).ok_or_else(|| Error::invalid("the resume token is not one that Grebe gave"))
    }
}

fn parse(token: &str) -> Option<Place> {
    let parts: Vec<_> = token.splitn(6, '-').collect();
    let (after, within, id) = match parts[..] {
        [AFTER_TIME | AFTER_COMMIT, after, id] => (after, None, id),
        [AFTER_TIME | AFTER_COMMIT, after, completed, lane, rows, id] => {
            let within = Within {
                completed: completed.parse().ok()?,
                lane: lane.parse().ok()?,
                rows: rows.parse().ok()?,
            };
            (after, Some(within), id)
        }
        _ => return None,
    };
    let after = match after {
        BEGINNING => None,
        time => Some(time.parse().ok()?),
    };
    let table = u128::from_str_radix(id, 16).ok()?;
    (id.len() == ID_DIGITS).then_some(Place {
        table,
        after,
        is_commit: parts[0] == AFTER_COMMIT,
        within,
    })
}
