//! Grouping by text inside a scan, where the text is still in its files' dictionaries.
//!
//! A row's group is then found by its dictionary keys, and no text is copied or hashed. The scan
//! keeps such rows from the partial aggregate above it, which adds their totals to its own output.
//! All other rows, such as those of logs, go up as usual.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32DictionaryArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode};
use parking_lot::Mutex;

use crate::optimizer::FenceExec;
use crate::runtime::Plan;
use crate::scan::ScanExec;
use crate::scan::condition::Expression;

/// Of the values in one batch's dictionaries.
const MOST_COMBINATIONS: usize = 1 << 15;
/// With more, the rest is left to the aggregate, which can spill.
const MOST_BYTES: usize = 2 << 20;
const MOST_AGGREGATES: usize = 32;
/// With few groups, each is split into so many by the rows' numbers. One addition then need not wait
/// for the last.
const LANES: u32 = 4;
const FEW_COMBINATIONS: usize = 64;
const UNSEEN: usize = usize::MAX;

#[derive(Debug)]
pub(crate) struct Grouping {
    /// Which of the scan's columns it goes by.
    pub keys: Vec<usize>,
    /// Those between the aggregate and the scan, downwards.
    projections: Vec<Vec<ProjectionExpr>>,
    /// Each with its `FILTER`.
    aggregates: Vec<(Arc<AggregateFunctionExpr>, Option<Expression>)>,
    /// The aggregate's output: the keys, and then the states.
    schema: SchemaRef,
    totals: Mutex<Vec<RecordBatch>>,
}

fn has_fixed_width(kind: &DataType) -> bool {
    kind.is_primitive() || *kind == DataType::Boolean
}

/// Then it needs no restraint on its memory, and does not look at the keys.
fn is_arithmetic(expression: &Expression, input: &Schema) -> bool {
    let has_other = expression.exists(|part| Ok(!has_fixed_width(&part.data_type(input)?)));
    matches!(has_other, Ok(false))
}

fn column_of(expression: &Expression) -> Option<usize> {
    expression.downcast_ref().map(Column::index)
}

impl Grouping {
    /// If `plan` is an aggregate that its scan can do a part of, has it do so.
    pub fn connect(plan: &Plan) -> Option<Arc<Self>> {
        let node = plan.downcast_ref::<AggregateExec>()?;
        let (mut input, groups) = (node.input(), node.group_expr());
        let is_simple = |(call, filter): &(Arc<AggregateFunctionExpr>, Option<Expression>)| {
            let (arguments, states) = (call.expressions(), call.state_fields());
            call.groups_accumulator_supported()
                && !call.is_distinct()
                && call.order_bys().is_empty()
                && states.is_ok_and(|all| all.iter().all(|it| has_fixed_width(it.data_type())))
                && (arguments.iter().chain(filter)).all(|it| is_arithmetic(it, &input.schema()))
        };
        let filters = node.filter_expr().iter().cloned();
        let aggregates = Vec::from_iter(node.aggr_expr().iter().cloned().zip(filters));
        if *node.mode() != AggregateMode::Partial
            || *node.input_order_mode() != InputOrderMode::Linear
            || node.limit_options().is_some()
            || !groups.is_single()
            || groups.expr().is_empty()
            || aggregates.len() > MOST_AGGREGATES
            || !aggregates.iter().all(is_simple)
        {
            return None;
        }
        let keys = groups.expr().iter().map(|(key, _)| column_of(key));
        let (mut keys, mut projections) = (keys.collect::<Option<Vec<_>>>()?, Vec::new());
        while input.is::<ProjectionExec>() || input.is::<FenceExec>() {
            let projection = input.downcast_ref::<ProjectionExec>();
            input = input.children().first()?;
            let Some(outputs) = projection.map(ProjectionExec::expr) else {
                continue;
            };
            let is_simple = |it| column_of(it).is_some() || is_arithmetic(it, &input.schema());
            outputs.iter().all(|it| is_simple(&it.expr)).then_some(())?;
            let below = keys.iter().map(|at| column_of(&outputs[*at].expr));
            keys = below.collect::<Option<_>>()?;
            projections.push(outputs.to_vec());
        }
        let (scan, schema) = (input.downcast_ref::<ScanExec>()?, input.schema());
        let is_text = |at: &usize| *schema.field(*at).data_type() == DataType::Utf8;
        keys.iter().all(is_text).then_some(())?;
        let grouping = Arc::new(Self {
            keys,
            projections,
            aggregates,
            schema: node.schema(),
            totals: Mutex::default(),
        });
        scan.group_for(Arc::clone(&grouping));
        Some(grouping)
    }

