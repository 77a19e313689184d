//! Spark's functions, and Spark's dialect.
//!
//! Both are translated into the default dialect before DataFusion plans a statement.
//! `functions.txt` defines each function as a piece of SQL, which [`calls`] puts in a call's place.
//! The default dialect has those whose names DataFusion leaves free. Spark's dialect has only
//! these, and [`spark`] translates its operators too. So whatever it has was written for it, and
//! the rest is refused.
//!
//! What an operator means often depends on the types of its operands, which only the planner knows.
//! Such a choice is left in the tree as a marked call, for [`Typed`] to make.

mod arithmetic;
mod calls;
mod conversions;
mod definitions;
mod generators;
mod nested;
mod spark;
mod template;
mod typed;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DataType, Expr, Ident, OrderByKind, Query, Select, SelectItem, SetExpr,
    TableFactor, TypedString, Value, visit_expressions,
};
use grebe_base::{Error, Result};
use grebe_coordinator::SqlDialect;
use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

pub(crate) use self::definitions::list;
use self::template::{Copies, call, kernel};
pub(crate) use self::typed::{MARK, Typed};
use crate::syntax::Words;

/// Translates one statement, a node at a time and from the leaves up.
pub(crate) struct Translator {
    words: Arc<Words>,
    dialect: SqlDialect,
    copies: Copies,
}

impl Translator {
    pub fn new(words: Arc<Words>, dialect: SqlDialect) -> Self {
        Self {
            words,
            dialect,
            copies: Copies::default(),
        }
    }

    fn is_spark(&self) -> bool {
        self.dialect == SqlDialect::Spark
    }

    /// Names columns after what was typed, before that is replaced.
    pub fn before_select(&self, select: &mut Select) -> Result<()> {
        let mut seen = HashSet::new();
        for (index, item) in select.projection.iter_mut().enumerate() {
            if self.is_spark()
                && matches!(
                    item,
                    SelectItem::UnnamedExpr(Expr::InSubquery { .. })
                        | SelectItem::ExprWithAlias {
                            expr: Expr::InSubquery { .. },
                            ..
                        }
                )
            {
                return Err(Error::invalid(
                    "Spark's versions disagree on IN (SELECT …) as a column where it meets NULL: use EXISTS",
                ));
            }
            if let SelectItem::UnnamedExpr(expr) = item
                && self.will_change(expr)
            {
                let name = Some(expr.to_string()).filter(|it| seen.insert(it.clone()));
                let alias = Ident::with_quote('"', name.unwrap_or_else(|| format!("_c{index}")));
                *item = SelectItem::ExprWithAlias {
                    expr: expr.clone(),
                    alias,
                };
            }
        }
        Ok(())
    }

    /// Under DISTINCT, DataFusion finds a key of ORDER BY among the columns by its name, which a
    /// translation changes.
    pub fn before_query(&self, query: &mut Query) {
        let (SetExpr::Select(select), Some(OrderByKind::Expressions(keys))) =
            (&*query.body, query.order_by.as_mut().map(|it| &mut it.kind))
        else {
            return;
        };
        let columns = select.projection.iter().map_while(|item| match item {
            SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }
                if !generators::is_generator(expr) =>
            {
                Some(expr)
            }
            _ => None,
        });
        for key in keys.iter_mut().filter(|it| {
            select.distinct.is_some()
                && !matches!(it.expr, Expr::Value(_))
                && self.will_change(&it.expr)
        }) {
            if let Some(at) = columns.clone().position(|it| *it == key.expr) {
                key.expr = Expr::value(Value::Number((at + 1).to_string(), false));
            }
        }
    }

    fn will_change(&self, expr: &Expr) -> bool {
        if matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
            || generators::is_generator(expr)
        {
            return false;
        }
        let changes = |part: &Expr| match part {
            Expr::Function(function) => calls::is_added(function),
            Expr::BinaryOp { op, .. } => {
                matches!(op, BinaryOperator::Arrow | BinaryOperator::LongArrow)
            }
            Expr::RLike { .. }
            | Expr::Cast {
                data_type: DataType::Uuid,
                ..
            } => true,
            _ => false,
        };
        self.is_spark()
            || visit_expressions(expr, |part| {
                if changes(part) {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            })
            .is_break()
    }

    pub fn select(&mut self, select: &mut Select) -> Result<()> {
        if self.is_spark() {
            spark::adapt_select(select);
        }
        generators::expand_in_select(select, &mut self.copies)
    }

    pub fn query(&self, query: &mut Query, is_nested: bool) {
        if self.is_spark() {
            spark::adapt_query(query, is_nested);
        }
    }

    pub fn table(&mut self, factor: &mut TableFactor) -> Result<()> {
        generators::expand_table(factor, &mut self.copies)
    }

    pub fn expression(&mut self, expr: &mut Expr) -> Result<()> {
        *expr = match template::take(expr) {
            Expr::RLike {
                negated,
                expr,
                pattern,
                ..
            } => spark::not_if(negated, self.call("rlike", vec![*expr, *pattern])?),
            Expr::Function(function) if generators::is_generator_call(&function) => {
                Expr::Function(function)
            }
            Expr::Function(function) => self.function(function)?,
            other if self.is_spark() => self.spark_expression(other)?,
            Expr::BinaryOp {
                left,
                op: BinaryOperator::Arrow,
                right,
            } => kernel("JsonMember", vec![*left, *right]),
            Expr::BinaryOp {
                left,
                op: BinaryOperator::LongArrow,
                right,
            } => kernel("JsonText", vec![*left, *right]),
            Expr::Cast {
                expr,
                data_type: DataType::Uuid,
                kind,
                array: false,
                format: None,
            } if !spark::is_try(&kind) => kernel("Uuid", vec![*expr]),
            Expr::TypedString(TypedString {
                data_type: DataType::Uuid,
                value,
                ..
            }) => kernel("Uuid", vec![Expr::Value(value)]),
            other => other,
        };
        Ok(())
    }

    /// One of Spark's functions.
    fn call(&mut self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        self.expand(call(name, arguments))
    }
}
