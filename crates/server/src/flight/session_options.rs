//! Flight's session messages, which arrow-flight lacks. They travel bare, not inside an `Any`.

use std::collections::BTreeMap;

use grebe_base::{Error, Result};
use grebe_sql::CATALOG;
use prost::{Message, Oneof};

use crate::sessions::Session;

/// Both `SetSessionOptionsRequest` and `GetSessionOptionsResult`.
#[derive(Message)]
pub struct SessionOptions {
    #[prost(btree_map = "string, message", tag = "1")]
    options: BTreeMap<String, OptionValue>,
}

/// `SessionOptionValue`, but for its lists, which no option takes.
#[derive(Clone, PartialEq, Message)]
struct OptionValue {
    #[prost(oneof = "Value", tags = "1, 2, 3, 4")]
    value: Option<Value>,
}

#[derive(Clone, PartialEq, Oneof)]
enum Value {
    #[prost(string, tag = "1")]
    Text(String),
    #[prost(bool, tag = "2")]
    Flag(bool),
    #[prost(sfixed64, tag = "3")]
    Integer(i64),
    #[prost(double, tag = "4")]
    Real(f64),
}

#[derive(Message)]
pub struct CloseSessionResult {
    #[prost(int32, tag = "1")]
    status: i32,
}

impl CloseSessionResult {
    pub const CLOSED: Self = Self { status: 1 };
}

impl SessionOptions {
    pub fn of(session: &Session) -> Self {
        let catalog = ("catalog".to_owned(), CATALOG.to_owned());
        let options = session.sql.options().into_iter().chain([catalog]);
        let options = options.map(|(name, text)| {
            let value = Some(Value::Text(text));
            (name, OptionValue { value })
        });
        Self {
            options: options.collect(),
        }
    }

    /// An option with no value goes back to its default. A bad one fails the call, as drivers
    /// report that better than the result's list of failures.
    pub async fn apply(self, session: &Session) -> Result<()> {
        for (name, OptionValue { value }) in self.options {
            let text = match value {
                Some(Value::Text(text)) => text,
                Some(Value::Flag(flag)) => flag.to_string(),
                Some(Value::Integer(number)) => number.to_string(),
                Some(Value::Real(number)) => number.to_string(),
                None if name == "catalog" => continue,
                None => (session.default_option(&name))
                    .ok_or_else(|| Error::invalid(format!("no session option {name}")))?,
            };
            match name.as_str() {
                "catalog" => check_catalog(&text)?,
                _ => session.sql.set_option(&name, &text).await?,
            }
        }
        Ok(())
    }
}

pub fn check_catalog(name: &str) -> Result<()> {
    match name.is_empty() || name.eq_ignore_ascii_case(CATALOG) {
        true => Ok(()),
        false => Err(Error::not_found(format!(
            "no catalog {name}: the only one is {CATALOG}"
        ))),
    }
}
