//! One walk over a statement's syntax tree, before anything recursive and unguarded sees it.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr as PlannedExpr, Volatility};
use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, DataType, ExactNumberInfo, Expr, Ident, ObjectName, Query, Select,
    Statement, TableFactor, TypedString, UnaryOperator, Value, ValueWithSpan, VisitMut, VisitorMut,
    visit_expressions,
};
use datafusion::sql::sqlparser::tokenizer::Location;
use grebe_base::{Error, Identity, Result};

use super::references::Reference;
use super::using::has_using;
use super::{
    Environment, Planner, Suggestions, analyze_value, clauses, evaluate, repeats, wide, wildcards,
};
use crate::error::{Classify, unsupported};
use crate::library::Translator;
use crate::runtime::Runtime;
use crate::syntax::{Assignments, Constant, Effect, Modify, Words, constant_text};

const MAX_EXPRESSION_DEPTH: usize = 500;
/// Counted with each use of a WITH query written out, as the plan will have it.
const MAX_RELATIONS: usize = 250;

pub(super) struct Binding {
    pub reference: Reference,
    /// The name that qualifies its columns, unless it has an alias.
    pub name: Vec<String>,
    pub meta_columns: Vec<usize>,
}

/// A query's WITH clause. Its queries are walked first, in order.
struct Scope {
    names: Vec<String>,
    recursive: bool,
    /// The number of relations in each of the queries that have been walked.
    sizes: Vec<usize>,
    relations_before: usize,
}

pub(crate) struct Binder {
    pub words: Arc<Words>,
    pub environment: Environment,
    /// By the place of the table's name in the text.
    pub(super) bindings: HashMap<Location, Binding>,
    /// Functions that are called with a clause that only aggregates and windows have.
    pub(super) aggregate_calls: Vec<String>,
    /// Whether it has a USING or NATURAL join.
    pub(super) joins_by_name: bool,
    /// Whether it may need columns that it does not name.
    pub needs_all_columns: bool,
    /// Whether a time for time travel comes from the clock, so that the plan is good for one run.
    pub reads_clock: bool,
    /// How many views the statement is inside.
    pub(super) view_depth: usize,
    /// Inside a stored view: whose rights count for its tables, in place of the user's.
    pub(super) view_reader: Option<Identity>,
    runtime: Arc<Runtime>,
    translator: Translator,
    scopes: Vec<Scope>,
    depth: usize,
    relations: usize,
}

impl Binder {
    pub fn new(words: Words, environment: Environment, runtime: &Arc<Runtime>) -> Self {
        let words = Arc::new(words);
        Self {
            translator: Translator::new(Arc::clone(&words), environment.dialect),
            words,
            environment,
            runtime: Arc::clone(runtime),
            reads_clock: false,
            view_depth: 0,
            view_reader: None,
            bindings: HashMap::new(),
            aggregate_calls: Vec::new(),
            joins_by_name: false,
            needs_all_columns: false,
            scopes: Vec::new(),
            depth: 0,
            relations: 0,
        }
    }

    pub fn visit(&mut self, node: &mut impl VisitMut) -> Result<()> {
        node.visit(self).break_value().map_or(Ok(()), Err)
    }

    pub fn visit_modify(&mut self, modify: &mut Modify) -> Result<()> {
        self.needs_all_columns = true;
        if let Some(source) = &mut modify.source {
            self.visit(&mut source.relation)?;
            self.visit(&mut source.on)?;
        }
        for clause in &mut modify.clauses {
            self.visit(&mut clause.condition)?;
            if let Effect::Update(Assignments::Listed { values, .. })
            | Effect::Insert(Assignments::Listed { values, .. }) = &mut clause.effect
            {
                self.visit(values)?;
            }
        }
        Ok(())
    }

    /// The size of the WITH query called `name`, if one is in sight.
    fn with_query(&self, name: &str) -> Option<usize> {
        self.scopes.iter().rev().find_map(|scope| {
            let visible = scope.sizes.len() + usize::from(scope.recursive);
            let index = scope
                .names
                .iter()
                .take(visible)
                .position(|known| known == name)?;
            Some(scope.sizes.get(index).copied().unwrap_or(1))
        })
    }

    fn table_factor(&mut self, factor: &mut TableFactor) -> Result<()> {
        self.translator.table(factor)?;
        if let TableFactor::NestedJoin {
            table_with_joins, ..
        } = factor
        {
            self.joins_by_name |= has_using(table_with_joins);
            self.needs_all_columns = true;
        }
        self.relations += self.bind(factor)?;
        if self.relations > MAX_RELATIONS {
            return Err(too_complex(format!(
                "{MAX_RELATIONS} tables and subqueries"
            )));
        }
        Ok(())
    }

