//! `LIKE '%word%'`, as one search through all the text of a batch instead of one for each row.

use arrow::array::{Array, BooleanArray, BooleanBufferBuilder, StringArray};
use datafusion::physical_expr::expressions::{Column, LikeExpr, Literal};
use memchr::memmem::Finder;

use super::condition::Expression;

/// A pattern whose only wildcard is `%`, with some text between two of them.
pub(super) struct LikePattern<'a> {
    prefix: &'a [u8],
    inner: Vec<Finder<'a>>,
    suffix: &'a [u8],
    is_negated: bool,
}

impl<'a> LikePattern<'a> {
    pub fn of(test: &'a Expression) -> Option<Self> {
        let like = test.downcast_ref::<LikeExpr>()?;
        let pattern = like.pattern().downcast_ref::<Literal>()?;
        let is_simple = like.expr().is::<Column>() && !like.case_insensitive();
        Self::new(pattern.value().try_as_str()??, like.negated()).filter(|_| is_simple)
    }

    fn new(pattern: &'a str, is_negated: bool) -> Option<Self> {
        let (prefix, rest) = pattern.split_once('%')?;
        let (inner, suffix) = rest.rsplit_once('%')?;
        let inner = inner.split('%').filter(|it| !it.is_empty());
        let inner = Vec::from_iter(inner.map(Finder::new));
        (!inner.is_empty() && !pattern.contains(['_', '\\'])).then_some(Self {
            prefix: prefix.as_bytes(),
            inner,
            suffix: suffix.as_bytes(),
            is_negated,
        })
    }

    pub fn test(&self, text: &StringArray) -> BooleanArray {
        let offset = |row: usize| text.value_offsets()[row] as usize;
        let bytes = &text.value_data()[..offset(text.len())];
        let mut matches = BooleanBufferBuilder::new(text.len());
        matches.append_n(text.len(), self.is_negated);
        let mut row = 0;
        while let Some(found) = self.inner[0].find(&bytes[offset(row)..]) {
            // What was found may also run on into the next row.
            let found = offset(row) + found;
            while offset(row + 1) <= found {
                row += 1;
            }
            if self.matches(&bytes[offset(row)..offset(row + 1)]) {
                matches.set_bit(row, !self.is_negated);
            }
            row += 1;
        }
        BooleanArray::new(matches.finish(), text.nulls().cloned())
    }

    fn matches(&self, text: &[u8]) -> bool {
        let middle = (text.strip_prefix(self.prefix)).and_then(|it| it.strip_suffix(self.suffix));
        let after = |rest: &'_ [u8], word: &Finder| Some(word.find(rest)? + word.needle().len());
        middle.is_some_and(|middle| {
            let mut words = self.inner.iter();
            (words.try_fold(middle, |rest, word| Some(&rest[after(rest, word)?..]))).is_some()
        })
    }
}

#[cfg(test)]
mod tests {
    use arrow::compute::{like, nlike};

    use super::*;

    /// Every text of up to `length` of these characters.
    fn words(letters: &[char], length: usize) -> Vec<String> {
        (0..length).fold(vec![String::new()], |shorter, _| {
            let longer = |word| letters.iter().map(move |it| format!("{it}{word}"));
            let longer = shorter.into_iter().flat_map(longer);
            [String::new()].into_iter().chain(longer).collect()
        })
    }

    #[test]
    fn answers_as_arrow_does() {
        let texts = words(&['a', 'b', 'é'], 4).into_iter();
        let texts = StringArray::from_iter(texts.flat_map(|it| [Some(it), None])).slice(3, 230);
        let mut taken = 0;
        for pattern in words(&['a', 'é', '%', '_'], 6) {
            let scalar = StringArray::new_scalar(&pattern);
            for (is_negated, kernel) in [(false, like as fn(_, _) -> _), (true, nlike)] {
                if let Some(own) = LikePattern::new(&pattern, is_negated) {
                    assert_eq!(
                        own.test(&texts),
                        kernel(&texts, &scalar).unwrap(),
                        "{pattern}"
                    );
                    taken += 1;
                }
            }
        }
        assert!(taken > 500);
    }
}
