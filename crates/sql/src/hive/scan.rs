//! What a scan of a Hive table reads, and how that is shared between streams and workers.

use std::sync::Arc;

use grebe_hive::{Bound, Partition, Piece, Settings};
use grebe_worker::{TableInfo, WorkerId};
use serde::{Deserialize, Serialize};

/// Half of ORC's default stripe, so that each stripe of a large file is a piece of its own.
const PIECE_BYTES: u64 = 32 << 20;
/// A smaller table is cut finer, down to this, so that every stream has work.
const MIN_PIECE_BYTES: u64 = 2 << 20;
/// A streaming file's length comes from its side file, and may be any number.
const MAX_PIECES_OF_FILE: u64 = 1 << 12;

/// It names its files, so any node can carry it out.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct HiveScan {
    pub table: Arc<TableInfo>,
    pub settings: Settings,
    pub bounds: Vec<Bound>,
    pub partitions: Vec<Arc<Partition>>,
    /// How many partitions there were before pruning.
    pub listed: usize,
    /// Each piece comes with the place of its partition, in ascending order.
    pub streams: Vec<Vec<(usize, Piece)>>,
    /// The worker whose share of a larger scan it is.
    pub runs_on: Option<WorkerId>,
}

impl HiveScan {
    pub fn new(
        table: Arc<TableInfo>,
        settings: Settings,
        partitions: Vec<Partition>,
        listed: usize,
        streams: usize,
    ) -> Self {
        let mut pieces = Vec::new();
        let files = partitions.iter().flat_map(|it| &it.files);
        let total = files.fold(0_u64, |total, file| total.saturating_add(file.size));
        let piece_bytes = (total / (4 * streams as u64)).clamp(MIN_PIECE_BYTES, PIECE_BYTES);
        for (place, partition) in partitions.iter().enumerate() {
            for (file, size) in partition.files.iter().map(|it| it.size).enumerate() {
                let step = piece_bytes.max(size / MAX_PIECES_OF_FILE);
                for start in (0..size).step_by(step as usize) {
                    let bytes = start..size.min(start.saturating_add(step));
                    pieces.push((place, Piece { file, bytes }));
                }
            }
        }
        Self {
            table,
            settings,
            bounds: Vec::new(),
            partitions: partitions.into_iter().map(Arc::new).collect(),
            listed,
            streams: spread(pieces, streams),
            runs_on: None,
        }
    }

    pub fn pieces(&self) -> impl Iterator<Item = &(usize, Piece)> {
        self.streams.iter().flatten()
    }

    /// What the piece's worker is chosen by.
    pub fn name_of(&self, (partition, piece): &(usize, Piece)) -> String {
        let file = &self.partitions[*partition].files[piece.file];
        format!("{}@{}", file.path, piece.bytes.start)
    }

    /// The share of `worker`: as many streams, of the pieces that it `owns`.
    pub fn share(&self, worker: &WorkerId, owns: impl Fn(&str) -> bool) -> Self {
        let pieces = self.pieces().filter(|piece| owns(&self.name_of(piece)));
        let mut pieces: Vec<_> = pieces.cloned().collect();
        pieces.sort_by_key(|(partition, _)| *partition);
        let mut partitions = Vec::new();
        for run in pieces.chunk_by_mut(|a, b| a.0 == b.0) {
            partitions.push(Arc::clone(&self.partitions[run[0].0]));
            run.iter_mut()
                .for_each(|piece| piece.0 = partitions.len() - 1);
        }
        Self {
            table: Arc::clone(&self.table),
            settings: self.settings.clone(),
            bounds: self.bounds.clone(),
            partitions,
            listed: self.listed,
            streams: spread(pieces, self.streams.len()),
            runs_on: Some(worker.clone()),
        }
    }
}

/// Keeps the pieces' order, so that the streams are in one partition at about the same time and
/// share its delete events.
fn spread(pieces: Vec<(usize, Piece)>, streams: usize) -> Vec<Vec<(usize, Piece)>> {
    let mut loads = vec![(0_u64, Vec::new()); streams];
    for piece in pieces {
        if let Some((bytes, pieces)) = loads.iter_mut().min_by_key(|(bytes, _)| *bytes) {
            *bytes = bytes.saturating_add(piece.1.bytes.end - piece.1.bytes.start);
            pieces.push(piece);
        }
    }
    loads.into_iter().map(|(_, pieces)| pieces).collect()
}
