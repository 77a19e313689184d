//! The coordinator's side of a connection: the locks and the transaction that outlast a statement.
//!
//! Both can be lost: to idleness, a change of leader or ABORT TRANSACTIONS. The session then
//! refuses statements until its client has shown that it knows.

mod registry;

use std::collections::BTreeMap;
use std::sync::Arc;

use grebe_base::{Error, Identity, Result};
use grebe_hudi::Instant;
use parking_lot::Mutex;

pub(crate) use self::registry::Sessions;
pub use self::registry::{LockEntry, TransactionEntry};
use crate::commits::PositionChange;
use crate::locks::{Caller, Held, LockMode, LockRequest, Locks};
use crate::names::TableName;
use crate::open_write::{Write, WriteTarget};
use crate::partitions::{PartitionValues, path_of};
use crate::snapshot::Snapshot;
use crate::table::TableEntry;
use crate::transaction::{Mark, Transaction};
use crate::write::WriteMode;

const MAX_EXPLICIT_LOCKS: usize = 1024;

/// Dropping it frees its locks and rolls its transaction back.
pub struct ClientSession {
    sessions: Arc<Sessions>,
    shared: Arc<Shared>,
}

struct Shared {
    id: u64,
    who: Identity,
    state: Mutex<State>,
}

struct State {
    /// By table and partition path.
    locks: BTreeMap<(TableName, Option<String>), Locks>,
    /// Why the locks are gone, until the client has been through UNLOCK, LOCK or ROLLBACK.
    locks_lost: Option<String>,
    /// Until then a ROLLBACK, which a client may send for any reason, does not end the refusals.
    is_told_of_locks: bool,
    transaction: Option<Arc<Transaction>>,
    statements_running: usize,
    last_active: tokio::time::Instant,
    is_closed: bool,
}

impl State {
    fn lose_locks(&mut self, reason: &str) {
        if !self.locks.is_empty() {
            self.locks.clear();
            (self.locks_lost, self.is_told_of_locks) = (Some(reason.to_owned()), false);
        }
    }

    fn lose_unless_in(&mut self, epoch: Option<u64>) {
        if self.locks.values().any(|locks| locks.epoch != epoch) {
            self.lose_locks("the leader changed");
        }
        (self.transaction.iter()).for_each(|it| it.lose_unless_in(epoch));
    }

    fn check_transaction(&self) -> Result<()> {
        if self.is_closed {
            return Err(Error::aborted("the session has ended"));
        }
        self.transaction
            .iter()
            .try_for_each(|it| it.check_not_lost())
    }

    fn check_nothing_lost(&mut self) -> Result<()> {
        self.check_transaction()?;
        self.is_told_of_locks = true;
        match &self.locks_lost {
            Some(reason) => Err(Error::aborted(format!(
                "the session's locks are gone, because {reason}: run UNLOCK TABLE or ROLLBACK to go on without them, or LOCK TABLE again"
            ))),
            None => Ok(()),
        }
    }
}

/// A session is not idle while this lives.
pub struct Activity(Arc<Shared>);

impl Activity {
    fn of(session: &Arc<Shared>) -> Self {
        session.state.lock().statements_running += 1;
        Self(Arc::clone(session))
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.statements_running -= 1;
        state.last_active = tokio::time::Instant::now();
    }
}

impl Drop for ClientSession {
    fn drop(&mut self) {
        self.close();
        self.sessions.forget(self.id());
    }
}

impl ClientSession {
    pub fn id(&self) -> u64 {
        self.shared.id
    }

    /// Hold the result while a statement runs and its rows are fetched.
    pub async fn enter(&self) -> Result<Activity> {
        let activity = Activity::of(&self.shared);
        self.proceed().await.map(|_| activity)
    }

    /// Fails if anything was lost, and otherwise gives the transaction, with its snapshot taken.
    async fn proceed(&self) -> Result<Option<Arc<Transaction>>> {
        let has_state = self.holds_locks() || self.transaction().is_some();
        self.shared.state.lock().check_nothing_lost()?;
        if !has_state {
            return Ok(None);
        }
        let leader = self.sessions.leader().await?;
        let mut state = self.shared.state.lock();
        state.lose_unless_in(Some(leader.term.epoch()));
        state.check_nothing_lost()?;
        state
            .transaction
            .iter()
            .try_for_each(|it| it.proceed(&leader.transactions))?;
        Ok(state.transaction.clone())
    }

    /// For a client that is gone, though statements may still refer to its session.
    pub fn close(&self) {
        let mut state = self.shared.state.lock();
        state.is_closed = true;
        state.locks.clear();
        (state.transaction.iter()).for_each(|it| it.lose("its session ended"));
        drop(state);
        self.stop_waiting();
    }

