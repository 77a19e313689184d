//! A disk in memory that loses what a real one may lose, and fails when told to.

mod process;
mod tree;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use grebe_base::Env;
use parking_lot::Mutex;
use process::Process;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tree::{NodeId, Tree};

use crate::Stores;
use crate::disk::Sharing;
use crate::local::LocalStores;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Every process dies, and all unsynced content and names are lost.
    PowerLoss,
    /// Every process dies. The seed picks which unsynced names, and how much unsynced content,
    /// had reached the disk anyway.
    PartialPowerLoss,
    /// Every process dies. What they did not sync stays visible, and stays unsynced.
    Kill,
    /// One operation fails and has no effect.
    Error,
    /// One operation takes effect, yet reports a failure.
    ErrorAfterEffect,
    /// Operations that need space fail until [`SimulatedDisk::repair`].
    Full,
    /// All mutating operations fail until [`SimulatedDisk::repair`].
    Outage,
}

/// Totals since the disk was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Calls that change or sync something: the steps that [`SimulatedDisk::inject`] counts.
    pub mutations: u64,
    pub file_syncs: u64,
    pub folder_syncs: u64,
    pub listings: u64,
    pub reads: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
}

/// Clones share one disk.
#[derive(Clone, Debug)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

impl SimulatedDisk {
    pub fn new(seed: u64) -> Self {
        Self::holding(Tree::default(), seed)
    }

    /// A separate disk with the same files, synced or not, and no processes or faults.
    pub fn fork(&self, seed: u64) -> Self {
        Self::holding(self.0.lock().tree.clone(), seed)
    }

    fn holding(tree: Tree, seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            tree,
            random: StdRng::seed_from_u64(seed),
            crashes: 0,
            locked: BTreeMap::new(),
            planned: None,
            failing_read: None,
            active: None,
            capacity: None,
            counters: Counters::default(),
        })))
    }

    /// The stores of a new process. They fail for good at the next crash.
    pub fn stores(&self, env: &Env) -> Arc<dyn Stores> {
        Arc::new(LocalStores::new(Process::start(self.0.clone()), env))
    }

    /// Makes `fault` happen now. The two kinds of error hit the next mutation.
    pub fn strike(&self, fault: Fault) {
        self.0.lock().strike(fault);
    }

    /// Lets `mutations` more succeed, and strikes just before the next one.
    pub fn inject(&self, mutations: u64, fault: Fault) {
        let mut state = self.0.lock();
        state.planned = Some((state.counters.mutations + mutations, fault));
    }

    /// Lets `reads` more succeed, and fails the next one.
    pub fn inject_read_error(&self, reads: u64) {
        let mut state = self.0.lock();
        state.failing_read = Some(state.counters.reads + reads);
    }

    /// Whether an injected fault has yet to strike.
    pub fn is_armed(&self) -> bool {
        let state = self.0.lock();
        state.planned.is_some() || state.failing_read.is_some()
    }

    /// Ends a lasting fault, and calls off any that has yet to strike.
    pub fn repair(&self) {
        let mut state = self.0.lock();
        (state.planned, state.failing_read, state.active) = (None, None, None);
    }

    /// From now on the files can grow by `bytes` in all, and by what is deleted.
    pub fn leave_room(&self, bytes: u64) {
        let mut state = self.0.lock();
        state.capacity = Some(state.tree.used_bytes() + bytes);
    }

    pub fn counters(&self) -> Counters {
        self.0.lock().counters
    }
}

#[derive(Debug)]
struct State {
    tree: Tree,
    random: StdRng,
    crashes: u64,
    locked: BTreeMap<NodeId, Vec<Sharing>>,
    planned: Option<(u64, Fault)>,
    failing_read: Option<u64>,
    active: Option<Fault>,
    capacity: Option<u64>,
    counters: Counters,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Space {
    Needed,
    NotNeeded,
}

impl State {
    fn strike(&mut self, fault: Fault) {
        match fault {
            Fault::PowerLoss => self.tree.lose_unsynced(None),
            Fault::PartialPowerLoss => self.tree.lose_unsynced(Some(&mut self.random)),
            Fault::Kill => {}
            Fault::Error | Fault::ErrorAfterEffect | Fault::Full | Fault::Outage => {
                self.active = Some(fault);
                return;
            }
        }
        self.crashes += 1;
        self.locked.clear();
    }

    fn mutate<T>(
        &mut self,
        space: Space,
        change: impl FnOnce(&mut Self) -> io::Result<T>,
    ) -> io::Result<T> {
        let (step, crashes) = (self.counters.mutations, self.crashes);
        self.counters.mutations += 1;
        if let Some((_, fault)) = self.planned.take_if(|(at, _)| *at == step) {
            self.strike(fault);
        }
        if self.crashes != crashes {
            return Err(crashed());
        }
        match self.active {
            Some(Fault::Full) if space == Space::Needed => Err(io::ErrorKind::StorageFull.into()),
            Some(Fault::Outage) => Err(injected()),
            Some(Fault::Error) => {
                self.active = None;
                Err(injected())
            }
            Some(Fault::ErrorAfterEffect) => {
                self.active = None;
                change(self).and(Err(injected()))
            }
            _ => change(self),
        }
    }

    fn count_read(&mut self) -> io::Result<()> {
        let step = self.counters.reads;
        self.counters.reads += 1;
        match self.failing_read.take_if(|at| *at == step) {
            Some(_) => Err(injected()),
            None => Ok(()),
        }
    }
}

fn injected() -> io::Error {
    io::Error::other("simulated I/O error")
}

fn crashed() -> io::Error {
    io::Error::other("simulated crash")
}
