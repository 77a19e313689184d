//! UPDATE, DELETE and MERGE as one query.
//!
//! Each of its rows is a row to change: the number of the clause that applies, the key and
//! partition of the table's row, and the values that the clauses need. A MERGE sorts them by key,
//! which can spill, so that two changes to one row are found side by side.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema, JoinType};
use datafusion::logical_expr::expr::Case;
use datafusion::logical_expr::expr_rewriter::normalize_col_with_schemas_and_ambiguity_check;
use datafusion::logical_expr::utils::{find_aggregate_exprs, find_window_exprs};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident, lit};
use datafusion::sql::sqlparser::ast;
use grebe_base::Result;
use grebe_coordinator::TableEntry;
use grebe_hudi::{IS_DELETED, RECORD_KEY};

use super::defaults::default_for;
use super::merge_scope::Scope;
use super::rounding::{is_computed, rounded};
use super::runs::KeyParameters;
use super::steps::{KEY, OrderingColumn, Step, StepKind, identity};
use super::{ModifyPlan, check_width, invalid, named_columns};
use crate::error::Classify;
use crate::plan::{Planner, is_written};
use crate::syntax::{Assignments, Effect, Modify, Rows};

// No name in a statement has a capital letter by now, so these cannot clash with one.
const IN_SOURCE: &str = "InSource";
const CLAUSE_NUMBER: &str = "Clause";

impl ModifyPlan {
    pub fn new(planner: &Planner, table: Arc<TableEntry>, modify: Modify) -> Result<Self> {
        let target = planner.target(&table, modify.alias.as_deref(), identity(&table))?;
        let (source, on) = match modify.source {
            Some(source) => (Some(planner.relation(source.relation)?), Some(source.on)),
            None => (None, None),
        };
        let source_columns = source.as_ref().map(|plan| &**plan.schema());
        let mut builder = Builder::new(planner, &table, target.schema(), source_columns)?;
        if let Some(source) = &source {
            builder.computed = source
                .schema()
                .columns()
                .into_iter()
                .enumerate()
                .filter(|(at, _)| is_computed(source, *at))
                .map(|(_, it)| it)
                .collect();
        }
        let on = on
            .map(|on| builder.expression(on, Rows::Matched))
            .transpose()?;
        let (mut clauses, mut steps) = (Vec::new(), Vec::new());
        for (number, clause) in (0..).zip(modify.clauses) {
            clauses.push((
                clause.rows,
                builder.condition(clause.rows, clause.condition)?,
            ));
            steps.push(builder.step(number, clause.rows, clause.effect)?);
        }
        if source.is_some() {
            for (step, (rows, _)) in steps.iter_mut().zip(&clauses) {
                step.ordering = builder.ordering(step, *rows)?;
            }
        }
        // A key can be deleted by one clause and inserted by another.
        steps.sort_by_key(|step| step.kind == StepKind::Insert);

        // `limit` is true of every row that the statement changes or inserts.
        let (input, limit) = match source.as_ref().zip(on) {
            Some((source, on)) => {
                suggest_by_name(planner, &table, source);
                let (table, columns) = (&*table, target.schema());
                let scope = Scope {
                    table,
                    target: columns,
                    source,
                };
                let implied = scope.implied_by(&on);
                let stays_in_on = clauses.iter().all(|(rows, _)| *rows != Rows::TargetOnly)
                    && builder.inserts_joined_keys(&steps, &scope.equated(&on));
                let on = implied.iter().cloned().fold(on, Expr::and);
                let limit = implied.filter(|_| stays_in_on);
                (
                    join(&scope, target.clone(), on, &clauses).classify()?,
                    limit,
                )
            }
            None => (
                target.clone().into(),
                clauses.first().map(|(_, filter)| filter.clone()),
            ),
        };
        let conditions = clauses.into_iter().map(|(_, condition)| condition);
        let rows = builder.finish(input, conditions.collect()).classify()?;
        let rows = planner.runtime().analyze(rows)?;
        Ok(Self {
            key_parameters: limit.and_then(|limit| KeyParameters::of(&table, &limit, &rows)),
            is_merge: source.is_some(),
            table,
            rows,
            steps,
        })
    }
}

