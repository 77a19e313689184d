//! The merge of logs that others may have written, by Hudi's rule for each key: fold its log
//! records, then compare the survivor with the base row. A delete with an ordering value competes
//! like a row.

use std::sync::Arc;

use grebe_tasks::{Hit, OrderingKey};
use hashbrown::HashMap;

use super::records::Records;
use super::{DELETE, KeyId, Row};

#[derive(Default)]
pub(super) struct LoggedKeys {
    keys: HashMap<KeyId, LoggedKey>,
    pub layers: Arc<HashMap<u32, Layers>>,
    pub copies: Arc<HashMap<u32, u32>>,
    /// Then there is no going back to an earlier snapshot by flipping bits.
    pub has_partial_rows: bool,
    value_bytes: usize,
}

impl LoggedKeys {
    pub fn memory_bytes(&self) -> usize {
        self.keys.allocation_size() + 2 * self.layers.allocation_size() + self.value_bytes
    }

    /// What its table takes on top while it grows for `records` more.
    pub fn growth(&self, records: usize) -> usize {
        let grows = self.keys.len() + records > self.keys.capacity();
        usize::from(grows) * 2 * self.keys.allocation_size()
    }

    /// Gives the rows that appear or disappear. The block's own are numbered from `first`.
    pub fn merge(&mut self, records: &Records, first: u32, fills_base: bool) -> Vec<u32> {
        let (is_partial, mut flips) = (records.is_partial(), Vec::new());
        self.has_partial_rows |= is_partial;
        for (at, id) in records.keys.ids.iter().enumerate() {
            let (mut unlogged, mut is_new) = (None, false);
            let key = self.keys.entry(*id).or_insert_with(|| {
                let base = records.in_base.row(at).cloned();
                (unlogged, is_new) = (base.as_ref().map(|(position, _)| *position), true);
                LoggedKey {
                    peak: base.as_ref().map(|(_, ordering)| ordering.clone()),
                    survivor: None,
                    base,
                    fills_base,
                }
            });
            let before = key.visible().map(|(row, _)| *row).or(unlogged);
            let record = records.get(at, first, key, is_new);
            self.value_bytes += record.as_ref().map_or(0, |it| 2 * it.1.heap_bytes());
            let (older, newer) = (row_of(&key.survivor), row_of(&record));
            key.fold(record);
            if self.has_partial_rows {
                let layers = Arc::make_mut(&mut self.layers);
                stack(layers, key, older, newer, is_partial);
            }
            if let Some((row, position)) = newer.zip(id.copy_position()) {
                Arc::make_mut(&mut self.copies).insert(row, position);
            }
            flips.extend(before.into_iter().chain(key.visible().map(|(row, _)| *row)));
        }
        flips
    }

    /// `None` if no log names the key, and [`DELETE`] if no row shows it.
    pub fn visible_row(&self, id: KeyId) -> Option<u32> {
        Some(self.keys.get(&id)?.visible().map_or(DELETE, |it| it.0))
    }

    pub fn hit(&self, key: u32, id: KeyId, compacting: bool) -> Option<Hit> {
        let logged = self.keys.get(&id)?;
        Some(Hit {
            key,
            copies: 0,
            current: logged.current().cloned(),
            position: logged.base.as_ref().map(|(position, _)| *position),
            floor: match compacting {
                true => logged.peak.clone(),
                false => logged.base.as_ref().map(|(_, ordering)| ordering.clone()),
            },
        })
    }
}

/// A key that some log names.
pub(super) struct LoggedKey {
    pub base: Option<Row>,
    /// What the logs fold to; `None` is an unconditional delete.
    pub survivor: Option<Row>,
    /// The greatest value that the key has had in the slice.
    peak: Option<OrderingKey>,
    /// A log row shows even if it loses, as the base row takes values from it.
    fills_base: bool,
}

impl LoggedKey {
    fn visible(&self) -> Option<&Row> {
        let survivor = self.survivor.as_ref()?;
        let row = Some(survivor).filter(|(number, _)| *number != DELETE);
        let greater_base = self.base.as_ref().filter(|base| base.1 > survivor.1);
        match self.fills_base {
            true => row.or(greater_base),
            false => greater_base.or(row),
        }
    }

    /// The value that a new row must reach: that of the visible row, or of the delete that hides it.
    fn current(&self) -> Option<&OrderingKey> {
        (self.visible().or(self.survivor.as_ref())).map(|(_, ordering)| ordering)
    }

    fn fold(&mut self, record: Option<Row>) {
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

fn row_of(record: &Option<Row>) -> Option<u32> {
    record.as_ref().map(|it| it.0).filter(|row| *row != DELETE)
}

/// Notes what the survivor of `key` lies on, now that the row `newer` has met the row `older`.
fn stack(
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
