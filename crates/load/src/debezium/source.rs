//! What an event's `source` says: its table, and its place in PostgreSQL's log.

use super::Caveat;
use crate::Target;
use crate::json::parse_json;
use crate::value::{Members, Value};

pub(super) const LSN: &str = "__source_lsn";

/// What the events so far had in common.
#[derive(Default)]
pub(super) struct Source {
    /// With its database and schema.
    table: Option<String>,
    has_changes: bool,
    /// Of the last snapshot, if its rows keep it.
    snapshot_lsn: i64,
}

impl Source {
    pub fn check_one_table(&mut self, source: &Value) -> Result<(), String> {
        let Some(table) = source.text_of("table") else {
            return Ok(());
        };
        let above = ["db", "schema"]
            .into_iter()
            .flat_map(|it| source.text_of(it));
        let table = above.chain([table]).collect::<Vec<_>>().join(".");
        match self.table.get_or_insert_with(|| table.clone()) {
            first if *first == table => Ok(()),
            first => Err(format!(
                "this event is of the table {table}, and earlier ones of {first}: load \
                 one table's events at a time"
            )),
        }
    }

    /// The ordering value of an event, where that is not its own LSN.
    ///
    /// A snapshot's LSN is not that of its rows. A transaction that is open meanwhile has lower
    /// ones, though its changes are newer. An incremental snapshot has no LSN at all.
    pub fn order(&mut self, source: &Value, is_snapshot: bool, target: &Target) -> Order {
        let mut order = Order::default();
        if !target.ordering.iter().any(|it| it == LSN) {
            return order;
        }
        let own = source.text_of("lsn").and_then(|it| it.parse::<i64>().ok());
        self.has_changes |= !is_snapshot;
        match own {
            _ if !is_snapshot => order.lsn = own.map(|it| it.max(self.snapshot_lsn)),
            // There is nothing that the row must replace, and every change is to replace it.
            _ if target.is_unwritten && !self.has_changes => order.lsn = Some(0),
            Some(own) => self.snapshot_lsn = own,
            None => {
                order.lsn = Some(0);
                if target.ordering.len() == 1 {
                    order.caveat = Caveat::NoLsn(last_position(source));
                }
            }
        }
        order
    }
}

#[derive(Default)]
pub(super) struct Order {
    lsn: Option<i64>,
    pub caveat: Caveat,
}

impl Order {
    pub fn apply(&self, row: &mut Members) {
        let Some(lsn) = self.lsn else { return };
        let lsn = Value::Number(lsn.to_string().into());
        match row.iter_mut().find(|(key, _)| key == LSN) {
            Some((_, value)) => *value = lsn,
            None => row.push((LSN.into(), lsn)),
        }
    }
}

/// How far the connector had read. `sequence` is a JSON array of LSNs, as text.
fn last_position(source: &Value) -> Option<i64> {
    let Ok(Value::List(lsns)) = parse_json(source.text_of("sequence")?) else {
        return None;
    };
    lsns.iter().filter_map(|it| it.text()?.parse().ok()).max()
}