fn join(
    scope: &Scope,
    target: LogicalPlan,
    on: Expr,
    clauses: &[(Rows, Expr)],
) -> datafusion::error::Result<LogicalPlanBuilder> {
    let wants = |wanted| clauses.iter().any(|(rows, _)| *rows == wanted);
    let kind = match (wants(Rows::SourceOnly), wants(Rows::TargetOnly)) {
        (false, false) => JoinType::Inner,
        (true, false) => JoinType::Left,
        (false, true) => JoinType::Right,
        (true, true) => JoinType::Full,
    };
    let mut filter = scope.partitions(&on, clauses).into_iter();
    let target = filter.try_fold(LogicalPlanBuilder::from(target), LogicalPlanBuilder::filter)?;
    let source = with_column(scope.source.clone().into(), lit(true).alias(IN_SOURCE))?;
    source.join_on(target.build()?, kind, [on])
}

/// In `USING (SELECT ? AS id)`, only its name says what the parameter is for.
fn suggest_by_name(planner: &Planner, table: &TableEntry, source: &LogicalPlan) {
    let schema = &table.definition.schema;
    for (index, field) in source.schema().fields().iter().enumerate() {
        if let Some(column) = schema.index_of(field.name()) {
            let kind = schema.columns().field(column).data_type();
            planner.suggestions.expect_column(source, index, kind);
        }
    }
}

/// Collects the columns of the query while the clauses are planned.
struct Builder<'a> {
    planner: &'a Planner<'a>,
    table: &'a TableEntry,
    target: &'a DFSchema,
    source: Option<&'a DFSchema>,
    both: DFSchema,
    outputs: Vec<Expr>,
    /// The columns that an UPDATE clause sets to a column of the source, and that value.
    copied: Vec<(FieldRef, Expr)>,
    /// The source's columns that its query computes.
    computed: Vec<Column>,
}

impl<'a> Builder<'a> {
    fn new(
        planner: &'a Planner,
        table: &'a TableEntry,
        target: &'a DFSchema,
        source: Option<&'a DFSchema>,
    ) -> Result<Self> {
        let both = source
            .map_or_else(|| Ok(target.clone()), |source| source.join(target))
            .classify()?;
        let mut builder = Self {
            planner,
            table,
            target,
            source,
            both,
            outputs: Vec::new(),
            copied: Vec::new(),
            computed: Vec::new(),
        };
        let identity = identity(table).iter().map(|name| builder.stored(name));
        builder.outputs = [ident(CLAUSE_NUMBER)].into_iter().chain(identity).collect();
        Ok(builder)
    }

    /// A column of the table's row as it is before the change.
    fn stored(&self, name: &str) -> Expr {
        let (qualifier, _) = self.target.qualified_field(0);
        Expr::Column(Column::new(qualifier.cloned(), name.to_ascii_lowercase()))
    }

    fn expression(&self, expr: ast::Expr, rows: Rows) -> Result<Expr> {
        let scope = match (rows, self.source) {
            (Rows::Matched, _) => &self.both,
            (Rows::SourceOnly, Some(source)) => source,
            _ => self.target,
        };
        let expr = self.planner.expression(expr, scope)?;
        let unnests = expr
            .exists(|part| Ok(matches!(part, Expr::Unnest(_))))
            .classify()?;
        if unnests
            || !find_aggregate_exprs([&expr]).is_empty()
            || !find_window_exprs([&expr]).is_empty()
        {
            return Err(invalid(
                self.table,
                "an aggregate, a window or unnest needs a subquery here",
            ));
        }
        normalize_col_with_schemas_and_ambiguity_check(expr, &[&[scope]], &[]).classify()
    }

    /// Whether each inserted row has, as its key, the source's columns that ON compares the key with.
    fn inserts_joined_keys(&self, steps: &[Step], equated: &[(Column, Column)]) -> bool {
        let is_joined = |step: &Step, key: &String| {
            let inserted = step.values.iter().find(|(column, _)| column.name() == key);
            let inserted = inserted.and_then(|(_, output)| self.outputs[*output].try_as_col());
            let mut joined = equated
                .iter()
                .filter(|(it, _)| it.name.eq_ignore_ascii_case(key));
            matches!((joined.next(), joined.next()), (Some((_, source)), None) if Some(source) == inserted)
        };
        let keys = &self.table.definition.config.key_fields;
        let mut inserts = steps.iter().filter(|step| step.kind == StepKind::Insert);
        inserts.all(|step| keys.iter().all(|key| is_joined(step, key)))
    }

