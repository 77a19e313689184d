//! Java's regular expressions, as far as the regex crate can run them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, ListBuilder, StringArray, StringBuilder};
use arrow::datatypes::DataType::{Boolean, Int64, Utf8};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::{DataFusionError, Result};
use regex::{CaptureLocations, Regex};

use super::{Operands, run, text_type, texts_type};
use crate::functions::builtin::Builtin;

const LINE_ENDS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];
/// Java's `\p{Alpha}` and its like have only ASCII.
const POSIX_CLASSES: [&str; 13] = [
    "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank",
    "Cntrl", "XDigit", "Space",
];

pub(super) static MATCHES: Builtin = Builtin::new(
    "Matches",
    |_| Boolean,
    |call| {
        run(&call, &[Utf8, Utf8], |it| {
            let (texts, patterns, mut last) = (it.texts(0), it.texts(1), None);
            it.try_each::<BooleanArray, _>(|row| {
                let text = texts(row)?;
                Some(
                    Pattern::of(patterns(row)?, &mut last)
                        .and_then(|it| Ok(it.for_text(text)?.0.is_match(text))),
                )
            })
        })
    },
);

pub(super) static EXTRACT: Builtin = Builtin::new("Extract", text_type, |call| {
    run(&call, &[Utf8, Utf8, Int64], |it| {
        let (texts, patterns, groups, mut last) = (it.texts(0), it.texts(1), it.integers(2), None);
        it.try_each::<StringArray, _>(|row| {
            let (text, group, mut found) = (texts(row)?, groups(row)?, "");
            let search = Pattern::of(patterns(row)?, &mut last).and_then(|it| {
                it.search(text, group != 0, |matched| {
                    found = matched.group(group)?;
                    Ok(false)
                })
            });
            Some(search.map(|()| found))
        })
    })
});

pub(super) static EXTRACT_ALL: Builtin = Builtin::new("ExtractAll", texts_type, |call| {
    run(&call, &[Utf8, Utf8, Int64], |it| {
        lists(it, |text, pattern, group, items| {
            pattern.search(text, group != 0, |matched| {
                items.append_value(matched.group(group)?);
                Ok(true)
            })
        })
    })
});

pub(super) static SPLIT: Builtin = Builtin::new("Split", texts_type, |call| {
    run(&call, &[Utf8, Utf8, Int64], |it| {
        lists(it, |text, pattern, limit, items| {
            if pattern.java.is_empty() && !text.is_empty() {
                if limit > 0 {
                    return exec_err!("split at an empty pattern takes no limit");
                }
                items.extend(text.split_inclusive(|_| true).map(Some));
                return Ok(());
            }
            let (mut start, mut parts) = (0, 1);
            pattern.search(text, false, |Match { range, .. }| {
                // An empty match at the start splits nothing off.
                if parts != limit && range.end > 0 {
                    items.append_value(&text[start..range.start]);
                    (start, parts) = (range.end, parts + 1);
                }
                Ok(parts != limit)
            })?;
            items.append_value(&text[start..]);
            Ok(())
        })
    })
});

pub(super) static REPLACE_ALL: Builtin = Builtin::new("ReplaceAll", text_type, |call| {
    run(&call, &[Utf8, Utf8, Utf8], |it| {
        let (texts, patterns, replacements, mut last) =
            (it.texts(0), it.texts(1), it.texts(2), None);
        let (mut results, mut result) = (StringBuilder::new(), String::new());
        for row in 0..it.rows {
            let (Some(text), Some(pattern), Some(with)) =
                (texts(row), patterns(row), replacements(row))
            else {
                results.append_null();
                continue;
            };
            let mut start = 0;
            result.clear();
            Pattern::of(pattern, &mut last)?.search(text, with.contains('$'), |matched| {
                result.push_str(&text[start..matched.range.start]);
                start = matched.range.end;
                matched.expand(with, &mut result).map(|()| true)
            })?;
            result.push_str(&text[start..]);
            results.append_value(&result);
        }
        Ok(Arc::new(results.finish()))
    })
});

