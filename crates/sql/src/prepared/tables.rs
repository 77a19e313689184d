//! The tables and views that a plan was made for, and the lock that each needs while it runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use grebe_base::{Error, Identity, Result, Right};
use grebe_coordinator::{LockMode, Privilege, TableEntry, TableName, ViewDefinition};
use grebe_hudi::InstantTime;

use crate::Engine;

/// Views that each read another twice would double a plan at each level.
const MAX_VIEWS: usize = 250;

#[derive(Default)]
pub(crate) struct Tables {
    tables: BTreeMap<TableName, (Arc<TableEntry>, Option<LockMode>)>,
    /// Once for each use, with whether it is temporary.
    views: Vec<(Arc<ViewDefinition>, bool)>,
    /// The plan depends on the clock, on grants, or on whether a table exists.
    pub is_for_one_run: bool,
    /// The times that tables are read as of.
    pub earlier_times: Vec<(TableName, InstantTime)>,
    /// What the user must have at each run.
    privileges: Vec<(Privilege, TableName)>,
    /// How often a view reads a table that the user may not.
    pub unseen: usize,
}

impl Tables {
    /// Comes before the table is looked up.
    pub async fn authorize(
        &mut self,
        engine: &Engine,
        who: &Identity,
        needed: Privilege,
        name: &TableName,
    ) -> Result<()> {
        self.privileges.push((needed, name.clone()));
        engine.coordinator.authorize(who, needed, name).await
    }

    /// For a table in a query. In a stored view, it is the view's `reader` who must have the right.
    pub async fn authorize_read(
        &mut self,
        engine: &Engine,
        who: &Identity,
        reader: Option<&Identity>,
        name: &TableName,
    ) -> Result<()> {
        let Some(reader) = reader else {
            return self.authorize(engine, who, Privilege::Select, name).await;
        };
        self.is_for_one_run |= who.right.min(reader.right) < Right::Read;
        self.unseen += usize::from(
            !engine
                .coordinator
                .allows(who, Privilege::Select, name)
                .await?,
        );
        engine
            .coordinator
            .authorize(reader, Privilege::Select, name)
            .await
    }

    /// A grant may have been revoked since the statement was planned.
    pub async fn authorize_again(&self, engine: &Engine, who: &Identity) -> Result<()> {
        for (needed, name) in &self.privileges {
            engine.coordinator.authorize(who, *needed, name).await?;
        }
        Ok(())
    }

    /// Looks a table up, once for the whole statement. A write adds its target first.
    pub async fn add(
        &mut self,
        engine: &Engine,
        name: &TableName,
        lock: Option<LockMode>,
    ) -> Result<Arc<TableEntry>> {
        if let Some((entry, held)) = self.tables.get_mut(name) {
            *held = held.or(lock);
            return Ok(Arc::clone(entry));
        }
        let entry = match engine.coordinator.table(name).await {
            Err(_) if engine.coordinator.view(name).await?.is_some() => {
                return Err(Error::invalid(format!(
                    "{name} is a view, which can only be queried"
                )));
            }
            found => found?,
        };
        self.tables.insert(name.clone(), (Arc::clone(&entry), lock));
        Ok(entry)
    }

    /// `None` if the name is not a view's.
    pub async fn add_view(
        &mut self,
        engine: &Engine,
        name: &TableName,
        temporary: Option<&Arc<ViewDefinition>>,
    ) -> Result<Option<Arc<ViewDefinition>>> {
        let view = match temporary {
            Some(view) => Some(Arc::clone(view)),
            None => engine.coordinator.view(name).await?,
        };
        self.views
            .extend(view.clone().map(|it| (it, temporary.is_some())));
        match self.views.len() > MAX_VIEWS {
            true => Err(Error::invalid(format!(
                "the statement is too complex: it reads views more than {MAX_VIEWS} times"
            ))),
            false => Ok(view),
        }
    }

    pub fn reads_view(&self, name: &TableName, is_temporary: bool) -> bool {
        let is_named = |view: &ViewDefinition| {
            view.name == *name
                || (is_temporary && view.name.table.eq_ignore_ascii_case(&name.table))
        };
        self.views
            .iter()
            .any(|(view, temporary)| *temporary == is_temporary && is_named(view))
    }

    /// For a statement that only says what it would write.
    pub fn only_read(&mut self) {
        self.tables
            .values_mut()
            .for_each(|(_, lock)| *lock = Some(LockMode::SharedRead));
    }

    pub async fn views_are_current(&self, engine: &Engine) -> bool {
        for (view, _) in self.views.iter().filter(|(_, is_temporary)| !is_temporary) {
            if !engine
                .coordinator
                .view(&view.name)
                .await
                .is_ok_and(|it| it.as_ref() == Some(view))
            {
                return false;
            }
        }
        true
    }

    /// A table that has been added, and whether the statement locks it before it runs.
    pub fn target(&self, name: &TableName) -> Result<(Arc<TableEntry>, bool)> {
        let found = self.tables.get(name);
        let (entry, lock) = found.ok_or_else(|| Error::internal(format!("{name} was left out")))?;
        Ok((Arc::clone(entry), lock.is_some()))
    }

    pub fn names(&self) -> impl Iterator<Item = &TableName> {
        self.tables.keys()
    }

    pub fn locked(&self) -> impl Iterator<Item = (&TableEntry, LockMode)> {
        let tables = self.tables.values();
        tables.filter_map(|(entry, lock)| Some((entry.as_ref(), (*lock)?)))
    }

    /// Whether the plan is still right for this table.
    pub fn agree_with(&self, present: &TableEntry) -> bool {
        (self.tables.get(&present.definition.name)).is_some_and(|(planned, _)| {
            let (planned, present) = (&planned.info, &present.info);
            planned.id == present.id
                && planned.schema == present.schema
                && planned.config == present.config
        })
    }

    /// A table that cannot be looked up is not, and planning again will say why.
    pub async fn are_current(&self, engine: &Engine) -> bool {
        for name in self.names() {
            if !(engine.coordinator.table(name).await).is_ok_and(|it| self.agree_with(&it)) {
                return false;
            }
        }
        self.views_are_current(engine).await
    }
}
