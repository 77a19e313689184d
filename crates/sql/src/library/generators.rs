//! `explode`, its kin and LATERAL VIEW, written with `unnest`.

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArguments, Ident, Join, JoinConstraint, JoinOperator,
    Select, SelectItem, SetExpr, TableAlias, TableFactor, TableWithJoins,
};
use grebe_base::{Error, Result};

use super::template::{Copies, call, kernel, name_of, take_arguments, text, typed};
use crate::plan::select_all;

pub(super) const GENERATORS: [&str; 4] =
    ["explode", "explode_outer", "posexplode", "posexplode_outer"];

pub(super) fn is_generator_call(function: &Function) -> bool {
    GENERATORS.contains(&name_of(function))
}

pub(super) fn is_generator(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(it) if is_generator_call(it))
}

pub(super) fn expand_in_select(select: &mut Select, copies: &mut Copies) -> Result<()> {
    let mut has_generator = false;
    for item in std::mem::take(&mut select.projection) {
        let (function, names) = match item {
            SelectItem::UnnamedExpr(Expr::Function(it)) if is_generator_call(&it) => {
                (it, Vec::new())
            }
            SelectItem::ExprWithAlias {
                expr: Expr::Function(it),
                alias,
            } if is_generator_call(&it) => (it, vec![alias]),
            SelectItem::ExprWithAliases {
                expr: Expr::Function(it),
                aliases,
            } if is_generator_call(&it) => (it, aliases),
            other => {
                select.projection.push(other);
                continue;
            }
        };
        if std::mem::replace(&mut has_generator, true) {
            return Err(Error::invalid(
                "a SELECT can list one explode: write the others as LATERAL VIEW",
            ));
        }
        select
            .projection
            .extend(columns(function, names, false, copies)?);
    }
    for view in std::mem::take(&mut select.lateral_views) {
        let function = match view.lateral_view {
            Expr::Function(it) if is_generator_call(&it) => it,
            _ => {
                return Err(Error::invalid(format!(
                    "LATERAL VIEW takes one of {}",
                    GENERATORS.join(", ")
                )));
            }
        };
        let name = view
            .lateral_view_name
            .0
            .last()
            .and_then(|it| it.as_ident())
            .cloned();
        let relation = derived(
            columns(function, view.lateral_col_alias, view.outer, copies)?,
            name,
        )?;
        // A join sees only the tables after the last comma.
        match select.from.as_mut_slice() {
            [only] => only.joins.push(Join {
                relation,
                global: false,
                join_operator: JoinOperator::CrossJoin(JoinConstraint::None),
            }),
            _ => select.from.push(TableWithJoins {
                relation,
                joins: Vec::new(),
            }),
        }
    }
    Ok(())
}

/// `FROM explode(…) AS t(x)`.
pub(super) fn expand_table(factor: &mut TableFactor, copies: &mut Copies) -> Result<()> {
    let (name, arguments, alias): (_, &mut Vec<FunctionArg>, _) = match factor {
        TableFactor::Table {
            name,
            args: Some(call),
            alias,
            ..
        } => (name, &mut call.args, alias),
        TableFactor::Function {
            name, args, alias, ..
        } => (name, args, alias),
        _ => return Ok(()),
    };
    let mut function = Function {
        name: name.clone(),
        ..call("", Vec::new())
    };
    let is_unnest = name_of(&function) == "unnest";
    if !is_generator_call(&function) && !is_unnest {
        return Ok(());
    }
    if let FunctionArguments::List(list) = &mut function.args {
        list.args = std::mem::take(arguments);
    }
    // After LATERAL, the parser takes it for any other function.
    if is_unnest {
        let array_exprs = take_arguments(&mut function.args)
            .ok_or_else(|| Error::invalid("unnest takes arrays"))?;
        *factor = TableFactor::UNNEST {
            alias: alias.take(),
            array_exprs,
            with_offset: false,
            with_offset_alias: None,
            with_ordinality: false,
        };
        return Ok(());
    }
    let names = alias
        .iter()
        .flat_map(|it| &it.columns)
        .map(|it| it.name.clone())
        .collect();
    *factor = derived(
        columns(function, names, false, copies)?,
        alias.take().map(|it| it.name),
    )?;
    Ok(())
}

fn derived(columns: Vec<SelectItem>, name: Option<Ident>) -> Result<TableFactor> {
    let mut query = select_all(None)?;
    if let SetExpr::Select(select) = &mut *query.body {
        select.projection = columns;
    }
    let alias = name.map(|name| TableAlias {
        explicit: true,
        name,
        columns: Vec::new(),
        at: None,
    });
    Ok(TableFactor::Derived {
        lateral: true,
        subquery: query.into(),
        alias,
        sample: None,
    })
}

/// Several `unnest` in one SELECT go through their arrays side by side.
fn columns(
    mut function: Function,
    mut names: Vec<Ident>,
    is_outer: bool,
    copies: &mut Copies,
) -> Result<Vec<SelectItem>> {
    let name = name_of(&function).to_owned();
    let (has_position, is_outer) = (name.starts_with("pos"), is_outer || name.ends_with("outer"));
    let misuse = || {
        Error::invalid(format!(
            "{name} takes one array or map, and a name for each column that it gives"
        ))
    };
    let Some([source]) =
        take_arguments(&mut function.args).and_then(|it| <[Expr; 1]>::try_from(it).ok())
    else {
        return Err(misuse());
    };
    if names.is_empty() {
        names.extend(
            has_position
                .then(|| Ident::new("pos"))
                .into_iter()
                .chain([Ident::new("col")]),
        );
    }
    let parts: &[&str] = match (has_position, names.len()) {
        (false, 1) => &["elements"],
        (false, 2) => &["keys", "values"],
        (true, 2) => &["positions", "elements"],
        (true, 3) => &["positions", "keys", "values"],
        _ => return Err(misuse()),
    };
    let items = parts.iter().zip(names).map(|(part, alias)| {
        let array = typed("exploded", [text(*part), copies.copy(&source)?]);
        let array = if is_outer {
            typed("never empty", [array])
        } else {
            array
        };
        Ok(SelectItem::ExprWithAlias {
            expr: kernel("unnest", vec![array]),
            alias,
        })
    });
    items.collect()
}
