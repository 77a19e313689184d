//! Finding out which peers this node cannot reach, though etcd still lists them.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::time::Duration;

use futures::FutureExt;
use grebe_base::{Env, Error, Result, Task};
use grebe_cluster::Registration;
use tokio::task::unconstrained;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tonic::body::Body;
use tonic::codegen::Service;

use crate::{MemberChannel, RemoteWorkers};

const INTERVAL: Duration = Duration::from_secs(1);

/// A peer that comes and goes must not take its file groups back at its first answer.
const ANSWERS_TO_RETURN: u32 = 3;

/// Any answer will do. It takes the connection that calls take, and so shares their fate.
pub(crate) async fn probe(mut channel: MemberChannel) -> Result<()> {
    let request = http::Request::get("/healthz").body(Body::empty());
    let request = request.map_err(Error::internal)?;
    let ready = poll_fn(|context| channel.poll_ready(context)).await;
    ready.map_err(Error::unavailable)?;
    let answer = channel.call(request).await;
    answer.map(drop).map_err(Error::unavailable)
}

/// Counts rounds and not seconds, so that a pause of this node is not blamed on the peer.
#[derive(Default)]
struct Peer {
    probe: Option<Task<()>>,
    silent_rounds: u32,
    answered_rounds: u32,
    is_unreachable: bool,
}

impl Peer {
    fn end_round(&mut self, patience: Duration) {
        let Some(probe) = &mut self.probe else {
            return;
        };
        let outcome = unconstrained(probe).now_or_never();
        if outcome.is_some() {
            self.probe = None;
        }
        if outcome.is_some_and(|it| it.is_ok()) {
            self.silent_rounds = 0;
            self.answered_rounds = self.answered_rounds.saturating_add(1);
            self.is_unreachable &= self.answered_rounds < ANSWERS_TO_RETURN;
        } else {
            self.answered_rounds = 0;
            self.silent_rounds = self.silent_rounds.saturating_add(1);
            self.is_unreachable |= INTERVAL * self.silent_rounds >= patience;
        }
    }
}

impl RemoteWorkers {
    /// Runs until this node leaves the cluster.
    pub(crate) async fn keep_probing(self, env: Env) -> Result<()> {
        let mut peers = BTreeMap::<Registration, Peer>::new();
        let mut rounds = interval(INTERVAL);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while self.roster.has_changed().is_ok() {
            rounds.tick().await;
            let addresses = self.peer_addresses();
            peers.retain(|registration, _| addresses.contains_key(registration));
            for (registration, address) in addresses {
                let peer = peers.entry(registration).or_default();
                let was_unreachable = peer.is_unreachable;
                peer.end_round(self.node.patience);
                match (was_unreachable, peer.is_unreachable) {
                    (false, true) => tracing::warn!("cannot reach the node at {address}"),
                    (true, false) => tracing::info!("the node at {address} answers again"),
                    _ => {}
                }
                let next = || env.spawn(self.clone().probe_once(registration, address));
                peer.probe.get_or_insert_with(next);
            }
            let unreachable = peers.iter().filter(|(_, peer)| peer.is_unreachable);
            let unreachable: BTreeSet<_> = unreachable.map(|(peer, _)| *peer).collect();
            if *self.node.unreachable.borrow() != unreachable {
                self.node.unreachable.send_replace(unreachable);
            }
        }
        Ok(())
    }

    /// The workers, and for a standby the leader too.
    fn peer_addresses(&self) -> BTreeMap<Registration, String> {
        let roster = self.roster();
        let leader = roster.leader.iter().filter(|_| !self.is_worker());
        let leader = leader.map(|it| (it.registration, &it.address));
        let workers = (roster.workers.iter()).map(|it| (it.registration, &it.worker.address));
        (workers.chain(leader))
            .filter(|(_, address)| **address != self.node.address)
            .map(|(registration, address)| (registration, address.clone()))
            .collect()
    }

    async fn probe_once(self, peer: Registration, address: String) -> Result<()> {
        let answer = timeout(self.node.patience, probe(self.connection(peer, &address)?)).await;
        answer.unwrap_or_else(|silence| {
            // Once the network heals, a new connection works sooner than one that has backed off.
            self.connections.lock().remove(&peer);
            Err(Error::unavailable(silence))
        })
    }
}