    /// Those of the scan's streams that have ended.
    pub fn take_totals(&self) -> Vec<RecordBatch> {
        std::mem::take(&mut self.totals.lock())
    }

    pub(in crate::scan) fn begin(self: Arc<Self>, task: &TaskContext) -> Result<Groups> {
        let lane = Arc::new(Field::new("lane", DataType::UInt32, false));
        let keys = Schema::new([&self.schema.fields()[..self.keys.len()], &[lane]].concat());
        let accumulators = self.aggregates.iter();
        let accumulators = accumulators.map(|(call, _)| call.create_groups_accumulator());
        Ok(Groups {
            values: new_group_values(Arc::new(keys), &GroupOrdering::None)?,
            accumulators: accumulators.collect::<Result<_>>()?,
            dictionaries: Vec::new(),
            by_combination: Vec::new(),
            lanes: 1,
            of_rows: Vec::new(),
            memory: MemoryConsumer::new("a scan's groups").register(task.memory_pool()),
            is_full: false,
            grouping: self,
        })
    }
}

/// The groups of one stream.
pub(in crate::scan) struct Groups {
    grouping: Arc<Grouping>,
    /// The keys and the lane of each.
    values: Box<dyn GroupValues>,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    /// Those of the last batch, and the group of each combination of their keys.
    dictionaries: Vec<ArrayRef>,
    by_combination: Vec<usize>,
    lanes: u32,
    /// The group of each row of the last batch.
    of_rows: Vec<usize>,
    memory: MemoryReservation,
    is_full: bool,
}

impl Groups {
    /// False if these rows are for the aggregate above.
    pub fn add(&mut self, rows: &RecordBatch) -> Result<bool> {
        let keys = (self.grouping.keys.iter()).map(|at| rows.column(*at).as_dictionary_opt());
        let keys = keys.collect::<Option<Vec<_>>>().filter(|_| !self.is_full);
        let Some(keys) = keys.filter(|keys| self.turn_to(keys)) else {
            return Ok(false);
        };
        self.find_groups(&keys)?;

        let mut rows = rows.clone();
        let evaluate =
            |it: &Expression, rows: &RecordBatch| it.evaluate(rows)?.into_array(rows.num_rows());
        for outputs in self.grouping.projections.iter().rev() {
            let column = |it: &ProjectionExpr| Ok((it.alias.clone(), evaluate(&it.expr, &rows)?));
            rows = RecordBatch::try_from_iter(
                outputs.iter().map(column).collect::<Result<Vec<_>>>()?,
            )?;
        }
        for ((call, filter), totals) in self.grouping.aggregates.iter().zip(&mut self.accumulators)
        {
            let arguments = call
                .expressions()
                .into_iter()
                .map(|it| evaluate(&it, &rows));
            let arguments = arguments.collect::<Result<Vec<_>>>()?;
            let filter = filter.as_ref().map(|it| evaluate(it, &rows)).transpose()?;
            let filter = filter.as_ref().map(|it| it.as_boolean());
            totals.update_batch(&arguments, &self.of_rows, filter, self.values.len())?;
        }
        let bytes =
            self.values.size() + self.accumulators.iter().map(|it| it.size()).sum::<usize>();
        self.is_full = self.memory.try_resize(bytes).is_err() || bytes > MOST_BYTES;
        Ok(true)
    }

