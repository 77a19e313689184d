//! Which file groups get a partition's new keys.

use grebe_hudi::FileSlice;

/// In a smaller base file, the footer would distort the size of a row.
const ROWS_TO_JUDGE_BY: u64 = 1000;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub file_bytes: u64,
    pub group_rows: u64,
    /// The estimate for the new rows.
    pub row_bytes: u64,
}

/// A group that may take new keys.
pub(super) struct Candidate<'a> {
    pub slice: &'a FileSlice,
    /// The instant writes a file for it anyway.
    pub touched: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Destination {
    /// By position among the candidates.
    Existing(usize),
    New,
}

/// Fills the groups that have room, then spreads the rest evenly over as few new ones as needed.
pub(super) fn distribute(
    mut rows: u64,
    candidates: &[Candidate],
    limits: Limits,
) -> Vec<(Destination, u64)> {
    let capacity =
        |row_bytes: u64| (limits.file_bytes / row_bytes.max(1)).clamp(1, limits.group_rows);
    let room = |slice: &FileSlice| {
        let base = slice
            .base
            .as_ref()
            .filter(|base| base.rows >= ROWS_TO_JUDGE_BY);
        let row_bytes = base.map_or(limits.row_bytes, |base| base.size.div_ceil(base.rows));
        capacity(row_bytes.max(limits.row_bytes / 4)).saturating_sub(slice.live_rows)
    };
    let mut order: Vec<_> = (0..candidates.len()).collect();
    order.sort_by_key(|at| (!candidates[*at].touched, candidates[*at].slice.live_rows));

    let mut shares = Vec::new();
    for at in order {
        let share = room(candidates[at].slice).min(rows);
        if share > 0 {
            shares.push((Destination::Existing(at), share));
            rows -= share;
        }
    }
    for groups_left in (1..=rows.div_ceil(capacity(limits.row_bytes))).rev() {
        let share = rows.div_ceil(groups_left);
        shares.push((Destination::New, share));
        rows -= share;
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::Destination::*;
    use super::*;

    const LIMITS: Limits = Limits {
        file_bytes: 1000,
        group_rows: 500,
        row_bytes: 10,
    };

    fn group(live_rows: u64) -> FileSlice {
        FileSlice {
            partition: String::new(),
            file_id: String::new(),
            base: None,
            logs: Vec::new(),
            live_rows,
        }
    }

    #[test]
    fn touched_groups_fill_first_then_the_smallest_then_new_ones() {
        let slices = [group(100), group(50), group(90), group(20)];
        let candidate = |(at, slice)| Candidate {
            slice,
            touched: at == 2,
        };
        let candidates: Vec<_> = slices.iter().enumerate().map(candidate).collect();
        assert_eq!(distribute(5, &candidates, LIMITS), [(Existing(2), 5)]);
        assert_eq!(
            distribute(261, &candidates, LIMITS),
            [
                (Existing(2), 10),
                (Existing(3), 80),
                (Existing(1), 50),
                (New, 61),
                (New, 60)
            ]
        );
    }

    #[test]
    fn tiny_rows_stop_at_the_row_limit_and_huge_ones_get_a_group_each() {
        let with = |row_bytes| Limits {
            row_bytes,
            ..LIMITS
        };
        assert_eq!(distribute(1000, &[], with(0)), [(New, 500), (New, 500)]);
        assert_eq!(distribute(2, &[], with(5000)), [(New, 1), (New, 1)]);
    }
}
