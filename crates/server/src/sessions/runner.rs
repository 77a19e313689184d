//! The way by which a session's statements run: in the transaction that they name, and never
//! past the loss of one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use arrow::array::RecordBatch;
use bytes::Bytes;
use grebe_base::{Env, Error, Result};
use grebe_sql::{Control, Output, Prepared};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, RwLock};

use super::loss::{Held, Loss, Step};
use super::markers::{Markers, Subject};
use super::session_ended;

/// One set of values for each row.
#[derive(Default)]
pub struct Parameters {
    pub batches: Vec<RecordBatch>,
    /// Their share of the memory that all bound values may take.
    pub room: Vec<OwnedSemaphorePermit>,
}

/// A statement with all that it runs with.
#[derive(Clone)]
pub struct Job {
    pub statement: Prepared,
    pub parameters: Arc<Parameters>,
    /// Flight SQL's id. Without one, the statement joins whatever transaction is open.
    pub transaction: Option<Bytes>,
}

impl Job {
    pub fn new(statement: Prepared) -> Self {
        Self {
            statement,
            parameters: Arc::default(),
            transaction: None,
        }
    }

    /// Whether it computes so little that a change of threads would cost more.
    pub fn is_light(&self) -> bool {
        let rows = self.parameters.batches.iter().map(RecordBatch::num_rows);
        self.statement.is_light(rows.sum())
    }
}

pub struct Runner {
    sql: Arc<grebe_sql::Session>,
    /// The id of the open transaction, if Flight SQL began it.
    transaction: Mutex<Option<Bytes>>,
    /// Shared by statements that name a transaction, so that it cannot end between the check of
    /// its id and their start.
    in_transaction: RwLock<()>,
    loss: Mutex<Loss>,
    /// From `BeginTransaction` until an `EndTransaction` succeeds.
    is_manual: AtomicBool,
    is_named: AtomicBool,
    has_ended: AtomicBool,
    subject: Subject,
    marking: tokio::sync::Mutex<()>,
    markers: Arc<Markers>,
    env: Env,
}

impl Runner {
    pub(super) fn new(
        sql: Arc<grebe_sql::Session>,
        subject: Subject,
        markers: Arc<Markers>,
        env: Env,
    ) -> Arc<Self> {
        Arc::new(Self {
            sql,
            transaction: Mutex::default(),
            in_transaction: RwLock::default(),
            loss: Mutex::new(markers.inherit(&subject)),
            is_manual: AtomicBool::new(false),
            is_named: AtomicBool::new(false),
            has_ended: AtomicBool::new(false),
            subject,
            marking: tokio::sync::Mutex::default(),
            markers,
            env,
        })
    }

    pub async fn execute(&self, job: &Job) -> Result<Output> {
        let run = (self.sql).execute_with(&job.statement, &job.parameters.batches);
        let transaction = job.transaction.as_ref();
        match job.statement.control() {
            Some(control) => self.control(control, transaction, run).await,
            None if job.statement.is_query() => self.read(transaction, run).await,
            None => self.within(Step::Write, transaction, run).await,
        }
    }

    pub async fn read<T>(
        &self,
        id: Option<&Bytes>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.within(Step::Read, id, work).await
    }

    /// ADBC sends an ingest with no id, also when its transaction is lost or failed to commit.
    pub async fn ingest<T>(
        &self,
        id: Option<&Bytes>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let id = self.implied_transaction(id.cloned().or_else(|| self.transaction()))?;
        self.within(Step::Write, id.as_ref(), work).await
    }

    /// Passes on the transaction that a call is taken to be in. With none, a client that believes
    /// that it has one would commit by mistake.
    pub fn implied_transaction(&self, id: Option<Bytes>) -> Result<Option<Bytes>> {
        match id.is_none() && self.is_manual() && self.sql.transaction().is_none() {
            true => Err(transaction_gone()),
            false => Ok(id),
        }
    }

    async fn within<T>(
        &self,
        step: Step,
        id: Option<&Bytes>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let _stays_open = match id {
            Some(_) => Some(self.in_transaction.read().await),
            None => None,
        };
        self.admit(step, id)?;
        work.await
    }