    fn condition(&self, rows: Rows, condition: Option<ast::Expr>) -> Result<Expr> {
        let condition = condition
            .map(|condition| self.expression(condition, rows))
            .transpose()?;
        let presence = self.source.map(|_| match rows {
            Rows::Matched => ident(IN_SOURCE)
                .is_not_null()
                .and(self.stored(RECORD_KEY).is_not_null()),
            Rows::SourceOnly => self.stored(RECORD_KEY).is_null(),
            Rows::TargetOnly => ident(IN_SOURCE).is_null(),
        });
        Ok(presence
            .into_iter()
            .chain(condition)
            .reduce(Expr::and)
            .unwrap_or(lit(true)))
    }

    fn step(&mut self, number: i32, rows: Rows, effect: Effect) -> Result<Step> {
        let (kind, mut values) = match effect {
            Effect::Delete => (StepKind::Delete, Vec::new()),
            Effect::Insert(values) => (StepKind::Insert, self.assignments(values, rows)?),
            Effect::Update(values) => (StepKind::Update, self.assignments(values, rows)?),
        };
        let mut unchanged = Vec::new();
        if kind == StepKind::Update {
            let copied = values
                .iter()
                .filter(|(_, it)| is_column_of(self.source, it));
            self.copied.extend(copied.cloned());
            for column in self.table.definition.schema.columns().fields() {
                let stored = self.stored(column.name());
                if !values.iter().any(|(assigned, _)| assigned == column) {
                    values.push((Arc::clone(column), stored));
                } else if let Some(role) = self.identifying_role(column) {
                    if self.source.is_none() {
                        return Err(invalid(
                            self.table,
                            format_args!("the {role} column {} cannot be updated", column.name()),
                        ));
                    }
                    unchanged.push((role, Arc::clone(column), self.output(number, stored)));
                }
            }
        }
        let values = values
            .into_iter()
            .map(|(column, value)| {
                let is_computed = value
                    .try_as_col()
                    .map_or(!is_written(&value), |it| self.computed.contains(it));
                let value = rounded(self.planner, value, &self.both, &column, is_computed);
                (column, self.output(number, value))
            })
            .collect();
        Ok(Step {
            number,
            kind,
            values,
            unchanged,
            ordering: Vec::new(),
        })
    }

    /// What tells whether a clause of a MERGE comes too late for a row, as an upsert can.
    fn ordering(&mut self, step: &Step, rows: Rows) -> Result<Vec<OrderingColumn>> {
        let mut ordering = Vec::new();
        let fields = &self.table.definition.config.ordering_fields;
        for column in named_columns(self.table, fields)? {
            let new = match (step.kind, rows) {
                (StepKind::Update, _) => step.new_values(column.name()).map(|(_, output)| *output),
                (StepKind::Delete, Rows::Matched) => {
                    (self.source_value(&column)).map(|value| self.output(step.number, value))
                }
                _ => None,
            };
            // A later column only breaks ties of this one.
            let Some(new) = new else { break };
            let stored = self.output(step.number, self.stored(column.name()));
            ordering.push(OrderingColumn {
                column,
                new,
                stored,
            });
        }
        Ok(ordering)
    }

    /// As in Hudi: the source's column of that name, or else the one that an UPDATE assigns to it.
    fn source_value(&self, column: &FieldRef) -> Option<Expr> {
        let name = column.name().to_ascii_lowercase();
        if let Ok(named) = self.source?.qualified_field_with_unqualified_name(&name) {
            return Some(Expr::Column(named.into()));
        }
        let copied = self.copied.iter().find(|(assigned, _)| assigned == column);
        copied.map(|(_, value)| value.clone())
    }

