//! From a file's names to those of columns.

use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};

/// These only divide words. Any other sign means something: `Margin %` is not `Margin $`.
const PUNCTUATION: &str = "_-.,:;/\\()[]{}'\"`?!‐–—‘’‚“”„«»·¿¡\u{ad}\u{200b}\u{feff}";

const SIGNS: [(char, &str); 18] = [
    ('%', "percent"),
    ('$', "dollar"),
    ('€', "euro"),
    ('£', "pound"),
    ('¥', "yen"),
    ('#', "number"),
    ('&', "and"),
    ('@', "at"),
    ('+', "plus"),
    ('−', "minus"),
    ('*', "star"),
    ('<', "lt"),
    ('>', "gt"),
    ('=', "eq"),
    ('≤', "le"),
    ('≥', "ge"),
    ('°', "deg"),
    ('~', "approx"),
];

/// The words of `name` without accents. `None` if it has none, or other letters than Latin ones.
fn words(name: &str) -> Option<Vec<String>> {
    // Decomposed, this sign would be a `=` with an accent.
    let name = name.replace('ß', "ss").replace('≠', " ne ");
    let bare = DecomposingNormalizerBorrowed::new_nfkd().normalize(&name);
    let bare: Vec<_> = (bare.chars())
        .filter(|it| !('\u{300}'..='\u{36f}').contains(it))
        .collect();
    let mut spelled = String::new();
    for (place, &character) in bare.iter().enumerate() {
        let character = if is_minus(&bare, place) {
            '−'
        } else {
            character
        };
        match SIGNS.iter().find(|(sign, _)| *sign == character) {
            Some((_, word)) => spelled.extend([" ", word, " "]),
            None if character.is_alphanumeric() => spelled.push(character),
            None if character.is_whitespace() || PUNCTUATION.contains(character) => {
                spelled.push(' ')
            }
            None => spelled += &format!(" u{:04x} ", u32::from(character)),
        }
    }
    let words: Vec<_> = spelled.split_whitespace().map(str::to_owned).collect();
    (!words.is_empty() && spelled.is_ascii()).then_some(words)
}

/// As in `Rh-` and `lag -1`, but not in `e-mail` or `Q1 - total`.
fn is_minus(name: &[char], place: usize) -> bool {
    let follows_word = place > 0 && name[place - 1].is_alphanumeric();
    name[place] == '-'
        && match name.get(place + 1) {
            None | Some(')') => true,
            Some(next) => next.is_ascii_digit() && !follows_word,
        }
}

/// What a new column is called that a file calls `name`. macOS saves `é` as two characters, which
/// nobody could type.
pub(crate) fn column_name(name: &str) -> Option<String> {
    Some(
        ComposingNormalizerBorrowed::new_nfc()
            .normalize(name.trim())
            .into_owned(),
    )
    .filter(|it| !it.is_empty())
}

/// `Order Date` as `Order_Date`, and `Margin %` as `Margin_percent`.
fn as_word(name: &str) -> Option<String> {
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
pub fn find_name<'a>(name: &str, columns: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    let named = |name: &str| columns.clone().position(|it| it.eq_ignore_ascii_case(name));
    if let Some(place) = named(name).or_else(|| named(&column_name(name)?)) {
        return Some(place);
    }
    let spelled = as_word(name)?;
    if let Some(place) = named(&spelled) {
        return Some(place);
    }
    let wanted = folded(&spelled);
    let mut alike = columns
        .enumerate()
        .filter(|(_, it)| as_word(it).is_some_and(|it| folded(&it) == wanted));
    let (first, _) = alike.next()?;
    alike.next().is_none().then_some(first)
}

/// An underscore tells names apart only at the start, as in `_id`, and between digits, as in `q1_1`.
fn folded(name: &str) -> String {
    let is_digit = |it: char| it.is_ascii_digit();
    let mut folded = String::from(if name.starts_with('_') { "_" } else { "" });
    for word in name.split('_') {
        if folded.ends_with(is_digit) && word.starts_with(is_digit) {
            folded.push('_');
        }
        folded += &word.to_ascii_lowercase();
    }
    folded
}
