//! Spark's operations on arrays, maps and structs, and on what may be text or an array.

use arrow::datatypes::DataType::{self, Int32, Int64, List, Map, Null, Struct, Utf8};
use datafusion::common::plan_err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::logical_expr::{Expr, Operator, binary_expr, cast, lit, when};
use grebe_hudi::type_name;

use super::Typed;
use super::conversions::{Operand, alike, null_of};

/// A value that is used twice could double a statement at each level of its nesting.
const MAX_REPEATED_TERMS: usize = 2_000;

fn again(value: &Expr) -> Result<Expr> {
    let mut terms = 0;
    value.apply(|_| {
        terms += 1;
        Ok(TreeNodeRecursion::Continue)
    })?;
    match terms > MAX_REPEATED_TERMS || value.is_volatile() {
        true => plan_err!("this array is random or too complex: compute it in a subquery"),
        false => Ok(value.clone()),
    }
}

/// Balanced, so that a long list makes no deep tree.
fn joined(mut parts: Vec<Expr>, op: Operator) -> Expr {
    match parts.len() {
        0 | 1 => parts.pop().unwrap_or_default(),
        count => {
            let right = joined(parts.split_off(count / 2), op);
            binary_expr(joined(parts, op), op, right)
        }
    }
}

fn as_text(function: &str, value: Operand) -> Result<Expr> {
    let kind = type_name(&value.kind);
    value
        .into_kind("text")?
        .map_or_else(|| plan_err!("{function} cannot take {kind} here"), Ok)
}

impl Typed {
    pub(super) fn concat(&self, parts: Vec<Operand>) -> Result<Expr> {
        if !parts.iter().all(|it| matches!(it.kind, List(_))) {
            let texts = parts.into_iter().map(|it| as_text("concat", it));
            return Ok(joined(
                texts.collect::<Result<_>>()?,
                Operator::StringConcat,
            ));
        }
        let arrays = alike(parts)?;
        let present = arrays
            .iter()
            .map(|it| Ok(again(it)?.is_not_null()))
            .collect::<Result<_>>()?;
        when(
            joined(present, Operator::And),
            self.call("array_concat", arrays)?,
        )
        .end()
    }

    /// The elements of an array count as arguments.
    pub(super) fn concat_ws(&self, separator: Expr, parts: Vec<Operand>) -> Result<Expr> {
        let mut texts = vec![again(&separator)?, null_of(&Utf8)?];
        for part in parts {
            texts.push(match &part.kind {
                List(element) if *element.data_type() == Utf8 => {
                    let present = self.call("array_compact", vec![again(&part.expr)?])?;
                    when(
                        self.length(present)?.gt(lit(0)),
                        self.call("array_to_string", vec![part.expr, again(&separator)?])?,
                    )
                    .end()?
                }
                _ => as_text("concat_ws", part)?,
            });
        }
        self.call("concat_ws", texts)
    }

    pub(super) fn reverse(&self, value: Operand) -> Result<Expr> {
        match value.kind {
            List(_) => self.call("array_reverse", vec![value.expr]),
            _ => self.call("reverse", vec![as_text("reverse", value)?]),
        }
    }

    fn length(&self, array: Expr) -> Result<Expr> {
        Ok(cast(self.call("array_length", vec![array])?, Int32))
    }

    pub(super) fn size(&self, value: Operand) -> Result<Expr> {
        match &value.kind {
            List(_) => self.length(value.expr),
            Map(..) => self.length(self.call("map_keys", vec![value.expr])?),
            Null => null_of(&Int32),
            other => plan_err!("size takes an array or a map, not {}", type_name(other)),
        }
    }

    pub(super) fn map(&self, parts: Vec<Operand>) -> Result<Expr> {
        if parts.len() % 2 == 1 {
            return plan_err!("map takes a value for each key");
        }
        let side = |first| {
            self.call(
                "make_array",
                alike(parts.iter().skip(first).step_by(2).cloned().collect())?,
            )
        };
        self.call("map", vec![side(0)?, side(1)?])
    }

    /// `element_at` counts from 1, and back from -1. Square brackets count from 0.
    pub(super) fn element(
        &self,
        value: Operand,
        key: Operand,
        counts_from_one: bool,
    ) -> Result<Expr> {
        match &value.kind {
            List(_) if key.kind.is_integer() || key.kind == Null => {
                let index = match counts_from_one {
                    true => self.call("coalesce", vec![key.to(&Int64)?, lit(0_i64)])?,
                    false => {
                        self.call("greatest", vec![key.to(&Int64)?, lit(-1_i64)])? + lit(1_i64)
                    }
                };
                self.call("array_element", vec![value.expr, index])
            }
            Map(entry, _) => {
                let kind = match entry.data_type() {
                    Struct(pair) => pair[0].data_type().clone(),
                    other => other.clone(),
                };
                if kind != Utf8 && kind.is_integer() != key.kind.is_integer() && key.kind != Null {
                    return plan_err!(
                        "the keys of this map are {}, not {}",
                        type_name(&kind),
                        type_name(&key.kind)
                    );
                }
                let found = self.call("map_extract", vec![value.expr, key.to(&kind)?])?;
                self.call("array_element", vec![found, lit(1_i64)])
            }
            Struct(fields) => match fields.iter().find(|it| {
                key.text()
                    .is_some_and(|name| name.eq_ignore_ascii_case(it.name()))
            }) {
                Some(field) => Ok(value.expr.field(field.name().as_str())),
                None => plan_err!(
                    "{} has no field {}",
                    type_name(&value.kind),
                    key.text().unwrap_or("of that kind")
                ),
            },
            other => plan_err!(
                "{} has no element at a {}",
                type_name(other),
                type_name(&key.kind)
            ),
        }
    }

    /// The array from which `explode` takes one of its columns.
    pub(super) fn exploded(&self, part: &str, source: Operand) -> Result<Expr> {
        match (part, &source.kind) {
            ("elements", List(_)) => Ok(source.expr),
            ("keys", Map(..)) => self.call("map_keys", vec![source.expr]),
            ("values", Map(..)) => self.call("map_values", vec![source.expr]),
            ("positions", List(_) | Map(..)) => Ok(cast(
                self.call("range", vec![cast(self.size(source)?, Int64)])?,
                DataType::new_list(Int32, true),
            )),
            (_, Map(..)) => plan_err!(
                "explode of a map gives two columns: name them, as in LATERAL VIEW explode(m) t AS key, value"
            ),
            (_, List(_)) => plan_err!("explode of an array gives one column, which takes one name"),
            (_, other) => plan_err!("explode takes an array or a map, not {}", type_name(other)),
        }
    }

    /// An array of one NULL stands in for an empty one.
    pub(super) fn never_empty(&self, array: Operand) -> Result<Expr> {
        let List(element) = &array.kind else {
            return Ok(array.expr);
        };
        let one_null = self.call("make_array", vec![null_of(element.data_type())?])?;
        when(self.length(again(&array.expr)?)?.gt(lit(0)), array.expr).otherwise(one_null)
    }
}
