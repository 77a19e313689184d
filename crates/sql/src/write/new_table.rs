//! Takes back a table that was created for a write, if that write fails or is abandoned.
//!
//! The table has been visible meanwhile, so it stays if another client has begun to use it. If that
//! client is an ingest that would have created it too, the table goes when the last of them fails.

use std::collections::HashMap;
use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_coordinator::{Caller, TableEntry, TableName};
use parking_lot::Mutex;

use crate::Engine;

/// The running writes that may create a table, by its name.
#[derive(Default)]
pub(crate) struct Creators(Mutex<HashMap<TableName, Group>>);

#[derive(Default)]
struct Group {
    running: usize,
    begun: u64,
    /// The table that one of them has made, unless one of them has succeeded.
    created: Option<Arc<TableEntry>>,
}

/// One write's place among the [`Creators`].
pub(super) struct NewTable(Option<Creator>);

struct Creator {
    engine: Engine,
    caller: Caller,
    name: TableName,
}

impl NewTable {
    pub fn expect(engine: &Engine, caller: Caller, name: &TableName) -> Self {
        let (engine, name) = (engine.clone(), name.clone());
        let creator = Creator {
            engine,
            caller,
            name,
        };
        creator
            .in_group(|group| (group.running, group.begun) = (group.running + 1, group.begun + 1));
        Self(Some(creator))
    }

    pub fn created(&self, table: &Arc<TableEntry>) {
        if let Some(creator) = &self.0 {
            creator.in_group(|group| group.created = Some(Arc::clone(table)));
        }
    }

    pub async fn settle<T>(mut self, written: Result<T>) -> Result<T> {
        let Some(creator) = self.0.take() else {
            return written;
        };
        let Err(error) = &written else {
            creator.in_group(|group| group.created = None);
            return creator.leave().await.and(written);
        };
        match creator.engine.env.clone().spawn(creator.leave()).await {
            Ok(()) => written,
            Err(cause) => Err(Error::new(
                error.kind(),
                format!("{error}; the new table remains: {cause}"),
            )),
        }
    }
}

impl Drop for NewTable {
    fn drop(&mut self) {
        if let Some(creator) = self.0.take() {
            drop(creator.engine.env.clone().spawn(creator.leave()));
        }
    }
}

impl Creator {
    fn in_group<T>(&self, work: impl FnOnce(&mut Group) -> T) -> T {
        work(
            self.engine
                .creators
                .0
                .lock()
                .entry(self.name.clone())
                .or_default(),
        )
    }

    async fn leave(self) -> Result<()> {
        let (mut outcome, mut tried_after) = (Ok(()), None);
        while let Some(table) = self.to_drop(&mut tried_after) {
            outcome = self
                .engine
                .coordinator
                .drop_if_unused(&self.caller, table)
                .await;
        }
        outcome
    }

    /// Leaves the group, unless it is the last and has a table to drop. A write that came and went
    /// during a try may have made that try give up, and so calls for another.
    fn to_drop(&self, tried_after: &mut Option<u64>) -> Option<Arc<TableEntry>> {
        let mut groups = self.engine.creators.0.lock();
        let group = groups.get_mut(&self.name)?;
        if group.running > 1 {
            group.running -= 1;
        } else if group.created.is_some() && tried_after.replace(group.begun) != Some(group.begun) {
            return group.created.clone();
        } else {
            groups.remove(&self.name);
        }
        None
    }
}