    /// The statements that wait for locks fail.
    pub fn stop_waiting(&self) {
        self.sessions.locks.stop_waiting(self.id());
    }

    /// Takes the place of the session's earlier lock on that table or partition.
    pub async fn lock(
        &self,
        caller: &Caller,
        name: &TableName,
        partition: &PartitionValues,
        exclusive: bool,
    ) -> Result<()> {
        let _activity = Activity::of(&self.shared);
        let (table, partition) = self.lockable(name, partition).await?;
        if self.shared.state.lock().locks.len() >= MAX_EXPLICIT_LOCKS {
            return Err(Error::exhausted(format!(
                "a session may hold {MAX_EXPLICIT_LOCKS} explicit locks"
            )));
        }
        let request = LockRequest {
            table: table.clone(),
            partition: partition.clone(),
            mode: if exclusive {
                LockMode::Exclusive
            } else {
                LockMode::Shared
            },
        };
        let locks = self
            .sessions
            .lock(caller, vec![request], Held::BySession)
            .await?;
        // It may have been dropped while this waited.
        self.sessions.leader().await?.directory.table(name)?;
        let mut state = self.shared.state.lock();
        if state.is_closed {
            return state.check_nothing_lost();
        }
        state.lose_unless_in(locks.epoch);
        state.locks_lost = None;
        state.locks.insert((table, partition), locks);
        Ok(())
    }

    /// With no partition, it frees all of the session's locks on the table.
    pub async fn unlock(&self, name: &TableName, partition: &PartitionValues) -> Result<()> {
        let _activity = Activity::of(&self.shared);
        let path = match partition {
            [] => None,
            _ => self.lockable(name, partition).await?.1,
        };
        let epoch = self.sessions.leader().await?.term.epoch();
        let mut state = self.shared.state.lock();
        state.lose_unless_in(Some(epoch));
        if let Some(reason) = state.locks_lost.take() {
            return Err(Error::aborted(format!(
                "the session's locks were gone already, because {reason}"
            )));
        }
        let held = state.locks.len();
        state
            .locks
            .retain(|(table, locked), _| table != name || (path.is_some() && *locked != path));
        if state.locks.len() == held {
            let place = path
                .map(|path| format!("partition {path:?} of "))
                .unwrap_or_default();
            return Err(Error::invalid(format!(
                "this session holds no lock on {place}table {name}"
            )));
        }
        Ok(())
    }

    async fn lockable(
        &self,
        name: &TableName,
        partition: &PartitionValues,
    ) -> Result<(TableName, Option<String>)> {
        let table = self.sessions.leader().await?.directory.table(name)?.entry();
        let path = (!partition.is_empty()).then(|| path_of(&table.info, partition));
        Ok((table.definition.name.clone(), path.transpose()?))
    }

    /// Also true of locks that are lost, until the client knows.
    pub fn holds_locks(&self) -> bool {
        let state = self.shared.state.lock();
        !state.locks.is_empty() || state.locks_lost.is_some()
    }

    pub async fn begin(&self) -> Result<u64> {
        let _activity = Activity::of(&self.shared);
        let leader = self.sessions.leader().await?;
        let mut state = self.shared.state.lock();
        state.lose_unless_in(Some(leader.term.epoch()));
        // Drivers begin one unasked, so lost locks are left for the next statement to report.
        state.check_transaction()?;
        if let Some(open) = &state.transaction {
            return Err(Error::invalid(format!(
                "transaction {} is still open: end it with COMMIT or ROLLBACK first",
                open.id
            )));
        }
        let id = self.sessions.next_transaction(leader.term.epoch());
        state.transaction = Some(Transaction::new(id, leader.term.env.unix_millis()));
        Ok(id)
    }

    /// Also of one that is lost.
    pub fn transaction(&self) -> Option<u64> {
        self.open_transaction().map(|it| it.id)
    }

    fn open_transaction(&self) -> Option<Arc<Transaction>> {
        self.shared.state.lock().transaction.clone()
    }

    /// Ends the transaction, whatever the outcome.
    pub async fn commit(&self, caller: &Caller) -> Result<()> {
        self.lock_and_finish(caller, None).await
    }

    /// As [`Self::commit`], with a source's position in the same decision as the rows.
    pub async fn commit_at(&self, caller: &Caller, position: PositionChange) -> Result<()> {
        // A transaction that has run no statement must still decide.
        if let Err(cause) = self.proceed().await {
            self.rollback();
            return Err(cause);
        }
        self.lock_and_finish(caller, Some(position)).await
    }

