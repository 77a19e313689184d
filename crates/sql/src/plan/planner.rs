//! Plans the queries and expressions of one statement.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef};
use datafusion::common::{DFSchema, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning, TypePlanner,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableSource};
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast::{self, Query, Statement, TableFactor};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Location;
use grebe_base::{Error, Result};
use grebe_coordinator::{LockMode, QueryKind, SqlDialect, TableEntry};
use grebe_hudi::META_COLUMNS;

use super::binder::{Binding, place_of};
use super::context::Context;
use super::references::Reference;
use super::sources::TableStandIn;
use super::using::write_with_on;
use super::views::expand;
use super::{Binder, Suggestions, wide};
use crate::Engine;
use crate::catalog::{ListingTable, check_has_history};
use crate::error::{Classify, into_datafusion, unsupported};
use crate::prepared::Tables;
use crate::runtime::Runtime;
use crate::syntax::{Words, arrow_type};

pub(crate) struct Planner<'a> {
    context: Context<'a>,
    names: Arc<Names>,
    /// Of a type for each parameter.
    pub suggestions: &'a Suggestions,
    /// Makes parameters of the types that they are given.
    start: PlannerContext,
    joins_by_name: bool,
    /// Whether some table shows only the columns that the statement names.
    pub hides_columns: bool,
    pub dialect: SqlDialect,
    /// Of the views that the statement reads, as they are spelled.
    pub view_columns: Vec<String>,
    runtime: &'a Arc<Runtime>,
}

/// What the statement's names of tables and types mean.
struct Names {
    words: Arc<Words>,
    scans: HashMap<Location, LogicalPlan>,
}

impl<'a> Planner<'a> {
    /// Looks up the tables that `binder` found, and adds them to `tables`.
    pub async fn new(
        engine: &'a Engine,
        mut binder: Binder,
        tables: &mut Tables,
        suggestions: &'a Suggestions,
    ) -> Result<Self> {
        let scalar_functions = engine.runtime.state.scalar_functions();
        if let Some(name) = binder
            .aggregate_calls
            .iter()
            .find(|name| scalar_functions.contains_key(*name))
        {
            return Err(unsupported(format_args!(
                "DISTINCT, ORDER BY, FILTER or OVER on the scalar function {name}"
            )));
        }
        let mut bindings: Vec<_> = std::mem::take(&mut binder.bindings).into_iter().collect();
        bindings.sort_by_key(|(place, _)| *place);
        tables.is_for_one_run |= binder.reads_clock;
        let (mut scans, mut hides_columns, mut view_columns) = (HashMap::new(), false, Vec::new());
        let environment = &binder.environment;
        for (
            place,
            Binding {
                reference,
                name,
                meta_columns,
            },
        ) in bindings
        {
            let temporary = match &reference {
                Reference::Table(table, _) if name.len() == 1 => environment.temporary_view(table),
                _ => None,
            };
            if let Some(table) = reference.table().filter(|_| temporary.is_none()) {
                tables
                    .authorize_read(engine, &environment.who, binder.view_reader.as_ref(), table)
                    .await?;
            }
            if let Reference::Table(table, kind) = &reference
                && let Some(view) = tables.add_view(engine, table, temporary).await?
            {
                if *kind != QueryKind::Snapshot {
                    return Err(Error::invalid(format!(
                        "{} is a view, so it has no history",
                        table.table
                    )));
                }
                let plan = expand(
                    engine,
                    &view,
                    environment,
                    temporary.is_some(),
                    tables,
                    binder.view_depth + 1,
                )
                .await?;
                view_columns.extend(view.columns.iter().map(|(shown, _)| shown.clone()));
                scans.insert(place, named(plan.into(), &name)?);
                continue;
            }
            let (label, source): (_, Arc<dyn TableSource>) = match reference {
                Reference::Table(table, kind) => {
                    let table = tables
                        .add(engine, &table, Some(LockMode::SharedRead))
                        .await?;
                    if kind != QueryKind::Snapshot {
                        check_has_history(&table)?;
                    }
                    let table = match kind {
                        QueryKind::AsOf(time) => {
                            tables
                                .earlier_times
                                .push((table.definition.name.clone(), time));
                            table.as_of(time)
                        }
                        _ => table,
                    };
                    let label = label(&table, &kind);
                    let named = wide::named_columns(&table.definition.schema, &binder.words);
                    let named = named.filter(|_| !binder.needs_all_columns);
                    hides_columns |= named.is_some();
                    let named = in_order(&table, named, environment.dialect);
                    (
                        label,
                        Arc::new(TableStandIn::new(table, kind, named, &meta_columns)),
                    )
                }
                Reference::Changes(changes) => {
                    let table = tables
                        .add(engine, &changes.table, Some(LockMode::SharedRead))
                        .await?;
                    check_has_history(&table)?;
                    (changes.label(), Arc::new(changes))
                }
                Reference::Listing(listing) => {
                    let label = format!("{listing:?}");
                    let (engine, environment) = (engine.clone(), environment.clone());
                    (
                        label,
                        provider_as_source(Arc::new(ListingTable {
                            listing,
                            engine,
                            environment,
                        })),
                    )
                }
            };
            scans.insert(place, scan(label, source, &name)?);
        }
        Ok(Self {
            hides_columns,
            view_columns,
            ..Self::over(&engine.runtime, &binder, scans, suggestions)
        })
    }

