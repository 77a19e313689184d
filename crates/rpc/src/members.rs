//! The other members of the cluster, and this node's connections to them.

use std::collections::{BTreeSet, HashMap};
use std::error::Error as StdError;
use std::iter;
use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Env, Error, Result};
use grebe_cluster::{Etcd, Member, Registration, Roster};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::Status;

use crate::probes::probe;
use crate::{MemberChannel, Peering};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// For a connection that is dead though its peer can be reached by a new one.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// How far a stream may run ahead of its reader.
const STREAM_WINDOW_BYTES: u32 = 2 << 20;
/// Streams that are open and not being read must leave room for other calls.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
const FRAME_BYTES: u32 = 1 << 20;
/// A worker may be told of a new peer just before its own watch on etcd shows it.
const ROSTER_LAG: Duration = Duration::from_secs(1);

/// A peer may be silent for the lease time, within these bounds.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
const MOST_PATIENCE: Duration = Duration::from_secs(20);
const PAUSE_BETWEEN_PROBES: Duration = Duration::from_millis(200);

/// The members of the cluster, each behind one connection.
#[derive(Clone)]
pub struct RemoteWorkers {
    pub(crate) roster: watch::Receiver<Arc<Roster>>,
    pub(crate) connections: Arc<Mutex<HashMap<Registration, MemberChannel>>>,
    pub(crate) node: Arc<Node>,
}

/// The node that calls.
#[derive(Default)]
pub(crate) struct Node {
    pub address: String,
    pub peering: Peering,
    /// How long a peer may be silent before it counts as unreachable.
    pub patience: Duration,
    pub unreachable: watch::Sender<BTreeSet<Registration>>,
}

/// The way to one registration of a worker.
#[derive(Clone)]
pub struct Link {
    pub member: Member,
    /// Connects when it is first used.
    pub channel: MemberChannel,
    workers: RemoteWorkers,
}

impl RemoteWorkers {
    /// For the node at `address`. From now on it tells the cluster which peers it cannot reach.
    pub fn start(etcd: &Etcd, address: &str, peering: Peering, env: &Env) -> Self {
        let node = Node {
            address: address.to_owned(),
            peering,
            patience: etcd.lease_time().clamp(LEAST_PATIENCE, MOST_PATIENCE),
            unreachable: etcd.unreachable_peers(),
        };
        let workers = Self::new(etcd.roster(), node);
        env.spawn(workers.clone().keep_probing(env.clone()));
        workers
    }

    pub(crate) fn new(roster: watch::Receiver<Arc<Roster>>, node: Node) -> Self {
        Self {
            roster,
            connections: Arc::default(),
            node: Arc::new(node),
        }
    }

    pub fn roster(&self) -> Arc<Roster> {
        Arc::clone(&self.roster.borrow())
    }

    pub(crate) fn is_worker(&self) -> bool {
        self.own_record(&self.roster()).is_some()
    }

    fn own_record<'a>(&self, roster: &'a Roster) -> Option<&'a Member> {
        let mut workers = roster.workers.iter();
        workers.find(|it| it.worker.address == self.node.address)
    }

    pub fn reaches(&self, peer: Registration) -> bool {
        !self.node.unreachable.borrow().contains(&peer)
    }

    /// Waits until this node has given up on reaching `peer`.
    pub async fn cut_off_from(&self, peer: Registration) {
        let mut unreachable = self.node.unreachable.subscribe();
        drop(unreachable.wait_for(|it| it.contains(&peer)).await);
    }

    pub fn link(&self, worker: &str) -> Result<Link> {
        let member = self.roster().worker(worker).cloned();
        let member = member.ok_or_else(|| has_left(worker))?;
        Ok(Link {
            channel: self.connection(member.registration, &member.worker.address)?,
            member,
            workers: self.clone(),
        })
    }

    /// Like [`Self::link`], for a name that came from another node.
    pub async fn link_soon(&self, worker: &str) -> Result<Link> {
        let mut roster = self.roster.clone();
        let listed = roster.wait_for(|roster| roster.worker(worker).is_some());
        drop(timeout(ROSTER_LAG, listed).await);
        self.link(worker)
    }

    pub(crate) fn connection(&self, peer: Registration, address: &str) -> Result<MemberChannel> {
        let mut connections = self.connections.lock();
        if let Some(channel) = connections.get(&peer) {
            return Ok(channel.clone());
        }
        let roster = self.roster();
        connections.retain(|known, _| roster.lists(*known));
        let channel = (self.node.peering.endpoint(address)?)
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .connect_lazy();
        let proof = self.node.peering.proof_for(address);
        let channel = MemberChannel { channel, proof };
        connections.insert(peer, channel.clone());
        Ok(channel)
    }
}

fn has_left(worker: &str) -> Error {
    Error::unavailable(format!("worker {worker} has left the cluster"))
}

impl Link {
    pub fn is_from_worker(&self) -> bool {
        self.workers.is_worker()
    }

    /// Waits until this registration has ended or is out of reach, and gives the error for calls
    /// to it.
    pub async fn departed(&self) -> Error {
        let Member {
            registration,
            worker,
        } = &self.member;
        let is_gone = |roster: &Roster| {
            (roster.worker(&worker.name)).is_none_or(|it| it.registration != *registration)
        };
        tokio::select! {
            biased;
            () = self.await_roster(is_gone) => has_left(&worker.name),
            () = self.workers.cut_off_from(*registration) => {
                self.unreachable(&Status::unavailable("it is out of reach"))
            }
        }
    }

    async fn await_roster(&self, holds: impl Fn(&Roster) -> bool) {
        let mut roster = self.workers.roster.clone();
        drop(roster.wait_for(|roster| holds(roster)).await);
    }

    /// A frozen worker answers nothing, so only its departure can end the wait.
    pub async fn await_answer<T>(
        &self,
        answer: impl Future<Output = Result<T, Status>>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            answer = answer => answer.map_err(|status| self.unreachable(&status)),
            error = self.departed() => Err(error),
        }
    }

    /// Fails as any call to the worker would, at next to no cost.
    pub async fn probe(&self) -> Result<()> {
        let answer = probe(self.channel.clone());
        let silence = |cause: Error| Status::unavailable(cause.message());
        (self.await_answer(async { answer.await.map_err(silence) })).await
    }

    /// After a call got no answer, waits until it is worth trying the work again: the worker
    /// answers, or one of the two nodes no longer owns any file group.
    pub async fn await_rerouting(&self) {
        let is_rerouted = |roster: &Roster| {
            let is_out = |it: &Member| !roster.membership.workers.contains(&it.worker.name);
            is_out(&self.member) || self.workers.own_record(roster).is_some_and(is_out)
        };
        let answers = async {
            while probe(self.channel.clone()).await.is_err() {
                sleep(PAUSE_BETWEEN_PROBES).await;
            }
        };
        tokio::select! {
            biased;
            () = self.await_roster(is_rerouted) => {}
            () = answers => {}
            () = sleep(2 * self.workers.node.patience) => {}
        }
    }

    pub fn unreachable(&self, status: &Status) -> Error {
        let causes = iter::successors(status.source(), |&cause| cause.source());
        let cause = (causes.last()).map_or(status.message().to_owned(), ToString::to_string);
        let worker = &self.member.worker;
        Error::unavailable(format!(
            "no answer from worker {} at {}: {cause}",
            worker.name, worker.address
        ))
    }
}
