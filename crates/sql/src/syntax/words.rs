//! Names ignore case, quoted or not. DataFusion's do not, so it sees every word in lower case, and
//! the spelling is looked up again wherever a name is stored or shown.

use std::collections::{HashMap, HashSet};

use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};
use grebe_base::Error;
use grebe_hudi::META_COLUMNS;

use super::Parameters;
use crate::error::no_column;

#[derive(Debug, Default)]
pub(crate) struct Words {
    pub parameters: Parameters,
    spellings: HashMap<Location, String>,
    all: HashSet<String>,
    /// Each as it was typed.
    double_quoted: Vec<String>,
    /// The meta columns that the statement names, each with its qualifier.
    meta_columns: HashSet<(Option<String>, usize)>,
}

impl Words {
    /// Puts the words of `tokens` in lower case.
    pub(super) fn fold(tokens: &mut [TokenWithSpan], parameters: Parameters) -> Self {
        let mut words = Self {
            parameters,
            ..Self::default()
        };
        for index in 0..tokens.len() {
            let (before, [token, ..]) = tokens.split_at_mut(index) else {
                break;
            };
            let Token::Word(word) = &mut token.token else {
                continue;
            };
            if word.quote_style == Some('"') {
                words.double_quoted.push(word.value.clone());
            }
            if word.value.bytes().any(|byte| byte.is_ascii_uppercase()) {
                words.spellings.insert(token.span.start, word.value.clone());
                word.value.make_ascii_lowercase();
            }
            if !words.all.contains(&word.value) {
                words.all.insert(word.value.clone());
            }
            if let Some(column) = META_COLUMNS.iter().position(|name| *name == word.value) {
                words.meta_columns.insert((qualifier(before), column));
            }
        }
        words
    }

    /// Each name and keyword once, in lower case.
    pub fn all(&self) -> impl Iterator<Item = &str> {
        self.all.iter().map(String::as_str)
    }

    /// Adds a hint if the error is about a column that may have been meant as text.
    pub fn with_hint(&self, error: Error) -> Error {
        let is_missing = |name: &&String| {
            error
                .to_string()
                .starts_with(&no_column(&name.to_ascii_lowercase()))
        };
        match self.double_quoted.iter().find(is_missing) {
            Some(name) => Error::invalid(format!(
                "{error}. Double quotes make a name: for text, write {}",
                quote_text(name)
            )),
            None => error,
        }
    }

    /// A name as it was typed.
    pub fn spelling(&self, name: &Ident) -> String {
        self.spellings
            .get(&name.span.start)
            .unwrap_or(&name.value)
            .clone()
    }

    /// The meta columns that the statement may want from the table that it calls `relation`.
    pub fn meta_columns(&self, relation: &str) -> Vec<usize> {
        let is_named = |column: &usize| {
            let mut qualifiers = [None, Some(relation.to_owned())].into_iter();
            qualifiers.any(|qualifier| self.meta_columns.contains(&(qualifier, *column)))
        };
        (0..META_COLUMNS.len()).filter(is_named).collect()
    }
}

fn qualifier(before: &[TokenWithSpan]) -> Option<String> {
    match before.last_chunk()?.each_ref().map(|token| &token.token) {
        [Token::Word(word), Token::Period] => Some(word.value.clone()),
        _ => None,
    }
}

pub(crate) fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
