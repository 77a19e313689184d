//! A session as one of its statements sees it.

use std::sync::Arc;

use grebe_base::{Error, Identity, Result};
use grebe_coordinator::{Activity, Caller, ClientSession, Write, WriteMode, WriteTarget};
use tokio::sync::MutexGuard;

use super::Session;
use crate::Engine;

pub(crate) struct Context<'a> {
    pub engine: &'a Engine,
    pub who: &'a Identity,
    pub client: &'a ClientSession,
    pub caller: Caller,
    /// The one that was open when the statement arrived.
    pub transaction: Option<u64>,
    /// Keeps the session from counting as idle. A result holds it until it is fetched.
    pub activity: Arc<Activity>,
    _turn: Option<MutexGuard<'a, ()>>,
}

impl Session {
    /// Fails if the session has lost its locks or its transaction.
    pub(super) async fn enter(&self) -> Result<Context<'_>> {
        let transaction = self.client.transaction();
        let turn = match transaction {
            Some(_) => Some(self.turn.lock().await),
            None => None,
        };
        Ok(Context {
            engine: &self.engine,
            who: &self.who,
            client: &self.client,
            caller: self.caller(),
            transaction,
            activity: Arc::new(self.client.enter().await?),
            _turn: turn,
        })
    }
}

impl Context<'_> {
    pub async fn begin_write(&self, target: WriteTarget<'_>, mode: WriteMode) -> Result<Write> {
        let write = self.client.begin_write(target, mode).await?;
        // Or a write that was meant for a transaction could commit by itself.
        if self.client.transaction() != self.transaction {
            return Err(Error::aborted(
                "the session began or ended a transaction while this statement ran; nothing was written",
            ));
        }
        Ok(write)
    }
}
