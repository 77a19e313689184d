//! Results that a client fetches from the workers, past the coordinator.

use std::sync::Arc;

use arrow::datatypes::Schema;
use arrow_flight::Action;
use arrow_flight::flight_service_client::FlightServiceClient;
use bytes::Bytes;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::LogicalPlan;
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use datafusion_proto::protobuf;
use futures::future::{join_all, try_join_all};
use grebe_base::{Error, ErrorKind, Result};
use grebe_coordinator::Locks;
use grebe_rpc::Link;
use prost::Message;
use tonic::Streaming;

use super::channels::OFFER_ACTION;
use super::codec::{Codec, travels};
use super::participants::Participants;
use super::{Dispatcher, subqueries};
use crate::error::Classify;
use crate::queries::Tracker;

/// One worker's share of a result.
#[derive(Message)]
pub(super) struct Offer {
    #[prost(bytes = "bytes", tag = "1")]
    pub plan: Bytes,
    #[prost(message, required, tag = "2")]
    pub schema: protobuf::Schema,
}

pub struct WorkerEndpoint {
    /// `host:port`
    pub address: String,
    pub ticket: Bytes,
}

/// Holds the query's snapshot and read locks. Dropping it voids the tickets, and fails the reads
/// that are under way.
pub struct DirectRead {
    pub endpoints: Vec<WorkerEndpoint>,
    calls: Vec<(Link, Streaming<arrow_flight::Result>)>,
    tracker: Option<Tracker>,
    _snapshot: LogicalPlan,
    _locks: Option<Locks>,
}

impl DirectRead {
    pub(crate) fn tracked_by(self, tracker: Tracker) -> Self {
        Self {
            tracker: Some(tracker),
            ..self
        }
    }

    /// Waits until each ticket has been read, or its worker is gone, or the query is killed.
    pub async fn finished(&mut self) {
        let calls = self.calls.iter_mut();
        let fetch = join_all(calls.map(|(link, call)| link.await_answer(call.message())));
        match &mut self.tracker {
            Some(tracker) => tracker.unless_killed(fetch).await,
            None => drop(fetch.await),
        }
    }
}

impl Dispatcher {
    /// `None` unless the plan only scans, filters and projects, and every owner takes its share.
    pub async fn offer(
        &self,
        plan: LogicalPlan,
        schema: &Schema,
        locks: Option<Locks>,
    ) -> Result<Option<DirectRead>> {
        let logical = self.runtime.optimize(plan)?;
        if !is_row_by_row(&logical)? {
            return Ok(None);
        }
        let plan = self.runtime.physical_plan(&self.state, &logical).await?;
        let participants = Participants::of(&plan, &self.workers.roster().membership).classify()?;
        if participants.workers.is_empty() || !travels(&plan, &self.state.task_ctx()) {
            return Ok(None);
        }
        let codec = Codec(Arc::clone(&self.worker));
        let schema = protobuf::Schema::try_from(schema).map_err(DataFusionError::from);
        let schema = schema.classify()?;
        let offers = participants.workers.iter().map(async |worker| {
            let share = participants.share(&plan, worker).classify()?;
            let plan = physical_plan_to_bytes_with_extension_codec(share, &codec).classify()?;
            let schema = schema.clone();
            make_offer(self.workers.link(worker)?, Offer { plan, schema }).await
        });
        let (endpoints, calls) = match try_join_all(offers).await {
            Ok(taken) => taken.into_iter().unzip(),
            // The usual path can do without a worker.
            Err(error) if error.kind() == ErrorKind::Unavailable => return Ok(None),
            Err(error) => return Err(error),
        };
        Ok(Some(DirectRead {
            endpoints,
            calls,
            tracker: None,
            _snapshot: logical,
            _locks: locks,
        }))
    }
}

fn is_row_by_row(plan: &LogicalPlan) -> Result<bool> {
    let needs_more = plan.exists(|node| {
        Ok(match node {
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) => false,
            LogicalPlan::SubqueryAlias(_) => false,
            LogicalPlan::TableScan(scan) => scan.fetch.is_some(),
            _ => true,
        })
    });
    Ok(!needs_more.classify()? && subqueries::find(plan)?.is_none())
}

async fn make_offer(
    link: Link,
    offer: Offer,
) -> Result<(WorkerEndpoint, (Link, Streaming<arrow_flight::Result>))> {
    let mut client = FlightServiceClient::new(link.channel.clone());
    let action = Action::new(OFFER_ACTION, offer.encode_to_vec());
    let mut call = (link.await_answer(client.do_action(action)).await?).into_inner();
    let reply = link.await_answer(call.message()).await?;
    let reply = reply.ok_or_else(|| Error::unavailable("a worker gave no ticket"))?;
    let endpoint = WorkerEndpoint {
        address: link.member.worker.address.clone(),
        ticket: reply.body,
    };
    Ok((endpoint, (link, call)))
}
