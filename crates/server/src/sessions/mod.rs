//! What a call follows on: a client's settings, statements, locks and transaction.
//!
//! `resolve` finds a call's [`Session`], which its connections keep alive. Drivers reconnect
//! without a word when a connection or a server is lost, so a session that holds locks or a
//! transaction leaves one of the `markers` on storage. Whoever comes back to such a session gets a
//! `loss`, by which the `runner` refuses statements until the client has taken note.

mod handles;
mod loss;
mod markers;
mod resolve;
mod runner;
mod statements;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use grebe_base::{Env, Error, Identity, Result};
use grebe_sql::Engine;
pub use handles::{Answer, Handles, RECEIPT_MARK};
pub(crate) use markers::Markers;
use parking_lot::Mutex;
use resolve::SessionHeaders;
pub use resolve::{ConnectionSessions, OnlyInOpenSession, names_session, with_session};
pub use runner::{Job, Parameters, Runner};
use statements::Statements;

use crate::auth::{Gate, SessionToken};
use crate::limits;

/// With the user's name, so that one user's cookie or token means nothing to another.
type SessionKey = (Arc<str>, u128);

pub struct Session {
    pub who: Identity,
    pub sql: Arc<grebe_sql::Session>,
    /// Work that outlives its call holds this, and so does not keep the session from ending.
    pub runner: Arc<Runner>,
    pub handles: Handles,
    pub statements: Statements,
    /// The `user-agent` of the call that started it.
    pub agent: String,
    id: u128,
    first_options: Vec<(String, String)>,
    all: Arc<Sessions>,
}

impl Session {
    /// At the client's own request, so that there is nothing to tell it later.
    pub async fn close(&self) {
        self.unlist();
        self.runner.close().await;
    }

    pub fn default_option(&self, name: &str) -> Option<String> {
        let mut options = self.first_options.iter();
        let option = options.find(|(known, _)| known.eq_ignore_ascii_case(name));
        option.map(|(_, value)| value.clone())
    }

    fn abandon(&self) {
        self.unlist();
        self.runner.abandon();
    }

    /// A session has the right that its user had at its start, so a change of that ends it.
    fn unless_outdated(self: Arc<Self>, who: &Identity) -> Option<Arc<Self>> {
        if self.who.right != who.right {
            self.abandon();
        }
        (!self.runner.has_ended()).then_some(self)
    }

    fn unlist(&self) {
        let (mut open, key) = (self.all.open.lock(), (self.who.user.clone(), self.id));
        if (open.get(&key)).is_some_and(|it| std::ptr::eq(it.as_ptr(), self)) {
            open.remove(&key);
        }
    }

    fn token(&self) -> SessionToken {
        SessionToken {
            session: self.id,
            // A temporary view may hide a table.
            has_settings: self.sql.options() != self.first_options
                || self.sql.has_temporary_views(),
            is_manual: self.runner.is_manual(),
            issued_millis: self.all.env.unix_millis(),
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.abandon();
    }
}

/// Every open session. The connections own them.
pub struct Sessions {
    engine: Engine,
    gate: Arc<Gate>,
    markers: Arc<Markers>,
    env: Env,
    open: Mutex<HashMap<SessionKey, Weak<Session>>>,
}

impl Sessions {
    pub fn new(engine: Engine, gate: Arc<Gate>, markers: Markers, env: Env) -> Arc<Self> {
        Arc::new(Self {
            engine,
            gate,
            markers: Arc::new(markers),
            env,
            open: Mutex::default(),
        })
    }

    fn find(&self, who: &Identity, id: u128) -> Option<Arc<Session>> {
        let session = self.open.lock().get(&(who.user.clone(), id))?.upgrade()?;
        session.unless_outdated(who)
    }

    fn new_id(&self) -> u128 {
        u128::from_le_bytes(self.env.random_bytes())
    }

    fn start(self: &Arc<Self>, headers: &SessionHeaders, id: u128) -> Result<Arc<Session>> {
        let who = &headers.who;
        let (mut open, key) = (self.open.lock(), (who.user.clone(), id));
        if let Some(started_meanwhile) = open.get(&key).and_then(Weak::upgrade) {
            return Ok(started_meanwhile);
        }
        if open.len() >= limits::SESSIONS {
            return Err(Error::exhausted(format!(
                "the server has its limit of {} sessions: close idle connections",
                limits::SESSIONS
            )));
        }
        let sql = self.engine.session_for(who.clone());
        let subject = markers::Subject::new(who, id, headers.agent.as_bytes());
        let session = Arc::new(Session {
            who: who.clone(),
            runner: Runner::new(sql.clone(), subject, self.markers.clone(), self.env.clone()),
            handles: Handles::new(self.env.clone()),
            statements: Statements::new(id, sql.clone(), self.env.clone()),
            agent: headers.agent.clone(),
            id,
            first_options: sql.options(),
            sql,
            all: self.clone(),
        });
        if (headers.token.as_ref()).is_some_and(|it| it.session == id && it.is_manual) {
            session.runner.note_manual();
        }
        open.insert(key, Arc::downgrade(&session));
        Ok(session)
    }
}

pub fn session_ended() -> Error {
    Error::aborted(
        "the session has ended, and its database, settings and prepared statements with it; the \
         next call starts a new one",
    )
}
