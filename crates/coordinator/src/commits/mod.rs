//! Changing timelines: from a proposal to a decision, and from there to published files.
//!
//! A small commit takes two round trips:
//!
//! 1. Its record goes to the decision log, and at the same time its files go to the table. The
//!    record holds their bytes, so it is the commit point by itself. The table's state now has the
//!    commit, and the next write can build on it.
//! 2. Its completed file goes to the timeline, and then it is acknowledged.
//!
//! A large commit has stored its files before, and so takes three.

mod decide;
mod inline;
mod proposal;
mod publish;
mod rollback;

use std::sync::{Arc, OnceLock, Weak};

use grebe_base::Result;
use grebe_hudi::{CommitMetadata, InstantTime};
use tokio::sync::Semaphore;

pub(crate) use self::decide::Outcome;
pub use self::proposal::PositionChange;
pub(crate) use self::proposal::{Definition, Proposal, ReadyCommit, TimelineChange};
pub(crate) use self::publish::Publication;
use crate::catalog::Folder;
use crate::table::{Table, Tables};
use crate::term::Term;
use crate::times::Times;
use crate::turns::Turns;
use crate::workers::Workers;

pub(crate) struct Commits {
    term: Arc<Term>,
    workers: Arc<Workers>,
    tables: Arc<Tables>,
    times: Arc<Times>,
    listener: OnceLock<Weak<dyn CommitListener>>,
    inline_bytes: Arc<Semaphore>,
    /// By source.
    position_turns: Turns<String>,
}

/// Hears of each commit once it is decided.
pub(crate) trait CommitListener: Send + Sync {
    fn committed(self: Arc<Self>, table: &Arc<Table>, commit: &CommitMetadata);
}

impl Commits {
    pub fn new(workers: &Arc<Workers>, tables: &Arc<Tables>, times: &Arc<Times>) -> Arc<Self> {
        Arc::new(Self {
            term: Arc::clone(&workers.term),
            workers: Arc::clone(workers),
            tables: Arc::clone(tables),
            times: Arc::clone(times),
            listener: OnceLock::new(),
            inline_bytes: Arc::new(Semaphore::new(inline::MOST_BYTES)),
            position_turns: Turns::default(),
        })
    }

    pub fn set_listener(&self, listener: Weak<dyn CommitListener>) {
        self.listener.get_or_init(|| listener);
    }

    /// Decides and publishes, and gives the time of the change. Any error but `Unknown` means that
    /// nothing was decided.
    pub async fn commit(self: &Arc<Self>, proposal: Proposal) -> Result<InstantTime> {
        let Outcome { times, publication } = self.decide(vec![proposal], None).await?;
        publication.await.map(|()| times[0])
    }

    /// How a table's `hoodie.properties` names this warehouse.
    pub fn owner_name(&self, table: &Table) -> String {
        let Term {
            warehouse,
            warehouse_id,
            ..
        } = &*self.term;
        match table.entry().stored.folder {
            Folder::InWarehouse(_) => warehouse_id.to_string(),
            // A copy of the warehouse has the same id, and no copy of this table.
            Folder::Outside(_) => format!("{warehouse_id} at {warehouse}"),
        }
    }

    /// Lets workers drop what they have cached of slices that no reader needs any more.
    pub fn forget_retired(&self, table: &Table) {
        let retired = table.state.lock().past.take_retired();
        self.workers.forget_slices(table.id(), retired);
    }
}
