//! `DoAction`: prepared statements and the session.

use std::collections::HashMap;

use arrow::datatypes::Schema;
use arrow_flight::sql::{
    ActionClosePreparedStatementRequest, ActionCreatePreparedStatementRequest,
    ActionCreatePreparedStatementResult, Any, ProstMessageExt,
};
use arrow_flight::{Action, ActionType};
use grebe_base::{Error, Result};
use grebe_sql::CATALOG;
use prost::Message;

use super::encode::schema_bytes;
use super::refuse_transaction;
use crate::sessions::Session;

const PREPARE: &str = "CreatePreparedStatement";
const CLOSE_PREPARED: &str = "ClosePreparedStatement";
const GET_OPTIONS: &str = "GetSessionOptions";
const SET_OPTIONS: &str = "SetSessionOptions";
const CLOSE_SESSION: &str = "CloseSession";

pub fn list() -> [ActionType; 5] {
    let actions = [
        (PREPARE, "Plans a statement without running it"),
        (CLOSE_PREPARED, "Frees a prepared statement"),
        (GET_OPTIONS, "Gives the session's catalog and schema"),
        (SET_OPTIONS, "Sets the session's schema, as USE does"),
        (CLOSE_SESSION, "Ends the session"),
    ];
    actions.map(|(name, text)| ActionType {
        r#type: name.to_owned(),
        description: text.to_owned(),
    })
}

/// Returns the body of the result, if the action has one.
pub async fn perform(session: &Session, action: Action) -> Result<Option<Vec<u8>>> {
    Ok(Some(match action.r#type.as_str() {
        PREPARE => prepare(session, unpack(&action)?)
            .await?
            .as_any()
            .encode_to_vec(),
        CLOSE_PREPARED => {
            let request: ActionClosePreparedStatementRequest = unpack(&action)?;
            session.close_statement(&request.prepared_statement_handle);
            return Ok(None);
        }
        GET_OPTIONS => {
            let options = [
                ("catalog", CATALOG.to_owned()),
                ("schema", session.sql.database()),
            ];
            let options =
                options.map(|(name, text)| (name.to_owned(), OptionValue { text: Some(text) }));
            SessionOptions {
                options: options.into(),
            }
            .encode_to_vec()
        }
        SET_OPTIONS => {
            let request = SessionOptions::decode(action.body.clone());
            for (name, value) in request.map_err(|_| malformed(&action))?.options {
                set_option(session, &name, &value.text.unwrap_or_default()).await?;
            }
            // The result lists the options that failed.
            Vec::new()
        }
        CLOSE_SESSION => {
            session.close();
            CloseSessionResult { status: CLOSED }.encode_to_vec()
        }
        other => {
            return Err(Error::invalid(format!(
                "the action {other} is not supported"
            )));
        }
    }))
}

async fn prepare(
    session: &Session,
    request: ActionCreatePreparedStatementRequest,
) -> Result<ActionCreatePreparedStatementResult> {
    refuse_transaction(&request.transaction_id)?;
    let statement = session.sql.prepare(&request.query).await?;
    let no_columns = schema_bytes(&Schema::empty())?;
    Ok(ActionCreatePreparedStatementResult {
        // A result without columns is how JDBC knows an update.
        dataset_schema: match statement.is_query() {
            true => schema_bytes(&statement.schema())?,
            false => no_columns.clone(),
        },
        parameter_schema: no_columns,
        prepared_statement_handle: session.keep_statement(statement)?,
    })
}

async fn set_option(session: &Session, name: &str, value: &str) -> Result<()> {
    match name {
        "catalog" if value.eq_ignore_ascii_case(CATALOG) => Ok(()),
        "catalog" => Err(Error::not_found(format!(
            "no catalog {value}: the only one is {CATALOG}"
        ))),
        "schema" => {
            let statement = format!("USE `{}`", value.replace('`', "``"));
            let statement = session.sql.prepare(&statement).await?;
            session.sql.execute(&statement).await.map(drop)
        }
        _ => Err(Error::invalid(format!(
            "no session option {name}: there are catalog and schema, and SQL has SET"
        ))),
    }
}

fn unpack<T: ProstMessageExt>(action: &Action) -> Result<T> {
    let any = Any::decode(action.body.clone()).ok();
    any.and_then(|any| any.unpack().ok()?)
        .ok_or_else(|| malformed(action))
}

fn malformed(action: &Action) -> Error {
    Error::invalid(format!(
        "the body of the action {} is malformed",
        action.r#type
    ))
}

// Flight's session messages, which arrow-flight lacks. They travel bare, not inside an `Any`.

/// Both `SetSessionOptionsRequest` and `GetSessionOptionsResult`.
#[derive(Message)]
struct SessionOptions {
    #[prost(map = "string, message", tag = "1")]
    options: HashMap<String, OptionValue>,
}

/// `SessionOptionValue`, of whose kinds Grebe's options use only text.
#[derive(Clone, PartialEq, Message)]
struct OptionValue {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
}

#[derive(Message)]
struct CloseSessionResult {
    #[prost(int32, tag = "1")]
    status: i32,
}

const CLOSED: i32 = 1;
