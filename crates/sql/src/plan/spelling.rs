//! Gives the columns of a result the spelling of their alias or of their table.

use std::collections::HashMap;
use std::ops::ControlFlow;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Column;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{
    Ident, Query, Select, SelectItem, SetExpr, TableAlias, TableFactor, Visit, Visitor,
};
use grebe_hudi::{UUID_BYTES, declared_field};

use super::sources::TableStandIn;
use super::{Origin, Planner, origins};
use crate::results::plain_type;
use crate::syntax::Words;

/// The names that a query gives to columns, from lower case to the way they were typed.
pub(crate) struct Aliases<'a> {
    words: &'a Words,
    outermost: HashMap<String, String>,
    all: HashMap<String, String>,
}

impl<'a> Aliases<'a> {
    pub fn of(query: &Query, planner: &'a Planner) -> Self {
        let words = planner.words();
        let all = planner
            .view_columns
            .iter()
            .map(|it| (it.to_ascii_lowercase(), it.clone()))
            .collect();
        let outermost = first_select(&query.body)
            .into_iter()
            .flat_map(select_aliases);
        let outermost = outermost
            .map(|name| (name.value.clone(), words.spelling(name)))
            .collect();
        let mut aliases = Self {
            words,
            outermost,
            all,
        };
        let ControlFlow::Continue(()) = query.visit(&mut aliases);
        aliases
    }

    /// The schema in which clients get the rows of `plan`. Every column may be null: DataFusion's
    /// own view of that can change as it optimizes.
    pub fn result_schema(&self, plan: &LogicalPlan) -> Schema {
        let fields = plan
            .schema()
            .fields()
            .iter()
            .enumerate()
            .map(|(index, field)| {
                let name = (self.outermost.get(field.name()).map(String::as_str))
                    .or_else(|| stored_name(plan, index))
                    .or_else(|| self.all.get(field.name()).map(String::as_str));
                result_field(plan, index, name.unwrap_or(field.name()))
            });
        Schema::new(fields.collect::<Vec<_>>())
    }

    fn add(&mut self, name: &Ident) {
        self.all
            .insert(name.value.clone(), self.words.spelling(name));
    }

    fn add_columns(&mut self, alias: &TableAlias) {
        alias
            .columns
            .iter()
            .for_each(|column| self.add(&column.name));
    }
}

pub(super) fn result_field(plan: &LogicalPlan, index: usize, name: &str) -> Field {
    match plain_type(plan.schema().field(index).data_type()) {
        DataType::Utf8 if origins(plan, index).iter().all(|it| *it == Origin::Uuid) => {
            declared_field(name, UUID_BYTES)
        }
        kind => Field::new(name, kind, true),
    }
}

impl Visitor for Aliases<'_> {
    type Break = std::convert::Infallible;

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<Self::Break> {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        tables.for_each(|table| self.add_columns(&table.alias));
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &Select) -> ControlFlow<Self::Break> {
        select_aliases(select).for_each(|name| self.add(name));
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Self::Break> {
        if let TableFactor::Table {
            alias: Some(alias), ..
        }
        | TableFactor::Derived {
            alias: Some(alias), ..
        }
        | TableFactor::UNNEST {
            alias: Some(alias), ..
        } = factor
        {
            self.add_columns(alias);
        }
        ControlFlow::Continue(())
    }
}

fn first_select(mut body: &SetExpr) -> Option<&Select> {
    loop {
        body = match body {
            SetExpr::Select(select) => return Some(select),
            SetExpr::Query(query) => &query.body,
            SetExpr::SetOperation { left, .. } => left,
            _ => return None,
        };
    }
}

fn select_aliases(select: &Select) -> impl Iterator<Item = &Ident> {
    select.projection.iter().filter_map(|item| match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(alias),
        _ => None,
    })
}

/// The name in its table of a column that reaches the top of `plan` under that name.
fn stored_name(mut plan: &LogicalPlan, mut index: usize) -> Option<&str> {
    let name = plan.schema().field(index).name();
    loop {
        let column = match plan {
            LogicalPlan::TableScan(scan) => {
                let schema = &TableStandIn::of(scan)?.table.definition.schema;
                return Some(schema.columns().field(schema.index_of(name)?).name());
            }
            LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Union(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::Limit(_) => {
                plan = plan.inputs().first()?;
                continue;
            }
            LogicalPlan::Projection(projection) => source_column(projection.expr.get(index)?)?,
            LogicalPlan::Distinct(Distinct::On(on)) => source_column(on.select_expr.get(index)?)?,
            _ => Column::from(plan.schema().qualified_field(index)),
        };
        let mut inputs = plan.inputs().into_iter();
        (plan, index) = inputs
            .find_map(|input| Some((input, input.schema().maybe_index_of_column(&column)?)))?;
        if column.name != *name {
            return None;
        }
    }
}

fn source_column(expr: &Expr) -> Option<Column> {
    match expr {
        Expr::Column(column) => Some(column.clone()),
        Expr::Alias(alias) => source_column(&alias.expr),
        Expr::Cast(cast) => source_column(&cast.expr),
        _ => None,
    }
}
