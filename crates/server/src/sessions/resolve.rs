//! Whose call it is.
//!
//! A call belongs to the session that its cookie names, or its session token, or else to that of
//! its connection. Every reply offers both: JDBC keeps the cookie, and ADBC takes up the token,
//! whether or not it has logged in.

use std::sync::Arc;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use grebe_base::{Error, Identity, Result};
use http::header::{AUTHORIZATION, COOKIE, SET_COOKIE, USER_AGENT};
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;

use super::{Session, Sessions, session_ended};
use crate::auth::{SessionToken, identity_in};
use crate::limits::SESSIONS_PER_CONNECTION;
use crate::status::to_status;

const COOKIE_NAME: &str = "grebe_session";
/// As the cookie's value: the client has no session yet, and will keep the cookie that it gets.
const NO_SESSION_YET: &str = "new";

/// Among a request's extensions: the call starts no session, and is told nothing of a lost one.
#[derive(Clone, Copy)]
pub struct OnlyInOpenSession;

/// What a call says of its session.
pub(super) struct SessionHeaders {
    pub who: Identity,
    cookie: Option<String>,
    pub token: Option<SessionToken>,
    pub agent: String,
    is_handshake: bool,
}

impl SessionHeaders {
    fn of(request: &Request) -> Result<Self> {
        let agent = request.headers().get(USER_AGENT);
        Ok(Self {
            who: identity_in(request.extensions())?,
            cookie: session_cookie(request.headers()).map(str::to_owned),
            token: request.extensions().get().cloned(),
            agent: agent
                .and_then(|it| it.to_str().ok())
                .unwrap_or_default()
                .to_owned(),
            is_handshake: request.uri().path().ends_with("/Handshake"),
        })
    }
}

/// The sessions that one connection keeps alive.
pub struct ConnectionSessions {
    all: Arc<Sessions>,
    state: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    /// For calls that name no session: one for each user.
    own: Vec<Arc<Session>>,
    joined: Vec<Arc<Session>>,
    /// The cookie of an ended session, once the client has been told of that.
    mourned: Option<String>,
}

impl ConnectionSessions {
    pub fn new(all: Arc<Sessions>) -> Arc<Self> {
        let state = Mutex::default();
        Arc::new(Self { all, state })
    }

    /// As if the connection had closed.
    pub fn leave_all(&self) {
        let mut kept = self.state.lock();
        kept.own.clear();
        kept.joined.clear();
    }

    fn open(&self, headers: &SessionHeaders) -> Result<Arc<Session>> {
        let cookie = headers.cookie.as_ref();
        let named = cookie.and_then(|it| u128::from_str_radix(it, 16).ok());
        let session = match named.or(headers.token.as_ref().map(|it| it.session)) {
            Some(id) => self.all.find(&headers.who, id),
            None => {
                let own = &self.state.lock().own;
                own.iter()
                    .find(|it| it.who.user == headers.who.user)
                    .cloned()
            }
        };
        session.ok_or_else(session_ended)
    }

    async fn resolve(&self, headers: &SessionHeaders) -> Result<Arc<Session>> {
        self.all.markers.catch_up().await?;
        let mut kept = self.state.lock();
        let session = match self.named(headers, &mut kept)? {
            Some(session) => session,
            None => self.own(headers, &mut kept)?,
        };
        if headers.cookie.is_some() || headers.token.is_some() {
            session.runner.note_named();
        }
        Ok(session)
    }

    /// Going on in silence, with settings lost, could send a write to the wrong database.
    fn named(&self, headers: &SessionHeaders, kept: &mut Kept) -> Result<Option<Arc<Session>>> {
        let (all, who) = (&self.all, &headers.who);
        if headers.is_handshake {
            return Ok(Some(kept.join(all.start(headers, all.new_id())?)));
        }
        if let Some(cookie) = headers.cookie.as_ref().filter(|it| *it != NO_SESSION_YET) {
            if let Ok(id) = u128::from_str_radix(cookie, 16) {
                if let Some(session) = all.find(who, id) {
                    return Ok(Some(kept.join(session)));
                }
                if all.markers.has(who, id) {
                    return Ok(Some(kept.join(all.start(headers, id)?)));
                }
            }
            if kept.mourned.replace(cookie.clone()).as_ref() != Some(cookie) {
                return Err(session_ended());
            }
            return self.of_token(headers, kept, false);
        }
        self.of_token(headers, kept, true)
    }