    /// What a column is called if it tells one row from another, or where a row belongs.
    fn identifying_role(&self, column: &FieldRef) -> Option<&'static str> {
        let (config, name) = (&self.table.definition.config, column.name());
        let is_bucket = config.buckets.iter().any(|it| it.fields.contains(name));
        match (config.key_fields.contains(name), is_bucket) {
            (true, true) => Some("bucket and key"),
            (true, false) => Some("key"),
            (false, true) => Some("bucket"),
            (false, false) => (config.partition_fields.contains(name) && !config.table_wide_key)
                .then_some("partition"),
        }
    }

    fn assignments(&self, assignments: Assignments, rows: Rows) -> Result<Vec<(FieldRef, Expr)>> {
        let Assignments::Listed { columns, values } = assignments else {
            return self.source_columns();
        };
        let columns = if columns.is_empty() {
            self.planner.columns_of(self.table)
        } else {
            named_columns(self.table, &columns)?
        };
        check_width(self.table, &columns, values.len())?;
        let pairs = columns.into_iter().zip(values).map(|(column, value)| {
            let value = default_for(self.planner, self.table, &column, &value)
                .unwrap_or_else(|| self.expression(value, rows))?;
            self.planner.suggestions.expect(&value, column.data_type());
            Ok((column, value))
        });
        pairs.collect()
    }

    /// What `*` assigns.
    fn source_columns(&self) -> Result<Vec<(FieldRef, Expr)>> {
        let (source, schema) = (
            self.source.unwrap_or(self.target),
            &self.table.definition.schema,
        );
        let mut names: Vec<_> = schema
            .columns()
            .fields()
            .iter()
            .map(|column| column.name().clone())
            .collect();
        if schema.index_of(IS_DELETED).is_none()
            && source.has_column_with_unqualified_name(IS_DELETED)
        {
            names.push(IS_DELETED.to_owned());
        }
        let pairs = named_columns(self.table, &names)?
            .into_iter()
            .map(|column| {
                let name = column.name().to_ascii_lowercase();
                let found = source
                    .qualified_field_with_unqualified_name(&name)
                    .map_err(|_| {
                        invalid(
                            self.table,
                            format_args!(
                                "* needs one column called {} in the source",
                                column.name()
                            ),
                        )
                    })?;
                Ok((column, Expr::Column(Column::from(found))))
            });
        pairs.collect()
    }

    /// The column of the query that holds `value` in the rows of clause `number`.
    fn output(&mut self, number: i32, value: Expr) -> usize {
        // What is computed for one clause may fail on the rows of another.
        let value = match value {
            Expr::Column(_) | Expr::Literal(..) => value,
            _ if self.source.is_none() => value,
            _ => first_match([(ident(CLAUSE_NUMBER).eq(lit(number)), value)]),
        };
        let known = self
            .outputs
            .iter()
            .position(|output| *output == value && !value.is_volatile());
        known.unwrap_or_else(|| {
            self.outputs.push(value);
            self.outputs.len() - 1
        })
    }

    fn finish(
        self,
        input: LogicalPlanBuilder,
        conditions: Vec<Expr>,
    ) -> datafusion::error::Result<LogicalPlan> {
        let name = |index: usize| format!("Output{index}");
        let outputs = self
            .outputs
            .into_iter()
            .enumerate()
            .map(|(index, value)| value.alias(name(index)));
        if self.source.is_none() {
            // As a filter, the condition can hold any subquery, and prunes the scan.
            let rows = conditions
                .into_iter()
                .try_fold(input, LogicalPlanBuilder::filter)?;
            return with_column(rows, lit(0_i32).alias(CLAUSE_NUMBER))?
                .project(outputs)?
                .build();
        }
        let clause = first_match(conditions.into_iter().zip((0_i32..).map(lit)));
        with_column(input, clause.alias(CLAUSE_NUMBER))?
            .filter(ident(CLAUSE_NUMBER).is_not_null())?
            .project(outputs)?
            .sort(
                (KEY..KEY + identity(self.table).len())
                    .map(|index| ident(name(index)).sort(true, false)),
            )?
            .build()
    }
}

/// Under a cast or not.
fn is_column_of(source: Option<&DFSchema>, value: &Expr) -> bool {
    match value {
        Expr::Cast(cast) => is_column_of(source, &cast.expr),
        Expr::Column(column) => source.is_some_and(|it| it.has_column(column)),
        _ => false,
    }
}

fn first_match(branches: impl IntoIterator<Item = (Expr, Expr)>) -> Expr {
    let branches = branches
        .into_iter()
        .map(|(when, then)| (Box::new(when), Box::new(then)));
    Expr::Case(Case::new(None, branches.collect(), None))
}

fn with_column(
    rows: LogicalPlanBuilder,
    column: Expr,
) -> datafusion::error::Result<LogicalPlanBuilder> {
    let columns = rows.schema().columns().into_iter().map(Expr::Column);
    rows.project(columns.chain([column]))
}
