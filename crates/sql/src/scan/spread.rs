//! Shares slices out between the streams of a scan.

use std::cmp::Reverse;
use std::sync::Arc;

use grebe_hudi::FileSlice;
use grebe_worker::Part;

/// Fewer rows than this are not worth a stream of their own.
const MIN_STREAM_ROWS: u64 = 32 * 1024;

pub(super) type Pieces = Vec<(Arc<FileSlice>, Part)>;

/// At most `streams` lists of about equal rows, and at least one.
pub(super) fn spread(mut slices: Vec<Arc<FileSlice>>, streams: usize) -> Vec<Pieces> {
    let total: u64 = slices.iter().map(|slice| slice.live_rows).sum();
    let streams = (total / MIN_STREAM_ROWS).clamp(1, streams as u64);
    let share = total.div_ceil(streams).max(1);
    if streams > 1 {
        slices.sort_by_key(|slice| Reverse(slice.live_rows));
    }
    let mut loads = vec![(0, Pieces::new()); streams as usize];
    for slice in slices {
        // Halves of a share pack evenly; smaller parts would only repeat the work of opening a slice.
        let count = (2 * slice.live_rows / share).clamp(1, streams);
        for index in 0..count {
            if let Some((rows, pieces)) = loads.iter_mut().min_by_key(|(rows, _)| *rows) {
                *rows += slice.live_rows / count;
                pieces.push((
                    Arc::clone(&slice),
                    Part {
                        index: index as usize,
                        count: count as usize,
                    },
                ));
            }
        }
    }
    loads.into_iter().map(|(_, pieces)| pieces).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each stream, its pieces as (rows of the slice, part, parts).
    fn spread_rows(rows: &[u64], streams: usize) -> Vec<Vec<(u64, u64, u64)>> {
        let slice = |rows: &u64| {
            let (partition, file_id) = (String::new(), rows.to_string());
            Arc::new(FileSlice {
                partition,
                file_id,
                base: None,
                logs: Vec::new(),
                live_rows: *rows,
            })
        };
        let describe = |(slice, part): (Arc<FileSlice>, Part)| {
            (slice.live_rows, part.index as u64, part.count as u64)
        };
        let streams = spread(rows.iter().map(slice).collect(), streams);
        streams
            .into_iter()
            .map(|pieces| pieces.into_iter().map(describe).collect())
            .collect()
    }

    #[test]
    fn small_tables_get_one_stream() {
        assert_eq!(spread_rows(&[], 8), [[]]);
        assert_eq!(
            spread_rows(&[5, 0, 9], 8),
            [[(5, 0, 1), (0, 0, 1), (9, 0, 1)]]
        );
    }

    #[test]
    fn a_large_slice_is_split_and_small_ones_fill_up() {
        let expected = [[(900_000, 0, 2), (20, 0, 1)], [(900_000, 1, 2), (10, 0, 1)]];
        assert_eq!(spread_rows(&[10, 900_000, 20], 2), expected);
    }
}