    /// False if their dictionaries are too large.
    fn turn_to(&mut self, keys: &[&Int32DictionaryArray]) -> bool {
        let dictionaries = keys.iter().map(|it| it.values());
        let is_same = |(new, old)| Arc::ptr_eq(new, old);
        if !self.dictionaries.is_empty()
            && dictionaries.clone().zip(&self.dictionaries).all(is_same)
        {
            return true;
        }
        // One more, for NULL.
        let count =
            (dictionaries.clone()).fold(1_usize, |all, it| all.saturating_mul(it.len() + 1));
        if count <= MOST_COMBINATIONS {
            self.dictionaries = dictionaries.cloned().collect();
            self.by_combination.clear();
            self.lanes = if count <= FEW_COMBINATIONS { LANES } else { 1 };
            self.by_combination
                .resize(count * self.lanes as usize, UNSEEN);
        }
        count <= MOST_COMBINATIONS
    }

    fn find_groups(&mut self, keys: &[&Int32DictionaryArray]) -> Result<()> {
        let last_lane = self.lanes - 1;
        let mut combinations = Vec::from_iter((0..keys[0].len() as u32).map(|row| row & last_lane));
        for column in keys {
            let null = column.values().len() as u32;
            let add = |(all, key): (&mut u32, u32)| *all = *all * (null + 1) + key;
            let (all, keys) = (combinations.iter_mut(), column.keys());
            if keys.null_count() == 0 {
                let keys = keys.values().iter().map(|key| *key as u32);
                all.zip(keys).for_each(add);
            } else {
                let keys = keys.iter().map(|key| key.map_or(null, |key| key as u32));
                all.zip(keys).for_each(add);
            }
        }
        if !self.place_rows(&combinations) {
            self.add_groups(keys, &combinations)?;
            self.place_rows(&combinations);
        }
        Ok(())
    }

    /// False if some combination has no group yet.
    fn place_rows(&mut self, combinations: &[u32]) -> bool {
        let (known, mut all) = (&self.by_combination[..], 0);
        self.of_rows.resize(combinations.len(), 0);
        for (group, combination) in self.of_rows.iter_mut().zip(combinations) {
            *group = known[*combination as usize];
            all |= *group;
        }
        all != UNSEEN
    }

    fn add_groups(&mut self, keys: &[&Int32DictionaryArray], combinations: &[u32]) -> Result<()> {
        let (known, mut firsts) = (&mut self.by_combination[..], Vec::new());
        for (row, combination) in (0_u32..).zip(combinations) {
            let group = &mut known[*combination as usize];
            if *group == UNSEEN {
                *group = 0;
                firsts.push(row);
            }
        }
        let firsts = UInt32Array::from(firsts);
        let text =
            |it: &&Int32DictionaryArray| take(it.values(), &take(it.keys(), &firsts, None)?, None);
        let mut values = keys.iter().map(text).collect::<Result<Vec<_>, _>>()?;
        values.push(Arc::new(
            firsts.unary::<_, UInt32Type>(|row| row % self.lanes),
        ));
        let mut groups = Vec::new();
        self.values.intern(&values, &mut groups)?;
        for (row, group) in firsts.values().iter().zip(groups) {
            known[combinations[*row as usize] as usize] = group;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        if self.values.is_empty() {
            return Ok(());
        }
        let mut columns = self.values.emit(EmitTo::All)?;
        columns.truncate(self.grouping.keys.len());
        for totals in &mut self.accumulators {
            columns.extend(totals.state(EmitTo::All)?);
        }
        let totals = RecordBatch::try_new(Arc::clone(&self.grouping.schema), columns)?;
        self.grouping.totals.lock().push(totals);
        Ok(())
    }
}
