//! Who makes a call, and what they may do.

use std::fmt;
use std::sync::Arc;

use crate::{Error, Result};

/// Holds for the whole warehouse. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right {
    /// Only what is granted.
    None,
    Read,
    Write,
    Admin,
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Read => "read",
            Self::Write => "write",
            Self::Admin => "admin",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub user: Arc<str>,
    /// The client's address, without its port.
    pub host: Arc<str>,
    pub right: Right,
}

impl Identity {
    /// Any caller of a server that has no users.
    pub fn anonymous(host: &str) -> Self {
        Self {
            user: "anonymous".into(),
            host: host.into(),
            right: Right::Admin,
        }
    }

    pub fn require(&self, needed: Right) -> Result<()> {
        if self.right >= needed {
            return Ok(());
        }
        Err(self.refusal(format_args!("the {needed} right")))
    }

    pub fn refusal(&self, needed: impl fmt::Display) -> Error {
        let user = &self.user;
        Error::permission_denied(match self.right {
            Right::None => format!("this needs {needed}, which user {user} lacks"),
            right => format!("this needs {needed}, and user {user} has only {right}"),
        })
    }
}

pub fn check_user_name(name: &str) -> Result<()> {
    const MAX_BYTES: usize = 128;
    let is_allowed = |it: char| !it.is_whitespace() && !it.is_control() && !":#".contains(it);
    if !(1..=MAX_BYTES).contains(&name.len()) || !name.chars().all(is_allowed) {
        return Err(Error::invalid(format!(
            "a user's name is 1 to {MAX_BYTES} bytes, without spaces, ':' or '#'"
        )));
    }
    Ok(())
}
