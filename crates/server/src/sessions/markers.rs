//! Which sessions hold, or held when they were lost, a transaction or locks.
//!
//! A marker is an empty file in the warehouse's control folder, whose name says it all. It is
//! stored before `BEGIN` or `LOCK TABLE` is answered, and deleted when the client has let go. Each
//! new leader lists them once. A transaction that Flight SQL began needs none: every statement
//! carries its id.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use grebe_base::{Env, Error, Identity, Result};
use grebe_coordinator::Coordinator;
use grebe_storage::Store;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};

use super::loss::{Held, Loss};
use crate::port::Tasks;

const FOLDER: &str = "sessions";
const HOUR_MILLIS: i64 = 60 * 60 * 1000;
/// The marker of a session that its client names troubles nobody else.
const NAMED_LIFE_MILLIS: i64 = 30 * 24 * HOUR_MILLIS;
const NAMELESS_LIFE_MILLIS: i64 = HOUR_MILLIS;
/// Of sessions that have ended. The oldest give way.
const MOST_LEFT_BEHIND: usize = 8192;

/// A session as markers know it: by hashes, as the warehouse has more readers than Grebe.
pub struct Subject {
    session: String,
    /// All that is known of a client that names no session.
    origin: String,
}

impl Subject {
    pub fn new(who: &Identity, id: u128, agent: &[u8]) -> Self {
        Self {
            session: session_hash(who, id),
            origin: hash(&[who.user.as_bytes(), who.host.as_bytes(), agent]),
        }
    }
}

fn session_hash(who: &Identity, id: u128) -> String {
    hash(&[who.user.as_bytes(), &id.to_le_bytes()])
}

fn hash(parts: &[&[u8]]) -> String {
    hex::encode(&digest(&SHA256, &parts.join(&0)).as_ref()[..16])
}

#[derive(Clone)]
struct Marker {
    held: Held,
    /// Only if the client names no session.
    origin: Option<String>,
    written_millis: i64,
    is_stored: bool,
    ended: Option<Ending>,
}

#[derive(Clone, Copy)]
struct Ending {
    millis: i64,
    /// If not, its client may simply have gone.
    by_server: bool,
}

impl Marker {
    fn path(&self, session: &str) -> String {
        let Held { transaction, locks } = self.held;
        let (origin, written) = (self.origin.as_deref(), self.written_millis);
        let origin = origin.unwrap_or_default();
        format!("{FOLDER}/{session}.{origin}.{transaction}.{locks}.{written}")
    }

    fn parse(path: &str, now_millis: i64) -> Option<(String, Self)> {
        let parts: Vec<_> = path.rsplit('/').next()?.split('.').collect();
        let [session, origin, transaction, locks, written] = parts[..] else {
            return None;
        };
        let marker = Self {
            held: Held {
                transaction: transaction.parse().ok()?,
                locks: locks.parse().ok()?,
            },
            origin: (!origin.is_empty()).then(|| origin.to_owned()),
            written_millis: written.parse().ok()?,
            is_stored: true,
            ended: Some(Ending {
                millis: now_millis,
                by_server: true,
            }),
        };
        Some((session.to_owned(), marker))
    }

    fn has_expired(&self, now_millis: i64) -> bool {
        self.ended.is_some_and(|ending| match self.origin {
            None => now_millis.saturating_sub(self.written_millis) > NAMED_LIFE_MILLIS,
            // Whoever comes after a client that died must not inherit the loss of its locks.
            Some(_) if !ending.by_server && !self.held.transaction => true,
            Some(_) => now_millis - ending.millis > NAMELESS_LIFE_MILLIS,
        })
    }
}

pub struct Markers {
    control: Arc<dyn Store>,
    coordinator: Coordinator,
    tasks: Tasks,
    env: Env,
    listing: tokio::sync::Mutex<()>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// The term in which storage was last listed.
    epoch: Option<u64>,
    by_session: HashMap<String, Marker>,
}

impl Markers {
    pub fn new(control: Arc<dyn Store>, coordinator: Coordinator, tasks: Tasks, env: Env) -> Self {
        Self {
            control,
            coordinator,
            tasks,
            env,
            listing: tokio::sync::Mutex::default(),
            known: Mutex::default(),
        }
    }

    fn is_current(&self) -> bool {
        let epoch = self.known.lock().epoch;
        epoch.is_some() && epoch == self.coordinator.epoch()
    }

