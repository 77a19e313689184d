//! The columns of a FROM clause, and what a join by name does to them.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, ExcludeSelectItem, Expr, Function, FunctionArg, FunctionArgumentList,
    FunctionArguments, Ident, JoinConstraint, JoinOperator, ObjectName, ReplaceSelectElement,
    ReplaceSelectItem, SelectItem, SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};
use grebe_base::{Error, Result};

use super::qualify;
use crate::error::unsupported;
use crate::plan::wildcards::take_excluded;

/// The side of a join whose rows are in the result, with or without a partner.
#[derive(Clone, Copy)]
pub(super) enum Kept {
    Left,
    Right,
    Both,
    /// A semi or anti join has only the columns of one side.
    OnlyLeft,
    OnlyRight,
}

pub(super) fn constraint_of(join: &mut JoinOperator) -> Option<(&mut JoinConstraint, Kept)> {
    use JoinOperator as Join;
    Some(match join {
        Join::Join(on) | Join::Inner(on) | Join::Left(on) | Join::LeftOuter(on) => (on, Kept::Left),
        Join::Right(on) | Join::RightOuter(on) => (on, Kept::Right),
        Join::FullOuter(on) => (on, Kept::Both),
        Join::LeftSemi(on) | Join::LeftAnti(on) => (on, Kept::OnlyLeft),
        Join::RightSemi(on) | Join::RightAnti(on) => (on, Kept::OnlyRight),
        _ => return None,
    })
}

pub(super) fn is_by_name(constraint: &JoinConstraint) -> bool {
    matches!(
        constraint,
        JoinConstraint::Using(_) | JoinConstraint::Natural
    )
}

#[derive(Default)]
pub(super) struct Columns(Vec<Column>);

struct Column {
    relation: Vec<Ident>,
    /// Empty for an expression without an alias.
    name: String,
    role: Role,
}

enum Role {
    Plain,
    /// It stands for itself and its partners, with this value.
    Matched(Box<Expr>),
    /// Only its qualified name reaches it.
    Partner,
}

impl Column {
    fn own_value(&self) -> Expr {
        let name = Ident::with_quote('"', &self.name);
        Expr::CompoundIdentifier(self.relation.iter().cloned().chain([name]).collect())
    }

    fn value(&self) -> Expr {
        match &self.role {
            Role::Matched(value) => Expr::clone(value),
            _ => self.own_value(),
        }
    }
}

impl Columns {
    pub fn of(relation: &[Ident], names: Vec<String>) -> Self {
        let column = |name| Column {
            relation: relation.to_vec(),
            name,
            role: Role::Plain,
        };
        Self(names.into_iter().map(column).collect())
    }

    pub fn append(&mut self, mut more: Self) {
        self.0.append(&mut more.0);
    }

    /// Those that `*` gives, or else `relation.*`.
    pub fn names(&self, relation: Option<&str>) -> Vec<String> {
        let given = self.0.iter().filter(|column| match relation {
            Some(wanted) => column.relation.last().is_some_and(|it| it.value == wanted),
            None => !matches!(column.role, Role::Partner),
        });
        given.map(|it| it.name.clone()).collect()
    }

    fn shown(&self) -> impl Iterator<Item = &Column> {
        self.0.iter().filter(|it| !matches!(it.role, Role::Partner))
    }

    /// The place of the one column that a bare name means.
    fn find(&self, name: &str) -> Option<usize> {
        let all = self.0.iter().enumerate();
        let mut found = all.filter(|(_, it)| it.name == name && !matches!(it.role, Role::Partner));
        found
            .next()
            .filter(|_| found.next().is_none())
            .map(|(place, _)| place)
    }

    pub fn matched(&self, name: &Ident) -> Option<&Expr> {
        match &self.0[self.find(&name.value)?].role {
            Role::Matched(value) => Some(value),
            _ => None,
        }
    }

    pub fn forget(&mut self, is_hidden: impl Fn(&str) -> bool) {
        self.0.retain(|it| !is_hidden(&it.name));
    }

