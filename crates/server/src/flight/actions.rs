//! `DoAction`: prepared statements, transactions, cancellation and the session.

use std::sync::Arc;

use arrow::datatypes::Schema;
use arrow_flight::sql::{
    ActionBeginTransactionResult, ActionCancelQueryRequest, ActionCancelQueryResult,
    ActionClosePreparedStatementRequest, ActionCreatePreparedStatementRequest,
    ActionCreatePreparedStatementResult, ActionEndTransactionRequest, Any, EndTransaction,
    ProstMessageExt,
};
use arrow_flight::{
    Action, ActionType, CancelFlightInfoRequest, CancelFlightInfoResult, CancelStatus, FlightInfo,
};
use grebe_base::{Error, Result};
use prost::Message;

use super::encode::schema_bytes;
use super::parameters::schema_for;
use super::session_options::{CloseSessionResult, SessionOptions};
use super::{Flight, plan_statement};
use crate::sessions::Session;

const PREPARE: &str = "CreatePreparedStatement";
pub(super) const CLOSE_PREPARED: &str = "ClosePreparedStatement";
const BEGIN_TRANSACTION: &str = "BeginTransaction";
pub const END_TRANSACTION: &str = "EndTransaction";
const CANCEL: &str = "CancelFlightInfo";
const CANCEL_QUERY: &str = "CancelQuery";
const GET_OPTIONS: &str = "GetSessionOptions";
const SET_OPTIONS: &str = "SetSessionOptions";
const CLOSE_SESSION: &str = "CloseSession";

pub fn list() -> [ActionType; 9] {
    let actions = [
        (PREPARE, "Plans a statement without running it"),
        (CLOSE_PREPARED, "Frees a prepared statement"),
        (BEGIN_TRANSACTION, "Begins the session's transaction"),
        (END_TRANSACTION, "Commits it, or rolls it back"),
        (CANCEL, "Stops a query of this session"),
        (CANCEL_QUERY, "The older form of CancelFlightInfo"),
        (
            GET_OPTIONS,
            "Gives the session's catalog, schema and settings",
        ),
        (SET_OPTIONS, "Changes them, as USE and SET do"),
        (
            CLOSE_SESSION,
            "Ends the session, its locks and its transaction",
        ),
    ];
    actions.map(|(name, text)| ActionType {
        r#type: name.to_owned(),
        description: text.to_owned(),
    })
}

impl Flight {
    /// Returns the body of the result, if the action has one.
    pub(super) async fn perform(
        &self,
        session: &Session,
        action: Action,
    ) -> Result<Option<Vec<u8>>> {
        Ok(Some(match action.r#type.as_str() {
            PREPARE => pack(prepare(session, unpack(&action)?).await?),
            CLOSE_PREPARED => {
                let request: ActionClosePreparedStatementRequest = unpack(&action)?;
                session.statements.close(&request.prepared_statement_handle);
                return Ok(None);
            }
            BEGIN_TRANSACTION => {
                let transaction_id = session.runner.begin().await?;
                pack(ActionBeginTransactionResult { transaction_id })
            }
            END_TRANSACTION => {
                self.end_transaction(session, unpack(&action)?).await?;
                return Ok(None);
            }
            CANCEL => {
                let request: CancelFlightInfoRequest = bare(&action)?;
                let info = request.info.ok_or_else(|| malformed(&action))?;
                CancelFlightInfoResult::new(cancel(session, &info)).encode_to_vec()
            }
            CANCEL_QUERY => {
                let request: ActionCancelQueryRequest = unpack(&action)?;
                let info = FlightInfo::decode(request.info).map_err(|_| malformed(&action))?;
                // The two results number their values alike.
                let result = cancel(session, &info).into();
                pack(ActionCancelQueryResult { result })
            }
            GET_OPTIONS => SessionOptions::of(session).encode_to_vec(),
            SET_OPTIONS => {
                bare::<SessionOptions>(&action)?.apply(session).await?;
                Vec::new()
            }
            CLOSE_SESSION => {
                session.close().await;
                CloseSessionResult::CLOSED.encode_to_vec()
            }
            other => {
                return Err(Error::invalid(format!(
                    "the action {other} is not supported"
                )));
            }
        }))
    }

    /// A cancelled call does not stop a commit halfway.
    async fn end_transaction(
        &self,
        session: &Session,
        request: ActionEndTransactionRequest,
    ) -> Result<()> {
        let commit = match request.action() {
            EndTransaction::Commit => true,
            EndTransaction::Rollback => false,
            EndTransaction::Unspecified => {
                return Err(Error::invalid("EndTransaction must commit or roll back"));
            }
        };
        let runner = Arc::clone(&session.runner);
        let end = async move { runner.end(&request.transaction_id, commit).await };
        self.tasks.spawn(end).await
    }
}

async fn prepare(
    session: &Session,
    request: ActionCreatePreparedStatementRequest,
) -> Result<ActionCreatePreparedStatementResult> {
    let job = plan_statement(session, &request.query, request.transaction_id).await?;
    Ok(ActionCreatePreparedStatementResult {
        // A result without columns is how JDBC knows an update.
        dataset_schema: match job.statement.is_query() {
            true => schema_bytes(&job.statement.schema())?,
            false => schema_bytes(&Schema::empty())?,
        },
        parameter_schema: schema_bytes(&schema_for(session, &job))?,
        prepared_statement_handle: session.statements.keep(request.query, job),
    })
}

fn cancel(session: &Session, info: &FlightInfo) -> CancelStatus {
    let tickets = info.endpoint.iter().filter_map(|it| it.ticket.as_ref());
    match tickets
        .filter(|it| session.handles.cancel(&it.ticket))
        .count()
    {
        0 => CancelStatus::NotCancellable,
        _ => CancelStatus::Cancelled,
    }
}

fn pack(result: impl ProstMessageExt) -> Vec<u8> {
    result.as_any().encode_to_vec()
}

/// Flight SQL's messages travel inside an `Any`.
fn unpack<T: ProstMessageExt>(action: &Action) -> Result<T> {
    let unpacked = bare::<Any>(action)?.unpack();
    unpacked.ok().flatten().ok_or_else(|| malformed(action))
}

fn bare<T: Message + Default>(action: &Action) -> Result<T> {
    T::decode(action.body.clone()).map_err(|_| malformed(action))
}

fn malformed(action: &Action) -> Error {
    Error::invalid(format!(
        "the body of the action {} is malformed",
        action.r#type
    ))
}