    /// Learns what earlier terms left, once in each term.
    pub(super) async fn catch_up(&self) -> Result<()> {
        if self.is_current() {
            return Ok(());
        }
        // This waits for a term to begin.
        self.coordinator.databases().await?;
        let _alone = self.listing.lock().await;
        if self.is_current() {
            return Ok(());
        }
        let (epoch, now) = (self.coordinator.epoch(), self.env.unix_millis());
        let files = self.control.list(FOLDER).await?;
        let mut found: Vec<_> =
            (files.iter().filter_map(|it| Marker::parse(&it.path, now))).collect();
        found.sort_by_key(|(_, marker)| std::cmp::Reverse(marker.written_millis));

        let mut known = self.known.lock();
        known.by_session.retain(|_, marker| marker.ended.is_none());
        let mut superseded = Vec::new();
        for (session, marker) in found {
            let path = marker.path(&session);
            let newest = known.by_session.entry(session.clone()).or_insert(marker);
            superseded.extend(Some(path).filter(|path| *path != newest.path(&session)));
        }
        known.epoch = epoch;
        self.discard(superseded);
        self.expire(&mut known);
        Ok(())
    }

    pub(super) fn has(&self, who: &Identity, id: u128) -> bool {
        (self.known.lock().by_session).contains_key(&session_hash(who, id))
    }

    /// What a session that starts now has to answer for.
    pub(super) fn inherit(&self, subject: &Subject) -> Loss {
        let (mut known, now) = (self.known.lock(), self.env.unix_millis());
        if let Some(marker) = known.by_session.get_mut(&subject.session) {
            marker.ended = None;
            let (held, is_told) = (marker.held, false);
            return Loss::Certain { held, is_told };
        }
        let (mut held, mut stops_reads) = (Held::default(), false);
        for marker in known.by_session.values() {
            if let Some(ending) = marker.ended
                && marker.origin.as_ref() == Some(&subject.origin)
                && !marker.has_expired(now)
            {
                held = held.or(marker.held);
                stops_reads |= ending.by_server;
            }
        }
        match held.is_empty() {
            true => Loss::None,
            false => Loss::Suspected { held, stops_reads },
        }
    }

    /// Costs nothing if the marker already says this. One session's calls must not overlap.
    pub(super) async fn set(&self, subject: &Subject, held: Held, is_named: bool) -> Result<()> {
        let (session, origin) = (
            &subject.session,
            (!is_named).then(|| subject.origin.clone()),
        );
        let earlier = self.known.lock().by_session.get(session).cloned();
        let is_same = |it: &Marker| it.is_stored && it.held == held && it.origin == origin;
        if earlier.as_ref().map_or(held.is_empty(), is_same) {
            return Ok(());
        }
        let earlier = earlier.map(|marker| marker.path(session));
        if held.is_empty() {
            self.known.lock().by_session.remove(session);
            return self.discard(earlier.into_iter().collect()).await;
        }

        let marker = Marker {
            held,
            origin,
            written_millis: self.env.unix_millis(),
            is_stored: false,
            ended: None,
        };
        let path = marker.path(session);
        self.known.lock().by_session.insert(session.clone(), marker);
        let stored = self.control.put(&path, Bytes::new()).await;
        stored.map_err(|error| error.context("cannot record the session"))?;
        // A leader that took over meanwhile may have listed the markers without this one.
        if !self.is_current() {
            return Err(Error::unavailable("the lead is changing hands"));
        }
        if let Some(marker) = self.known.lock().by_session.get_mut(session) {
            marker.is_stored = true;
        }
        self.discard(earlier.filter(|it| *it != path).into_iter().collect())
            .await
    }

    /// The session has ended without a word from its client.
    pub(super) fn leave_behind(&self, subject: &Subject) {
        let ending = Ending {
            millis: self.env.unix_millis(),
            by_server: self.tasks.stopping.is_cancelled() || !self.is_current(),
        };
        let mut known = self.known.lock();
        if let Some(marker) = known.by_session.get_mut(&subject.session) {
            marker.ended = Some(ending);
            self.expire(&mut known);
        }
    }

    fn expire(&self, known: &mut Known) {
        let (markers, now) = (&mut known.by_session, self.env.unix_millis());
        let left_behind = markers.values().filter(|it| it.ended.is_some());
        let mut times: Vec<_> = left_behind.map(|it| it.written_millis).collect();
        times.sort_unstable();
        let too_old = times.iter().rev().nth(MOST_LEFT_BEHIND).copied();
        let expired = markers.extract_if(|_, it| {
            it.has_expired(now) || (it.ended.is_some() && Some(it.written_millis) <= too_old)
        });
        self.discard(expired.map(|(session, it)| it.path(&session)).collect());
    }

    /// A marker that stays costs its client a `ROLLBACK` at worst, so this fails no statement.
    fn discard(&self, paths: Vec<String>) -> grebe_base::Task<()> {
        let control = Arc::clone(&self.control);
        self.tasks.spawn(async move {
            if !paths.is_empty()
                && let Err(cause) = control.delete(&paths).await
            {
                tracing::warn!("cannot delete the markers of sessions: {cause}");
            }
            Ok(())
        })
    }
}
