//! Flight SQL, call by call.

use arrow::array::RecordBatch;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::{
    ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult, Any,
    CommandPreparedStatementQuery, CommandStatementQuery, ProstMessageExt,
};
use arrow_flight::{Action, FlightInfo};
use bytes::Bytes;
use futures::{TryStreamExt, stream};
use grebe_client::Error;
use prost::Message;
use tonic::transport::Channel;

use crate::support::{as_error, cells, descriptor, put_messages};

/// A connection that takes each step by hand, with gRPC's default limit on messages.
pub struct Driver(pub FlightServiceClient<Channel>);

impl Driver {
    pub async fn info(&mut self, command: &impl ProstMessageExt) -> Result<FlightInfo, Error> {
        let info = self
            .0
            .get_flight_info(descriptor(command))
            .await
            .map_err(as_error)?
            .into_inner();
        assert!(matches!(&info.endpoint[..], [only] if only.location.is_empty()));
        Ok(info)
    }

    pub async fn fetch(&mut self, info: &FlightInfo) -> Result<Vec<RecordBatch>, Error> {
        let messages = self
            .0
            .do_get(info.endpoint[0].ticket.clone().unwrap())
            .await
            .map_err(as_error)?;
        let mut stream =
            FlightRecordBatchStream::new_from_flight_data(messages.into_inner().err_into());
        let batches = (&mut stream).try_collect().await.unwrap();
        assert_eq!(
            **stream.schema().unwrap(),
            info.clone().try_decode_schema().unwrap()
        );
        Ok(batches)
    }

    pub async fn rows(&mut self, command: impl ProstMessageExt) -> Vec<String> {
        let info = self.info(&command).await.unwrap();
        cells(&self.fetch(&info).await.unwrap())
            .iter()
            .map(|row| row.join(" "))
            .collect()
    }

    pub async fn act(
        &mut self,
        name: &str,
        body: Vec<u8>,
    ) -> Result<Vec<arrow_flight::Result>, Error> {
        let results = self
            .0
            .do_action(Action::new(name, body))
            .await
            .map_err(as_error)?;
        results.into_inner().try_collect().await.map_err(as_error)
    }

    pub async fn prepare(
        &mut self,
        sql: &str,
    ) -> Result<ActionCreatePreparedStatementResult, Error> {
        self.prepare_in(None, sql).await
    }

    pub async fn prepare_in(
        &mut self,
        transaction_id: Option<Bytes>,
        sql: &str,
    ) -> Result<ActionCreatePreparedStatementResult, Error> {
        let request = ActionCreatePreparedStatementRequest {
            query: sql.into(),
            transaction_id,
        };
        let results = self
            .act("CreatePreparedStatement", request.as_any().encode_to_vec())
            .await?;
        Ok(unpack(&results))
    }

    pub async fn put(
        &mut self,
        command: &impl ProstMessageExt,
        rows: &RecordBatch,
    ) -> Result<(), Error> {
        let messages = stream::iter(put_messages(command, rows));
        self.0.do_put(messages).await.map(drop).map_err(as_error)
    }
}

pub fn unpack<T: ProstMessageExt>(results: &[arrow_flight::Result]) -> T {
    let any = Any::decode(results[0].body.clone()).unwrap();
    any.unpack().unwrap().unwrap()
}

pub fn query(sql: &str) -> CommandStatementQuery {
    CommandStatementQuery {
        query: sql.into(),
        transaction_id: None,
    }
}

pub fn run(prepared: &ActionCreatePreparedStatementResult) -> CommandPreparedStatementQuery {
    CommandPreparedStatementQuery {
        prepared_statement_handle: prepared.prepared_statement_handle.clone(),
    }
}
