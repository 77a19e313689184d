//! Hudi's rule for one key: fold its log records, then compare the survivor with the base row.

use grebe_tasks::OrderingKey;
use hashbrown::HashMap;

/// A row's number in its slice, and its ordering value.
pub(super) type Row = (u32, OrderingKey);

/// The number of a delete that has an ordering value. It competes like a row.
pub(super) const DELETE: u32 = u32::MAX;

/// A key that some log names.
pub(crate) struct LoggedKey {
    pub base: Option<Row>,
    /// What the logs fold to; `None` is an unconditional delete.
    pub(super) survivor: Option<Row>,
    /// The greatest value that the key has had in the slice.
    pub peak: Option<OrderingKey>,
    /// A log row shows even if it loses, as the base row takes values from it.
    pub(super) fills_base: bool,
}

impl LoggedKey {
    pub fn visible(&self) -> Option<&Row> {
        let survivor = self.survivor.as_ref()?;
        let row = Some(survivor).filter(|(number, _)| *number != DELETE);
        let greater_base = self.base.as_ref().filter(|base| base.1 > survivor.1);
        match self.fills_base {
            true => row.or(greater_base),
            false => greater_base.or(row),
        }
    }

    /// The value that a new row must reach: that of the visible row, or of the delete that hides it.
    pub fn current(&self) -> Option<&OrderingKey> {
        (self.visible().or(self.survivor.as_ref())).map(|(_, ordering)| ordering)
    }

    pub(super) fn fold(&mut self, record: Option<Row>) {
        if let Some((_, ordering)) = &record {
            self.peak = self.peak.take().max(Some(ordering.clone()));
            if (self.survivor.as_ref()).is_some_and(|(_, earlier)| earlier > ordering) {
                return;
            }
        }
        self.survivor = record;
    }
}

/// The rows from which a partial row takes its values: for each column, the first that has it.
#[derive(Clone)]
pub(crate) struct Layers {
    logs: Vec<u32>,
    base: Option<u32>,
    base_wins: bool,
}

impl Layers {
    pub fn rows(&self) -> impl Iterator<Item = u32> {
        let first = self.base.filter(|_| self.base_wins).into_iter();
        first.chain(self.logs.iter().copied()).chain(self.base)
    }
}

pub(super) fn row_of(record: &Option<Row>) -> Option<u32> {
    record.as_ref().map(|it| it.0).filter(|row| *row != DELETE)
}

/// Notes what the survivor of `key` lies on, now that the row `newer` has met the row `older`.
pub(super) fn stack(
    all: &mut HashMap<u32, Layers>,
    key: &LoggedKey,
    older: Option<u32>,
    newer: Option<u32>,
    is_partial: bool,
) {
    let under = older.and_then(|row| all.remove(&row)).map(|it| it.logs);
    let (Some(top), Some((_, ordering))) = (row_of(&key.survivor), &key.survivor) else {
        return;
    };
    let logs = match under {
        Some(under) if Some(top) == older => under.into_iter().chain(newer).collect(),
        _ if Some(top) == older || !is_partial => return,
        Some(under) => [top].into_iter().chain(under).collect(),
        None => [top].into_iter().chain(older).collect(),
    };
    let layers = Layers {
        logs,
        base: key.base.as_ref().map(|(position, _)| *position),
        base_wins: key.base.as_ref().is_some_and(|base| base.1 > *ordering),
    };
    all.insert(top, layers);
}
