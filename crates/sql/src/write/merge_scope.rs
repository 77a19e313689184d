//! Filters that a MERGE implies for its target, and the optimizer would not find. They change no
//! result, but let the statement look keys up, and read and lock fewer partitions.

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::utils::{conjunction, disjunction, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};
use grebe_coordinator::TableEntry;

use crate::plan::listed_values;
use crate::syntax::Rows;

const MAX_LISTED_VALUES: usize = 1_000;

pub(super) struct Scope<'a> {
    pub table: &'a TableEntry,
    pub target: &'a DFSchema,
    pub source: &'a LogicalPlan,
}

impl Scope<'_> {
    /// The pairs of a target's and a source's column that `on` holds equal.
    pub fn equated(&self, on: &Expr) -> Vec<(Column, Column)> {
        let pair = |target: &Expr, source: &Expr| {
            let (target, source) = (target.try_as_col()?, source.try_as_col()?);
            (self.target.has_column(target) && self.source.schema().has_column(source))
                .then(|| (target.clone(), source.clone()))
        };
        let pairs = split_conjunction(on)
            .into_iter()
            .filter_map(|term| match term {
                Expr::BinaryExpr(BinaryExpr {
                    left,
                    op: Operator::Eq,
                    right,
                }) => pair(left, right).or_else(|| pair(right, left)),
                _ => None,
            });
        pairs.collect()
    }

    /// `t.id IN (1, 2)` for `t.id = s.id`, if the statement lists those as the source's values.
    pub fn implied_by(&self, on: &Expr) -> Option<Expr> {
        let config = &self.table.definition.config;
        let implied = self.equated(on).into_iter().filter_map(|(target, source)| {
            let mut pruning = (config.key_fields.iter().chain(&config.partition_fields))
                .chain(config.buckets.iter().flat_map(|it| &it.fields));
            pruning.find(|name| name.eq_ignore_ascii_case(&target.name))?;
            let index = self.source.schema().maybe_index_of_column(&source)?;
            let mut values = listed_values(self.source, index)?;
            let target = Expr::Column(target);
            let kind = target.get_type(self.target).ok()?;
            // Any other type could be compared in another way in a list than by `=`.
            let is_plain = |value: &Expr| {
                let own = value.get_type(&DFSchema::empty());
                is_constant(value)
                    && own.is_ok_and(|it| it == kind || (it.is_integer() && kind.is_integer()))
            };
            if values.len() > MAX_LISTED_VALUES || !values.iter().all(is_plain) {
                return None;
            }
            Some(match values.len() {
                1 => target.eq(values.pop()?),
                _ => target.in_list(values, false),
            })
        });
        conjunction(implied)
    }

    /// What is true of the partition of every target row that matters to one of the clauses.
    pub fn partitions(&self, on: &Expr, clauses: &[(Rows, Expr)]) -> Option<Expr> {
        let joined = self.on_partition(on);
        let reaches = clauses.iter().map(|(rows, condition)| match rows {
            Rows::Matched => {
                conjunction(joined.iter().cloned().chain(self.on_partition(condition)))
            }
            // Any match keeps a source row from being inserted.
            Rows::SourceOnly => joined.clone(),
            Rows::TargetOnly => self.on_partition(condition),
        });
        disjunction(reaches.collect::<Option<Vec<_>>>()?)
    }

    /// The terms of `condition` that look only at the target's partition columns.
    fn on_partition(&self, condition: &Expr) -> Option<Expr> {
        let fields = &self.table.definition.config.partition_fields;
        let is_partition = |column: &&Column| {
            self.target.has_column(column)
                && fields
                    .iter()
                    .any(|name| name.eq_ignore_ascii_case(&column.name))
        };
        let terms = split_conjunction(condition).into_iter().filter(|term| {
            let columns = term.column_refs();
            !columns.is_empty() && columns.iter().all(is_partition) && is_steady(term)
        });
        conjunction(terms.cloned())
    }
}

fn is_constant(value: &Expr) -> bool {
    match value {
        Expr::Literal(..) | Expr::Placeholder(_) => true,
        Expr::Negative(inner) => is_constant(inner),
        Expr::Cast(cast) => is_constant(&cast.expr),
        _ => false,
    }
}

/// Whether it can be evaluated a second time, and by itself.
fn is_steady(term: &Expr) -> bool {
    use Expr::{Exists, InSubquery, ScalarSubquery, SetComparison};
    let has_subquery = term.exists(|part| {
        Ok(matches!(
            part,
            Exists(_) | InSubquery(_) | ScalarSubquery(_) | SetComparison(_)
        ))
    });
    !term.is_volatile() && !has_subquery.unwrap_or(true)
}
