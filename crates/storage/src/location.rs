use std::fmt::{self, Display};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use grebe_base::{Error, Result};
use serde::{Deserialize, Serialize};
use url::Url;

const AZURE_HOST: &str = ".dfs.core.windows.net";

/// An absolute path, or a URL in object storage or HDFS, with no `.`, `..` or empty segment, so that
/// equal text means an equal place (symbolic links aside: see [`Stores::resolve`](crate::Stores::resolve)).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Location(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service<'a> {
    S3,
    Gcs,
    Azure { account: Option<&'a str> },
}

/// The parts of a location in object storage.
pub(crate) struct BucketUrl<'a> {
    pub service: Service<'a>,
    /// All that comes before the key.
    pub origin: &'a str,
    pub bucket: &'a str,
    pub key: &'a str,
}

impl Location {
    /// Takes a URL, or a literal path, which may be relative to the working directory. The path in
    /// a bucket's URL is literal too, as it is for Hadoop.
    pub fn parse(text: &str) -> Result<Self> {
        let location = match scheme(text).map(str::to_ascii_lowercase).as_deref() {
            None => Self::from_path(Path::new(text)),
            Some("file") => Self::from_url(text),
            // These messages leave the text out, since it may hold a key.
            Some("s3" | "s3a") => return Self::in_bucket("s3", text),
            Some("abfs" | "abfss") => return Self::in_bucket("abfss", text),
            Some(scheme @ ("gs" | "az")) => return Self::in_bucket(scheme, text),
            Some("hdfs") => return Self::in_hdfs(text),
            Some(scheme) => {
                return Err(Error::invalid(format!(
                    "{scheme}:// storage is not supported; use a path, s3://, gs://, az://, \
                     abfss:// or hdfs://"
                )));
            }
        };
        location.map_err(|error| error.context(format_args!("location {text:?}")))
    }

