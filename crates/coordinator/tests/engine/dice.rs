//! Random statements. Keys and ordering values are few, so that they often collide and tie.

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::model::{Edit, Key, Scope, Statement};
use crate::rows::{KeyKind, Row, Shape, Stored};

pub const WRITERS: i64 = 3;
const PARTS: [char; 3] = ['a', 'b', 'c'];

pub struct Dice {
    pub random: StdRng,
    pub shape: Shape,
    ids: i64,
    /// Ordering values drift up, or soon every row would be late.
    pub now: i64,
    rows_drawn: i64,
}

impl Dice {
    pub fn new(seed: u64, shape: Shape) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        Self {
            ids: *[6, 15, 45].choose(&mut random).unwrap(),
            random,
            shape,
            now: 0,
            rows_drawn: 0,
        }
    }

    fn row(&mut self) -> Row {
        self.rows_drawn += 1;
        Row {
            id: match self.shape.key {
                KeyKind::Generated => self.rows_drawn,
                _ => self.random.random_range(0..self.ids),
            },
            tag: *['x', 'y'].choose(&mut self.random).unwrap(),
            part: *PARTS.choose(&mut self.random).unwrap(),
            ts: self.now + self.random.random_range(-6..6),
            value: self.rows_drawn,
        }
    }

    /// Half the time all in one partition, so that writes can also miss one another.
    fn rows(&mut self) -> Vec<Row> {
        let (one_part, part) = (self.random.random(), self.row().part);
        let count = self.random.random_range(1..=self.ids.min(20));
        let mut rows: Vec<_> = (0..count).map(|_| self.row()).collect();
        if one_part {
            rows.iter_mut().for_each(|row| row.part = part);
        }
        rows
    }

    fn events_from(&mut self, rows: Vec<Row>) -> Vec<Edit> {
        let deletes = match self.shape.key {
            KeyKind::Generated => 0.0,
            _ => *[0.0, 0.2, 0.2, 0.9].choose(&mut self.random).unwrap(),
        };
        let event = |row| match self.random.random_bool(deletes) {
            true => Edit::DeleteEvent(row),
            false => Edit::Upsert(row),
        };
        rows.into_iter().map(event).collect()
    }

    pub fn events(&mut self) -> Vec<Edit> {
        let rows = self.rows();
        self.events_from(rows)
    }

    /// Each writer has ordering values of its own, or else keys of its own.
    pub fn events_of(&mut self, writer: i64) -> Vec<Edit> {
        let own = |number: i64| number - number.rem_euclid(WRITERS) + writer;
        let mut rows = self.rows();
        for row in &mut rows {
            if self.shape.ordered {
                row.ts = own(row.ts);
            } else if self.shape.key != KeyKind::Generated {
                row.id = own(row.id);
            }
        }
        self.events_from(rows)
    }

    /// Any of UPDATE, DELETE and INSERT, as one MERGE would send them.
    pub fn merge(&mut self, current: &[Stored]) -> Statement {
        let (updates, deletes) = *[(0.4, 0.0), (0.0, 0.4), (0.3, 0.3), (0.0, 1.0)]
            .choose(&mut self.random)
            .unwrap();
        let mut edits = Vec::new();
        for Stored {
            row, record_key, ..
        } in current
        {
            if self.random.random_bool(updates) {
                let drawn = self.row();
                let moves = self.shape.key == KeyKind::TableWide;
                let new = Row {
                    part: if moves { drawn.part } else { row.part },
                    ts: drawn.ts - 3,
                    value: drawn.value,
                    ..*row
                };
                edits.push(Edit::Update(new, record_key.clone()));
            } else if self.random.random_bool(deletes) {
                edits.push(Edit::Delete(*row, record_key.clone()));
            }
        }
        edits.sort_by_key(|edit| matches!(edit, Edit::Delete(..)));
        if self.random.random() {
            edits.extend(self.rows().into_iter().map(Edit::Upsert));
        }
        Statement::Merge(edits)
    }

    pub fn overwrite(&mut self) -> Statement {
        let mut rows = self.rows();
        let scopes = [Scope::Table, Scope::Written, Scope::Partition(rows[0].part)];
        let scope = match self.shape.partitioned {
            true => *scopes.choose(&mut self.random).unwrap(),
            false => Scope::Table,
        };
        match scope {
            Scope::Partition(part) => rows.retain(|row| row.part == part),
            // Whether a partition counts as written if its only row moves on is left open.
            Scope::Written if self.shape.key == KeyKind::TableWide => {
                let mut seen = BTreeSet::new();
                rows.retain(|row| seen.insert(Key::of(row, &self.shape)));
            }
            Scope::Written | Scope::Table => {}
        }
        if self.random.random_ratio(1, 6) {
            rows.clear();
        }
        Statement::Overwrite(scope, rows)
    }
}
