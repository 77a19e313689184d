//! Clauses that sqlparser reads and DataFusion would ignore. The patterns name every field, so
//! that a new one has to be decided here before the crate compiles.

use datafusion::sql::sqlparser::ast::{
    Cte, Expr, Function, FunctionArguments, GroupByExpr, OrderByKind, Query, Select, TableAlias,
    TableFactor, Value,
};
use grebe_base::Result;

use crate::error::unsupported;
use crate::syntax::{index_of, not_a_parameter};

fn refuse(clauses: &[(bool, &str)]) -> Result<()> {
    match clauses.iter().find(|(present, _)| *present) {
        Some((_, name)) => Err(unsupported(name)),
        None => Ok(()),
    }
}

pub(super) fn check_query(query: &Query) -> Result<()> {
    let Query {
        with,
        body: _,
        order_by,
        limit_clause: _,
        fetch,
        locks,
        for_clause,
        settings,
        format_clause,
        pipe_operators,
    } = query;
    for table in with.iter().flat_map(|with| &with.cte_tables) {
        let Cte {
            alias,
            query: _,
            from,
            materialized,
            closing_paren_token: _,
        } = table;
        refuse(&[
            (from.is_some(), "FROM after a WITH query"),
            (materialized.is_some(), "MATERIALIZED"),
        ])?;
        check_alias(Some(alias))?;
    }
    let fills = order_by.as_ref().is_some_and(|order| match &order.kind {
        OrderByKind::Expressions(keys) => {
            order.interpolate.is_some() || keys.iter().any(|key| key.with_fill.is_some())
        }
        OrderByKind::All(_) => false,
    });
    refuse(&[
        (fills, "ORDER BY WITH FILL"),
        (fetch.is_some(), "FETCH (use LIMIT)"),
        (!locks.is_empty(), "FOR UPDATE or FOR SHARE"),
        (for_clause.is_some(), "FOR XML, JSON or BROWSE"),
        (settings.is_some(), "SETTINGS"),
        (format_clause.is_some(), "FORMAT"),
        (!pipe_operators.is_empty(), "the pipe operator"),
    ])
}

pub(super) fn check_select(select: &Select) -> Result<()> {
    let Select {
        select_token: _,
        optimizer_hints,
        distinct: _,
        select_modifiers,
        top,
        top_before_distinct: _,
        projection: _,
        exclude,
        into,
        from,
        lateral_views: _,
        prewhere,
        selection: _,
        connect_by,
        group_by,
        cluster_by,
        distribute_by,
        sort_by,
        having: _,
        named_window: _,
        qualify: _,
        window_before_qualify: _,
        value_table_mode,
        flavor: _,
    } = select;
    let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = group_by;
    refuse(&[
        (!optimizer_hints.is_empty(), "an optimizer hint"),
        (select_modifiers.is_some(), "a modifier after SELECT"),
        (top.is_some(), "TOP (use LIMIT)"),
        (exclude.is_some(), "EXCLUDE after a list of columns"),
        (into.is_some(), "SELECT INTO (use CREATE TABLE AS)"),
        (
            from.iter()
                .flat_map(|table| &table.joins)
                .any(|join| join.global),
            "GLOBAL JOIN",
        ),
        (prewhere.is_some(), "PREWHERE"),
        (!connect_by.is_empty(), "CONNECT BY"),
        (
            !modifiers.is_empty(),
            "a modifier after GROUP BY (use GROUP BY ROLLUP, CUBE or GROUPING SETS)",
        ),
        (!cluster_by.is_empty(), "CLUSTER BY"),
        (!distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!sort_by.is_empty(), "SORT BY"),
        (value_table_mode.is_some(), "SELECT AS VALUE or STRUCT"),
    ])
}

pub(super) fn check_table_factor(factor: &TableFactor) -> Result<()> {
    let alias = match factor {
        TableFactor::Table {
            name: _,
            alias,
            args,
            with_hints,
            version: _,
            with_ordinality,
            partitions,
            json_path,
            sample,
            index_hints,
        } => {
            refuse(&[
                (
                    args.as_ref().is_some_and(|args| args.settings.is_some()),
                    "SETTINGS",
                ),
                (
                    !with_hints.is_empty() || !index_hints.is_empty(),
                    "a table hint",
                ),
                (*with_ordinality, "WITH ORDINALITY"),
                (
                    !partitions.is_empty(),
                    "PARTITION in a FROM clause (use WHERE)",
                ),
                (json_path.is_some(), "a JSON path after a table"),
                (sample.is_some(), "TABLESAMPLE"),
            ])?;
            alias
        }
        TableFactor::Derived {
            lateral: _,
            subquery: _,
            alias,
            sample,
        } => {
            refuse(&[(sample.is_some(), "TABLESAMPLE")])?;
            alias
        }
        TableFactor::Function {
            lateral: _,
            name: _,
            args: _,
            with_ordinality,
            alias,
        } => {
            refuse(&[(*with_ordinality, "WITH ORDINALITY")])?;
            alias
        }
        TableFactor::NestedJoin { alias, .. } | TableFactor::UNNEST { alias, .. } => alias,
        TableFactor::Pivot { .. } | TableFactor::Unpivot { .. } => {
            return Err(unsupported("PIVOT or UNPIVOT"));
        }
        _ => return Err(unsupported("this kind of table expression")),
    };
    check_alias(alias.as_ref())
}

fn check_alias(alias: Option<&TableAlias>) -> Result<()> {
    let Some(TableAlias {
        explicit: _,
        name: _,
        columns,
        at,
    }) = alias
    else {
        return Ok(());
    };
    refuse(&[
        (
            columns.iter().any(|column| column.data_type.is_some()),
            "a type in a table's alias",
        ),
        (at.is_some(), "AT in a table's alias"),
    ])
}

pub(super) fn check_expression(expr: &Expr) -> Result<()> {
    match expr {
        Expr::Function(call) => refuse(&[(
            call.parameters != FunctionArguments::None,
            "a second list of arguments",
        )]),
        Expr::Cast { array, format, .. } => {
            refuse(&[(*array || format.is_some(), "an option of CAST")])
        }
        // The parser makes these of `:name` and `@name`.
        Expr::Value(value) => match &value.value {
            Value::Placeholder(name) if index_of(name).is_none() => Err(not_a_parameter(name)),
            _ => Ok(()),
        },
        Expr::Like { any: true, .. } | Expr::ILike { any: true, .. } => {
            Err(unsupported("LIKE ANY"))
        }
        _ => Ok(()),
    }
}

pub(crate) fn has_aggregate_clause(call: &Function) -> bool {
    let Function {
        name: _,
        uses_odbc_syntax: _,
        parameters: _,
        args,
        filter,
        null_treatment,
        over,
        within_group,
    } = call;
    let in_arguments = matches!(args, FunctionArguments::List(list)
        if list.duplicate_treatment.is_some() || !list.clauses.is_empty());
    in_arguments
        || filter.is_some()
        || null_treatment.is_some()
        || over.is_some()
        || !within_group.is_empty()
}
