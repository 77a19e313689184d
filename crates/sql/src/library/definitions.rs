//! Which functions there are: DataFusion's own, and those of `functions.txt`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;

use datafusion::common::utils::datafusion_strsim::levenshtein;
use datafusion::execution::SessionStateDefaults as Defaults;
use grebe_base::Error;
use grebe_coordinator::SqlDialect;

use super::generators::GENERATORS;

pub(super) struct Definition {
    pub kinds: Vec<&'static str>,
    /// The last kind stands for any number of arguments, or none.
    pub is_open: bool,
    pub sql: &'static str,
}

impl Definition {
    pub fn fixed(&self) -> usize {
        self.kinds.len() - usize::from(self.is_open)
    }

    pub fn takes(&self, count: usize) -> bool {
        count == self.fixed() || (self.is_open && count > self.fixed())
    }

    fn signature(&self, name: &str) -> String {
        format!(
            "{name}({}{})",
            self.kinds.join(", "),
            if self.is_open { "…" } else { "" }
        )
    }
}

/// A name has one definition for each number of arguments.
pub(super) static DEFINITIONS: LazyLock<BTreeMap<&str, Vec<Definition>>> = LazyLock::new(|| {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    let lines = include_str!("functions.txt")
        .lines()
        .filter(|it| !it.starts_with('#'));
    for (head, sql) in lines.filter_map(|it| it.split_once(") = ")) {
        let (names, kinds) = head.split_once('(').unwrap_or_default();
        let listed = kinds
            .trim_end_matches('*')
            .split(", ")
            .filter(|it| !it.is_empty());
        for name in names.split(", ") {
            all.entry(name).or_default().push(Definition {
                kinds: listed.clone().collect(),
                is_open: kinds.ends_with('*'),
                sql,
            });
        }
    }
    all
});

/// DataFusion's functions, with whether each is an aggregate or a window function.
pub(super) static NATIVE: LazyLock<HashMap<String, bool>> = LazyLock::new(|| {
    let mut all = HashMap::new();
    let mut add = |name: &str, aliases: &[String], spans_rows| {
        all.extend(
            aliases
                .iter()
                .cloned()
                .chain([name.to_owned()])
                .map(|it| (it, spans_rows)),
        );
    };
    Defaults::default_scalar_functions()
        .iter()
        .for_each(|it| add(it.name(), it.aliases(), false));
    Defaults::default_higher_order_functions()
        .iter()
        .for_each(|it| add(it.name(), it.aliases(), false));
    Defaults::default_aggregate_functions()
        .iter()
        .for_each(|it| add(it.name(), it.aliases(), true));
    Defaults::default_window_functions()
        .iter()
        .for_each(|it| add(it.name(), it.aliases(), true));
    // The planner itself knows these.
    ["array", "make_map", "map_from_arrays", "unnest"]
        .into_iter()
        .for_each(|it| add(it, &[], false));
    all
});

/// The names of a dialect's functions, in order.
pub(crate) fn list(dialect: SqlDialect) -> Vec<String> {
    let native = NATIVE
        .keys()
        .map(String::as_str)
        .filter(|_| dialect == SqlDialect::Default);
    let names: BTreeSet<_> = native
        .chain(DEFINITIONS.keys().copied())
        .chain(GENERATORS)
        .collect();
    names.into_iter().map(str::to_owned).collect()
}

pub(super) fn unknown_function(name: &str, dialect: SqlDialect) -> Error {
    if NATIVE.contains_key(name) {
        return Error::invalid(format!(
            "Spark's dialect has no function {name}: SHOW FUNCTIONS lists those that it has, and SET dialect = 'default' gives the others"
        ));
    }
    let near = list(dialect)
        .into_iter()
        .filter(|it| it.len().abs_diff(name.len()) <= 2)
        .map(|it| (levenshtein(&it, name), it))
        .min();
    Error::invalid(
        match near.filter(|(distance, _)| *distance <= (name.len() / 4).min(2)) {
            Some((_, near)) => format!("there is no function {name}: did you mean {near}?"),
            None => format!("there is no function {name}: SHOW FUNCTIONS lists them"),
        },
    )
}

pub(super) fn wrong_arguments(name: &str, definitions: &[Definition]) -> Error {
    let forms: Vec<_> = definitions.iter().map(|it| it.signature(name)).collect();
    Error::invalid(format!(
        "these arguments of {name} are not supported: write {}",
        forms.join(" or ")
    ))
}
