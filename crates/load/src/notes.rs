//! What was assumed or left out, for the user to see.

use std::fmt::Display;

const MAX_NOTES: usize = 50;

/// Each topic, with its first place.
#[derive(Default)]
pub(crate) struct Notes(Vec<(String, String)>);

impl Notes {
    pub fn add(&mut self, place: impl Display, topic: &str) {
        if self.0.len() < MAX_NOTES && !self.0.iter().any(|(known, _)| known == topic) {
            self.0.push((topic.to_owned(), place.to_string()));
        }
    }

    pub fn add_all(&mut self, later: &Self) {
        (later.0.iter()).for_each(|(topic, place)| self.add(place, topic));
    }

    pub fn lines(&self) -> Vec<String> {
        Vec::from_iter(
            self.0
                .iter()
                .map(|(topic, place)| format!("{place}: {topic}")),
        )
    }
}