    async fn control<T>(
        &self,
        control: Control,
        id: Option<&Bytes>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let ends_transaction = matches!(control, Control::Commit | Control::Rollback);
        let _alone = match ends_transaction {
            true => Some(self.in_transaction.write().await),
            false => None,
        };
        let run = async {
            self.admit(Step::Control(control), id)?;
            // First, so that nothing is held if storage fails.
            let (transaction, locks) = (control == Control::Begin, control == Control::Lock);
            self.mark(Held { transaction, locks }).await?;
            let outcome = work.await;
            // A driver that began the transaction goes on using its id, whatever its SQL said.
            if self.transaction().is_some() && self.sql.transaction().is_none() {
                self.sql.begin().await?;
            }
            outcome
        };
        let outcome = run.await;
        match self.mark(Held::default()).await {
            Err(error) if matches!(control, Control::Begin | Control::Lock) => {
                outcome.and(Err(error))
            }
            _ => outcome,
        }
    }

    fn admit(&self, step: Step, id: Option<&Bytes>) -> Result<()> {
        if self.has_ended() {
            return Err(session_ended());
        }
        self.check_transaction(id)?;
        self.loss.lock().admit(step)
    }

    pub fn transaction(&self) -> Option<Bytes> {
        self.transaction.lock().clone()
    }

    pub fn check_transaction(&self, id: Option<&Bytes>) -> Result<()> {
        if id.is_none() || (id == self.transaction().as_ref() && self.sql.transaction().is_some()) {
            return Ok(());
        }
        Err(transaction_gone())
    }

    /// Flight SQL's `BeginTransaction`.
    pub async fn begin(&self) -> Result<Bytes> {
        let _alone = self.in_transaction.write().await;
        let admitted = self.admit(Step::Control(Control::Begin), None);
        self.mark(Held::default()).await?;
        admitted?;
        self.sql.begin().await?;
        let id = Bytes::copy_from_slice(&self.env.random_bytes());
        *self.transaction.lock() = Some(id.clone());
        self.note_manual();
        Ok(id)
    }

    /// Flight SQL's `EndTransaction`. To roll back what is gone succeeds, as drivers begin the
    /// next transaction only then.
    pub async fn end(&self, id: &Bytes, commit: bool) -> Result<()> {
        let _alone = self.in_transaction.write().await;
        let control = if commit {
            Control::Commit
        } else {
            Control::Rollback
        };
        let admitted = self.admit(Step::Control(control), commit.then_some(id));
        let is_open = self.transaction.lock().take_if(|open| open == id).is_some();
        let outcome = match admitted {
            Ok(()) if commit => self.sql.commit().await,
            other => {
                if is_open {
                    self.sql.rollback();
                }
                other
            }
        };
        if outcome.is_ok() && self.transaction().is_none() {
            self.is_manual.store(false, SeqCst);
        }
        drop(self.mark(Held::default()).await);
        outcome
    }

    /// Brings the session's marker in line with what it holds, and is `about_to`.
    async fn mark(&self, about_to: Held) -> Result<()> {
        let _alone = self.marking.lock().await;
        let held = Held {
            transaction: self.sql.transaction().is_some() && self.transaction().is_none(),
            locks: self.sql.holds_locks(),
        };
        let held = held.or(about_to).or(self.loss.lock().outstanding());
        // After the end nothing is held, and the marker must go on saying what was.
        if self.has_ended() {
            return Ok(());
        }
        let is_named = self.is_named.load(SeqCst);
        self.markers.set(&self.subject, held, is_named).await
    }

    pub(super) fn holds_nothing(&self) -> bool {
        self.sql.transaction().is_none() && !self.sql.holds_locks()
    }

    pub(super) fn is_manual(&self) -> bool {
        self.is_manual.load(SeqCst)
    }

    pub(super) fn note_manual(&self) {
        self.is_manual.store(true, SeqCst);
    }

    /// A client that names its session would have named a lost one.
    pub(super) fn note_named(&self) {
        self.is_named.store(true, SeqCst);
        let mut loss = self.loss.lock();
        if matches!(*loss, Loss::Suspected { .. }) {
            *loss = Loss::None;
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.load(SeqCst)
    }

    pub(super) fn abandon(&self) {
        if !self.has_ended.swap(true, SeqCst) {
            self.sql.close();
            self.markers.leave_behind(&self.subject);
        }
    }

    pub(super) async fn close(&self) {
        self.abandon();
        let _alone = self.marking.lock().await;
        drop(self.markers.set(&self.subject, Held::default(), true).await);
    }
}

fn transaction_gone() -> Error {
    Error::aborted(
        "the transaction is gone: it has ended, is another session's, or was lost with its \
         connection, server or leader. Roll back, or connect again",
    )
}
