//! `TableService`: the catalog, timelines and file groups.

use arrow::datatypes::Schema;
use grebe_base::{Error, Right};
use grebe_coordinator::Privilege::{Select, Write};
use grebe_coordinator::{Caller, QueryKind, TableSpec};
use grebe_hudi::Buckets;
use grebe_proto::v1::table_service_server::TableService;
use grebe_proto::v1::*;
use tonic::Request;

use super::call::{Replies, Reply, answer, database, in_messages};
use super::rows::IpcStream;
use super::{ApiContext, messages};

#[tonic::async_trait]
impl TableService for ApiContext {
    type ListInstantsStream = Replies<ListInstantsResponse>;
    type ListFileGroupsStream = Replies<ListFileGroupsResponse>;

    async fn list_databases(
        &self,
        request: Request<ListDatabasesRequest>,
    ) -> Reply<ListDatabasesResponse> {
        answer(request, |who, _| async move {
            let databases = self.coordinator().access(&who).await?.databases().await?;
            Ok(ListDatabasesResponse { databases })
        })
        .await
    }

    async fn list_tables(&self, request: Request<ListTablesRequest>) -> Reply<ListTablesResponse> {
        answer(request, |who, request| async move {
            let database = database(&request.database);
            let tables = self
                .coordinator()
                .access(&who)
                .await?
                .tables(database)
                .await?;
            let names = tables.iter().map(|it| messages::name(&it.definition.name));
            let tables = names.collect();
            Ok(ListTablesResponse { tables })
        })
        .await
    }

    async fn get_table(&self, request: Request<GetTableRequest>) -> Reply<GetTableResponse> {
        answer(request, |who, request| async move {
            let name = self.permitted(&who, Select, &request.table).await?;
            let table = Some(messages::table(&*self.coordinator().table(&name).await?)?);
            Ok(GetTableResponse { table })
        })
        .await
    }

    async fn create_table(
        &self,
        request: Request<CreateTableRequest>,
    ) -> Reply<CreateTableResponse> {
        answer(request, |who, request| async move {
            let name = self.permitted(&who, Write, &request.table).await?;
            let spec = self.spec_of(name, request)?;
            if spec.location.is_some() {
                who.require(Right::Admin)?;
            }
            let (entry, notes) = self.coordinator().create_table(&spec).await?;
            let table = Some(messages::table(&entry)?);
            Ok(CreateTableResponse { table, notes })
        })
        .await
    }

    async fn drop_table(&self, request: Request<DropTableRequest>) -> Reply<DropTableResponse> {
        answer(request, |who, request| async move {
            let name = self.permitted(&who, Write, &request.table).await?;
            let session = self.coordinator().open_session(&who);
            let caller = Caller::new(session.id());
            match request.purge {
                true => self.coordinator().purge_table(&caller, &name).await?,
                false => drop(self.coordinator().drop_table(&caller, &name).await?),
            }
            Ok(DropTableResponse {})
        })
        .await
    }

    async fn list_instants(
        &self,
        request: Request<ListInstantsRequest>,
    ) -> Reply<Self::ListInstantsStream> {
        answer(request, |who, request| async move {
            let name = self.permitted(&who, Select, &request.table).await?;
            let snapshot = self.coordinator().snapshot(&name).await?;
            let entries = match request.include_archived {
                true => snapshot.whole_timeline().await?,
                false => snapshot.timeline(),
            };
            let entries = entries.into_iter().map(messages::timeline_entry);
            Ok(in_messages(entries, |entries| ListInstantsResponse {
                entries,
            }))
        })
        .await
    }

    async fn list_file_groups(
        &self,
        request: Request<ListFileGroupsRequest>,
    ) -> Reply<Self::ListFileGroupsStream> {
        answer(request, |who, request| async move {
            let name = self.permitted(&who, Select, &request.table).await?;
            let snapshot = self.coordinator().snapshot(&name).await?;
            let read = snapshot.read(&QueryKind::Snapshot)?;
            // Copied out, so that a slow client holds no pin.
            let slices = read.slices().into_iter();
            let slices: Vec<_> = slices.map(|it| (snapshot.owner(&it), it)).collect();
            let groups = (slices.into_iter()).map(|(owner, it)| messages::file_group(&it, owner));
            Ok(in_messages(groups, |file_groups| ListFileGroupsResponse {
                file_groups,
            }))
        })
        .await
    }
}

impl ApiContext {
    fn spec_of(
        &self,
        name: grebe_coordinator::TableName,
        request: CreateTableRequest,
    ) -> grebe_base::Result<TableSpec> {
        let mut columns = Schema::empty();
        if !request.schema_arrow_ipc.is_empty() {
            let mut stream = IpcStream::open(request.schema_arrow_ipc, self.limits.message_bytes)?;
            if stream.next_batch()?.is_some() {
                return Err(Error::invalid("schema_arrow_ipc must hold no batch"));
            }
            columns = Schema::clone(stream.schema());
        }
        let mut spec = TableSpec::new(name, columns);
        spec.partition_by = request.partition_columns;
        spec.buckets = request.buckets.map(|buckets| Buckets {
            fields: buckets.columns,
            count: buckets.count,
        });
        spec.properties = request.properties.into_iter().collect();
        spec.properties.sort();
        spec.location = Some(request.location).filter(|it| !it.is_empty());
        spec.comment = Some(request.comment).filter(|it| !it.is_empty());
        Ok(spec)
    }
}