    pub fn without_tables(
        runtime: &'a Arc<Runtime>,
        binder: &Binder,
        suggestions: &'a Suggestions,
    ) -> Self {
        Self::over(runtime, binder, HashMap::new(), suggestions)
    }

    fn over(
        runtime: &'a Arc<Runtime>,
        binder: &Binder,
        scans: HashMap<Location, LogicalPlan>,
        suggestions: &'a Suggestions,
    ) -> Self {
        let names = Arc::new(Names {
            words: Arc::clone(&binder.words),
            scans,
        });
        let context = Context {
            runtime,
            tables: [names.clone()],
            types: names.clone(),
        };
        let start =
            PlannerContext::new().with_prepare_param_data_types(names.words.parameters.fields());
        Self {
            context,
            names,
            suggestions,
            start,
            runtime,
            joins_by_name: binder.joins_by_name,
            hides_columns: false,
            dialect: binder.environment.dialect,
            view_columns: Vec::new(),
        }
    }

    /// All of a table's columns, as `*` and an INSERT without names have them.
    pub fn columns_of(&self, table: &TableEntry) -> Vec<FieldRef> {
        let all = table.definition.schema.with_meta().fields();
        in_order(table, None, self.dialect)
            .into_iter()
            .map(|at| Arc::clone(&all[at]))
            .collect()
    }

    pub fn words(&self) -> &Words {
        &self.names.words
    }

    pub fn runtime(&self) -> &Arc<Runtime> {
        self.runtime
    }

    pub fn query(&self, mut query: Query) -> Result<LogicalPlan> {
        if self.joins_by_name {
            write_with_on(self, &mut query)?;
        }
        let statement = Statement::Query(Box::new(query));
        SqlToRel::new(&self.context)
            .sql_statement_to_plan_with_context(statement, &mut self.start.clone())
            .classify()
    }

    /// As [`Self::query`], for one whose rows go to the client.
    pub fn result(&self, mut query: Query) -> Result<LogicalPlan> {
        let is_wide = |table: &TableFactor| {
            let scan = place_of(table).and_then(|place| self.names.scans.get(&place));
            scan.is_some_and(|it| it.schema().fields().len() > wide::WIDE)
        };
        match wide::take_wildcard(&mut query, is_wide) {
            true => wide::with_all_columns(self.query(query)?),
            false => self.query(query),
        }
    }

    pub fn expression(&self, mut expr: ast::Expr, scope: &DFSchema) -> Result<Expr> {
        if self.joins_by_name {
            write_with_on(self, &mut expr)?;
        }
        SqlToRel::new(&self.context)
            .sql_to_expr(expr, scope, &mut self.start.clone())
            .classify()
    }

    /// One entry of a FROM clause, with all the columns that the statement can name.
    pub fn relation(&self, factor: TableFactor) -> Result<LogicalPlan> {
        let joins = Vec::new();
        self.query(select_all(Some(ast::TableWithJoins {
            relation: factor,
            joins,
        }))?)
    }

    /// What qualifies the columns of one of the warehouse's tables, unless it has an alias.
    pub(super) fn qualifier_of(&self, factor: &TableFactor) -> Option<Vec<String>> {
        let scan = self.names.scans.get(&place_of(factor)?)?;
        Some(scan.schema().iter().next()?.0?.to_vec())
    }