    async fn lock_and_finish(
        &self,
        caller: &Caller,
        position: Option<PositionChange>,
    ) -> Result<()> {
        let _activity = Activity::of(&self.shared);
        let requests = self.open_transaction().map(|it| it.lock_requests());
        let locks = self
            .sessions
            .lock(caller, requests.unwrap_or_default(), Held::ByStatement)
            .await;
        self.finish(locks, position).await.map(drop)
    }

    /// For a caller that took EXCL_WRITE before the snapshot. Gives each table's instant.
    pub async fn commit_under(&self, locks: Locks) -> Result<Vec<(TableName, Instant)>> {
        self.finish(Ok(locks), None).await
    }

    async fn finish(
        &self,
        locks: Result<Locks>,
        position: Option<PositionChange>,
    ) -> Result<Vec<(TableName, Instant)>> {
        let transaction = {
            let mut state = self.shared.state.lock();
            if let Ok(locks) = &locks {
                state.lose_unless_in(locks.epoch);
            }
            let transaction = state.transaction.take();
            if let Some((transaction, reason)) = transaction.as_ref().zip(state.locks_lost.as_ref())
            {
                transaction.lose(&format!("its session's locks were lost when {reason}"));
            }
            transaction.ok_or_else(|| Error::invalid("no transaction is open"))?
        };
        let Some(work) = transaction.take_work()? else {
            return Ok(Vec::new());
        };
        let rolled_back = format!("transaction {} is rolled back", transaction.id);
        work.commit(locks.map_err(|error| error.context(rolled_back))?, position)
            .await
    }

    /// Says whether there was a transaction.
    pub fn rollback(&self) -> bool {
        let mut state = self.shared.state.lock();
        state.last_active = tokio::time::Instant::now();
        if state.is_told_of_locks {
            state.locks_lost = None;
        }
        let transaction = state.transaction.take();
        transaction
            .map(|it| it.lose("it was rolled back"))
            .is_some()
    }

    pub fn mark(&self) -> Mark {
        Mark::of(self.open_transaction().as_deref())
    }

    /// Takes back the transaction's writes since `mark`.
    pub fn undo_to(&self, mark: Mark) {
        if let Some(transaction) = self.open_transaction() {
            transaction.undo_to(mark);
        }
    }

    /// One snapshot over these tables: the present, or the transaction's with its own writes.
    pub async fn snapshots(&self, names: &[TableName]) -> Result<Vec<Snapshot>> {
        let transaction = self.proceed().await?;
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let leader = self.sessions.leader().await?;
        let Some(transaction) = transaction else {
            return leader.snapshots(names).await;
        };
        let mut snapshots = Vec::new();
        for table in leader.open_all(names).await? {
            snapshots.push(transaction.snapshot(&table).await?);
        }
        Ok(snapshots)
    }

    /// With the definition that the transaction replaces it by, if it does.
    pub async fn table(&self, name: &TableName) -> Result<Arc<TableEntry>> {
        if let Some(transaction) = self.open_transaction()
            && let Some(write) =
                transaction.replacing(&*self.sessions.leader().await?.directory.table(name)?)
        {
            return Ok(Arc::clone(&write.entry));
        }
        self.sessions.leader().await?.table(name).await
    }

    /// In a transaction, committing the write only adds it to that.
    pub async fn begin_write(&self, target: WriteTarget<'_>, mode: WriteMode) -> Result<Write> {
        self.sessions
            .leader()
            .await?
            .term
            .catalog()
            .check_not_mirrored(target.name())?;
        self.begin_mirror_write(target, mode).await
    }

    /// For the source that mirrors the table.
    pub async fn begin_mirror_write(
        &self,
        target: WriteTarget<'_>,
        mode: WriteMode,
    ) -> Result<Write> {
        let transaction = self.proceed().await?;
        let leader = self.sessions.supervisor.leader_with_room().await?;
        let write = Write::begin(
            leader,
            self.sessions.locks.clone(),
            transaction,
            target,
            mode,
        )
        .await?;
        Ok(write.by(&self.shared.who))
    }

    /// DDL and table services take effect at once, which a transaction's staged rows would not survive.
    pub fn check_unwritten(&self, name: &TableName) -> Result<()> {
        match self.open_transaction().filter(|it| it.has_written(name)) {
            Some(transaction) => Err(Error::invalid(format!(
                "transaction {} has written to table {name}, so this must wait for its COMMIT or ROLLBACK",
                transaction.id
            ))),
            None => Ok(()),
        }
    }
}
