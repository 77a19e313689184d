//! Patterns for dates and times. DataFusion knows only strftime's, and prints any other as it is.

use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::{DataFusionError, Result};

/// Runs of one letter in Java's patterns, which Spark and Hive use.
const JAVA: &[(&str, &str)] = &[
    ("y", "%-Y"),
    ("yy", "%y"),
    ("yyy", "%Y"),
    ("yyyy", "%Y"),
    ("Q", "%q"),
    ("QQ", "0%q"),
    ("QQQ", "Q%q"),
    ("M", "%-m"),
    ("MM", "%m"),
    ("MMM", "%b"),
    ("MMMM", "%B"),
    ("d", "%-d"),
    ("dd", "%d"),
    ("D", "%-j"),
    ("DDD", "%j"),
    ("E", "%a"),
    ("EE", "%a"),
    ("EEE", "%a"),
    ("EEEE", "%A"),
    ("a", "%p"),
    ("H", "%-H"),
    ("HH", "%H"),
    ("h", "%-I"),
    ("hh", "%I"),
    ("m", "%-M"),
    ("mm", "%M"),
    ("s", "%-S"),
    ("ss", "%S"),
    ("SSS", "%3f"),
    ("SSSSSS", "%6f"),
    ("SSSSSSSSS", "%9f"),
    ("Z", "%z"),
    ("xx", "%z"),
    ("xxx", "%:z"),
];

/// The fields of PostgreSQL's and Oracle's templates. One that starts with another comes first.
const POSTGRES: &[(&str, &str)] = &[
    ("YYYY", "%Y"),
    ("YY", "%y"),
    ("IYYY", "%G"),
    ("IW", "%V"),
    ("Q", "%q"),
    ("Mon", "%b"),
    ("MM", "%m"),
    ("DDD", "%j"),
    ("DD", "%d"),
    ("Dy", "%a"),
    ("HH24", "%H"),
    ("HH12", "%I"),
    ("HH", "%I"),
    ("MI", "%M"),
    ("SS", "%S"),
    ("MS", "%3f"),
    ("US", "%6f"),
    ("AM", "%p"),
    ("PM", "%p"),
];

/// Whose patterns a function takes besides strftime's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Patterns {
    Java,
    /// Both have a function of its name.
    PostgresOrJava,
}

impl Patterns {
    pub fn to_strftime(self, pattern: &str) -> Result<String> {
        match self {
            _ if pattern.contains('%') => Ok(pattern.to_owned()),
            Self::Java => from_java(pattern),
            Self::PostgresOrJava => from_postgres(pattern)?.map_or_else(|| from_java(pattern), Ok),
        }
    }
}

fn from_java(pattern: &str) -> Result<String> {
    let (mut result, mut rest, mut quoted) = (String::new(), pattern, false);
    while let Some(first) = rest.chars().next() {
        let (written, length) = match first {
            '\'' if rest.starts_with("''") => ("'", 2),
            '\'' => {
                quoted = !quoted;
                ("", 1)
            }
            letter if letter.is_ascii_alphabetic() && !quoted => {
                let run = &rest[..rest.len() - rest.trim_start_matches(letter).len()];
                let field = JAVA.iter().find(|(name, _)| *name == run);
                (field.ok_or_else(|| unknown(run, pattern))?.1, run.len())
            }
            other => (&rest[..other.len_utf8()], other.len_utf8()),
        };
        result.push_str(written);
        rest = &rest[length..];
    }
    match quoted {
        true => exec_err!("the pattern {pattern:?} has a quote that is not closed"),
        false => Ok(result),
    }
}

/// `None` if it has a word that is no field. Fields are in capitals, or else all in small letters:
/// `HH:mm` is Java's, and its `mm` is not the month.
fn from_postgres(pattern: &str) -> Result<Option<String>> {
    let is_small = !pattern.contains(|it: char| it.is_ascii_uppercase());
    let (mut result, mut rest, mut quoted) = (String::new(), pattern, false);
    while let Some(first) = rest.chars().next() {
        let (written, length) = match first {
            '"' => {
                quoted = !quoted;
                ("", 1)
            }
            letter if letter.is_ascii_alphabetic() && !quoted => {
                // The case of a name, or of AM, says how it is to be printed.
                let starts = |(name, field): &&(&str, &str)| match is_small {
                    true if matches!(*field, "%b" | "%a" | "%p") => false,
                    true => rest.starts_with(&name.to_ascii_lowercase()),
                    false => rest.starts_with(name),
                };
                match POSTGRES.iter().find(starts) {
                    // Java's `MMMM` and `SSSS` are not a field twice.
                    Some((name, field)) if !result.ends_with(field) => (*field, name.len()),
                    _ => return Ok(None),
                }
            }
            other => (&rest[..other.len_utf8()], other.len_utf8()),
        };
        result.push_str(written);
        rest = &rest[length..];
    }
    let has_bare_hours = pattern
        .replace("HH12", "")
        .replace("HH24", "")
        .contains("HH");
    if has_bare_hours && from_java(pattern).is_ok() {
        return exec_err!(
            "HH in {pattern:?} counts to 12 in PostgreSQL and to 24 in Spark: write HH12 or HH24"
        );
    }
    Ok(Some(result))
}

fn unknown(letters: &str, pattern: &str) -> DataFusionError {
    exec_datafusion_err!(
        "{letters} in the pattern {pattern:?} is not supported: write it as in \
         'yyyy-MM-dd HH:mm:ss.SSS' or '%Y-%m-%d %H:%M:%S%.3f', with other letters in single quotes"
    )
}
