//! Room that is set aside in the warehouse, as files under `reserve/`.
//!
//! Dropping a table or cleaning it frees room, but only after its decision is stored. On full
//! storage these files are deleted to let that happen, and are then owed until they are put back.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use grebe_base::Result;
use grebe_storage::Store;
use tokio::sync::{Mutex, Notify};
use xxhash_rust::xxh3::xxh3_128;

const FOLDER: &str = "reserve";
const PIECE_BYTES: u64 = 256 << 10;
const FEWEST_PIECES: usize = 4;
const MOST_PIECES: usize = 256;

/// A clean stores a list of its table's files, so the reserve grows with the tables.
const TABLE_BYTES_PER_PIECE: u64 = 32 * PIECE_BYTES;

/// Noise, which takes its full size on a file system that compresses.
static PIECE: LazyLock<Bytes> = LazyLock::new(|| {
    let noise = (0..PIECE_BYTES / 16).map(|it| xxh3_128(&it.to_le_bytes()).to_le_bytes());
    noise.collect::<Vec<_>>().into_flattened().into()
});

/// How much of the reserve a change may use.
#[derive(Clone, Copy, Debug)]
pub enum Share {
    All,
    /// For a change that may free less than it takes. Enough stays for a DROP.
    Most,
}

pub struct Reserve {
    store: Arc<dyn Store>,
    /// The pieces with a lower number are on storage.
    held: Mutex<usize>,
    /// How many it must get back to, or 0.
    owed: AtomicUsize,
    releases: AtomicUsize,
    /// A `watch` would wake its waiters in a random order, and no simulation could be repeated.
    returned: Notify,
}

/// The reserve is not refilled while this lives.
pub struct Released<'a>(&'a Reserve);

impl Drop for Released<'_> {
    fn drop(&mut self) {
        self.0.releases.fetch_sub(1, Relaxed);
        self.0.returned.notify_waiters();
    }
}

impl Reserve {
    pub async fn open(store: Arc<dyn Store>) -> Result<Self> {
        let files = store.list(FOLDER).await?;
        let in_a_row = (files.iter().enumerate()).take_while(|(at, file)| file.path == path(*at));
        let held = in_a_row.count();
        let owed = if held < FEWEST_PIECES {
            FEWEST_PIECES
        } else {
            0
        };
        Ok(Self {
            store,
            held: Mutex::new(held),
            owed: AtomicUsize::new(owed),
            releases: AtomicUsize::new(0),
            returned: Notify::new(),
        })
    }

    pub fn is_owed(&self) -> bool {
        self.owed.load(Relaxed) > 0
    }

    pub async fn release(&self, share: Share) -> Result<Released<'_>> {
        self.releases.fetch_add(1, Relaxed);
        let released = Released(self);
        let mut held = self.held.lock().await;
        self.owed.fetch_max(FEWEST_PIECES.max(*held), Relaxed);
        *held = match share {
            Share::All => 0,
            Share::Most => 1.min(*held),
        };
        let files = self.store.list(FOLDER).await?.into_iter().skip(*held);
        let paths: Vec<_> = files.map(|file| file.path).collect();
        self.store.delete(&paths).await.map(|()| released)
    }

    /// Returns once no change is using the released room.
    pub async fn unused(&self) {
        loop {
            let returned = self.returned.notified();
            if self.releases.load(Relaxed) == 0 {
                return;
            }
            returned.await;
        }
    }

    /// Puts back what is owed, or less if the tables have shrunk to `table_bytes`. It stops, and
    /// stays owed, if a change is using the room.
    pub async fn refill(&self, table_bytes: u64) -> Result<()> {
        self.fill(|| self.owed.load(Relaxed).min(pieces_for(table_bytes)))
            .await
    }

    pub async fn grow(&self, table_bytes: u64) -> Result<()> {
        self.fill(|| pieces_for(table_bytes)).await
    }

    /// Fails unless storage has as much room again as the least reserve takes.
    pub async fn check_spare_room(&self) -> Result<()> {
        // As its next piece, the file is of use even if it is never deleted.
        let held = self.held.lock().await;
        self.store
            .put(&path(*held), PIECE.repeat(FEWEST_PIECES).into())
            .await?;
        self.store.delete(&[path(*held)]).await
    }

    async fn fill(&self, wanted: impl Fn() -> usize) -> Result<()> {
        loop {
            let mut held = self.held.lock().await;
            if self.releases.load(Relaxed) > 0 {
                return Ok(());
            }
            if *held >= wanted() {
                self.owed.store(0, Relaxed);
                return Ok(());
            }
            self.store.put(&path(*held), PIECE.clone()).await?;
            *held += 1;
        }
    }
}

fn pieces_for(table_bytes: u64) -> usize {
    MOST_PIECES.min(FEWEST_PIECES + (table_bytes / TABLE_BYTES_PER_PIECE) as usize)
}

fn path(piece: usize) -> String {
    format!("{FOLDER}/{piece:03}")
}
