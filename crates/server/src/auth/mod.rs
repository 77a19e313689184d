//! Who makes a call. [`guard`] wraps all of a port's routes, so a new one cannot be left open.

mod passwords;
pub(crate) mod tokens;
mod users;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use grebe_base::{Env, Error, ErrorKind, Identity, Result};
use grebe_cluster::Secret;
use grebe_rpc::Peering;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::status::Protocol;
use passwords::Passwords;
use tokens::Presented;
pub use tokens::{SessionToken, stored_key};
pub use users::{User, Users, parse_right};

/// The client's host, in a call that a standby passes on. Only members are believed.
pub const CLIENT_HOST: HeaderName = HeaderName::from_static("grebe-client-host");
const HEALTH_SERVICE: &str = "/grpc.health.v1.Health/";
const TICKET_PURPOSE: &str = "ticket";

/// Among a request's extensions: the address at the other end of its connection, without the port.
#[derive(Clone)]
pub struct PeerHost(pub Arc<str>);

/// Among a request's extensions: it comes from a node of this cluster.
#[derive(Clone, Copy)]
struct FromMember;

/// What a call's credentials are checked against.
pub struct Gate {
    accounts: Option<Accounts>,
    /// With this node's advertised address.
    cluster: Option<(Peering, String)>,
    env: Env,
}

struct Accounts {
    users: Users,
    passwords: Passwords,
    /// Signs session tokens and workers' tickets.
    key: Secret,
}

impl Gate {
    /// Lets anyone in.
    pub fn open(env: Env) -> Self {
        Self {
            accounts: None,
            cluster: None,
            env,
        }
    }

    pub fn for_users(users: Users, key: Secret, env: Env) -> Result<Self> {
        let accounts = Accounts {
            users,
            passwords: Passwords::new(env.clone())?,
            key,
        };
        Ok(Self {
            accounts: Some(accounts),
            ..Self::open(env)
        })
    }

    pub fn in_cluster(
        users: Option<Users>,
        peering: &Peering,
        address: &str,
        env: Env,
    ) -> Result<Self> {
        let gate = match (users, &peering.secret) {
            (None, _) => Self::open(env),
            (Some(users), Some(secret)) => Self::for_users(users, secret.clone(), env)?,
            (Some(_), None) => {
                return Err(Error::invalid(
                    "--users needs --cluster-secret, or anyone could call the workers directly",
                ));
            }
        };
        let cluster = Some((peering.clone(), address.to_owned()));
        Ok(Self { cluster, ..gate })
    }

    pub fn has_users(&self) -> bool {
        self.accounts.is_some()
    }

    fn is_from_member(&self, headers: &HeaderMap) -> bool {
        let cluster = self.cluster.as_ref();
        cluster.is_some_and(|(peering, address)| peering.is_from_member(address, headers))
    }

    async fn identify(
        &self,
        headers: &HeaderMap,
        host: Arc<str>,
    ) -> Result<(Identity, Option<SessionToken>)> {
        let header = headers.get_all(AUTHORIZATION).into_iter().next_back();
        let credentials = header.and_then(|it| it.to_str().ok()?.split_once(' '));
        let given = |wanted: &str| {
            let (scheme, value) = credentials?;
            scheme.eq_ignore_ascii_case(wanted).then(|| value.trim())
        };
        let presented = given("bearer").and_then(Presented::parse);
        let token = presented.as_ref().map(|it| it.token.clone());
        let Some(accounts) = &self.accounts else {
            return Ok((Identity::anonymous(&host), token));
        };

        let user = if let Some(presented) = presented {
            let owner = presented.owner(&accounts.users, &accounts.key, self.env.unix_millis());
            owner.ok_or("the session token is not valid, or no longer: connect again")
        } else if let Some(token) = given("bearer") {
            (accounts.users.with_token(token.as_bytes())).ok_or("the token is not valid")
        } else if let Some(login) = given("basic") {
            (accounts.log_in(login, &host).await?).ok_or("the user or password is wrong")
        } else {
            Err("this server needs credentials: give a user and password, or a token")
        };
        let user = user.map_err(|cause| {
            if header.is_some() {
                tracing::warn!(%host, "refused a call: {cause}");
            }
            match accounts.users.is_empty() {
                true => {
                    unauthenticated("this node has no users (--users), and serves only members")
                }
                false => unauthenticated(cause),
            }
        })?;
        let identity = Identity {
            user: Arc::clone(&user.name),
            host,
            right: user.right,
        };
        Ok((identity, token))
    }

