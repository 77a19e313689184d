//! Finds the names of a relation's columns without planning it, which may need the queries around it.

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Query, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableAlias,
    TableFactor, TableWithJoins,
};
use grebe_base::Result;

use super::columns::{Columns, last_word};
use super::has_using;
use crate::error::unsupported;
use crate::plan::Planner;
use crate::plan::planner::select_all;
use crate::plan::wildcards::take_excluded;

pub(super) struct Names<'a> {
    planner: &'a Planner<'a>,
    /// The WITH queries in sight, innermost last, each with the names of its columns.
    with: Vec<(String, Vec<String>)>,
    aliases: usize,
}

impl<'a> Names<'a> {
    pub fn new(planner: &'a Planner<'a>) -> Self {
        Self {
            planner,
            with: Vec::new(),
            aliases: 0,
        }
    }

    /// Brings the WITH queries of `query` into sight, and gives what [`Self::leave`] needs.
    pub fn enter(&mut self, query: &Query) -> usize {
        let before = self.with.len();
        for table in query.with.iter().flat_map(|with| &with.cte_tables) {
            // Planning it reports what is wrong with it.
            let names = listed(Some(&table.alias)).or_else(|| self.of_query(&table.query).ok());
            self.with
                .push((table.alias.name.value.clone(), names.unwrap_or_default()));
        }
        before
    }

    pub fn leave(&mut self, before: usize) {
        self.with.truncate(before);
    }

    /// It also writes their joins with ON, and gives an alias to each relation that has no name.
    pub fn of_tables(&mut self, tables: &mut [TableWithJoins]) -> Result<Columns> {
        let mut all = Columns::default();
        for table in tables {
            let mut columns = self.of_factor(&mut table.relation)?;
            for join in &mut table.joins {
                columns.join(self.of_factor(&mut join.relation)?, &mut join.join_operator)?;
            }
            all.append(columns);
        }
        Ok(all)
    }

    fn of_factor(&mut self, factor: &mut TableFactor) -> Result<Columns> {
        if let TableFactor::NestedJoin {
            table_with_joins,
            alias,
        } = factor
        {
            let tables = std::slice::from_mut(&mut **table_with_joins);
            if alias.is_none() {
                return self.of_tables(tables);
            }
            if has_using(&tables[0]) {
                *factor = TableFactor::Derived {
                    lateral: false,
                    subquery: select_all(Some(tables[0].clone()))?.into(),
                    alias: alias.take(),
                    sample: None,
                };
            }
        }
        let relation = self.name(factor)?;
        let names = match &mut *factor {
            TableFactor::Derived {
                subquery, alias, ..
            } => match listed(alias.as_ref()) {
                Some(names) => names,
                None => self.of_query(subquery)?,
            },
            TableFactor::NestedJoin {
                table_with_joins,
                alias,
            } if listed(alias.as_ref()).is_none() => {
                let columns = self.of_tables(std::slice::from_mut(&mut **table_with_joins))?;
                columns.names(None)
            }
            other => self.of_leaf(other)?,
        };
        Ok(Columns::of(&relation, names))
    }

    fn of_leaf(&self, factor: &mut TableFactor) -> Result<Vec<String>> {
        if let Some(names) = listed(alias_of(factor)?.as_ref()) {
            return Ok(names);
        }
        if self.planner.qualifier_of(factor).is_none()
            && let TableFactor::Table { name, .. } = factor
            && let Some((_, names)) = self
                .with
                .iter()
                .rfind(|(known, _)| *known == last_word(name))
        {
            return Ok(names.clone());
        }
        let plan = self.planner.relation(factor.clone())?;
        Ok(plan
            .schema()
            .fields()
            .iter()
            .map(|it| it.name().clone())
            .collect())
    }

    fn name(&mut self, factor: &mut TableFactor) -> Result<Vec<Ident>> {
        if let TableFactor::Table {
            name,
            alias: None,
            args,
            ..
        } = &*factor
        {
            if let Some(known) = self.planner.qualifier_of(factor) {
                return Ok(known
                    .into_iter()
                    .map(|it| Ident::with_quote('"', it))
                    .collect());
            }
            if args.is_none() {
                return Ok(vec![Ident::with_quote('"', last_word(name))]);
            }
        }
        self.aliases += 1;
        let alias = alias_of(factor)?.get_or_insert_with(|| TableAlias {
            explicit: true,
            name: Ident::with_quote('"', format!("Joined{}", self.aliases)),
            columns: Vec::new(),
            at: None,
        });
        Ok(vec![alias.name.clone()])
    }

    fn of_query(&mut self, query: &Query) -> Result<Vec<String>> {
        let before = self.enter(query);
        let mut body = &*query.body;
        while let SetExpr::SetOperation { left, .. } = body {
            body = left;
        }
        let names = match body {
            SetExpr::Query(inner) => self.of_query(inner),
            SetExpr::Select(select) => self.of_items(&select.projection, &select.from),
            SetExpr::Values(values) => {
                let width = values.rows.first().map_or(0, |row| row.len());
                Ok((1..=width).map(|it| format!("column{it}")).collect())
            }
            _ => Ok(Vec::new()),
        };
        self.leave(before);
        names
    }

    fn of_items(&mut self, items: &[SelectItem], from: &[TableWithJoins]) -> Result<Vec<String>> {
        let is_wildcard = |it: &SelectItem| {
            matches!(
                it,
                SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)
            )
        };
        let columns = match items.iter().any(is_wildcard) {
            true => self.of_tables(&mut from.to_vec())?,
            false => Columns::default(),
        };
        let mut names = Vec::new();
        for item in items {
            let (given, options) = match item {
                SelectItem::Wildcard(options) => (columns.names(None), options),
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(name),
                    options,
                ) => (columns.names(Some(&last_word(name))), options),
                other => {
                    names.push(
                        name_of(other)
                            .map(|it| it.value.clone())
                            .unwrap_or_default(),
                    );
                    continue;
                }
            };
            let excluded: Vec<_> = take_excluded(&mut options.clone())
                .iter()
                .map(last_word)
                .collect();
            names.extend(given.into_iter().filter(|it| !excluded.contains(it)));
        }
        Ok(names)
    }
}

fn name_of(item: &SelectItem) -> Option<&Ident> {
    match item {
        SelectItem::ExprWithAlias { alias: name, .. }
        | SelectItem::UnnamedExpr(Expr::Identifier(name)) => Some(name),
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => parts.last(),
        _ => None,
    }
}

fn alias_of(factor: &mut TableFactor) -> Result<&mut Option<TableAlias>> {
    match factor {
        TableFactor::Table { alias, .. }
        | TableFactor::Derived { alias, .. }
        | TableFactor::Function { alias, .. }
        | TableFactor::UNNEST { alias, .. }
        | TableFactor::NestedJoin { alias, .. } => Ok(alias),
        _ => Err(unsupported("this kind of table expression")),
    }
}

/// The names in `AS t(a, b)`.
fn listed(alias: Option<&TableAlias>) -> Option<Vec<String>> {
    let columns = alias.map(|it| &it.columns).filter(|it| !it.is_empty())?;
    Some(columns.iter().map(|it| it.name.value.clone()).collect())
}
