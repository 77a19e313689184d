//! What Tab offers in the shell: keywords, tables and columns.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::time::Duration;

use arrow::array::AsArray;
use futures::TryStreamExt;
use grebe_client::Client;
use grebe_load::identifier;
use rustyline::completion::Completer;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::Validator;
use rustyline::{Context, Helper};
use tokio::runtime::Handle;

const KEYWORDS: &str = "ALTER BEGIN BETWEEN CALL CASE COLUMN COMMIT COMPACT COMPACTIONS COPY CREATE \
    DATABASE DATABASES DELETE DESCRIBE DETACH DISTINCT DROP EXISTS EXPLAIN FILES FROM FUNCTIONS GROUP \
    HAVING INSERT INTO JOIN KILL LIMIT LOCKS MATCHED MERGE NULL ORDER OVERWRITE PARTITIONED PARTITIONS \
    PRIMARY QUERIES QUERY RENAME REPLACE ROLLBACK SELECT SHOW SOURCE SOURCES TABLE TABLES TBLPROPERTIES \
    TIMELINE TIMESTAMP TRANSACTIONS TRUNCATE UNION UPDATE USING VALUES VIEW VIEWS WHEN WHERE WITH WORKERS";
const BEFORE_A_TABLE: [&str; 10] = [
    "from",
    "join",
    "into",
    "update",
    "table",
    "describe",
    "timeline",
    "files",
    "partitions",
    "d",
];
const COLUMNS: &str =
    "SELECT table_schema, table_name, column_name FROM information_schema.columns LIMIT 100000";
/// A server that is slow or away must not freeze the keyboard.
const PATIENCE: Duration = Duration::from_secs(2);

/// Its database, its table and its name.
type Column = [String; 3];

pub struct Completion {
    client: Client,
    /// Fetched at the first Tab after a statement, which may have changed them.
    columns: OnceCell<Vec<Column>>,
    /// The earlier lines of the statement.
    pub entry: String,
}

impl Completion {
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            columns: OnceCell::new(),
            entry: String::new(),
        }
    }

    async fn fetch(&self) -> grebe_client::Result<Vec<Column>> {
        let (mut rows, mut columns) = (self.client.query(COLUMNS).await?, Vec::new());
        while let Some(batch) = rows.try_next().await? {
            let text = |column: usize, row| {
                batch
                    .column(column)
                    .as_string_opt::<i32>()
                    .map_or("", |it| it.value(row))
                    .to_owned()
            };
            columns
                .extend((0..batch.num_rows()).map(|row| [0, 1, 2].map(|column| text(column, row))));
        }
        Ok(columns)
    }
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// Where the word at the end of `before` starts, and what it may become.
fn choices(before: &str, statement: &str, columns: &[Column]) -> (usize, Vec<String>) {
    let start = before.trim_end_matches(is_in_word).len();
    let (earlier, typed) = before.split_at(start);
    let (earlier, qualifier) = match earlier.strip_suffix('.') {
        Some(rest) => rest.split_at(rest.trim_end_matches(is_in_word).len()),
        None => (earlier, ""),
    };
    let last_word = earlier
        .trim_end()
        .rsplit(|it| !is_in_word(it))
        .next()
        .unwrap_or_default();
    let words: BTreeSet<_> = statement
        .split(|it| !is_in_word(it))
        .map(str::to_lowercase)
        .collect();
    let wants_table = BEFORE_A_TABLE
        .iter()
        .any(|it| it.eq_ignore_ascii_case(last_word));
    let names_a_table = columns
        .iter()
        .any(|[_, table, _]| words.contains(&table.to_lowercase()));
    let mut names = BTreeSet::new();
    for [database, table, column] in columns {
        if wants_table && qualifier.is_empty() {
            names.extend([database, table]);
        } else if wants_table {
            names.extend(database.eq_ignore_ascii_case(qualifier).then_some(table));
        } else if !names_a_table || words.contains(&table.to_lowercase()) {
            names.insert(column);
        }
    }
    let fits = |it: &str| it.to_lowercase().starts_with(&typed.to_lowercase());
    let names = names.into_iter().filter(|it| fits(it)).map(|it| {
        if it.chars().all(is_in_word) {
            it.clone()
        } else {
            identifier(it)
        }
    });
    let keywords = KEYWORDS
        .split(' ')
        .filter(|it| !wants_table && qualifier.is_empty() && !typed.is_empty() && fits(it));
    let keywords = keywords.map(|it| {
        if typed.contains(char::is_uppercase) {
            it.to_owned()
        } else {
            it.to_lowercase()
        }
    });
    (start, names.chain(keywords).collect())
}

impl Completer for Completion {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let columns = self.columns.get_or_init(|| {
            let fetch = || Handle::current().block_on(tokio::time::timeout(PATIENCE, self.fetch()));
            tokio::task::block_in_place(fetch)
                .ok()
                .and_then(Result::ok)
                .unwrap_or_default()
        });
        Ok(choices(
            &line[..cursor],
            &format!("{}{line}", self.entry),
            columns,
        ))
    }
}

impl Hinter for Completion {
    type Hint = String;
}

impl Highlighter for Completion {}

impl Validator for Completion {}

impl Helper for Completion {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_becomes_what_its_place_allows() {
        let columns = [
            ["default", "trips", "fare"],
            ["default", "trips", "Fare Zone"],
            ["shop", "items", "family"],
        ]
        .map(|it| it.map(str::to_owned));
        let offered =
            |before: &str, after| choices(before, &format!("{before}{after}"), &columns).1;
        assert_eq!(offered("sel", ""), ["select"]);
        assert_eq!(offered("SELECT * FROM tr", ""), ["trips"]);
        assert_eq!(offered("SELECT * FROM shop.", ""), ["items"]);
        assert_eq!(
            offered("SELECT t.fa", " FROM trips t"),
            ["`Fare Zone`", "fare"]
        );
        assert_eq!(offered("SELECT * FROM shop.items WHERE fa", ""), ["family"]);
    }
}
