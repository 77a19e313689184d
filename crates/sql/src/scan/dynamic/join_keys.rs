//! The keys of a join's left side, which is read whole first, as limits on a scan of its right.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, concat, filter};
use arrow::datatypes::{DataType, Schema};
use datafusion::error::Result;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::{Accumulator, Operator};
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, InListExpr, lit};
use datafusion::physical_expr::utils::conjunction;
use grebe_hudi::{KeyGenerator, META_COLUMNS};
use grebe_worker::{KEY_COLUMN, batch_bytes};
use parking_lot::Mutex;

use crate::scan::condition::{Condition, Expression};
use crate::scan::exec::Scan;

/// A side with more than so many batches' worth of rows, or so many bytes of keys, limits nothing.
const MOST_BATCHES: usize = 12;
const MOST_BYTES: usize = 4 << 20;
/// Looking a key up takes about as long as testing so many rows.
const ROWS_WORTH_A_LOOKUP: u64 = 512;
const ALWAYS_LOOKED_UP: usize = 16;
/// With fewer rows than this for each key, too many pass for the test to pay.
const LEAST_ROWS_PER_KEY: u64 = 16;

#[derive(Debug)]
pub(crate) struct JoinKeys {
    expressions: Vec<Expression>,
    /// `None` once they are too many.
    seen: Mutex<Option<Seen>>,
}

#[derive(Debug, Default)]
struct Seen {
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
    open_streams: BTreeSet<usize>,
}

/// Whether evaluating it a second time gives the same values, and at little cost.
pub(super) fn is_steady(key: &Expression) -> bool {
    let uncast = key.downcast_ref().map_or(key, CastExpr::expr);
    uncast.is::<Column>()
}

/// The column that `key` is, perhaps as a wider integer.
pub(super) fn column_under(key: &Expression, schema: &Schema) -> Option<usize> {
    let widening = key.downcast_ref::<CastExpr>();
    let column = widening
        .map_or(key, CastExpr::expr)
        .downcast_ref::<Column>()?;
    let kind = schema.field(column.index()).data_type();
    let keeps_values = |to: &DataType| {
        kind.is_signed_integer()
            && to.is_signed_integer()
            && kind.primitive_width() <= to.primitive_width()
    };
    // 0.0 and -0.0 may or may not be equal to a join, and so may the NULLs inside a list.
    let is_plain = !(kind.is_floating() || kind.is_nested());
    (is_plain && widening.is_none_or(|it| keeps_values(it.cast_type()))).then(|| column.index())
}

impl JoinKeys {
    pub(super) fn new(expressions: Vec<Expression>, streams: usize) -> Arc<Self> {
        let seen = Seen {
            open_streams: (0..streams).collect(),
            ..Seen::default()
        };
        let seen = Mutex::new(Some(seen));
        Arc::new(Self { expressions, seen })
    }

    pub fn add(&self, batch: &RecordBatch, batch_rows: usize) {
        let mut guard = self.seen.lock();
        let evaluate = |key: &Expression| {
            let values = key.evaluate(batch).ok()?.into_array(batch.num_rows());
            Some(("", values.ok()?))
        };
        *guard = guard.take().and_then(|mut seen| {
            let keys: Vec<_> = (self.expressions.iter().map(evaluate)).collect::<Option<_>>()?;
            let keys = RecordBatch::try_from_iter(keys).ok()?;
            seen.rows += keys.num_rows();
            seen.bytes += batch_bytes(&keys);
            seen.batches.push(keys);
            (seen.rows <= MOST_BATCHES * batch_rows && seen.bytes <= MOST_BYTES).then_some(seen)
        });
    }

    pub fn end(&self, stream: usize) {
        if let Some(seen) = &mut *self.seen.lock() {
            seen.open_streams.remove(&stream);
        }
    }

    /// `None` unless they are all there, and there are some.
    fn all(&self) -> Option<Vec<RecordBatch>> {
        let seen = self.seen.lock();
        let whole = (seen.as_ref()).filter(|it| it.open_streams.is_empty() && it.rows > 0);
        whole.map(|it| it.batches.clone())
    }
}

/// What one join's keys mean for one scan.
pub(in crate::scan) struct JoinLimits {
    keys: Arc<JoinKeys>,
    /// Which of those keys must equal which of the scan's columns.
    pairs: Vec<(usize, usize)>,
    limits: OnceLock<Option<Limits>>,
}

