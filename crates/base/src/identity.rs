//! Who makes a call, and what they may do.

use std::fmt;
use std::sync::Arc;

use crate::{Error, Result};

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right {
    Read,
    Write,
    Admin,
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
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
        Err(Error::permission_denied(format!(
            "this needs the {needed} right, and user {} has only {}",
            self.user, self.right
        )))
    }
}
