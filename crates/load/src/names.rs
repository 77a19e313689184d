//! From a file's names to those of columns.

use icu_normalizer::DecomposingNormalizerBorrowed;

/// The words of `name` without accents, in the characters that Hudi allows.
fn words(name: &str) -> Option<Vec<String>> {
    let bare = DecomposingNormalizerBorrowed::new_nfkd()
        .normalize(name)
        .replace('ß', "ss");
    let bare: String = bare
        .chars()
        .filter(|it| !('\u{300}'..='\u{36f}').contains(it))
        .collect();
    let words = bare
        .split(|it: char| !it.is_alphanumeric())
        .filter(|it| !it.is_empty());
    let words: Vec<_> = words.map(str::to_owned).collect();
    (!words.is_empty() && words.iter().all(|it| it.is_ascii())).then_some(words)
}

/// What a new column is called that a file calls `name`: `Order Date` becomes `Order_Date`. `None`
/// if it has letters that a name cannot have, or none.
pub fn column_name(name: &str) -> Option<String> {
    let name = name.trim();
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || it == '_';
    let name = match !name.is_empty() && name.chars().all(is_allowed) {
        true => name.to_owned(),
        false => words(name)?.join("_"),
    };
    let prefix = if name.starts_with(|it: char| it.is_ascii_digit()) {
        "_"
    } else {
        ""
    };
    Some(format!("{prefix}{name}"))
}

/// The place of the one column that `name` means, whatever its case and punctuation.
pub(crate) fn find_name<'a>(
    name: &str,
    columns: impl Iterator<Item = &'a str> + Clone,
) -> Option<usize> {
    let spelled = column_name(name)?;
    if let Some(place) = columns
        .clone()
        .position(|it| it.eq_ignore_ascii_case(&spelled))
    {
        return Some(place);
    }
    // A leading underscore tells names apart, as in `_id` and `id`.
    let folded = |name: &str| {
        (
            name.starts_with('_'),
            name.replace('_', "").to_ascii_lowercase(),
        )
    };
    let wanted = folded(&spelled);
    let mut alike = columns.enumerate().filter(|(_, it)| folded(it) == wanted);
    let (first, _) = alike.next()?;
    alike.next().is_none().then_some(first)
}
