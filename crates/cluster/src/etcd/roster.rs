//! Who is in the cluster, kept current by a watch.

use std::sync::Arc;
use std::time::Duration;

use grebe_base::Result;
use tokio::sync::watch;
use tokio::time::timeout;

use super::connection::{Connection, pause_after};
use super::messages::{self, KeyValue, RangeRequest, WatchCreateRequest};
use super::records::{self, CoordinatorRecord, CutsRecord, Sealed, WorkerRecord, WorkerState};
use crate::{Cuts, Membership};

/// A watch that has gone deaf without failing does no harm for longer than this.
const REREAD_INTERVAL: Duration = Duration::from_secs(30);

/// One stay of a node in the cluster: the id of its lease.
pub type Registration = i64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roster {
    pub leader: Option<Leader>,
    /// By name, also those that take no work.
    pub workers: Vec<Member>,
    pub membership: Arc<Membership>,
    standbys: Vec<Registration>,
    pub(super) cuts: Cuts<Registration>,
    registrations: Vec<Registration>,
    /// The address of a leader that has another cluster secret than this node.
    pub(super) foreign_leader: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    pub registration: Registration,
    /// `host:port`
    pub address: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub registration: Registration,
    pub worker: WorkerRecord,
}

impl Roster {
    fn new(leader: Option<Leader>, mut workers: Vec<Member>, cuts: Cuts<Registration>) -> Self {
        let leading = leader.as_ref().map(|it| &it.registration);
        let usable = cuts.usable(leading, staying(&workers));
        for member in workers.iter_mut().filter(|it| is_staying(it)) {
            member.worker.state = match usable.contains(&member.registration) {
                true => WorkerState::Active,
                false => WorkerState::Unreachable,
            };
        }
        workers.sort_by(|a, b| a.worker.name.cmp(&b.worker.name));
        let records = workers.iter().map(|member| &member.worker);
        let active = records.filter(|worker| worker.state == WorkerState::Active);
        let least_rows = active.clone().map(|worker| worker.group_rows).min();
        let membership = Membership {
            addresses: (active
                .clone()
                .map(|it| (it.name.clone(), it.address.clone())))
            .collect(),
            workers: active.map(|worker| Arc::clone(&worker.name)).collect(),
            group_rows: least_rows.unwrap_or_default(),
        };
        Self {
            leader,
            workers,
            membership: Arc::new(membership),
            cuts,
            ..Self::default()
        }
    }

    pub fn worker(&self, name: &str) -> Option<&Member> {
        self.workers.iter().find(|it| &*it.worker.name == name)
    }

    pub fn is_led_by(&self, registration: Registration) -> bool {
        (self.leader.as_ref()).is_some_and(|it| it.registration == registration)
    }

    pub(super) fn should_give_way(&self, leader: Registration) -> bool {
        (self.cuts).should_give_way(&leader, &self.standbys, &staying(&self.workers))
    }

    pub fn lists(&self, registration: Registration) -> bool {
        self.registrations.contains(&registration)
    }

    fn of(connection: &Connection, entries: &[KeyValue]) -> Self {
        let mut entries: Vec<_> = entries.iter().collect();
        entries.sort_by_key(|entry| entry.create_revision);
        let under = |folder| {
            let folder = connection.key(folder);
            (entries.iter()).filter(move |entry| entry.key.starts_with(folder.as_bytes()))
        };
        let skip = |cause| tracing::warn!("{cause}");

        let mut foreign_leader = None;
        // An unreadable first candidate still leads, so the second must not.
        let leader = under(records::COORDINATORS).next().and_then(|entry| {
            let Sealed { seal, record } = records::decode(entry).map_err(skip).ok()?;
            let CoordinatorRecord { address } = record;
            if seal != connection.seal(&address) {
                tracing::warn!("the coordinator at {address} has another --cluster-secret");
                foreign_leader = Some(address);
                return None;
            }
            Some(Leader {
                registration: entry.lease,
                address,
            })
        });
        let mut workers = Vec::<Member>::new();
        for entry in under(records::WORKERS) {
            let Ok(Sealed { seal, record }) = records::decode(entry).map_err(skip) else {
                continue;
            };
            let worker: WorkerRecord = record;
            if seal != connection.seal(&worker.address) {
                let address = worker.address;
                tracing::warn!("the worker at {address} has another --cluster-secret");
                continue;
            }
            // A restarted worker replaces its former self at once, not when that lease ends.
            workers.retain(|earlier| earlier.worker.address != worker.address);
            workers.push(Member {
                registration: entry.lease,
                worker,
            });
        }
        let standbys = under(records::COORDINATORS).skip(1).filter(|entry| {
            let standby = records::decode::<Sealed<CoordinatorRecord>>(entry);
            standby.is_ok_and(|it| it.seal == connection.seal(&it.record.address))
        });
        let cuts = under(records::CUTS).flat_map(|entry| {
            let (from, report) = (entry.lease, records::decode::<CutsRecord>(entry));
            let report = report.map_err(skip).into_iter();
            (report.flat_map(|it| it.unreachable)).map(move |to| (from, to))
        });
        let members = under(records::COORDINATORS).chain(under(records::WORKERS));
        Self {
            standbys: standbys.map(|entry| entry.lease).collect(),
            registrations: members.map(|entry| entry.lease).collect(),
            foreign_leader,
            ..Self::new(leader, workers, cuts.collect())
        }
    }
}

fn is_staying(member: &Member) -> bool {
    member.worker.state != WorkerState::Draining
}

fn staying(workers: &[Member]) -> Vec<Registration> {
    let staying = workers.iter().filter(|it| is_staying(it));
    staying.map(|it| it.registration).collect()
}

/// The roster, and the revision that it is of.
pub(super) async fn read(connection: &Connection) -> Result<(Roster, i64)> {
    let members = RangeRequest::of_folder(connection.key(records::MEMBERS));
    let reply = connection.request(|etcd| etcd.range(members)).await?;
    let revision = messages::revision(reply.header);
    Ok((Roster::of(connection, &reply.kvs), revision))
}

/// Reads the members anew after every change and every failure. They are few and seldom change,
/// and so a broken stream, a compaction and an emptied etcd need no handling of their own.
pub(super) async fn follow(
    connection: Arc<Connection>,
    rosters: watch::Sender<Arc<Roster>>,
) -> Result<()> {
    let follow = async {
        let mut failures = 0;
        loop {
            match publish_and_wait(&connection, &rosters).await {
                Ok(()) => failures = 0,
                Err(cause) => pause_after(&cause, &mut failures).await,
            }
        }
    };
    connection.closing.run_until_cancelled(follow).await;
    Ok(())
}

async fn publish_and_wait(
    connection: &Connection,
    rosters: &watch::Sender<Arc<Roster>>,
) -> Result<()> {
    let broken = connection.broken().await;
    let (roster, revision) = read(connection).await?;
    if **rosters.borrow() != roster {
        rosters.send_replace(Arc::new(roster));
    }
    let members = RangeRequest::of_folder(connection.key(records::MEMBERS));
    let later = WatchCreateRequest {
        key: members.key,
        range_end: members.range_end,
        start_revision: revision + 1,
    };
    let mut changes = connection.request(|etcd| etcd.watch(later)).await?;
    let change = async {
        while let Ok(Some(reply)) = changes.next().await {
            if !reply.events.is_empty() {
                return;
            }
            if reply.canceled {
                break;
            }
        }
        tokio::time::sleep(super::connection::RETRY_PAUSE).await;
    };
    let _ = timeout(REREAD_INTERVAL, broken.run_until_cancelled(change)).await;
    Ok(())
}
