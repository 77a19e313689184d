use std::fmt::{self, Display};
use std::path::{Component, Path, PathBuf};

use grebe_base::{Error, Result};
use serde::{Deserialize, Serialize};
use url::Url;

/// An absolute path with no `.`, `..` or empty segment, so that equal text means an equal place
/// (symbolic links aside: see [`Stores::resolve`](crate::Stores::resolve)).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Location(String);

impl Location {
    /// Takes a `file:` URL, or a literal path, which may be relative to the working directory.
    pub fn parse(text: &str) -> Result<Self> {
        let location = match scheme(text) {
            None => Self::from_path(Path::new(text)),
            Some(scheme) if scheme.eq_ignore_ascii_case("file") => Self::from_url(text),
            Some(scheme) => Err(Error::invalid(format!(
                "{scheme}:// storage is not supported; use a local path"
            ))),
        };
        location.map_err(|error| error.context(format_args!("location {text:?}")))
    }

    fn from_url(text: &str) -> Result<Self> {
        let url = Url::parse(text).map_err(Error::invalid)?;
        if url.query().is_some() || url.fragment().is_some() {
            return Err(Error::invalid("write ? as %3F and # as %23 in a file URL"));
        }
        let path = url
            .to_file_path()
            .map_err(|()| Error::invalid("a file URL names no host: write file:///path"))?;
        Self::from_path(&path)
    }

    pub(crate) fn from_path(path: &Path) -> Result<Self> {
        let mut normal = PathBuf::new();
        for component in std::path::absolute(path)
            .map_err(Error::invalid)?
            .components()
        {
            match component {
                Component::ParentDir => _ = normal.pop(),
                component => normal.push(component),
            }
        }
        match normal.into_os_string().into_string() {
            Ok(text) if !text.contains('\0') => Ok(Self(text)),
            _ => Err(Error::invalid("a path must be UTF-8 text without NUL")),
        }
    }

    /// Refuses any path that could name something outside this location.
    pub fn join(&self, relative: &str) -> Result<Self> {
        let is_plain = |segment| !matches!(segment, "" | "." | "..");
        if relative.contains('\0') || !relative.split('/').all(is_plain) {
            return Err(Error::invalid(format!(
                "path {relative:?} under {self} has a NUL, or an empty, \".\" or \"..\" segment"
            )));
        }
        Ok(Self(format!("{}/{relative}", self.0.trim_end_matches('/'))))
    }

    /// The way down from `base`: empty if they are equal, `None` if this is not inside it.
    pub fn relative_to(&self, base: &Location) -> Option<String> {
        let rest = self.as_path().strip_prefix(base.as_path()).ok()?;
        rest.to_str().map(str::to_owned)
    }

    pub(crate) fn as_path(&self) -> &Path {
        Path::new(&self.0)
    }

    pub(crate) fn into_path(self) -> PathBuf {
        self.0.into()
    }
}

/// One slash is enough, as Hadoop writes `file:/data`.
fn scheme(text: &str) -> Option<&str> {
    let (scheme, _) = text.split_once(":/")?;
    let is_scheme_char = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
    (scheme.starts_with(|c: char| c.is_ascii_alphabetic()) && scheme.chars().all(is_scheme_char))
        .then_some(scheme)
}

impl TryFrom<String> for Location {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text)
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Location {
        Location::parse(text).unwrap()
    }

    #[test]
    fn spellings_of_one_place_are_equal() {
        for text in [
            "/a/b c/",
            "//a/./x/../b c",
            "/../a//b c",
            "file:///a/b%20c",
            "FILE:/a/b c/",
        ] {
            assert_eq!(at(text).to_string(), "/a/b c", "{text}");
        }
        assert_eq!(at("/a/b%20c#d").to_string(), "/a/b%20c#d");
        let here = std::env::current_dir().unwrap();
        assert_eq!(at("./x").as_path(), here.join("x"));
    }

    #[test]
    fn bad_locations_are_refused_by_cause() {
        for (text, cause) in [
            ("s3://bucket/x", "s3:// storage is not supported"),
            ("file://host/x", "no host"),
            ("file:///x?y", "%3F"),
            ("file:///x%00", "NUL"),
            ("", "empty"),
        ] {
            let error = Location::parse(text).unwrap_err();
            assert!(error.message().contains(cause), "{error}");
        }
    }

    #[test]
    fn join_stays_inside() {
        assert_eq!(at("/").join("a/..b").unwrap(), at("/a/..b"));
        for path in ["", "/a", "a/", "a//b", "./a", "a/../b", "a\0"] {
            assert!(at("/w").join(path).is_err(), "{path:?}");
        }
    }

    #[test]
    fn containment_is_by_whole_segments() {
        assert_eq!(at("/w/a/b").relative_to(&at("/w")).unwrap(), "a/b");
        assert_eq!(at("/w").relative_to(&at("/w")).unwrap(), "");
        assert_eq!(at("/w").relative_to(&at("/")).unwrap(), "w");
        assert_eq!(at("/w2").relative_to(&at("/w")), None);
    }

    #[test]
    fn is_stored_as_text() {
        let json = serde_json::to_string(&at("/w/t")).unwrap();
        assert_eq!(json, "\"/w/t\"");
        assert_eq!(serde_json::from_str::<Location>(&json).unwrap(), at("/w/t"));
    }
}