    /// The `authorization` header with which `who` makes further calls in the token's session.
    pub fn authorization(&self, who: &Identity, token: &SessionToken) -> Option<HeaderValue> {
        let text = match &self.accounts {
            None => token.unsigned(),
            Some(accounts) => token.signed(&*accounts.users.named(&who.user)?, &accounts.key),
        };
        let mut header = HeaderValue::try_from(format!("Bearer {text}")).ok()?;
        header.set_sensitive(true);
        Some(header)
    }

    /// A worker's ticket, made good for this user alone.
    pub fn seal_ticket(&self, who: &Identity, ticket: &[u8]) -> String {
        let ticket = hex::encode(ticket);
        let parts = [TICKET_PURPOSE, &who.user, &ticket];
        let seal = self.accounts.as_ref().map(|it| it.key.sign(&parts));
        format!("{ticket}.{}", seal.unwrap_or_default())
    }

    pub fn unseal_ticket(&self, who: &Identity, sealed: &[u8]) -> Option<Vec<u8>> {
        let (ticket, seal) = str::from_utf8(sealed).ok()?.split_once('.')?;
        let parts = [TICKET_PURPOSE, &who.user, ticket];
        let is_theirs = (self.accounts.as_ref()).is_none_or(|it| it.key.has_signed(&parts, seal));
        hex::decode(ticket).ok().filter(|_| is_theirs)
    }
}

impl Accounts {
    /// A token also serves as its user's password, for clients that know only those.
    async fn log_in(&self, encoded: &str, host: &str) -> Result<Option<Arc<User>>> {
        // Go's drivers leave the padding out, and Java's keep it.
        let decoded = STANDARD_NO_PAD.decode(encoded.trim_end_matches('='));
        let login = decoded.ok().and_then(|it| String::from_utf8(it).ok());
        let Some((name, password)) = login.as_ref().and_then(|it| it.split_once(':')) else {
            return Ok(None);
        };
        let by_token = self.users.with_token(password.as_bytes());
        if let Some(user) = by_token.filter(|user| *user.name == *name) {
            return Ok(Some(user));
        }
        let user = self.users.named(name);
        let fits = self.passwords.fits(user.as_ref(), password, host).await?;
        Ok(user.filter(|_| fits))
    }
}

fn unauthenticated(message: &str) -> Error {
    Error::new(ErrorKind::Unauthenticated, message)
}

/// Lets through the health checks, and any other call with an [`Identity`] among its extensions.
/// Only a member's own call has none.
pub fn guard(routes: Router, gate: Arc<Gate>) -> Router {
    routes.layer(middleware::from_fn_with_state(gate, authenticate))
}

async fn authenticate(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    let path = head.uri.path();
    if matches!(path, "/healthz" | "/readyz") || path.starts_with(HEALTH_SERVICE) {
        return next.run(Request::from_parts(head, body)).await;
    }
    let peer = head.extensions.get::<PeerHost>();
    let mut host = peer.map(|it| Arc::clone(&it.0)).unwrap_or_default();
    let mut is_for_client = true;
    if gate.is_from_member(&head.headers) {
        head.extensions.insert(FromMember);
        match head.headers.get(CLIENT_HOST).map(HeaderValue::to_str) {
            Some(Ok(client)) => host = client.into(),
            _ => is_for_client = !gate.has_users(),
        }
    }
    if is_for_client {
        let (who, token) = match gate.identify(&head.headers, host).await {
            Ok(identified) => identified,
            Err(error) => return Protocol::of(&head.headers).failure(error),
        };
        tracing::debug!(user = %who.user, host = %who.host, path, "call");
        head.extensions.insert(who);
        token.map(|token| head.extensions.insert(token));
    }
    next.run(Request::from_parts(head, body)).await
}

pub fn identity_in(extensions: &http::Extensions) -> Result<Identity> {
    let identity = extensions.get().cloned();
    identity.ok_or_else(|| unauthenticated("the call names no user"))
}

/// A layer, inside [`guard`], for the services that nodes offer each other.
pub async fn members_only(request: Request, next: Next) -> Response {
    match request.extensions().get::<FromMember>() {
        Some(FromMember) => next.run(request).await,
        None => Protocol::of(request.headers()).failure(Error::permission_denied(
            "this is a worker, which only redeems tickets and serves its cluster's members: \
             connect to a coordinator",
        )),
    }
}