    /// The table that a statement changes, with the meta columns that identify its rows.
    pub fn target(
        &self,
        table: &Arc<TableEntry>,
        alias: Option<&str>,
        identity: &[&str],
    ) -> Result<LogicalPlan> {
        let name = &table.definition.name;
        let name = match alias {
            Some(alias) => vec![alias.to_owned()],
            None => vec![
                name.database.to_ascii_lowercase(),
                name.table.to_ascii_lowercase(),
            ],
        };
        let named = self.words().meta_columns(&name[name.len() - 1]);
        let wanted =
            |column: &usize| named.contains(column) || identity.contains(&META_COLUMNS[*column]);
        let meta_columns: Vec<_> = (0..META_COLUMNS.len()).filter(wanted).collect();
        let source = TableStandIn::new(
            Arc::clone(table),
            QueryKind::Snapshot,
            in_order(table, None, SqlDialect::Default),
            &meta_columns,
        );
        scan(label(table, &QueryKind::Snapshot), Arc::new(source), &name)
    }
}

/// The places of a table's `named` columns, or of all, among its meta and user columns. Spark has
/// the partition columns last.
fn in_order(table: &TableEntry, named: Option<Vec<usize>>, dialect: SqlDialect) -> Vec<usize> {
    let (all, config) = (
        table.definition.schema.with_meta().fields(),
        &table.definition.config,
    );
    let mut columns = named.unwrap_or_else(|| (META_COLUMNS.len()..all.len()).collect());
    if dialect == SqlDialect::Spark {
        let period = config.partition_period().map(|(column, _)| column);
        columns.sort_by_key(|at| {
            config
                .partition_fields
                .iter()
                .position(|it| it == all[*at].name() && Some(it) != period.as_ref())
        });
    }
    columns
}

pub(crate) fn select_from(name: ast::ObjectName) -> Result<Query> {
    let relation = TableFactor::Table {
        name,
        alias: None,
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    };
    select_all(Some(ast::TableWithJoins {
        relation,
        joins: Vec::new(),
    }))
}

pub(crate) fn select_all(from: Option<ast::TableWithJoins>) -> Result<Query> {
    let parser = Parser::new(&GenericDialect).try_with_sql("SELECT * FROM placeholder");
    let mut query = parser
        .and_then(|mut parser| parser.parse_query())
        .map_err(Error::internal)?;
    if let ast::SetExpr::Select(select) = query.body.as_mut() {
        select.from = Vec::from_iter(from);
    }
    Ok(*query)
}

/// DataFusion takes two scans of one name for the same rows, so the name says which rows they are.
fn label(table: &TableEntry, kind: &QueryKind) -> String {
    let name = &table.definition.name;
    match kind {
        QueryKind::Snapshot => name.to_string(),
        QueryKind::ReadOptimized => format!("{name} read-optimized"),
        QueryKind::AsOf(time) => format!("{name} as of {time}"),
        QueryKind::Incremental { after, until } => {
            let after = after
                .map(|time| format!(" after {time}"))
                .unwrap_or_default();
            let until = until
                .map(|time| format!(" until {time}"))
                .unwrap_or_default();
            format!("{name} changes{after}{until}")
        }
    }
}

fn scan(label: String, source: Arc<dyn TableSource>, name: &[String]) -> Result<LogicalPlan> {
    named(
        LogicalPlanBuilder::scan(TableReference::bare(label), source, None).classify()?,
        name,
    )
}

fn named(rows: LogicalPlanBuilder, name: &[String]) -> Result<LogicalPlan> {
    let name = match name {
        [.., database, table] => TableReference::partial(database.as_str(), table.as_str()),
        _ => TableReference::bare(name.concat()),
    };
    rows.alias(name)
        .and_then(LogicalPlanBuilder::build)
        .classify()
}

impl RelationPlanner for Names {
    fn plan_relation(
        &self,
        factor: TableFactor,
        _: &mut dyn RelationPlannerContext,
    ) -> DataFusionResult<RelationPlanning> {
        Ok(
            match (
                place_of(&factor).and_then(|place| self.scans.get(&place)),
                factor,
            ) {
                (Some(scan), TableFactor::Table { alias, .. }) => {
                    RelationPlanning::Planned(Box::new(PlannedRelation::new(scan.clone(), alias)))
                }
                (_, factor) => RelationPlanning::Original(Box::new(factor)),
            },
        )
    }
}

impl TypePlanner for Names {
    /// Types that no column can have, such as TIMESTAMP(9), are left to DataFusion.
    fn plan_type_field(&self, declared: &ast::DataType) -> DataFusionResult<Option<FieldRef>> {
        match arrow_type(declared, &self.words) {
            Ok(data_type) => Ok(Some(Arc::new(Field::new("", data_type, true)))),
            Err(error) if matches!(declared, ast::DataType::Custom(..)) => {
                Err(into_datafusion(error))
            }
            Err(_) => Ok(None),
        }
    }
}

impl fmt::Debug for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(&self.scans).finish()
    }
}