    /// `*` as one `relation.*` after another.
    pub fn wildcards(&self, mut options: WildcardAdditionalOptions) -> Result<Vec<SelectItem>> {
        let excluded = take_excluded(&mut options);
        let excluded: Vec<_> = excluded.iter().map(last_word).collect();
        let replaced = options
            .opt_replace
            .take()
            .map_or_else(Vec::new, |it| it.items);
        if options != WildcardAdditionalOptions::default() {
            return Err(unsupported("this option of * with USING or NATURAL"));
        }
        let mut named = (excluded.iter()).chain(replaced.iter().map(|it| &it.column_name.value));
        if let Some(name) = named.find(|name| self.shown().all(|it| it.name != **name)) {
            return Err(Error::invalid(format!("* has no column {name}")));
        }
        let mut items = Vec::new();
        for relation in self
            .0
            .chunk_by(|first, next| first.relation == next.relation)
        {
            let (mut dropped, mut changed) = (Vec::new(), Vec::new());
            for column in relation {
                let column_name = Ident::with_quote('"', &column.name);
                let written = replaced
                    .iter()
                    .find(|it| it.column_name.value == column.name);
                let expr = written.map_or_else(|| column.value(), |it| it.expr.clone());
                if matches!(column.role, Role::Partner) || excluded.contains(&column.name) {
                    dropped.push(ObjectName::from(vec![column_name]));
                } else if expr != column.own_value() {
                    let as_keyword = true;
                    changed.push(Box::new(ReplaceSelectElement {
                        expr,
                        column_name,
                        as_keyword,
                    }));
                }
            }
            if dropped.len() < relation.len() {
                let options = WildcardAdditionalOptions {
                    opt_exclude: (!dropped.is_empty())
                        .then_some(ExcludeSelectItem::Multiple(dropped)),
                    opt_replace: (!changed.is_empty())
                        .then_some(ReplaceSelectItem { items: changed }),
                    ..WildcardAdditionalOptions::default()
                };
                let name = ObjectName::from(relation[0].relation.clone());
                let name = SelectItemQualifiedWildcardKind::ObjectName(name);
                items.push(SelectItem::QualifiedWildcard(name, options));
            }
        }
        Ok(items)
    }

    pub fn join(&mut self, mut right: Self, operator: &mut JoinOperator) -> Result<()> {
        let Some((constraint, kept)) = constraint_of(operator) else {
            self.append(right);
            return Ok(());
        };
        let names: Vec<_> = match &constraint {
            JoinConstraint::Using(names) => names.iter().map(last_word).collect(),
            JoinConstraint::Natural => (right.shown().map(|it| it.name.clone()))
                .filter(|name| !name.is_empty() && self.shown().any(|it| it.name == *name))
                .collect(),
            _ => Vec::new(),
        };
        let mut conditions = Vec::new();
        for name in names {
            let Some((ours, theirs)) = self.find(&name).zip(right.find(&name)) else {
                return Err(Error::invalid(format!(
                    "a join on the column {name} needs it just once on each side"
                )));
            };
            let (ours, theirs) = (&mut self.0[ours], &mut right.0[theirs]);
            conditions.push(binary(ours.value(), BinaryOperator::Eq, theirs.value()));
            let value = match kept {
                Kept::Left => ours.value(),
                Kept::Right => theirs.value(),
                Kept::Both => coalesce([ours.value(), theirs.value()]),
                Kept::OnlyLeft | Kept::OnlyRight => continue,
            };
            (ours.role, theirs.role) = (Role::Matched(value.into()), Role::Partner);
        }
        let width = self.0.len();
        self.append(right);
        if is_by_name(constraint) {
            let all = conditions
                .into_iter()
                .reduce(|a, b| binary(a, BinaryOperator::And, b));
            *constraint = all.map_or(JoinConstraint::None, JoinConstraint::On);
        } else {
            qualify(constraint, self);
        }
        match kept {
            Kept::OnlyLeft => self.0.truncate(width),
            Kept::OnlyRight => drop(self.0.drain(..width)),
            _ => {}
        }
        Ok(())
    }
}

pub(super) fn last_word(name: &ObjectName) -> String {
    let word = name.0.last().and_then(|it| it.as_ident());
    word.map(|it| it.value.clone()).unwrap_or_default()
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    let (left, right) = (left.into(), right.into());
    Expr::BinaryOp { left, op, right }
}

fn coalesce([mut first, second]: [Expr; 2]) -> Expr {
    // In a chain of joins, nested calls would double the plan at each level.
    if let Expr::Function(Function {
        args: FunctionArguments::List(list),
        ..
    }) = &mut first
    {
        list.args.push(FunctionArg::Unnamed(second.into()));
        return first;
    }
    let arguments = FunctionArgumentList {
        duplicate_treatment: None,
        args: [first, second]
            .map(|it| FunctionArg::Unnamed(it.into()))
            .into(),
        clauses: Vec::new(),
    };
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::new("coalesce")]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(arguments),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}
