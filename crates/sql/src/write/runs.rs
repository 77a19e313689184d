//! Which rows of a batch of UPDATE, DELETE or MERGE can share a snapshot: those of different keys.

use std::collections::HashSet;
use std::ops::Range;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use grebe_base::Result;
use grebe_coordinator::TableEntry;

use crate::error::Classify;
use crate::prepared::Arguments;
use crate::syntax::index_of;

/// For each key column, the parameter that it has to equal.
pub(super) struct KeyParameters(Vec<usize>);

impl KeyParameters {
    /// `None` unless `query` reads only the row whose key `condition` gives.
    pub fn of(table: &TableEntry, condition: &Expr, query: &LogicalPlan) -> Option<Self> {
        let mut scans = 0;
        let count = |node: &LogicalPlan| {
            scans += usize::from(matches!(node, LogicalPlan::TableScan(_)));
            Ok(TreeNodeRecursion::Continue)
        };
        query.apply_with_subqueries(count).ok()?;
        let (schema, terms) = (&table.definition.schema, split_conjunction(condition));
        let parameter_for = |name: &String| {
            let kind = schema.columns().field(schema.index_of(name)?).data_type();
            let equal = |left: &Expr, right: &Expr| match (left, right) {
                (Expr::Column(column), Expr::Placeholder(Placeholder { id, field })) => {
                    // Two values of another type could both equal one key.
                    let given = field.as_ref()?.data_type();
                    let is_exact = given == kind || (given.is_integer() && kind.is_integer());
                    index_of(id).filter(|_| is_exact && column.name.eq_ignore_ascii_case(name))
                }
                _ => None,
            };
            terms.iter().find_map(|term| match term {
                Expr::BinaryExpr(BinaryExpr {
                    left,
                    op: Operator::Eq,
                    right,
                }) => equal(left, right).or_else(|| equal(right, left)),
                _ => None,
            })
        };
        let parameters = table.definition.config.key_fields.iter().map(parameter_for);
        let parameters = parameters.collect::<Option<Vec<_>>>()?;
        (scans == 1 && !parameters.is_empty()).then_some(Self(parameters))
    }

    /// A run ends before the row that names one of its keys again.
    pub fn runs(&self, arguments: &Arguments) -> Result<Vec<Range<usize>>> {
        let (mut runs, mut start, mut seen) = (Vec::new(), 0, HashSet::new());
        for row in 0..arguments.rows {
            let values = self.0.iter().map(|index| &arguments.columns[*index]);
            let key = values.map(|values| ScalarValue::try_from_array(values, row).classify());
            let key = key.collect::<Result<Vec<_>>>()?;
            if seen.contains(&key) {
                runs.push(start..row);
                start = row;
                seen.clear();
            }
            seen.insert(key);
        }
        runs.push(start..arguments.rows);
        Ok(runs)
    }
}
