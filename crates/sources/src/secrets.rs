//! Passwords, which a source's definition only names.

use std::collections::HashMap;
use std::path::PathBuf;

use grebe_base::{Error, Result};

#[derive(Clone, Default)]
pub struct Secrets {
    folder: Option<PathBuf>,
    /// Passwords from the command line, by their sources' names in lower case.
    pub(crate) given: HashMap<String, String>,
}

impl Secrets {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self {
            folder,
            given: HashMap::new(),
        }
    }

    /// Read anew each time, so that a password can be changed without a restart.
    pub(crate) fn get(&self, name: &str) -> Result<String> {
        // Someone may have taken the option for the password itself, so no message quotes it.
        if name.is_empty()
            || !name
                .bytes()
                .all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it))
        {
            return Err(Error::invalid(
                "a secret is given by its name, which has letters, digits, _ and -",
            ));
        }
        if let Some(file) = self
            .folder
            .as_ref()
            .map(|it| it.join(name))
            .filter(|it| it.exists())
        {
            let text = std::fs::read_to_string(file).map_err(|cause| {
                Error::invalid(format!("cannot read the secret {name}: {cause}"))
            })?;
            return Ok(text.trim_end_matches(['\r', '\n']).to_owned());
        }
        let variable = format!(
            "GREBE_SECRET_{}",
            name.to_ascii_uppercase().replace('-', "_")
        );
        std::env::var(variable).map_err(|_| Error::invalid("the server has no secret of that name: it needs a file of the name in --secrets-dir, or the variable GREBE_SECRET_<NAME>"))
    }
}