    /// Returns the number of relations that `factor` stands for.
    fn bind(&mut self, factor: &TableFactor) -> Result<usize> {
        let TableFactor::Table {
            name,
            alias,
            args,
            version,
            ..
        } = factor
        else {
            return Ok(1);
        };
        let parts = name_parts(name)?;
        let with_query = match parts.as_slice() {
            [only] => self.with_query(only),
            _ => None,
        };
        if version.is_some() && (args.is_some() || with_query.is_some()) {
            return Err(Error::invalid(format!(
                "{name} is not a table, so it has no history"
            )));
        }
        let database = self.environment.database.clone();
        let mut times = |time: &Expr| self.time_text(time);
        let (reference, qualifier) = match (args, with_query) {
            (None, Some(size)) => return Ok(size),
            (None, None) => (
                Reference::named(&parts, version.as_ref(), &database, &mut times)?,
                parts,
            ),
            (Some(call), _) => {
                match Reference::function(&parts.join("."), call, &database, &mut times)? {
                    Some(Reference::Table(table, kind)) => {
                        let qualifier = vec![table.table.to_ascii_lowercase()];
                        (Reference::Table(table, kind), qualifier)
                    }
                    Some(listing) => (listing, parts),
                    None => return Ok(1),
                }
            }
        };
        let called = alias
            .as_ref()
            .map(|alias| &alias.name.value)
            .or(qualifier.last());
        let renames = alias
            .as_ref()
            .is_some_and(|alias| !alias.columns.is_empty());
        self.needs_all_columns |= renames;
        let meta_columns = match (&reference, called) {
            (Reference::Table(..), Some(called)) if !renames => self.words.meta_columns(called),
            _ => Vec::new(),
        };
        if let Some(place) = place_of(factor) {
            self.bindings.insert(
                place,
                Binding {
                    reference,
                    name: qualifier,
                    meta_columns,
                },
            );
        }
        Ok(1)
    }

    /// `None` for a parameter that has no value yet.
    pub fn time_text(&mut self, time: &Expr) -> Result<Option<String>> {
        if let Expr::Value(value) = time {
            match &value.value {
                Value::Placeholder(name) => {
                    return match self.words.parameters.constant(name)? {
                        Constant::Unbound => Ok(None),
                        Constant::Text(text) => Ok(Some(text)),
                        Constant::Null => Err(Error::invalid(format!(
                            "parameter {name} is a time, and cannot be null"
                        ))),
                    };
                }
                Value::SingleQuotedString(text) | Value::Number(text, _) => {
                    return Ok(Some(text.clone()));
                }
                _ => {}
            }
        }
        let is_constant = visit_expressions(time, |part| match part {
            Expr::Subquery(_)
            | Expr::Exists { .. }
            | Expr::InSubquery { .. }
            | Expr::Identifier(_)
            | Expr::Value(ValueWithSpan {
                value: Value::Placeholder(_),
                ..
            }) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        });
        if is_constant.is_break() {
            return Err(Error::invalid(
                "a time must be a parameter by itself, or an expression without columns, subqueries and parameters",
            ));
        }
        let suggestions = Suggestions::new(0);
        let value = Planner::without_tables(&self.runtime, self, &suggestions)
            .expression(time.clone(), &DFSchema::empty())?;
        self.reads_clock |= value.exists(|it| Ok(matches!(it, PlannedExpr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable))).classify()?;
        let values = evaluate(&self.runtime, &analyze_value(&self.runtime, value)?, 1)?;
        let text = constant_text(&ScalarValue::try_from_array(&values, 0).classify()?)?;
        text.map(Some)
            .ok_or_else(|| Error::invalid("a time cannot be NULL"))
    }
}

pub(super) fn place_of(factor: &TableFactor) -> Option<Location> {
    match factor {
        TableFactor::Table { name, .. } => Some(name.0.first()?.as_ident()?.span.start),
        _ => None,
    }
}

fn name_parts(name: &ObjectName) -> Result<Vec<String>> {
    let parts = name.0.iter().map(|part| match part.as_ident() {
        Some(word) if word.quote_style != Some('\'') => Ok(word.value.clone()),
        _ => Err(Error::invalid(format!(
            "{name} is not the name of a table: SQL cannot read files"
        ))),
    });
    parts.collect()
}

fn too_complex(excess: String) -> Error {
    Error::invalid(format!("the statement is too complex: more than {excess}"))
}

