//! `?` and `$1`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use grebe_base::{Error, Result};

use crate::error::Classify;

const MAX_PARAMETERS: usize = 65_535;

/// What is known of the parameters when a statement is planned. At first that is nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Given {
    pub types: Vec<DataType>,
    /// Only for a statement that [has constants](Parameters::has_constants).
    pub values: Vec<ScalarValue>,
}

#[derive(Debug, Default)]
pub(crate) struct Parameters {
    pub count: usize,
    pub given: Given,
    has_constants: AtomicBool,
}

/// A parameter in a place where the plan depends on its value.
pub(crate) enum Constant {
    Unbound,
    Null,
    Text(String),
}

impl Parameters {
    /// Turns each `?` into `$1`, `$2` and so on.
    pub(super) fn number(tokens: &mut [TokenWithSpan], given: &Given) -> Result<Self> {
        let (mut marks, mut highest) = (0, 0);
        for TokenWithSpan { token, span } in tokens {
            let Token::Placeholder(name) = token else {
                continue;
            };
            if name == "?" {
                marks += 1;
                *name = format!("${marks}");
            } else if let Some(index) = index_of(name) {
                highest = highest.max(index + 1);
                *name = format!("${}", index + 1);
            } else {
                return Err(not_a_parameter(name).context(span.start.to_string().trim()));
            }
        }
        if marks > 0 && highest > 0 {
            return Err(Error::invalid(
                "a statement's parameters are either all ? or all numbered",
            ));
        }
        let count = marks.max(highest);
        if count > MAX_PARAMETERS {
            return Err(Error::invalid(format!(
                "a statement can have at most {MAX_PARAMETERS} parameters"
            )));
        }
        Ok(Self {
            count,
            given: given.clone(),
            has_constants: AtomicBool::new(false),
        })
    }

    pub fn fields(&self) -> Vec<Option<FieldRef>> {
        let field = |kind: &DataType| Some(Arc::new(Field::new("", kind.clone(), true)));
        self.given.types.iter().map(field).collect()
    }

    pub fn constant(&self, name: &str) -> Result<Constant> {
        self.has_constants.store(true, Relaxed);
        let index = index_of(name).ok_or_else(|| not_a_parameter(name))?;
        let Some(value) = self.given.values.get(index) else {
            return Ok(Constant::Unbound);
        };
        Ok(constant_text(value)?.map_or(Constant::Null, Constant::Text))
    }

    /// Whether a parameter gives a partition or a time, so that each value needs its own plan.
    pub fn has_constants(&self) -> bool {
        self.has_constants.load(Relaxed)
    }
}

pub(crate) fn constant_text(value: &ScalarValue) -> Result<Option<String>> {
    let value = match value {
        // Times are in UTC, and are written without a zone.
        ScalarValue::TimestampSecond(at, _) => ScalarValue::TimestampSecond(*at, None),
        ScalarValue::TimestampMillisecond(at, _) => ScalarValue::TimestampMillisecond(*at, None),
        ScalarValue::TimestampMicrosecond(at, _) => ScalarValue::TimestampMicrosecond(*at, None),
        ScalarValue::TimestampNanosecond(at, _) => ScalarValue::TimestampNanosecond(*at, None),
        other => other.clone(),
    };
    Ok(value
        .cast_to(&DataType::Utf8)
        .classify()?
        .try_as_str()
        .flatten()
        .map(str::to_owned))
}

/// 0 for `$1`.
pub(crate) fn index_of(name: &str) -> Option<usize> {
    name.strip_prefix('$')?
        .parse::<usize>()
        .ok()?
        .checked_sub(1)
}

pub(crate) fn not_a_parameter(name: &str) -> Error {
    Error::invalid(format!(
        "{name} is not a parameter: write ?, or $1, $2 and so on"
    ))
}
