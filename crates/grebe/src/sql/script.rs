//! Splits text into statements at the semicolons that are outside quotes and comments.

use futures::TryStreamExt;
use grebe_client::{Client, Result};

#[derive(Default)]
enum Within {
    #[default]
    Code,
    /// Up to this mark: a quote character, or `$tag$`. A doubled quote closes and opens again.
    Quotes(String),
    /// Up to this quote, in a string in which a backslash escapes: `E'...'`, or any of Spark's.
    EscapeString(char),
    /// Block comments nest.
    Comment { depth: usize },
}

#[derive(Default)]
pub struct Script {
    statement: String,
    within: Within,
    /// Whether `statement` holds anything but comments and space.
    has_code: bool,
    /// `None` until the session has been asked, or a statement has set it.
    is_spark: Option<bool>,
}

impl Script {
    /// The dialects end a string at the same place unless it has a backslash, so only then is the
    /// session asked which it speaks.
    pub async fn learn_dialect(&mut self, client: &Client, line: &str) -> Result<()> {
        if self.is_spark.is_none() && line.contains('\\') {
            let rows = client.query(r"SELECT 1 WHERE length('\\') = 1").await?;
            self.is_spark = Some(rows.try_any(async |batch| batch.num_rows() > 0).await?);
        }
        Ok(())
    }

    /// Takes one line, with its line break, and returns the statements that it completes.
    pub fn push_line(&mut self, mut line: &str) -> Vec<String> {
        let mut complete = Vec::new();
        while let Some(first) = line.chars().next() {
            if first == ';' && matches!(self.within, Within::Code) {
                let is_spark = dialect_set_by(&self.statement).or(self.is_spark);
                complete.extend(
                    std::mem::replace(
                        self,
                        Self {
                            is_spark,
                            ..Self::default()
                        },
                    )
                    .finish(),
                );
                line = &line[1..];
            } else {
                let (taken, rest) = line.split_at(self.advance(first, line));
                self.statement.push_str(taken);
                line = rest;
            }
        }
        complete
    }

    /// Whether no statement, quote or comment is waiting for its end.
    pub fn is_blank(&self) -> bool {
        !self.has_code && matches!(self.within, Within::Code)
    }

    /// The last statement, which needs no semicolon. An open quote is the server's to report.
    pub fn finish(self) -> Option<String> {
        (!self.is_blank()).then(|| self.statement.trim().to_owned())
    }

    /// Moves over the token at the start of `text`, and returns its length.
    fn advance(&mut self, first: char, text: &str) -> usize {
        match &self.within {
            Within::Quotes(mark) if text.starts_with(mark) => {
                let length = mark.len();
                self.within = Within::Code;
                length
            }
            &Within::EscapeString(quote)
                if first == '\\' || (first == quote && text[1..].starts_with(quote)) =>
            {
                text.ceil_char_boundary(2)
            }
            &Within::EscapeString(quote) if first == quote => {
                self.within = Within::Code;
                1
            }
            &Within::Comment { depth } if text.starts_with("*/") || text.starts_with("/*") => {
                self.within = match (first, depth) {
                    ('*', 1) => Within::Code,
                    ('*', _) => Within::Comment { depth: depth - 1 },
                    _ => Within::Comment { depth: depth + 1 },
                };
                2
            }
            Within::Quotes(_) | Within::EscapeString(_) | Within::Comment { .. } => {
                first.len_utf8()
            }
            Within::Code if text.starts_with("--") => text.len(),
            Within::Code if text.starts_with("/*") => {
                self.within = Within::Comment { depth: 1 };
                2
            }
            Within::Code
                if matches!(text.get(..2), Some("E'" | "e'"))
                    && !self.statement.ends_with(in_name) =>
            {
                self.within = Within::EscapeString('\'');
                self.has_code = true;
                2
            }
            Within::Code => {
                self.has_code |= !first.is_whitespace();
                let Some(mark) = self.opening_quote(first, text) else {
                    return first.len_utf8();
                };
                let is_raw = self
                    .statement
                    .strip_suffix(['r', 'R'])
                    .is_some_and(|it| !it.ends_with(in_name));
                self.within = match first {
                    '\'' | '"' if self.is_spark == Some(true) && !is_raw => {
                        Within::EscapeString(first)
                    }
                    _ => Within::Quotes(mark.to_owned()),
                };
                mark.len()
            }
        }
    }

    fn opening_quote<'a>(&self, first: char, text: &'a str) -> Option<&'a str> {
        match first {
            '\'' | '"' | '`' => Some(&text[..1]),
            '$' if !self
                .statement
                .ends_with(|last| in_name(last) || last == '$') =>
            {
                let rest = text[1..].trim_start_matches(in_name).strip_prefix('$')?;
                Some(&text[..text.len() - rest.len()])
            }
            _ => None,
        }
    }
}

/// Whether it is Spark's, if the statement sets the dialect.
fn dialect_set_by(statement: &str) -> Option<bool> {
    let words = statement
        .rsplit(|it| !in_name(it))
        .filter(|it| !it.is_empty() && !it.eq_ignore_ascii_case("to"));
    match &Vec::from_iter(words.take(3).map(str::to_ascii_lowercase))[..] {
        [value, name, verb]
            if name == "dialect"
                && verb == "set"
                && !statement.to_ascii_lowercase().contains("update") =>
        {
            Some(value == "spark")
        }
        _ => None,
    }
}

fn in_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &str) -> Vec<String> {
        let mut script = Script::default();
        let mut statements: Vec<_> = text
            .split_inclusive('\n')
            .flat_map(|line| script.push_line(line))
            .collect();
        statements.extend(script.finish());
        statements
    }

    #[test]
    fn semicolons_in_quotes_and_comments_split_nothing() {
        for statement in [
            "SELECT 'a;b', 'it''s;', \"x;\", `y;`",
            "SELECT 'line;\n-- no comment;\n서울'",
            "SELECT 1 -- don't;\n+ 2",
            "SELECT /* a; /* b; */ ';\n */ 1",
            r"SELECT E'a\';''\';\\', date'\'",
            "SELECT $$;'$$, $t$ $$; $t$, a$b$c, $1",
        ] {
            assert_eq!(split(&format!("{statement}; next")), [statement, "next"]);
        }
    }

    #[test]
    fn comments_and_space_are_no_statement() {
        assert_eq!(split(";; a;\n -- b\n; /* c */ "), ["a"]);
    }

    #[test]
    fn what_is_left_open_goes_to_the_server() {
        assert_eq!(split("a; 'b;"), ["a", "'b;"]);
        assert_eq!(split("a; /* b; c;"), ["a", "/* b; c;"]);
    }
}
