//! Building expressions, from parts or from SQL in which `$1` stands for an argument.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::LazyLock;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, ObjectName, Value, visit_expressions, visit_expressions_mut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use grebe_base::{Error, Result};
use parking_lot::Mutex;

use super::MARK;
use crate::plan::{as_double, flow};
use crate::syntax::index_of;

/// Nested calls that each repeat an argument would double a statement at each level.
const MAX_COPIED_TERMS: usize = 50_000;

pub(super) fn null() -> Expr {
    Expr::value(Value::Null)
}

pub(super) fn text(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

pub(super) fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, null())
}

fn argument(value: Expr) -> FunctionArg {
    FunctionArg::Unnamed(FunctionArgExpr::Expr(value))
}

pub(super) fn call(name: &str, arguments: Vec<Expr>) -> Function {
    Function {
        name: ObjectName::from(vec![Ident::with_quote('"', name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args: arguments.into_iter().map(argument).collect(),
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    }
}

/// A call that needs no translation.
pub(super) fn kernel(name: &str, arguments: Vec<Expr>) -> Expr {
    Expr::Function(call(name, arguments))
}

/// Leaves `operation` to [`super::Typed`].
pub(super) fn typed(operation: &str, operands: impl IntoIterator<Item = Expr>) -> Expr {
    marked([text(operation)].into_iter().chain(operands).collect())
}

/// The planner asks about operators, with their operands planned, but not about calls.
fn marked(arguments: Vec<Expr>) -> Expr {
    Expr::BinaryOp {
        left: kernel(MARK.name(), arguments).into(),
        op: BinaryOperator::Plus,
        right: null().into(),
    }
}

pub(super) fn name_of(function: &Function) -> &str {
    match &function.name.0[..] {
        [name] => name.as_ident().map_or("", |it| &it.value),
        _ => "",
    }
}

/// `None`, and no change, unless they are all plain expressions.
pub(super) fn take_arguments(arguments: &mut FunctionArguments) -> Option<Vec<Expr>> {
    let list = match arguments {
        FunctionArguments::None => return Some(Vec::new()),
        FunctionArguments::Subquery(_) => return None,
        FunctionArguments::List(list) => list,
    };
    let plain = list.args.iter_mut().map(|it| match it {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
        _ => None,
    });
    Some(
        plain
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .map(take)
            .collect(),
    )
}

pub(super) fn parse(sql: &'static str) -> Result<Expr> {
    static PARSED: LazyLock<Mutex<HashMap<&str, Expr>>> = LazyLock::new(Mutex::default);
    if let Some(known) = PARSED.lock().get(sql) {
        return Ok(known.clone());
    }
    let mut tokens = Tokenizer::new(&GenericDialect, sql)
        .tokenize()
        .map_err(Error::internal)?;
    for token in &mut tokens {
        // In quotes, a kernel's name keeps its capital and is no keyword.
        if let Token::Word(word) = token
            && word.value.starts_with(char::is_uppercase)
            && word.value.contains(char::is_lowercase)
        {
            *token = Token::make_word(&word.value, Some('"'));
        }
    }
    let parsed = Parser::new(&GenericDialect)
        .with_tokens(tokens)
        .parse_expr()
        .map_err(Error::internal)?;
    Ok(PARSED.lock().entry(sql).or_insert(parsed).clone())
}

/// Counts what a statement's translation has repeated.
#[derive(Default)]
pub(super) struct Copies(usize);

impl Copies {
    pub fn copy(&mut self, value: &Expr) -> Result<Expr> {
        let counted = visit_expressions(value, |part| {
            self.0 += 1;
            match part {
                _ if self.0 > MAX_COPIED_TERMS => ControlFlow::Break(
                    "the statement is too complex: compute its nested calls in a subquery",
                ),
                Expr::Function(it) if matches!(name_of(it), "random" | "rand" | "uuid") => {
                    ControlFlow::Break(
                        "a random value would be drawn twice here: compute it in a subquery",
                    )
                }
                _ => ControlFlow::Continue(()),
            }
        });
        counted
            .break_value()
            .map_or_else(|| Ok(value.clone()), |why| Err(Error::invalid(why)))
    }

    pub fn fill_in(&mut self, sql: &'static str, arguments: Vec<Expr>) -> Result<Expr> {
        self.fill(parse(sql)?, arguments, Vec::new())
    }

    /// `rest` takes the place of `$0` in a list of arguments.
    pub fn fill(
        &mut self,
        mut template: Expr,
        mut arguments: Vec<Expr>,
        mut rest: Vec<Expr>,
    ) -> Result<Expr> {
        let mut uses = vec![0; arguments.len()];
        let _: ControlFlow<()> = visit_expressions(&template, |part| {
            if let Some(count) = placeholder(part).and_then(|it| uses.get_mut(index_of(it)?)) {
                *count += 1;
            }
            ControlFlow::Continue(())
        });
        let mut replace = |part: &mut Expr| {
            if let Some(index) = placeholder(part)
                .and_then(index_of)
                .filter(|it| *it < uses.len())
            {
                uses[index] -= 1;
                *part = match uses[index] {
                    0 => take(&mut arguments[index]),
                    _ => self.copy(&arguments[index])?,
                };
            } else if let Expr::Function(function) = part {
                if let FunctionArguments::List(list) = &mut function.args
&& list.args.pop_if(|it| matches!(it, FunctionArg::Unnamed(FunctionArgExpr::Expr(last)) if placeholder(last) == Some("$0"))).is_some() {
list.args.extend(rest.drain(..).map(argument));
}
                if name_of(function) == "Typed" {
                    *part = marked(take_arguments(&mut function.args).unwrap_or_default());
                }
            } else {
                as_double(part);
            }
            Ok(())
        };
        let filled = visit_expressions_mut(&mut template, |part| flow(replace(part)));
        filled.break_value().map_or(Ok(template), Err)
    }
}

fn placeholder(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(value) => match &value.value {
            Value::Placeholder(name) => Some(name),
            _ => None,
        },
        _ => None,
    }
}
