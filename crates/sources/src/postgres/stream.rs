//! Follows the slot, and commits whole transactions of PostgreSQL's.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use grebe_base::{Error, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::Halt;
use super::changes::Changes;
use super::connection::{Connection, Reader, Writer, malformed};
use super::pgoutput::{self, Cell, Event, Relation};
use super::plan::Plan;
use super::slot::{Lsn, Place, Upstream};
use crate::job::{Job, Owned};
use crate::progress::Lag;
use crate::sink::Sink;

/// Changes beyond this are staged, where they can spill.
const BUFFER_BYTES: usize = 16 << 20;
const CELL_BYTES: usize = size_of::<Cell>();
const ROW_BYTES: usize = 128;
const STATUS_PAUSE: Duration = Duration::from_secs(1);
const LOOK_PAUSE: Duration = Duration::from_secs(1);
/// A source that is further behind than this commits only this often, to catch up sooner.
const BACKLOG_TIME: Duration = Duration::from_secs(1);
/// PostgreSQL sends each row by itself, and waking for each would cost more than applying it.
const GATHER_TIME: Duration = Duration::from_millis(1);
const GATHER_BYTES: usize = 16 << 10;
/// How often a position alone is stored, so that idle tables do not hold the slot back.
const IDLE_PAUSE_ON_DISK: Duration = Duration::from_secs(3);
const IDLE_PAUSE_ON_OBJECT_STORAGE: Duration = Duration::from_secs(30);

/// How a relation's rows are read.
struct Mapping {
    table: usize,
    width: usize,
    /// `None` if its columns are not those that Grebe knows.
    places: Option<Vec<Option<usize>>>,
}

pub(super) struct Stream<'a> {
    job: &'a mut Job,
    plan: Plan,
    sink: Sink,
    relations: HashMap<u32, Mapping>,
    changes: BTreeMap<usize, Changes>,
    buffered_bytes: usize,
    /// All transactions before it are buffered, staged or committed.
    reached: Place,
    stored: watch::Sender<Lsn>,
    /// The snapshot of a copy that is staged. It commits once the other tables have got that far.
    copied_at: Option<Lsn>,
    in_transaction: bool,
    has_changes: bool,
    /// When the last transaction committed, in Unix milliseconds, if that was long ago.
    backlog_since: Option<i64>,
    last_commit: Instant,
    last_arrival: Instant,
    next_look: Instant,
    /// A table was described anew, so DDL may lie among the changes.
    must_look: bool,
}

impl<'a> Stream<'a> {
    pub fn new(
        job: &'a mut Job,
        plan: Plan,
        sink: Sink,
        from: Place,
        copied_at: Option<Lsn>,
    ) -> Self {
        let now = Instant::now();
        Self {
            job,
            plan,
            sink,
            relations: HashMap::new(),
            changes: BTreeMap::new(),
            buffered_bytes: 0,
            stored: watch::Sender::new(from.lsn),
            reached: from,
            copied_at,
            in_transaction: false,
            has_changes: false,
            backlog_since: None,
            last_commit: now,
            last_arrival: now,
            next_look: now + LOOK_PAUSE,
            must_look: false,
        }
    }

    pub async fn run(
        mut self,
        upstream: &Upstream,
        mut connection: Connection,
    ) -> Result<(), Halt> {
        let (name, from) = (&upstream.name, self.reached.lsn);
        upstream.free_slot(&mut self.plan.connection).await?;
        connection.start(&format!("START_REPLICATION SLOT {name} LOGICAL {from} (proto_version '1', publication_names '{name}')")).await?;
        while connection.reader.next().await?.0 != b'W' {}
        // PostgreSQL would skip a gap without a word, and only now can nobody else move the slot.
        upstream
            .check_slot(
                &mut self.plan.connection,
                &self.reached,
                &self.reached.system,
            )
            .await?;
        let _status = Owned(
            self.job
                .host
                .env
                .spawn(report(connection.writer, self.stored.subscribe())),
        );
        loop {
            while let Some((tag, body)) = connection.reader.buffered()? {
                match tag {
                    b'd' => {
                        self.buffered_bytes += body.len();
                        self.apply(pgoutput::decode(body)?).await?;
                    }
                    b'c' | b'C' => {
                        return Err(Error::unavailable("PostgreSQL has ended the stream").into());
                    }
                    _ => {}
                }
            }
            self.commit_if_due().await?;
            if Instant::now() >= self.next_look {
                self.look().await?;
            }
            self.wait(&mut connection.reader).await?;
        }
    }

