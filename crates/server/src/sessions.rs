//! Whose call it is.
//!
//! A call belongs to the session that its cookie names, or else to that of its connection. A
//! session ends on `CloseSession`, or when the last connection that used it closes.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use arrow::array::RecordBatch;
use bytes::Bytes;
use grebe_base::{Env, Error, Result};
use grebe_sql::{Engine, Prepared};
use http::HeaderMap;
use http::header::COOKIE;
use parking_lot::Mutex;

use crate::limits;

const COOKIE_NAME: &str = "grebe_session";
/// Starts the ticket for the result of a statement that has already run.
pub const RECEIPT_MARK: &[u8] = b"receipt:";

/// What a ticket is good for.
pub enum Answer {
    /// Runs when it is fetched, so a ticket that nobody uses holds no lock.
    Query(Prepared),
    Ready(RecordBatch),
    /// The result of a statement that has already run.
    Receipt(RecordBatch),
}

pub struct Session {
    pub sql: Arc<grebe_sql::Session>,
    cookie: String,
    statements: Mutex<HashMap<Bytes, Prepared>>,
    tickets: Mutex<VecDeque<(Bytes, Answer)>>,
    all: Arc<Sessions>,
}

impl Session {
    pub fn keep_statement(&self, statement: Prepared) -> Result<Bytes> {
        let mut statements = self.statements.lock();
        if statements.len() >= limits::STATEMENTS_PER_SESSION {
            return Err(Error::exhausted(format!(
                "a session may hold {} prepared statements: close some",
                limits::STATEMENTS_PER_SESSION
            )));
        }
        let handle = self.new_handle();
        statements.insert(handle.clone(), statement);
        Ok(handle)
    }

    pub fn statement(&self, handle: &[u8]) -> Result<Prepared> {
        let statement = self.statements.lock().get(handle).cloned();
        statement.ok_or_else(|| {
            Error::not_found("the prepared statement was closed, or is another session's")
        })
    }

    pub fn close_statement(&self, handle: &[u8]) {
        self.statements.lock().remove(handle);
    }

    pub fn issue_ticket(&self, answer: Answer) -> Bytes {
        let ticket = match answer {
            Answer::Receipt(_) => [RECEIPT_MARK, &self.new_handle()].concat().into(),
            _ => self.new_handle(),
        };
        let mut tickets = self.tickets.lock();
        if tickets.len() >= limits::TICKETS_PER_SESSION {
            tickets.pop_front();
        }
        tickets.push_back((ticket.clone(), answer));
        ticket
    }

    pub fn redeem_ticket(&self, ticket: &[u8]) -> Result<Answer> {
        let mut tickets = self.tickets.lock();
        let place = tickets.iter().rposition(|(issued, _)| issued == ticket);
        match place.and_then(|place| tickets.remove(place)) {
            Some((_, answer)) => Ok(answer),
            None => Err(Error::not_found(format!(
                "the ticket is used, is another session's, or is not among this session's last {}",
                limits::TICKETS_PER_SESSION
            ))),
        }
    }

    /// Calls that are under way go on; later ones get a new session.
    pub fn close(&self) {
        self.all.open.lock().remove(&self.cookie);
    }

    fn is_open(&self) -> bool {
        self.all.open.lock().contains_key(&self.cookie)
    }

    fn new_handle(&self) -> Bytes {
        Bytes::copy_from_slice(&self.all.env.random_bytes())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close();
    }
}

/// Every open session, by cookie. The connections own them.
pub struct Sessions {
    engine: Engine,
    env: Env,
    open: Mutex<HashMap<String, Weak<Session>>>,
}

impl Sessions {
    pub fn new(engine: Engine, env: Env) -> Arc<Self> {
        let open = Mutex::default();
        Arc::new(Self { engine, env, open })
    }

    fn start(self: &Arc<Self>) -> Result<Arc<Session>> {
        let mut open = self.open.lock();
        if open.len() >= limits::SESSIONS {
            return Err(Error::exhausted(format!(
                "the server has its limit of {} sessions: close idle connections",
                limits::SESSIONS
            )));
        }
        let session = Arc::new(Session {
            sql: self.engine.session(),
            cookie: format!("{:032x}", u128::from_le_bytes(self.env.random_bytes())),
            statements: Mutex::default(),
            tickets: Mutex::default(),
            all: self.clone(),
        });
        open.insert(session.cookie.clone(), Arc::downgrade(&session));
        Ok(session)
    }

    fn find(&self, cookie: &str) -> Option<Arc<Session>> {
        self.open.lock().get(cookie)?.upgrade()
    }
}

/// The sessions that one connection keeps alive.
pub struct ConnectionSessions {
    all: Arc<Sessions>,
    own: Option<Arc<Session>>,
    joined: Vec<Arc<Session>>,
    /// The cookie of an ended session, once the client has been told of that.
    mourned: Option<String>,
}

pub struct Resolved {
    pub session: Arc<Session>,
    /// A `set-cookie` value, unless the client already has the right cookie.
    pub set_cookie: Option<String>,
}

impl ConnectionSessions {
    pub fn new(all: Arc<Sessions>) -> Self {
        Self {
            all,
            own: None,
            joined: Vec::new(),
            mourned: None,
        }
    }

    pub fn resolve(&mut self, headers: &HeaderMap) -> Result<Resolved> {
        if let Some(cookie) = session_cookie(headers) {
            if let Some(session) = self.all.find(cookie) {
                self.join(&session);
                return Ok(Resolved {
                    session,
                    set_cookie: None,
                });
            }
            // Going on in silence could send a write to the wrong database.
            if self.mourned.as_deref() != Some(cookie) {
                self.mourned = Some(cookie.to_owned());
                return Err(session_ended());
            }
        }
        let session = match self.own.take().filter(|own| own.is_open()) {
            Some(own) => own,
            None => self.all.start()?,
        };
        self.own = Some(session.clone());
        let set_cookie = Some(format!("{COOKIE_NAME}={}", session.cookie));
        Ok(Resolved {
            session,
            set_cookie,
        })
    }

    /// As if the connection had closed.
    pub fn leave_all(&mut self) {
        self.own = None;
        self.joined.clear();
    }

    fn join(&mut self, session: &Arc<Session>) {
        if !self.joined.iter().any(|known| Arc::ptr_eq(known, session)) {
            self.joined.retain(|known| known.is_open());
            self.joined.push(session.clone());
        }
    }
}

pub fn session_ended() -> Error {
    Error::aborted(
        "the session has ended, and its database, settings and prepared statements with it; the \
         next call starts a new one",
    )
}

pub fn session_cookie(headers: &HeaderMap) -> Option<&str> {
    let lines = headers.get_all(COOKIE).into_iter();
    lines
        .filter_map(|line| line.to_str().ok())
        .flat_map(|line| line.split(';'))
        .filter_map(|pair| pair.trim().split_once('='))
        .find_map(|(name, value)| (name == COOKIE_NAME).then(|| value.trim_matches('"')))
}
