//! `ClusterService`: the nodes, locks and transactions.

use grebe_cluster::WorkerState;
use grebe_proto::v1::cluster_service_server::ClusterService;
use grebe_proto::v1::*;
use tonic::Request;

use super::call::{Reply, answer};
use super::messages::text;
use super::{ApiContext, messages};

#[tonic::async_trait]
impl ClusterService for ApiContext {
    async fn get_cluster(&self, request: Request<GetClusterRequest>) -> Reply<GetClusterResponse> {
        answer(request, |_, _| async { Ok(self.nodes()) }).await
    }

    async fn list_locks(&self, request: Request<ListLocksRequest>) -> Reply<ListLocksResponse> {
        answer(request, |who, _| async move {
            let locks = self
                .coordinator()
                .access(&who)
                .await?
                .locks()
                .await?
                .into_iter();
            let locks = locks.map(|it| Lock {
                id: it.id,
                table: Some(messages::name(&it.table)),
                partition_path: it.partition,
                mode: it.mode.to_string(),
                acquired: it.acquired,
                blocked_by: text(it.blocked_by),
                transaction_id: it.transaction.map(|id| id as i64),
                acquired_unix_millis: it.acquired_at_millis,
                user: it.user.to_string(),
                host: it.host.to_string(),
            });
            let locks = locks.collect();
            Ok(ListLocksResponse { locks })
        })
        .await
    }

    async fn list_transactions(
        &self,
        request: Request<ListTransactionsRequest>,
    ) -> Reply<ListTransactionsResponse> {
        answer(request, |who, _| async move {
            let open = self
                .coordinator()
                .access(&who)
                .await?
                .transactions()
                .await?
                .into_iter();
            let transactions = open.map(|it| Transaction {
                id: it.id as i64,
                aborted: it.aborted,
                started_unix_millis: it.started_millis,
                last_active_unix_millis: it.last_heartbeat_millis,
                user: it.user.to_string(),
                host: it.host.to_string(),
            });
            let transactions = transactions.collect();
            Ok(ListTransactionsResponse { transactions })
        })
        .await
    }
}

impl ApiContext {
    pub fn nodes(&self) -> GetClusterResponse {
        let described = |name: &str, address: &str, state| Worker {
            name: name.to_owned(),
            address: address.to_owned(),
            state: match state {
                WorkerState::Active => worker::State::Active.into(),
                WorkerState::Draining => worker::State::Draining.into(),
                WorkerState::Unreachable => worker::State::Unreachable.into(),
            },
        };
        let roster = self.roster.as_ref().map(|it| it.borrow().clone());
        let leader = roster.as_ref().and_then(|it| it.leader.as_ref());
        GetClusterResponse {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            leader_address: text(leader.map(|it| &it.address)),
            workers: match &roster {
                None => vec![described(self.worker.id(), "", WorkerState::Active)],
                Some(roster) => (roster.workers.iter().map(|member| &member.worker))
                    .map(|it| described(&it.name, &it.address, it.state))
                    .collect(),
            },
        }
    }
}
