//! Puts the definition of a function in the place of a call.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, Value, WindowType, visit_expressions_mut,
};
use grebe_base::{Error, Result};

use super::definitions::{DEFINITIONS, NATIVE, unknown_function, wrong_arguments};
use super::template::{call, kernel, name_of, parse, take_arguments, text, typed};
use super::{Translator, spark};
use crate::error::unsupported;
use crate::plan::{flow, has_aggregate_clause};

const MICROS_IN: [(&str, i64); 7] = [
    ("microsecond", 1),
    ("millisecond", 1_000),
    ("second", 1_000_000),
    ("minute", 60_000_000),
    ("hour", 3_600_000_000),
    ("day", 86_400_000_000),
    ("week", 604_800_000_000),
];

/// Whether the default dialect takes it from Spark.
pub(super) fn is_added(function: &Function) -> bool {
    match name_of(function) {
        "to_date" | "to_timestamp" | "from_unixtime" => has_java_pattern(function),
        name => !NATIVE.contains_key(name),
    }
}

/// DataFusion's functions of these names would fail on it.
fn has_java_pattern(function: &Function) -> bool {
    let FunctionArguments::List(list) = &function.args else {
        return false;
    };
    let [
        _,
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(pattern))),
    ] = &list.args[..]
    else {
        return false;
    };
    matches!(&pattern.value, Value::SingleQuotedString(it) if !it.contains('%') && ["yy", "HH"].iter().any(|field| it.contains(field)))
}

impl Translator {
    pub(super) fn function(&mut self, mut function: Function) -> Result<Expr> {
        if let Some(WindowType::WindowSpec(window)) =
            function.over.as_mut().filter(|_| self.is_spark())
        {
            spark::place_nulls(&mut window.order_by);
        }
        match self.is_spark() || is_added(&function) {
            true => self.expand(function),
            false => Ok(Expr::Function(function)),
        }
    }

    pub(super) fn expand(&mut self, mut function: Function) -> Result<Expr> {
        let Some((name, definitions)) = DEFINITIONS.get_key_value(name_of(&function)) else {
            return Err(unknown_function(
                &function.name.to_string().replace(['"', '`'], ""),
                self.dialect,
            ));
        };
        let Some(given) = take_arguments(&mut function.args) else {
            return match *name {
                "count" => Ok(Expr::Function(function)),
                _ => Err(wrong_arguments(name, definitions)),
            };
        };
        let definition = definitions
            .iter()
            .find(|it| it.takes(given.len()))
            .ok_or_else(|| wrong_arguments(name, definitions))?;
        let kinds = definition
            .kinds
            .iter()
            .chain(definition.kinds.last().into_iter().cycle());
        let mut arguments = given
            .into_iter()
            .zip(kinds)
            .map(|(value, kind)| as_kind(name, value, kind))
            .collect::<Result<Vec<_>>>()?;
        let (mut template, rest) = match definition.sql {
            "same" => (
                Expr::Function(call(
                    name,
                    vec![Expr::value(Value::Placeholder("$0".into()))],
                )),
                std::mem::take(&mut arguments),
            ),
            sql => (parse(sql)?, arguments.split_off(definition.fixed())),
        };
        if has_aggregate_clause(&function) {
            self.pass_clauses(&function, &mut template, &mut arguments)?;
        }
        self.copies.fill(template, arguments, rest)
    }

    /// Gives the call's DISTINCT, FILTER and OVER to each aggregate of its definition.
    fn pass_clauses(
        &mut self,
        given: &Function,
        template: &mut Expr,
        arguments: &mut Vec<Expr>,
    ) -> Result<()> {
        let refuse = |what: &str| unsupported(format_args!("{what} on {}", name_of(given)));
        // These may hold parameters, which must not be taken for the definition's own.
        let mut given_parts = given.clone();
        let mut set_aside = |value: &mut Expr| {
            arguments.push(std::mem::replace(
                value,
                Expr::value(Value::Placeholder(format!("${}", arguments.len() + 1))),
            ));
        };
        given_parts.filter.iter_mut().for_each(|it| set_aside(it));
        if let Some(WindowType::WindowSpec(window)) = &mut given_parts.over {
            window
                .partition_by
                .iter_mut()
                .chain(window.order_by.iter_mut().map(|it| &mut it.expr))
                .for_each(&mut set_aside);
        }
        if let FunctionArguments::List(list) = &mut given_parts.args {
            for clause in &mut list.clauses {
                match clause {
                    FunctionArgumentClause::OrderBy(keys) if !self.is_spark() => {
                        keys.iter_mut().for_each(|it| set_aside(&mut it.expr))
                    }
                    FunctionArgumentClause::IgnoreOrRespectNulls(_) => {}
                    other => return Err(refuse(&other.to_string())),
                }
            }
        }
        if !given.within_group.is_empty() {
            return Err(refuse("WITHIN GROUP"));
        }
        let (given, mut aggregates) = (given_parts, 0);
        let mut pass = |inner: &mut Function| {
            aggregates += 1;
            if let (FunctionArguments::List(inner), FunctionArguments::List(list)) =
                (&mut inner.args, &given.args)
            {
                if !inner.clauses.is_empty()
                    && (given.over.is_some()
                        || !list.clauses.is_empty()
                        || list.duplicate_treatment.is_some())
                {
                    return Err(refuse("DISTINCT, ORDER BY or OVER"));
                }
                inner.duplicate_treatment = inner.duplicate_treatment.or(list.duplicate_treatment);
                inner.clauses.extend(list.clauses.clone());
            }
            let both = |left, right| {
                Box::new(Expr::BinaryOp {
                    left,
                    op: BinaryOperator::And,
                    right,
                })
            };
            inner.filter = inner
                .filter
                .take()
                .into_iter()
                .chain(given.filter.clone())
                .reduce(both);
            (inner.over, inner.null_treatment) = (given.over.clone(), given.null_treatment);
            Ok(())
        };
        let passed = visit_expressions_mut(template, |part| {
            flow(match part {
                Expr::Function(inner) if NATIVE.get(name_of(inner)) == Some(&true) => pass(inner),
                _ => Ok(()),
            })
        });
        passed.break_value().map_or(Ok(()), Err)?;
        match aggregates {
            0 => Err(refuse("DISTINCT, ORDER BY, FILTER or OVER")),
            _ => Ok(()),
        }
    }
}

pub(super) fn as_kind(function: &str, value: Expr, kind: &str) -> Result<Expr> {
    Ok(match (kind, &value) {
        ("any" | "constant" | "lambda", _) => value,
        ("span", _) => {
            let unit = value.to_string().to_ascii_lowercase();
            let micros = MICROS_IN
                .iter()
                .find(|(name, _)| *name == unit)
                .ok_or_else(|| {
                    Error::invalid(format!(
                        "{function} counts from MICROSECOND to WEEK, not {value}"
                    ))
                })?;
            kernel(
                "arrow_cast",
                vec![
                    Expr::value(Value::Number(micros.1.to_string(), false)),
                    text("Int64"),
                ],
            )
        }
        _ => typed("as", [text(function), text(kind), value]),
    })
}
