//! `MaintenanceService`: table services on request.

use grebe_base::{Error, Right};
use grebe_coordinator::Privilege::{Select, Write};
use grebe_coordinator::{self as coordinator, Caller, QueryKind, Retention};
use grebe_proto::v1::maintenance_service_server::MaintenanceService;
use grebe_proto::v1::*;
use tonic::Request;

use super::call::{Reply, answer};
use super::messages::text;
use super::{ApiContext, messages};

#[tonic::async_trait]
impl MaintenanceService for ApiContext {
    async fn compact(&self, request: Request<CompactRequest>) -> Reply<CompactResponse> {
        answer(request, |who, request| async move {
            let name = self.permitted(&who, Write, &request.table).await?;
            let kind = match request.kind() {
                CompactionKind::Minor => coordinator::CompactionKind::Minor,
                CompactionKind::Major => coordinator::CompactionKind::Major,
                CompactionKind::Unspecified => {
                    return Err(Error::invalid("the compaction has no known kind"));
                }
            };
            let values = request.partition.into_iter();
            let values: Vec<_> = values.map(|it| (it.column, it.value)).collect();
            let groups = (self.coordinator()).compact(&name, kind, &values, request.wait);
            let file_groups = groups.await? as i64;
            Ok(CompactResponse { file_groups })
        })
        .await
    }

    async fn list_compactions(
        &self,
        request: Request<ListCompactionsRequest>,
    ) -> Reply<ListCompactionsResponse> {
        answer(request, |who, request| async move {
            let mut records = self.coordinator().access(&who).await?.compactions().await?;
            if request.table.is_some() {
                let wanted = self.permitted(&who, Select, &request.table).await?;
                self.coordinator().table(&wanted).await?;
                records.retain(|(name, _)| *name == wanted);
            }
            let compactions = records.into_iter().map(messages::compaction).collect();
            Ok(ListCompactionsResponse { compactions })
        })
        .await
    }

    async fn cluster(&self, request: Request<ClusterRequest>) -> Reply<ClusterResponse> {
        answer(request, |who, request| async move {
            let (name, paths) = (
                self.permitted(&who, Write, &request.table).await?,
                &request.partition_paths,
            );
            let read = (self.coordinator().snapshot(&name).await?).read(&QueryKind::Snapshot)?;
            if let Some(path) = paths.iter().find(|path| read.slices_in(path).is_empty()) {
                return Err(Error::not_found(format!(
                    "table {name} has no partition {path}"
                )));
            }
            drop(read);
            let chosen = |path: &str| paths.is_empty() || paths.iter().any(|it| it == path);
            let done = (self.coordinator()).cluster(&name, chosen, &request.sort_columns);
            let done = done.await?;
            Ok(ClusterResponse {
                instant: done.instant.map(messages::instant),
                input_file_groups: done.input_groups as i64,
                output_file_groups: done.output_groups as i64,
            })
        })
        .await
    }

    async fn clean(&self, request: Request<CleanRequest>) -> Reply<CleanResponse> {
        answer(request, |who, request| async move {
            let name = self.permitted(&who, Write, &request.table).await?;
            let asked = Retention {
                commits: request.retain_commits.map(u64::from),
                hours: request.retain_hours.map(u64::from),
            };
            let retention = (asked != Retention::default()).then_some(asked);
            let done = self.coordinator().clean(&name, retention).await?;
            Ok(CleanResponse {
                requested_time: text(done.requested),
                files_deleted: done.files_deleted as i64,
                earliest_retained_time: text(done.earliest_retained),
            })
        })
        .await
    }

    async fn create_savepoint(
        &self,
        request: Request<CreateSavepointRequest>,
    ) -> Reply<CreateSavepointResponse> {
        answer(request, |who, request| async move {
            let (name, comment) = (
                self.permitted(&who, Write, &request.table).await?,
                request.comment,
            );
            let commit = Some(request.commit_time).filter(|it| !it.is_empty());
            let commit = commit.map(|it| it.parse()).transpose()?;
            let saved = (self.coordinator()).create_savepoint(&name, commit, &who.user, &comment);
            let savepoint = Some(Savepoint {
                commit_time: saved.await?.to_string(),
                user: who.user.to_string(),
                comment,
            });
            Ok(CreateSavepointResponse { savepoint })
        })
        .await
    }

    async fn list_savepoints(
        &self,
        request: Request<ListSavepointsRequest>,
    ) -> Reply<ListSavepointsResponse> {
        answer(request, |who, request| async move {
            let name = self.permitted(&who, Select, &request.table).await?;
            let savepoints = self.coordinator().savepoints(&name).await?.into_iter();
            let savepoints = savepoints.map(|it| Savepoint {
                commit_time: it.commit.to_string(),
                user: it.user,
                comment: it.comments,
            });
            let savepoints = savepoints.collect();
            Ok(ListSavepointsResponse { savepoints })
        })
        .await
    }

    async fn delete_savepoint(
        &self,
        request: Request<DeleteSavepointRequest>,
    ) -> Reply<DeleteSavepointResponse> {
        answer(request, |who, request| async move {
            let (name, commit) = (
                self.permitted(&who, Write, &request.table).await?,
                request.commit_time.parse()?,
            );
            (self.coordinator().delete_savepoint(&name, Some(commit))).await?;
            Ok(DeleteSavepointResponse {})
        })
        .await
    }

    async fn restore(&self, request: Request<RestoreRequest>) -> Reply<RestoreResponse> {
        answer(request, |who, request| async move {
            who.require(Right::Admin)?;
            let (name, commit) = (
                self.permitted(&who, Write, &request.table).await?,
                request.commit_time.parse()?,
            );
            let session = self.coordinator().open_session(&who);
            let caller = Caller::new(session.id());
            (self.coordinator().restore(&caller, &name, Some(commit))).await?;
            Ok(RestoreResponse {})
        })
        .await
    }
}
