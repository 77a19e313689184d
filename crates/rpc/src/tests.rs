//! A real worker behind gRPC on loopback, registered in a real etcd.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Int64Array, RecordBatch, StringArray};
use bytes::Bytes;
use futures::TryStreamExt;
use grebe_base::{Env, Error, ErrorKind, Result};
use grebe_cluster::testing::{EtcdServer, soon, until};
use grebe_cluster::{
    Candidate, Coordination, Election, Etcd, Leadership, Roster, WorkerRecord, WorkerState,
};
use grebe_hudi::{TableConfig, TableSchema};
use grebe_storage::{Location, system_stores};
use grebe_worker::*;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::timeout;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use uuid::Uuid;

use crate::members::Node;
use crate::term::fenced_by_term;
use crate::{HostOptions, Peering, RemoteWorkers, WorkerHost};

/// Longer than any wait here, so that no lease runs out by itself.
const LEASE_SECONDS: u64 = 600;
const JOB: Uuid = Uuid::from_u128(1);
const OTHER_JOB: Uuid = Uuid::from_u128(2);
const A_WHILE: Duration = Duration::from_secs(1);

struct Cluster {
    server: EtcdServer,
    etcd: Arc<Etcd>,
    leadership: Option<Arc<dyn Leadership>>,
    workers: RemoteWorkers,
    host: Arc<WorkerHost>,
    leader_port: TcpListener,
    folder: TempDir,
}

impl Cluster {
    async fn start() -> Self {
        let (server, env) = (EtcdServer::start(), Env::system());
        let connect = || Etcd::connect(server.options(LEASE_SECONDS), &env);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let host = WorkerHost::join(HostOptions {
            etcd: connect().await.unwrap(),
            address: listener.local_addr().unwrap().to_string(),
            peering: Peering::default(),
            memory_bytes: 64 << 20,
            stores: system_stores(&env),
            env: env.clone(),
        });
        let host = host.await.unwrap();
        let serve =
            Server::builder().serve_with_incoming(host.grpc_service(), TcpIncoming::from(listener));
        env.spawn(async move { serve.await.map_err(Error::internal) });
        let etcd = connect().await.unwrap();
        let mut cluster = Self {
            workers: RemoteWorkers::new(etcd.roster(), Node::default()),
            server,
            etcd,
            leadership: None,
            host,
            leader_port: TcpListener::bind("127.0.0.1:0").await.unwrap(),
            folder: TempDir::new().unwrap(),
        };
        cluster.elect().await;
        cluster
    }

    async fn elect(&mut self) {
        let candidate = Candidate {
            address: self.leader_port.local_addr().unwrap().to_string(),
            warehouse: "/lake".to_owned(),
            warehouse_is_new: true,
            history: None,
        };
        let election = Election::enter(Arc::clone(&self.etcd), candidate).await;
        self.leadership = Some(soon("the lead", election.unwrap().lead()).await.unwrap());
        until("the worker to see the leader", async || {
            let roster = self.workers.roster();
            roster.workers.len() == 1 && roster == self.host.peers().roster()
        })
        .await;
    }

    /// Ends every lease at once. The worker registers again by itself.
    async fn empty_etcd(&mut self) {
        let before = self.workers.link(self.host.worker().id()).unwrap();
        self.leadership = None;
        self.server.restart_empty();
        soon("the worker to go", before.departed()).await;
        self.elect().await;
    }

    fn under(&self, epoch: u64) -> Arc<dyn WorkerChannel> {
        let name = self.host.worker().id();
        self.workers.channel_under(name, epoch).unwrap()
    }

    fn location(&self) -> Location {
        Location::parse(self.folder.path().to_str().unwrap()).unwrap()
    }

    fn request(&self, job: Uuid) -> StageRequest {
        let table = TableInfo {
            id: Uuid::nil(),
            name: "default.t".to_owned(),
            location: self.location(),
            config: TableConfig {
                key_fields: vec!["id".to_owned()],
                ..TableConfig::default()
            },
            schema: TableSchema::from_arrow(&rows([Some(1)]).schema()).unwrap(),
            target_file_bytes: 1 << 20,
            uncommitted: Vec::new(),
            unstored: Vec::new(),
        };
        StageRequest {
            job,
            table: Arc::new(table),
            change: Change::Upsert,
            first_row: 0,
        }
    }

    async fn stage(&self, epoch: u64, job: Uuid) -> Result<Run> {
        let channel = self.under(epoch);
        let receipt = channel.stage(self.request(job), rows([Some(1)])).await?;
        Ok(receipt.runs.into_values().next().unwrap())
    }
}