    async fn wait(&mut self, reader: &mut Reader) -> Result<()> {
        let due = self
            .commit_time()
            .map_or(self.next_look, |it| it.min(self.next_look));
        tokio::select! {
            biased;
            bytes = reader.fill() => {
                self.last_arrival = Instant::now();
                if bytes? < GATHER_BYTES && self.backlog_since.is_some() {
                    sleep(GATHER_TIME).await;
                }
            }
            () = sleep_until(due) => {}
        }
        Ok(())
    }

    async fn apply(&mut self, event: Event) -> Result<(), Halt> {
        match event {
            Event::Begin { commit, age_millis } => {
                if let Some(snapshot) = self.copied_at.filter(|it| commit >= *it) {
                    self.reached.lsn = self.reached.lsn.max(snapshot);
                    self.commit().await?;
                }
                let time = self.job.host.env.unix_millis().saturating_sub(age_millis);
                self.in_transaction = true;
                self.backlog_since = (age_millis > BACKLOG_TIME.as_millis() as i64).then_some(time);
                self.job.progress.lock().fall_behind(time);
            }
            Event::Commit { end } => {
                (self.in_transaction, self.reached.lsn) = (false, end);
                self.commit_if_due().await?;
            }
            Event::Keepalive { end } if !self.in_transaction => {
                self.reached.lsn = self.reached.lsn.max(end);
                if !self.has_changes && self.copied_at.is_none() {
                    (self.backlog_since, self.buffered_bytes) = (None, 0);
                    self.job.progress.lock().flow(Lag::None);
                }
            }
            Event::Relation(relation) => self.describe(&relation),
            Event::Change { relation, old, new } => self.change(relation, old, new).await?,
            Event::Truncate(relations) => {
                if let Some(table) = relations
                    .iter()
                    .find_map(|it| self.mapping(*it))
                    .map(|it| it.table)
                {
                    return Err(self.doubt(table, "it was truncated").await);
                }
            }
            Event::Keepalive { .. } | Event::Other => {}
        }
        Ok(())
    }

    fn describe(&mut self, relation: &Relation) {
        // Partitions are described too, though their rows come as their table's.
        if let Some(table) = self
            .plan
            .tables
            .iter()
            .position(|it| it.found.layout.oid == relation.oid)
        {
            let places = self.plan.tables[table].places_in(relation);
            self.relations.insert(
                relation.oid,
                Mapping {
                    table,
                    width: relation.columns.len(),
                    places,
                },
            );
            self.must_look = true;
        }
    }

    /// `None` for a table that is not mirrored, or whose copy has these changes.
    fn mapping(&self, relation: u32) -> Option<&Mapping> {
        self.relations
            .get(&relation)
            .filter(|it| self.copied_at.is_none() || self.plan.tables[it.table].is_synced)
    }

    async fn change(
        &mut self,
        relation: u32,
        old: Option<Vec<Cell>>,
        new: Option<Vec<Cell>>,
    ) -> Result<(), Halt> {
        let Some(&Mapping {
            table,
            width,
            ref places,
        }) = self.mapping(relation)
        else {
            return Ok(());
        };
        let Some(places) = places else {
            return Err(self.doubt(table, "its changes have other columns").await);
        };
        let is_in_order = places.iter().copied().eq((0..width).map(Some));
        let arrange = |mut cells: Vec<Cell>| match cells.len() == width {
            false => Err(malformed(())),
            true if is_in_order => Ok(cells),
            true => Ok(places
                .iter()
                .map(|place| place.map_or(Cell::Null, |it| std::mem::take(&mut cells[it])))
                .collect()),
        };
        let (old, new) = (old.map(arrange).transpose()?, new.map(arrange).transpose()?);
        self.buffered_bytes +=
            (ROW_BYTES + places.len() * CELL_BYTES) * old.iter().chain(&new).count();
        self.changes
            .entry(table)
            .or_default()
            .add(&self.plan.tables[table], old, new);
        self.has_changes = true;
        if self.buffered_bytes >= BUFFER_BYTES {
            self.stage().await?;
        }
        Ok(())
    }