    fn in_bucket(scheme: &str, text: &str) -> Result<Self> {
        let rest = text.split_once("://").map_or("", |(_, rest)| rest);
        let (authority, key) = rest.split_once('/').unwrap_or((rest, ""));
        let origin = Self(format!("{scheme}://{authority}"));
        let is_name = |name: &str| {
            let is_name_char = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
            name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_name_char)
        };
        let is_sound = origin.bucket_url().is_some_and(|url| match url.service {
            Service::Azure { account } => is_name(url.bucket) && account.is_none_or(is_name),
            Service::S3 | Service::Gcs => is_name(url.bucket),
        });
        if !is_sound || key.contains(|c: char| c == '?' || c.is_control()) {
            let form = match scheme {
                "abfss" => format!("CONTAINER@ACCOUNT{AZURE_HOST}"),
                "az" => "CONTAINER".to_owned(),
                _ => "BUCKET".to_owned(),
            };
            return Err(Error::invalid(format!(
                "write this location as {scheme}://{form}/PATH, with no credentials, port or query"
            )));
        }
        let mut segments = key.split('/').filter(|it| !it.is_empty());
        segments.try_fold(origin, |location, segment| location.join(segment))
    }

    /// Without a NameNode it is spelled `hdfs:/path`, as Hadoop does.
    fn in_hdfs(text: &str) -> Result<Self> {
        let rest = &text["hdfs:".len()..];
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_once('/').unwrap_or((rest, "")),
            None => ("", rest),
        };
        let (host, port) = authority.split_once(':').unwrap_or((authority, "0"));
        let is_host_char = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        if !host.chars().all(is_host_char)
            || (host.is_empty() && !authority.is_empty())
            || port.parse::<u16>().is_err()
            || path.contains(char::is_control)
        {
            return Err(Error::invalid(
                "write this location as hdfs://HOST:PORT/PATH or hdfs:///PATH, with no user",
            ));
        }
        let origin = Self(match authority {
            "" => "hdfs:/".to_owned(),
            _ => format!("hdfs://{}", authority.to_ascii_lowercase()),
        });
        let mut segments = path.split('/').filter(|it| !it.is_empty());
        segments.try_fold(origin, |location, segment| location.join(segment))
    }

    /// The NameNode, which may be empty, and the absolute path.
    pub fn hdfs_url(&self) -> Option<(&str, &str)> {
        let rest = self.0.strip_prefix("hdfs:")?;
        Some(match rest.strip_prefix("//") {
            Some(rest) => rest.find('/').map_or((rest, "/"), |it| rest.split_at(it)),
            None => ("", rest),
        })
    }

    pub(crate) fn in_azure(account: &str, container: &str, key: &str) -> Result<Self> {
        Self::parse(&format!("abfss://{container}@{account}{AZURE_HOST}/{key}"))
    }

    /// Whether this is a path on a file system, which has locks.
    pub fn is_local(&self) -> bool {
        self.0.starts_with('/')
    }

    /// How long its storage may take a request after the request was authorized.
    pub fn request_life(&self) -> Duration {
        let minutes = match self.bucket_url().map(|it| it.service) {
            // The usual lives of their access tokens.
            Some(Service::Gcs) => 60,
            Some(Service::Azure { .. }) => 90,
            // That of a signature on S3.
            Some(Service::S3) | None => 15,
        };
        Duration::from_secs(minutes * 60)
    }

    /// The least time between two writes of one name.
    pub fn rewrite_interval(&self) -> Duration {
        match self.bucket_url().map(|it| it.service) {
            Some(Service::Gcs) => Duration::from_secs(1),
            _ => Duration::ZERO,
        }
    }

    pub(crate) fn bucket_url(&self) -> Option<BucketUrl<'_>> {
        let (scheme, rest) = self.0.split_once("://")?;
        let (authority, key) = rest.split_once('/').unwrap_or((rest, ""));
        let (service, bucket) = match scheme {
            "s3" => (Service::S3, authority),
            "gs" => (Service::Gcs, authority),
            "az" => (Service::Azure { account: None }, authority),
            "abfss" => {
                let (container, host) = authority.split_once('@')?;
                let account = Some(host.strip_suffix(AZURE_HOST)?);
                (Service::Azure { account }, container)
            }
            _ => return None,
        };
        Some(BucketUrl {
            service,
            origin: &self.0[..self.0.len() - rest.len() + authority.len()],
            bucket,
            key,
        })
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
    fn a_url_in_a_bucket_is_normalised_but_not_decoded() {
        for text in ["s3://b/w/a%20b", "S3A://b//w/a%20b/"] {
            assert_eq!(at(text).to_string(), "s3://b/w/a%20b");
        }
        let table = at("abfs://c@acme.dfs.core.windows.net/w/t");
        let url = table.bucket_url().unwrap();
        let account = Some("acme");
        assert_eq!(url.service, Service::Azure { account });
        assert_eq!(url.origin, "abfss://c@acme.dfs.core.windows.net");
        assert_eq!((url.bucket, url.key), ("c", "w/t"));

        assert_eq!(at("s3://b/w/t").relative_to(&at("s3://b/")).unwrap(), "w/t");
        for other in ["s3://bb", "gs://b", "s3://b/ww", "/"] {
            assert_eq!(at("s3://b/w/t").relative_to(&at(other)), None, "{other}");
        }
    }

    #[test]
    fn bad_locations_are_refused_by_cause() {
        for (text, cause) in [
            ("ftp://host/x", "ftp:// storage is not supported"),
            ("s3:/bucket", "s3://BUCKET/PATH"),
            ("gs:///x", "gs://BUCKET/PATH"),
            ("s3://bucket/a/../b", "\"..\" segment"),
            ("s3://id:hunter2@bucket/x", "no credentials"),
            ("az://container/x?sig=hunter2", "no credentials"),
            ("abfss://container@example.com/x", "CONTAINER@ACCOUNT"),
            ("hdfs://me:hunter2@host/x", "no user"),
            ("hdfs://host:1/a/../b", "\"..\" segment"),
            ("file://host/x", "no host"),
            ("file:///x?y", "%3F"),
            ("file:///x%00", "NUL"),
            ("", "empty"),
        ] {
            let error = Location::parse(text).unwrap_err();
            assert!(error.message().contains(cause), "{error}");
            assert!(!error.message().contains("hunter2"), "{error}");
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
