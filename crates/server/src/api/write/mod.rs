//! `WriteService`: a stream of writes, committed in order.
//!
//! The writes that have arrived share an instant, and the next are staged while it is published.
//! The call ends at the first failure. If a later sequence number could commit, the failed write
//! would count as a duplicate from then on.

mod requests;
mod rows;
mod stream;

use grebe_base::Error;
use grebe_coordinator::Privilege::Select;
use grebe_proto::v1::write_service_server::WriteService;
use grebe_proto::v1::{GetProducerRequest, GetProducerResponse, WriteRequest, WriteResponse};
use tonic::{Request, Streaming};

use self::requests::Requests;
use super::call::{Replies, Reply, answer};
use super::{ApiContext, messages};

#[tonic::async_trait]
impl WriteService for ApiContext {
    type WriteStream = Replies<WriteResponse>;

    async fn write(&self, request: Request<Streaming<WriteRequest>>) -> Reply<Self::WriteStream> {
        answer(request, |who, requests| async {
            let requests = Requests::new(self.clone(), requests);
            Ok(self.stream(|answers| stream::run(self.clone(), who, requests, answers)))
        })
        .await
    }

    async fn get_producer(
        &self,
        request: Request<GetProducerRequest>,
    ) -> Reply<GetProducerResponse> {
        answer(request, |who, request| async move {
            if request.producer_id.is_empty() {
                return Err(Error::invalid("the request has no producer_id"));
            }
            let (table, id) = (
                self.permitted(&who, Select, &request.table).await?,
                &request.producer_id,
            );
            let last = self.coordinator().producer(&table, id, 0).await?;
            Ok(
                last.map_or_else(Default::default, |it| GetProducerResponse {
                    last_sequence: it.sequence as i64,
                    instant: Some(messages::instant(it.instant)),
                }),
            )
        })
        .await
    }
}