fn rows(ids: impl IntoIterator<Item = Option<i64>>) -> RecordBatch {
    let ids = Int64Array::from_iter(ids);
    let texts = StringArray::from_iter_values((0..ids.len()).map(|row| format!("{row:1000}")));
    let columns = [
        ("id", Arc::new(ids) as _, true),
        ("v", Arc::new(texts) as _, true),
    ];
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

#[track_caller]
fn assert_unavailable<T>(outcome: Result<T>, words: &str) {
    let error = outcome.err().expect("it should have failed");
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    assert!(error.message().contains(words), "{error}");
}

/// As with a frozen process, the kernel takes its connections and nothing reads them.
async fn silent_worker() -> (TcpListener, WorkerRecord) {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let record = WorkerRecord {
        name: "silent".into(),
        address: silent.local_addr().unwrap().to_string(),
        state: WorkerState::Active,
        group_rows: 1,
    };
    (silent, record)
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn rows_and_errors_arrive_as_they_were() {
    let cluster = Cluster::start().await;
    let (remote, direct) = (cluster.under(1), Arc::clone(cluster.host.worker()));
    // More than gRPC's usual limit for a message.
    let sent = rows((0..6000).map(Some));
    let receipt = remote.stage(cluster.request(JOB), sent.clone()).await;
    let mut run = receipt.unwrap().runs.into_values().next().unwrap();
    run.split_off(10);
    let peer = cluster.workers.channel(direct.id()).unwrap();
    let fetched: Vec<_> = peer.fetch(run).await.unwrap().try_collect().await.unwrap();
    assert_eq!(fetched[0].columns()[..2], *sent.slice(10, 5990).columns());

    let bad = || (cluster.request(JOB), rows([None]));
    let refused = remote.stage(bad().0, bad().1).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::InvalidArgument);
    assert_eq!(
        refused,
        direct.channel().stage(bad().0, bad().1).await.unwrap_err()
    );

    assert!(peer.discard(JOB).await.is_err(), "a peer only reads");
    assert_eq!(direct.open_jobs(), 1);
    remote.discard(JOB).await.unwrap();
    assert_eq!(direct.open_jobs(), 0);
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn a_greater_epoch_ends_the_work_of_a_lesser() {
    let cluster = Cluster::start().await;
    let run = cluster.stage(5, JOB).await.unwrap();
    assert_unavailable(cluster.stage(4, JOB).await, "epoch 4 is stale");
    let env = Env::system();
    let store = fenced_by_term(system_stores(&env), &cluster.host.admission, &env);
    let store = store.open(&cluster.location(), "scratch").unwrap();
    let mut upload = store.upload("late").await.unwrap();
    upload.write(Bytes::from_static(b"rows")).await.unwrap();
    let term = cluster.host.admission.lock().term().unwrap();

    cluster.stage(6, OTHER_JOB).await.unwrap();
    assert_unavailable(cluster.stage(5, JOB).await, "epoch 5 is stale");
    let fetched = cluster.under(6).fetch(run).await.unwrap().try_next().await;
    assert_unavailable(fetched, "lost the staged rows");
    let endless = term.run(std::future::pending::<Result<()>>());
    assert_unavailable(soon("the task to stop", endless).await, "stopped");
    assert_unavailable(upload.finish().await, "stopped");
    assert_eq!(store.size("late").await, Ok(None));
    assert_eq!(store.upload("timely").await.unwrap().finish().await, Ok(0));
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn the_rows_of_a_leader_go_with_it() {
    let mut cluster = Cluster::start().await;
    cluster.stage(5, JOB).await.unwrap();
    let deposed = cluster.under(5);
    cluster.leadership = None;
    until("the rows to go", async || {
        cluster.host.worker().open_jobs() == 0
    })
    .await;
    let late = deposed.stage(cluster.request(JOB), rows([Some(1)])).await;
    assert_unavailable(late, "epoch 5 is stale");
    cluster.elect().await;
    cluster.stage(6, JOB).await.unwrap();
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn a_new_registration_takes_nothing_that_was_meant_for_the_old() {
    let mut cluster = Cluster::start().await;
    cluster.stage(5, JOB).await.unwrap();
    let (_never_changes, outdated) = watch::channel(cluster.workers.roster());
    cluster.empty_etcd().await;
    assert_eq!(cluster.host.worker().open_jobs(), 0);

    let name = cluster.host.worker().id();
    let outdated = RemoteWorkers::new(outdated, Node::default())
        .channel_under(name, 6)
        .unwrap();
    assert_unavailable(outdated.discard(JOB).await, "earlier registration");
    assert_unavailable(cluster.stage(4, JOB).await, "stale");
    cluster.stage(6, OTHER_JOB).await.unwrap();
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn a_job_does_not_go_on_without_its_first_rows() {
    let cluster = Cluster::start().await;
    cluster.stage(5, JOB).await.unwrap();
    let before = cluster.workers.link(cluster.host.worker().id()).unwrap();
    cluster.server.revoke(before.member.registration).await;
    soon("the worker to go", before.departed()).await;
    until("the worker", async || {
        cluster.workers.roster().workers.len() == 1 && cluster.host.holds_lease()
    })
    .await;
    assert_unavailable(cluster.stage(5, JOB).await, "along with its lease");
    cluster.stage(5, OTHER_JOB).await.unwrap();
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn a_call_to_a_silent_worker_ends_when_it_leaves() {
    let cluster = Cluster::start().await;
    let (silent, record) = silent_worker().await;
    let lease = cluster.etcd.register(&record).await.unwrap();
    let peer = cluster.host.peers().channel(&record.name).unwrap();
    let is_listed = |roster: Arc<Roster>| roster.worker("silent").is_some();
    until("its listing", async || is_listed(cluster.workers.roster())).await;
    let led = cluster.workers.channel_under(&record.name, 1).unwrap();
    let mut calls = futures::future::join(led.discard(JOB), peer.discard(JOB));
    assert!(timeout(A_WHILE, &mut calls).await.is_err());

    drop(lease);
    let (led, peer) = soon("the calls to end", calls).await;
    assert_unavailable(led, "silent has left");
    assert_unavailable(peer, "silent has left");

    drop(silent);
    let _lease = cluster.etcd.register(&record).await.unwrap();
    until("its listing", async || is_listed(cluster.workers.roster())).await;
    let dead = cluster.workers.channel_under(&record.name, 1).unwrap();
    assert_unavailable(dead.discard(JOB).await, "no answer from worker silent");
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn a_drain_waits_for_the_rows_that_the_worker_holds() {
    let cluster = Cluster::start().await;
    cluster.stage(1, JOB).await.unwrap();
    let mut drain = Box::pin(cluster.host.drain(Duration::from_secs(LEASE_SECONDS)));
    assert!(timeout(A_WHILE, &mut drain).await.is_err());
    until("its groups to move", async || {
        cluster.workers.roster().membership.workers.is_empty()
    })
    .await;
    assert_eq!(cluster.stage(1, JOB).await.unwrap().rows, 0..2);

    cluster.under(1).discard(JOB).await.unwrap();
    soon("the drain", drain).await;
    until("it to leave", async || {
        cluster.workers.roster().workers.is_empty()
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn a_drain_has_a_limit() {
    let cluster = Cluster::start().await;
    cluster.stage(1, JOB).await.unwrap();
    soon("the drain", cluster.host.drain(A_WHILE)).await;
    assert!(!cluster.host.holds_lease());
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn a_worker_owns_no_groups_while_the_leader_gets_no_answer_from_it() {
    let (cluster, env) = (Cluster::start().await, Env::system());
    let leader = Node {
        address: cluster.leader_port.local_addr().unwrap().to_string(),
        peering: Peering::default(),
        patience: 5 * A_WHILE,
        unreachable: cluster.etcd.unreachable_peers(),
    };
    let workers = RemoteWorkers::new(cluster.etcd.roster(), leader);
    env.spawn(workers.clone().keep_probing(env.clone()));
    let (silent, record) = silent_worker().await;
    let node = Etcd::connect(cluster.server.options(LEASE_SECONDS), &env).await;
    let node = node.unwrap();
    let _lease = node.register(&record).await.unwrap();
    let owns_groups = || workers.roster().membership.workers.contains(&record.name);
    until("its listing", async || owns_groups()).await;

    let channel = workers.channel_under(&record.name, 1).unwrap();
    let call = soon("the call to end", channel.discard(JOB)).await;
    assert_unavailable(call, "out of reach");
    assert!(!owns_groups(), "another attempt would meet it again");

    let service = cluster.host.grpc_service();
    let serve = Server::builder().serve_with_incoming(service, TcpIncoming::from(silent));
    env.spawn(async move { serve.await.map_err(Error::internal) });
    until("its groups to come back", async || owns_groups()).await;
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn a_worker_copies_bytes_to_the_leader_and_to_nobody_else() {
    let (cluster, env) = (Cluster::start().await, Env::system());
    let leader = cluster.workers.roster().leader.clone().unwrap();
    let refused = cluster.workers.tunnel(leader.registration + 1, &env).await;
    assert_unavailable(refused, "the lead is changing hands");

    let tunnel = cluster.workers.tunnel(leader.registration, &env).await;
    let (mut replies, mut requests) = tokio::io::split(tunnel.unwrap());
    let (mut socket, _) = cluster.leader_port.accept().await.unwrap();
    let sent: Vec<_> = (0..5_000_000).map(|at| (at % 251) as u8).collect();
    let send = async {
        requests.write_all(&sent).await?;
        requests.shutdown().await
    };
    let echo = async move {
        let (mut incoming, mut outgoing) = socket.split();
        tokio::io::copy(&mut incoming, &mut outgoing).await
    };
    let mut received = Vec::new();
    let all = futures::future::try_join3(send, echo, replies.read_to_end(&mut received));
    soon("the echo", all).await.unwrap();
    assert!(received == sent);
}