    fn of_token(
        &self,
        headers: &SessionHeaders,
        kept: &mut Kept,
        warn: bool,
    ) -> Result<Option<Arc<Session>>> {
        let (all, who, Some(token)) = (&self.all, &headers.who, &headers.token) else {
            return Ok(None);
        };
        if let Some(session) = all.find(who, token.session) {
            return Ok(Some(kept.join(session)));
        }
        let session = kept.join(all.start(headers, token.session)?);
        match warn && token.has_settings && !all.markers.has(who, token.session) {
            true => Err(session_ended()),
            false => Ok(Some(session)),
        }
    }

    fn own(&self, headers: &SessionHeaders, kept: &mut Kept) -> Result<Arc<Session>> {
        let (all, who) = (&self.all, &headers.who);
        let place = kept.own.iter().position(|it| it.who.user == who.user);
        let earlier = place.map(|place| kept.own.swap_remove(place));
        let session = match earlier.and_then(|it| it.unless_outdated(who)) {
            Some(session) => session,
            None => all.start(headers, all.new_id())?,
        };
        kept.own.push(Arc::clone(&session));
        Ok(session)
    }
}

impl Kept {
    fn join(&mut self, session: Arc<Session>) -> Arc<Session> {
        if !self.joined.iter().any(|it| Arc::ptr_eq(it, &session)) {
            self.joined.retain(|it| !it.runner.has_ended());
            // Some clients shake hands before every call, and never close a session.
            if self.joined.len() >= SESSIONS_PER_CONNECTION
                && let Some(oldest) = self.joined.iter().position(|it| it.runner.holds_nothing())
            {
                self.joined.remove(oldest);
            }
            self.joined.push(Arc::clone(&session));
        }
        session
    }
}

/// A layer that puts the call's [`Session`] among its extensions.
pub async fn with_session(mut request: Request, next: Next) -> Response {
    let connection = request.extensions_mut().remove::<Arc<ConnectionSessions>>();
    let headers = SessionHeaders::of(&request);
    let is_only_in_open = request.extensions().get::<OnlyInOpenSession>().is_some();
    let resolved = async move {
        let connection = connection.ok_or_else(|| Error::internal("the call has no connection"))?;
        let headers = headers?;
        match is_only_in_open {
            true => Ok((connection.open(&headers)?, headers)),
            false => Ok((connection.resolve(&headers).await?, headers)),
        }
    };
    let (session, headers) = match resolved.await {
        Ok(resolved) => resolved,
        Err(error) => return to_status(error).into_http(),
    };
    request.extensions_mut().insert(Arc::clone(&session));
    let mut response = next.run(request).await;

    let (cookie, token) = (format!("{:032x}", session.id), session.token());
    if headers.cookie.as_ref() != Some(&cookie)
        && let Ok(header) = HeaderValue::try_from(format!("{COOKIE_NAME}={cookie}"))
    {
        response.headers_mut().insert(SET_COOKIE, header);
    }
    if (headers.is_handshake || headers.token.is_none_or(|held| !held.stands_for(&token)))
        && let Some(header) = session.all.gate.authorization(&headers.who, &token)
    {
        response.headers_mut().insert(AUTHORIZATION, header);
    }
    response
}

pub fn names_session(request: &Request) -> bool {
    session_cookie(request.headers()).is_some()
        || request.extensions().get::<SessionToken>().is_some()
}

fn session_cookie(headers: &HeaderMap) -> Option<&str> {
    let lines = headers.get_all(COOKIE).into_iter();
    lines
        .filter_map(|line| line.to_str().ok())
        .flat_map(|line| line.split(';'))
        .filter_map(|pair| pair.trim().split_once('='))
        .find_map(|(name, value)| (name == COOKIE_NAME).then(|| value.trim_matches('"')))
}