    /// The next plan deals with what the catalog shows. What it does not show needs a copy.
    async fn doubt(&mut self, table: usize, cause: &'static str) -> Halt {
        match self.plan.is_current().await {
            Ok(true) => self.plan.tables[table].stale(cause),
            Ok(false) => Halt::Changed,
            Err(error) => error.into(),
        }
    }

    async fn look(&mut self) -> Result<(), Halt> {
        let started = Instant::now();
        // DDL since a copy's snapshot does not concern the commit that ends there.
        if !self.plan.is_current().await? && self.copied_at.is_none() {
            return Err(Halt::Changed);
        }
        // Thousands of tables must not keep PostgreSQL busy.
        self.next_look = Instant::now() + LOOK_PAUSE.max(20 * started.elapsed());
        self.must_look &= self.copied_at.is_some();
        Ok(())
    }

    /// `None` while there is nothing to commit, or only part of a transaction.
    fn commit_time(&self) -> Option<Instant> {
        let interval = self.job.commit_interval;
        let idle_pause = if self.job.host.is_on_disk {
            IDLE_PAUSE_ON_DISK
        } else {
            IDLE_PAUSE_ON_OBJECT_STORAGE
        };
        match self.copied_at {
            _ if self.in_transaction => None,
            Some(snapshot) => (self.reached.lsn >= snapshot).then_some(self.last_commit),
            None if !self.has_changes => (self.reached.lsn > *self.stored.borrow())
                .then(|| self.last_commit + idle_pause.max(interval)),
            None if self.backlog_since.is_some() => Some(
                (self.last_arrival + interval)
                    .min(self.last_commit + BACKLOG_TIME)
                    .max(self.last_commit + interval),
            ),
            None => Some(self.last_commit + interval),
        }
    }

    async fn commit_if_due(&mut self) -> Result<(), Halt> {
        match self.commit_time() {
            Some(due) if due <= Instant::now() => self.commit().await,
            _ => Ok(()),
        }
    }

    async fn stage(&mut self) -> Result<(), Halt> {
        self.buffered_bytes = 0;
        for (table, changes) in std::mem::take(&mut self.changes) {
            changes
                .write(&self.plan.tables[table], &mut self.sink)
                .await?;
        }
        self.last_arrival = Instant::now();
        Ok(())
    }

    async fn commit(&mut self) -> Result<(), Halt> {
        if self.must_look {
            self.look().await?;
        }
        self.stage().await?;
        self.job.host.env.fault_point("source.staged");
        self.sink.commit(&self.reached).await?;
        self.job.host.env.fault_point("source.committed");
        self.stored.send_replace(self.reached.lsn);
        // A crash before this only costs another copy.
        if self.copied_at.take().is_some() {
            let is_mirrored =
                |name: &String| self.plan.tables.iter().any(|it| it.upstream == *name);
            self.job
                .update(|source| {
                    source
                        .tables
                        .iter_mut()
                        .for_each(|(name, it)| it.is_synced = is_mirrored(name))
                })
                .await?;
        }
        self.job
            .progress
            .lock()
            .flow(self.backlog_since.map_or(Lag::None, Lag::Since));
        (self.has_changes, self.last_commit) = (false, Instant::now());
        Ok(())
    }
}

/// A task of its own, since PostgreSQL ends a stream that is silent during a long commit.
async fn report(mut writer: Writer, stored: watch::Receiver<Lsn>) -> Result<()> {
    loop {
        let lsn = *stored.borrow();
        writer
            .send(|out| {
                pgoutput::encode_status(lsn, out);
                Ok(())
            })
            .await?;
        sleep(STATUS_PAUSE).await;
    }
}
