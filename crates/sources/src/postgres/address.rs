//! A PostgreSQL URL. No error quotes it, since it may hold a password.

use grebe_base::{Error, Result};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::network::{is_loopback, password_in_sql};

const DEFAULT_PORT: u16 = 5432;

#[derive(Clone)]
pub(crate) struct Address {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub database: String,
    pub tls: Tls,
    /// A file of the authorities to trust, in the place of the system's.
    pub authorities: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tls {
    Disable,
    /// Encrypted if the server can, whoever it is.
    Prefer,
    Require,
    VerifyFull,
}

fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|it| {
        matches!(it.scheme(), "postgres" | "postgresql") && it.has_host() && it.fragment().is_none()
    });
    url.ok_or_else(|| Error::invalid("expected a URL such as postgres://user@host:5432/database"))
}

fn decoded(part: &str) -> String {
    percent_decode_str(part).decode_utf8_lossy().into_owned()
}

/// The URL without its password, and that.
pub(crate) fn take_password(text: &str) -> Result<(String, Option<String>)> {
    let mut url = parse_url(text)?;
    let password = url.password().map(decoded);
    let _ = url.set_password(None);
    Ok((url.into(), password))
}

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        let url = parse_url(text)?;
        if url.password().is_some() {
            return Err(password_in_sql());
        }
        let host = url
            .host_str()
            .unwrap_or_default()
            .trim_matches(['[', ']'])
            .to_owned();
        let (mut mode, mut authorities, mut user) = (None, None, decoded(url.username()));
        for (name, value) in url.query_pairs() {
            match &*name {
                "sslmode" => mode = Some(value),
                "sslrootcert" => authorities = Some(value.into_owned()),
                "user" => user = value.into_owned(),
                "password" => return Err(password_in_sql()),
                _ => {
                    return Err(Error::invalid(
                        "the URL may have only the parameters user, sslmode and sslrootcert",
                    ));
                }
            }
        }
        let tls = match mode.as_deref() {
            Some("disable") => Tls::Disable,
            Some("prefer") => Tls::Prefer,
            Some("require") if authorities.is_none() => Tls::Require,
            None if authorities.is_none() && is_loopback(&host) => Tls::Prefer,
            None | Some("require" | "verify-full") => Tls::VerifyFull,
            Some(_) => {
                return Err(Error::invalid(
                    "sslmode is verify-full, require, prefer or disable",
                ));
            }
        };
        if user.is_empty() {
            return Err(Error::invalid(
                "the URL needs a user, as in postgres://user@host:5432/database",
            ));
        }
        let database =
            Some(decoded(url.path().trim_start_matches('/'))).filter(|it| !it.is_empty());
        Ok(Self {
            host,
            port: url.port().unwrap_or(DEFAULT_PORT),
            database: database.unwrap_or_else(|| user.clone()),
            user,
            tls,
            authorities: authorities.filter(|it| it != "system"),
        })
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "PostgreSQL at {}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_without_a_verified_server_by_default() {
        let tls = |url| Address::parse(url).unwrap().tls;
        assert!(tls("postgres://u@127.0.0.1/d") == Tls::Prefer);
        assert!(tls("postgres://u@[::1]/d") == Tls::Prefer);
        assert!(tls("postgres://u@db.example/d") == Tls::VerifyFull);
        assert!(tls("postgres://u@db.example/d?sslmode=require") == Tls::Require);
    }

    #[test]
    fn no_error_quotes_a_password() {
        for url in [
            "postgres://u:sesame@h/d",
            "postgres://u@h/d?password=sesame",
            "postgres://u:sesame/x@h",
            "host=h password=sesame",
            "postgres://u:1#sesame@h",
        ] {
            assert!(
                !Address::parse(url)
                    .err()
                    .unwrap()
                    .message()
                    .contains("sesame"),
                "{url}"
            );
        }
        let (url, password) = take_password("postgres://u:s%40same@h/d").unwrap();
        assert_eq!(
            (&*url, password.as_deref()),
            ("postgres://u@h/d", Some("s@same"))
        );
    }
}