/// An array of texts for each row, from its text, its pattern and a number.
fn lists(
    operands: &Operands,
    fill: impl Fn(&str, &mut Pattern, i64, &mut StringBuilder) -> Result<()>,
) -> Result<ArrayRef> {
    let (texts, patterns, numbers) = (operands.texts(0), operands.texts(1), operands.integers(2));
    let (mut lists, mut last) = (ListBuilder::new(StringBuilder::new()), None);
    for row in 0..operands.rows {
        let given = texts(row).zip(patterns(row)).zip(numbers(row));
        if let Some(((text, pattern), number)) = given {
            fill(
                text,
                Pattern::of(pattern, &mut last)?,
                number,
                lists.values(),
            )?;
        }
        lists.append(given.is_some());
    }
    Ok(Arc::new(lists.finish()))
}

struct Pattern {
    java: String,
    plain: (Regex, CaptureLocations),
    /// If it has a `$`, which in Java also matches before a last line break.
    by_lines: Option<(Regex, CaptureLocations)>,
}

struct Match<'t, 'p> {
    text: &'t str,
    range: Range<usize>,
    groups: &'p CaptureLocations,
}

impl Pattern {
    /// Most calls have one pattern for all rows, so the last is kept.
    fn of<'a>(java: &str, last: &'a mut Option<Self>) -> Result<&'a mut Self> {
        last.take_if(|it| it.java != java);
        if let Some(known) = last {
            return Ok(known);
        }
        let compile = |translated: &str| match Regex::new(translated) {
            Ok(regex) => Ok((regex.clone(), regex.capture_locations())),
            Err(cause) => Err(refusal(
                java,
                cause
                    .to_string()
                    .lines()
                    .last()
                    .unwrap_or_default()
                    .trim_start_matches("error: "),
            )),
        };
        let (plain, by_lines) = (translate(java, "$")?, translate(java, "(?mR:$)")?);
        let by_lines = (by_lines != plain)
            .then(|| compile(&by_lines))
            .transpose()?;
        Ok(last.insert(Self {
            java: java.to_owned(),
            plain: compile(&plain)?,
            by_lines,
        }))
    }

    fn for_text(&mut self, text: &str) -> Result<&mut (Regex, CaptureLocations)> {
        let Some(by_lines) = self.by_lines.as_mut().filter(|_| text.ends_with(LINE_ENDS)) else {
            return Ok(&mut self.plain);
        };
        match text
            .strip_suffix("\r\n")
            .or(text.strip_suffix(['\n', '\r']))
        {
            Some(line) if !line.contains(LINE_ENDS) => Ok(by_lines),
            _ => Err(refusal(
                &self.java,
                r"in text of several lines that ends with a line break, write \z for $",
            )),
        }
    }

    /// Gives each match to `take` while that says to go on. As in Java, an empty match may follow another.
    fn search<'t>(
        &mut self,
        text: &'t str,
        needs_groups: bool,
        mut take: impl FnMut(Match<'t, '_>) -> Result<bool>,
    ) -> Result<()> {
        let ((regex, groups), mut start) = (self.for_text(text)?, 0);
        while start <= text.len() {
            let found = if needs_groups {
                regex.captures_read_at(groups, text, start)
            } else {
                regex.find_at(text, start)
            };
            let Some(range) = found.map(|it| it.range()) else {
                break;
            };
            let skipped = if range.is_empty() {
                text[range.end..].chars().next().map_or(1, char::len_utf8)
            } else {
                0
            };
            start = range.end + skipped;
            if !take(Match {
                text,
                range,
                groups,
            })? {
                break;
            }
            if skipped == 4 {
                return exec_err!(
                    "a regular expression that matches nothing before an emoji or its like would cut that in two in Spark"
                );
            }
        }
        Ok(())
    }
}

