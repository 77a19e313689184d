//! `*` stands for the user's columns only. A table shows DataFusion just the meta columns that the
//! statement names, so most statements need nothing from here.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Ident, JoinConstraint, JoinOperator, ObjectName, Select, SelectItem,
    SelectItemQualifiedWildcardKind as Qualifier, TableFactor, TableWithJoins,
    WildcardAdditionalOptions,
};
use datafusion::sql::sqlparser::tokenizer::Location;
use grebe_base::{Error, Result};
use grebe_hudi::META_COLUMNS;

use super::binder::{Binding, place_of};

type Bindings = HashMap<Location, Binding>;

/// The entries of a FROM clause.
#[derive(Default)]
struct Relations {
    /// Each one's name, if it has one, and the meta columns that it shows.
    entries: Vec<(Option<String>, Vec<usize>)>,
    natural_join: bool,
    /// Whether `*` is just the columns of each entry in turn.
    irregular: bool,
}

pub(super) fn hide_meta_columns(select: &mut Select, bindings: &Bindings) -> Result<()> {
    let mut relations = Relations::default();
    select
        .from
        .iter()
        .for_each(|table| relations.add_joined(table, bindings));
    let showing: Vec<_> = relations
        .entries
        .iter()
        .filter(|(_, meta)| !meta.is_empty())
        .collect();
    if showing.is_empty() {
        return Ok(());
    }
    if showing.len() > 1 && relations.natural_join {
        return Err(Error::invalid(
            "a NATURAL JOIN would match the _hoodie columns: use USING",
        ));
    }
    for mut item in std::mem::take(&mut select.projection) {
        match (&mut item, showing.as_slice()) {
            (SelectItem::QualifiedWildcard(Qualifier::ObjectName(name), options), _) => {
                let name = name
                    .0
                    .last()
                    .and_then(|part| part.as_ident())
                    .map(|word| &word.value);
                if let Some((_, meta)) = showing.iter().find(|(called, _)| called.as_ref() == name)
                {
                    exclude(options, meta);
                }
            }
            (SelectItem::Wildcard(options), [(_, meta)]) => exclude(options, meta),
            (SelectItem::Wildcard(options), _) => {
                select
                    .projection
                    .extend(relations.qualified_wildcards(options)?);
                continue;
            }
            _ => {}
        }
        select.projection.push(item);
    }
    Ok(())
}

impl Relations {
    fn add_joined(&mut self, table: &TableWithJoins, bindings: &Bindings) {
        self.add(&table.relation, bindings);
        for join in &table.joins {
            self.add(&join.relation, bindings);
            match &join.join_operator {
                JoinOperator::Join(constraint)
                | JoinOperator::Inner(constraint)
                | JoinOperator::Left(constraint)
                | JoinOperator::LeftOuter(constraint)
                | JoinOperator::Right(constraint)
                | JoinOperator::RightOuter(constraint)
                | JoinOperator::FullOuter(constraint)
                | JoinOperator::CrossJoin(constraint) => {
                    self.natural_join |= matches!(constraint, JoinConstraint::Natural);
                    self.irregular |= matches!(constraint, JoinConstraint::Using(_));
                }
                _ => self.irregular = true,
            }
        }
    }

    fn add(&mut self, factor: &TableFactor, bindings: &Bindings) {
        let binding = place_of(factor).and_then(|place| bindings.get(&place));
        let (alias, own_name) = match factor {
            TableFactor::NestedJoin {
                table_with_joins,
                alias,
            } => {
                self.irregular |= alias.is_some();
                return self.add_joined(table_with_joins, bindings);
            }
            TableFactor::Table {
                alias,
                name,
                args: None,
                ..
            } if binding.is_none() => (
                alias,
                name.0
                    .last()
                    .and_then(|part| part.as_ident())
                    .map(|word| &word.value),
            ),
            TableFactor::Table { alias, .. }
            | TableFactor::Derived { alias, .. }
            | TableFactor::Function { alias, .. }
            | TableFactor::UNNEST { alias, .. } => {
                (alias, binding.and_then(|bound| bound.name.last()))
            }
            _ => (&None, None),
        };
        let name = alias
            .as_ref()
            .map(|alias| &alias.name.value)
            .or(own_name)
            .cloned();
        self.entries.push((
            name,
            binding
                .map(|bound| bound.meta_columns.clone())
                .unwrap_or_default(),
        ));
    }

    /// `*` as `a.*, b.*`, since EXCLUDE cannot take a name that two tables have.
    fn qualified_wildcards(&self, options: &WildcardAdditionalOptions) -> Result<Vec<SelectItem>> {
        let regular = !self.irregular && *options == WildcardAdditionalOptions::default();
        let items = self.entries.iter().map(|(name, meta)| {
            let name = ObjectName::from(vec![Ident::new(name.as_ref().filter(|_| regular)?)]);
            let mut options = WildcardAdditionalOptions::default();
            exclude(&mut options, meta);
            Some(SelectItem::QualifiedWildcard(
                Qualifier::ObjectName(name),
                options,
            ))
        });
        items.collect::<Option<_>>().ok_or_else(|| {
            Error::invalid(
                "where a join has _hoodie columns from several tables, write table.* for *",
            )
        })
    }
}

/// Removes EXCLUDE and EXCEPT, and gives the columns that they name.
pub(super) fn take_excluded(options: &mut WildcardAdditionalOptions) -> Vec<ObjectName> {
    let mut names = match options.opt_exclude.take() {
        Some(ExcludeSelectItem::Single(name)) => vec![name],
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => Vec::new(),
    };
    let excepted = options.opt_except.take().into_iter();
    let excepted = excepted.flat_map(|list| {
        [list.first_element]
            .into_iter()
            .chain(list.additional_elements)
    });
    names.extend(excepted.map(|name| ObjectName::from(vec![name])));
    names
}

fn exclude(options: &mut WildcardAdditionalOptions, meta_columns: &[usize]) {
    let mut names = take_excluded(options);
    for column in meta_columns.iter().map(|column| META_COLUMNS[*column]) {
        if !names.iter().any(|name| name.to_string() == column) {
            names.push(ObjectName::from(vec![Ident::new(column)]));
        }
    }
    options.opt_exclude = (!names.is_empty()).then_some(ExcludeSelectItem::Multiple(names));
}
