//! The edit distance of long texts, which can take hours and so must be stoppable.

use grebe_base::{Result, TaskGroup};

/// The fewest insertions, deletions and substitutions of characters that turn one into the other.
pub(super) fn distance(one: &str, other: &str) -> Result<u32> {
    let (short, long) = match one.len() <= other.len() {
        true => (one, other),
        false => (other, one),
    };
    // For each prefix of `short`, its distance from the part of `long` that has been read.
    let mut distances: Vec<u32> = (0..).take(short.chars().count() + 1).collect();
    for read in long.chars() {
        TaskGroup::check()?;
        let mut diagonal = distances[0];
        distances[0] += 1;
        for (at, character) in short.chars().enumerate() {
            let substituted = diagonal + u32::from(character != read);
            diagonal = distances[at + 1];
            distances[at + 1] = substituted.min(diagonal.min(distances[at]) + 1);
        }
    }
    Ok(distances[distances.len() - 1])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distances_are_in_characters() {
        let pairs = [
            ("kitten", "sitting"),
            ("", "abc"),
            ("größe", "grosse"),
            ("a", "a"),
        ];
        assert_eq!(pairs.map(|(a, b)| distance(a, b).unwrap()), [3, 3, 3, 0]);
    }
}