#[derive(Default)]
pub(in crate::scan) struct Limits {
    pub record_keys: Option<Arc<StringArray>>,
    pub rows: Vec<Condition>,
    pub bounds: Vec<Condition>,
}

impl JoinLimits {
    pub(super) fn new(keys: &Arc<JoinKeys>, pairs: Vec<(usize, usize)>) -> Arc<Self> {
        Arc::new(Self {
            keys: Arc::clone(keys),
            pairs,
            limits: OnceLock::new(),
        })
    }

    /// `None` while the join's left side is not whole.
    pub fn on(&self, scan: &Scan, schema: &Schema) -> Option<&Limits> {
        let batches = self.keys.all()?;
        let limits = || self.limits_from(&batches, scan, schema).ok();
        self.limits.get_or_init(limits).as_ref()
    }

    fn limits_from(&self, keys: &[RecordBatch], scan: &Scan, schema: &Schema) -> Result<Limits> {
        // A value that the column cannot hold becomes NULL, and no NULL has a match.
        let values = self.pairs.iter().map(|(key, column)| {
            let parts: Vec<_> = keys.iter().map(|it| &**it.column(*key)).collect();
            cast(&concat(&parts)?, schema.field(*column).data_type())
        });
        let mut values = values.collect::<Result<Vec<_>, _>>()?;
        let nulls = values.iter().map(|it| it.nulls());
        if let Some(known) = nulls.fold(None, |all, it| NullBuffer::union(all.as_ref(), it)) {
            let known = known.into_inner().into();
            let kept = values.iter().map(|it| filter(it, &known));
            values = kept.collect::<Result<_, _>>()?;
        }

        let (mut limits, count, rows) = (Limits::default(), values[0].len(), scan.stored_rows());
        if count <= ALWAYS_LOOKED_UP || count as u64 <= rows / ROWS_WORTH_A_LOOKUP {
            limits.record_keys = self.record_keys(&values, scan).map(Arc::new);
        }
        if limits.record_keys.is_some() || count as u64 > rows / LEAST_ROWS_PER_KEY {
            return Ok(limits);
        }
        let condition = |predicate| Condition::new(predicate, schema, &scan.columns);
        for ((_, at), values) in self.pairs.iter().zip(values) {
            let column: Expression = Arc::new(Column::new(schema.field(*at).name(), *at));
            limits.bounds.push(condition(bounds(&column, &values)?)?);
            let listed = InListExpr::try_new_from_array(column, values, false, schema)?;
            limits.rows.push(condition(Arc::new(listed))?);
        }
        Ok(limits)
    }

    fn record_keys(&self, values: &[ArrayRef], scan: &Scan) -> Option<StringArray> {
        let table = Some(&scan.table).filter(|it| !it.config.dialect.lacks_meta_columns)?;
        let values_of = |column: usize| {
            let at = (self.pairs.iter()).position(|(_, at)| scan.columns[*at] == column)?;
            Some(Arc::clone(&values[at]))
        };
        if let Some(keys) = values_of(KEY_COLUMN) {
            return keys.as_string_opt().cloned();
        }
        let fields = table.user_columns(&table.config.key_fields).ok()?;
        let fields = fields.iter().map(|at| values_of(META_COLUMNS.len() + at));
        let fields = (fields.collect::<Option<Vec<_>>>()).filter(|it| !it.is_empty())?;
        let generator = KeyGenerator::new(&table.config, &table.schema).ok()?;
        generator.record_keys_of(&fields).ok()
    }
}

fn bounds(column: &Expression, values: &ArrayRef) -> Result<Expression> {
    let compare = |operator, mut bound: Box<dyn Accumulator>| {
        bound.update_batch(std::slice::from_ref(values))?;
        let comparison = BinaryExpr::new(Arc::clone(column), operator, lit(bound.evaluate()?));
        Result::<Expression>::Ok(Arc::new(comparison))
    };
    let least = Box::new(MinAccumulator::try_new(values.data_type())?);
    let greatest = Box::new(MaxAccumulator::try_new(values.data_type())?);
    Ok(conjunction([
        compare(Operator::GtEq, least)?,
        compare(Operator::LtEq, greatest)?,
    ]))
}