impl<'t> Match<'t, '_> {
    fn group(&self, number: i64) -> Result<&'t str> {
        match usize::try_from(number) {
            Ok(0) => Ok(&self.text[self.range.clone()]),
            Ok(number) if number < self.groups.len() => Ok(self
                .groups
                .get(number)
                .map_or("", |(start, end)| &self.text[start..end])),
            _ => exec_err!("the pattern has no group {number}; 0 is the whole match"),
        }
    }

    /// `$1` is a group, and a backslash makes the next character plain.
    fn expand(&self, replacement: &str, out: &mut String) -> Result<()> {
        let mut characters = replacement.chars().peekable();
        let misplaced = || {
            exec_datafusion_err!(
                "in the replacement '{replacement}', $ needs a group's number after it, and a backslash a character"
            )
        };
        while let Some(character) = characters.next() {
            match character {
                '\\' => out.push(characters.next().ok_or_else(misplaced)?),
                '$' => {
                    let mut number = characters
                        .next()
                        .and_then(|it| it.to_digit(10))
                        .ok_or_else(misplaced)?;
                    while let Some(longer) = characters
                        .peek()
                        .and_then(|it| it.to_digit(10))
                        .map(|digit| number * 10 + digit)
                        .filter(|it| (*it as usize) < self.groups.len())
                    {
                        (number, _) = (longer, characters.next());
                    }
                    out.push_str(self.group(number.into())?);
                }
                plain => out.push(plain),
            }
        }
        Ok(())
    }
}

fn refusal(pattern: &str, why: &str) -> DataFusionError {
    exec_datafusion_err!("the regular expression '{pattern}' cannot be used: {why}")
}

/// Into the syntax of the regex crate, with `end` for each `$`. What that lacks, it refuses itself.
fn translate(java: &str, end: &str) -> Result<String> {
    let flags: String = java
        .split("(?")
        .skip(1)
        .flat_map(|it| {
            it.chars()
                .take_while(|it| it.is_ascii_alphabetic() || *it == '-')
        })
        .collect();
    if flags.contains(|it| !"ism".contains(it)) || (flags.contains('i') && !java.is_ascii()) {
        return Err(refusal(
            java,
            "the flags are (?s), (?m) and, for ASCII, (?i)",
        ));
    }
    let (mut result, mut rest, mut classes) = (
        String::from(if flags.contains('m') { "(?R)" } else { "" }),
        java,
        0,
    );
    while let Some(first) = rest.chars().next() {
        let (before, after) = (rest, &rest[first.len_utf8()..]);
        rest = after;
        match (first, after.chars().next()) {
            ('\\', Some(escaped)) => {
                rest = &after[escaped.len_utf8()..];
                let not = if escaped.is_ascii_uppercase() {
                    "^"
                } else {
                    ""
                };
                let named = rest
                    .strip_prefix('{')
                    .and_then(|it| it.split_once('}'))
                    .filter(|_| "pPx".contains(escaped));
                result += &match (escaped.to_ascii_lowercase(), named) {
                    ('d', _) => format!("[{not}0-9]"),
                    ('w', _) => format!("[{not}0-9A-Za-z_]"),
                    ('s', _) => format!(r"[{not} \t-\r]"),
                    ('<' | '>', _) => escaped.to_string(),
                    ('v', _) => return Err(refusal(java, r"\v is not supported")),
                    (_, Some((name, tail))) => {
                        rest = tail;
                        match POSIX_CLASSES.contains(&name) {
                            true => format!("[[:{not}{}:]]", name.to_ascii_lowercase()),
                            false => format!("\\{escaped}{{{name}}}"),
                        }
                    }
                    _ => format!("\\{escaped}"),
                };
            }
            ('[', Some(':')) | ('-', Some('-')) if classes > 0 => {
                return Err(refusal(
                    java,
                    &format!("put a backslash into {}", &before[..2]),
                ));
            }
            ('*' | '+' | '?' | '}', Some('+')) if classes == 0 => {
                return Err(refusal(java, "possessive quantifiers are not supported"));
            }
            ('[', _) => {
                // A bracket that comes first closes nothing.
                let opening = ["[^]", "[]", "["]
                    .into_iter()
                    .find(|it| before.starts_with(it))
                    .unwrap_or_default();
                result += opening;
                (rest, classes) = (&before[opening.len()..], classes + 1);
            }
            (']', _) if classes > 0 => {
                result.push(first);
                classes -= 1;
            }
            ('~', _) => result += r"\~",
            ('.', _) if classes == 0 && !flags.contains('s') => {
                result += r"[^\n\r\x{85}\x{2028}\x{2029}]"
            }
            ('$', _) if classes == 0 && !flags.contains('m') => result += end,
            _ => result.push(first),
        }
    }
    Ok(result)
}