/// How much deeper the planned expression is than its operands.
fn levels(expr: &Expr) -> usize {
    match expr {
        Expr::CompoundFieldAccess { access_chain, .. } => access_chain.len(),
        Expr::CompoundIdentifier(parts) => parts.len(),
        _ => 1,
    }
}

/// Spark's ways to write a value that DataFusion spells otherwise.
fn translate(expr: &mut Expr) {
    match expr {
        Expr::Function(call) if matches!(call.name.to_string().as_str(), "array" | "map") => {
            call.name = ObjectName::from(vec![Ident::new(format!("make_{}", call.name))]);
        }
        // Over an array, DataFusion's ANY passes over NULLs and its ALL does not.
        Expr::AnyOp {
            left,
            compare_op,
            right,
            ..
        } if !matches!(**right, Expr::Subquery(_)) => {
            let opposite = match compare_op {
                BinaryOperator::NotEq => BinaryOperator::Eq,
                BinaryOperator::Lt => BinaryOperator::GtEq,
                BinaryOperator::LtEq => BinaryOperator::Gt,
                BinaryOperator::Gt => BinaryOperator::LtEq,
                BinaryOperator::GtEq => BinaryOperator::Lt,
                _ => return,
            };
            let all = Expr::AllOp {
                left: left.clone(),
                compare_op: opposite,
                right: right.clone(),
            };
            *expr = Expr::UnaryOp {
                op: UnaryOperator::Not,
                expr: all.into(),
            };
        }
        // `stops[1].name`
        Expr::CompoundFieldAccess { access_chain, .. } => {
            let is_name = |it: &&mut AccessExpr| matches!(it, AccessExpr::Dot(Expr::Identifier(_)));
            for access in access_chain.iter_mut().skip_while(is_name) {
                if let AccessExpr::Dot(Expr::Identifier(name)) = access {
                    let name = Value::SingleQuotedString(name.value.clone());
                    *access = AccessExpr::Dot(Expr::value(name));
                }
            }
        }
        _ => as_double(expr),
    }
}

/// A number with an exponent is a DOUBLE, where DataFusion would make it a decimal.
pub(crate) fn as_double(expr: &mut Expr) {
    if let Expr::Value(value) = expr
        && let Value::Number(digits, _) = &value.value
        && digits.contains(['e', 'E'])
    {
        *expr = Expr::TypedString(TypedString {
            data_type: DataType::Double(ExactNumberInfo::None),
            value: Value::SingleQuotedString(digits.clone()).with_empty_span(),
            uses_odbc_syntax: false,
        });
    }
}

pub(crate) fn flow(result: Result<()>) -> ControlFlow<Error> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Binder {
    type Break = Error;

    fn pre_visit_statement(&mut self, _: &mut Statement) -> ControlFlow<Error> {
        ControlFlow::Break(unsupported(
            "a write inside or after a WITH clause or a query",
        ))
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        self.scopes.push(Scope {
            names: tables.map(|table| table.alias.name.value.clone()).collect(),
            recursive: query.with.as_ref().is_some_and(|with| with.recursive),
            sizes: Vec::new(),
            relations_before: self.relations,
        });
        self.needs_all_columns |= !query.pipe_operators.is_empty();
        self.translator.before_query(query);
        flow(clauses::check_query(query))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.translator.query(query, self.scopes.len() > 1);
        if let Some(finished) = self.scopes.pop()
            && let Some(outer) = self.scopes.last_mut()
            && outer.sizes.len() < outer.names.len()
        {
            outer
                .sizes
                .push(self.relations - finished.relations_before + 1);
            self.relations = finished.relations_before;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        flow(self.translator.before_select(select))
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        flow(self.translator.select(select))?;
        flow(clauses::check_select(select))?;
        self.joins_by_name |= select.from.iter().any(has_using);
        self.needs_all_columns |= self.joins_by_name || wide::has_wildcard(select);
        repeats::name_repeats(&mut select.projection);
        flow(wildcards::hide_meta_columns(select, &self.bindings))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        flow(clauses::check_table_factor(factor))
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        flow(self.table_factor(factor))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.depth += levels(expr);
        if self.depth > MAX_EXPRESSION_DEPTH {
            return ControlFlow::Break(too_complex(format!(
                "{MAX_EXPRESSION_DEPTH} levels in an expression; a long OR can be an IN list"
            )));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.depth -= levels(expr);
        flow(clauses::check_expression(expr))?;
        flow(self.translator.expression(expr))?;
        translate(expr);
        if let Expr::Function(call) = expr
            && clauses::has_aggregate_clause(call)
        {
            self.aggregate_calls.push(call.name.to_string());
        }
        ControlFlow::Continue(())
    }
}
