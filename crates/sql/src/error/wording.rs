//! DataFusion's and Arrow's messages in the words of a statement.

use std::sync::LazyLock;

use datafusion::common::Column;
use datafusion::common::utils::datafusion_strsim::levenshtein;
use regex::Regex;

const MAX_LISTED_COLUMNS: usize = 30;

/// In order: a pattern, and what takes its place.
const REWORDINGS: &[(&str, &str)] = &[
    (r"(?s)\.?\s*This (issue )?was likely caused by a bug.*", ""),
    (
        r"(?s).*No function matches the given name and argument types '([^(]*)\((.*?)\)'\..*",
        "$1 cannot take ($2): cast its arguments",
    ),
    (
        r"(?s).*?Function '(\w+)' [^\n]*? requires .*?, but received \S+ \(DataType: (.*?)\)\..*",
        "$1 cannot take $2 here: cast it",
    ),
    (
        r"(?s).*?Function '(\w+)' failed to match any signature.*",
        "$1 cannot take these arguments",
    ),
    (
        r"(?s).*?Invalid function '(.*?)'.*",
        "$1 cannot stand here: a window function needs OVER, and explode a SELECT list or LATERAL VIEW",
    ),
    (
        r#"(?s).*?must be in GROUP BY or an aggregate function: .*?column "(.*?)" must appear.*"#,
        "column $1 must be in GROUP BY, or inside an aggregate",
    ),
    (
        r"Schema contains duplicate qualified field name (\S+)",
        "the query has $1 twice: give each table or column an alias",
    ),
    (r"(?s)Unsupported ast node.*", "this kind of expression"),
    (
        r"There is only support Literal types for field at idx: \d+ in Window Function",
        "an offset or default of a window function that is not a constant",
    ),
    (
        r"Cannot access field at argument \d+: type (.*) is not Struct, Map, or Null",
        "$1 has no fields",
    ),
    (r"(?s)\.?\s*Candidate functions:.*", ""),
    (
        r"((Arrow|Cast|Compute|Execution|External|Internal|Invalid argument|Parser|Schema) error|Error during planning|This feature is not implemented): ",
        "",
    ),
    (
        r#"(?s):? ?\b[A-Z]\w*(\(| \{ )[^\n]*(span: Span|Ident \{|Field \{ name).*"#,
        "",
    ),
    (r#"\bUtf8(View)?\("(.*?)"\)"#, "'$2'"),
    (r"\b(U?Int\d+|Float\d+|Boolean)\(([^()]*)\)", "$2"),
    (
        r#"\bTimestamp\(\w+, ("[^"]*"|Some\([^)]*\))\)"#,
        "TIMESTAMP",
    ),
    (r"\bTimestamp\(\w+(, None)?\)", "TIMESTAMP_NTZ"),
    (r"\bDecimal\d+\((\d+), (\d+)\)", "DECIMAL($1,$2)"),
    (r"\bDecimal\d+\b", "DECIMAL"),
    (r"\bTime\d+\(\w+\)", "TIME"),
    (r"\bInterval\([A-Z]\w+\)", "INTERVAL"),
    (r"\bDuration\(\w+\)", "DURATION"),
    (r", field: '(element|item)'|non-null ", ""),
    (r"\b(Large)?List\(", "ARRAY("),
    (r"\bStruct\(", "STRUCT("),
    (r"\bMap\(", "MAP("),
    (r"\b(Large)?Utf8(View)?\b", "STRING"),
    (r"\bU?Int8\b", "TINYINT"),
    (r"\bU?Int16\b", "SMALLINT"),
    (r"\bU?Int32\b", "INT"),
    (r"\bU?Int64\b", "BIGINT"),
    (r"\bFloat32\b", "FLOAT"),
    (r"\bFloat64\b", "DOUBLE"),
    (r"\bDate(32|64)\b", "DATE"),
    (r"\bBoolean\b", "BOOLEAN"),
];

pub(super) fn reworded(message: &str) -> String {
    static RULES: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
        REWORDINGS
            .iter()
            .filter_map(|(pattern, with)| Some((Regex::new(pattern).ok()?, *with)))
            .collect()
    });
    RULES
        .iter()
        .fold(message.to_owned(), |text, (pattern, with)| {
            pattern.replace_all(&text, *with).into_owned()
        })
}

pub(crate) fn no_column(name: &str) -> String {
    format!("there is no column {name}")
}

pub(super) fn missing_column(wanted: &Column, known: &[Column]) -> String {
    // The names that Grebe adds to a query have capitals, or are Hudi's.
    let known: Vec<_> = known
        .iter()
        .filter(|it| {
            !it.name
                .contains(|it: char| it.is_ascii_uppercase() || it == '(')
                && !it.name.starts_with("_hoodie_")
        })
        .collect();
    let written = |column: &Column| match &column.relation {
        Some(table) if wanted.relation.is_some() => format!("{}.{}", table.table(), column.name),
        _ => column.name.clone(),
    };
    let name = written(wanted);
    let mut names: Vec<_> = known
        .into_iter()
        .map(written)
        .filter(|it| *it != name)
        .collect();
    let near = names
        .iter()
        .filter(|it| it.len().abs_diff(name.len()) <= 2)
        .map(|it| (levenshtein(it, &name), it))
        .min();
    let advice = match near.filter(|(distance, _)| *distance <= (name.len() / 3).min(2)) {
        Some((_, near)) => format!("; did you mean {near}?"),
        None if names.is_empty() || names.len() > MAX_LISTED_COLUMNS => String::new(),
        None => {
            names.dedup();
            format!("; there are {}", names.join(", "))
        }
    };
    no_column(&name) + &advice
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_compiles() {
        for (pattern, _) in REWORDINGS {
            assert!(Regex::new(pattern).is_ok(), "{pattern}");
        }
    }
}
