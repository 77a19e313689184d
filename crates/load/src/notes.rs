//! What was assumed or left out, for the user to see.

use std::collections::HashSet;
use std::fmt::Display;

const MAX_NOTES: usize = 50;

#[derive(Default)]
pub(crate) struct Notes {
    topics: HashSet<String>,
    pub lines: Vec<String>,
}

impl Notes {
    /// Only the first place of each topic is kept.
    pub fn add(&mut self, place: impl Display, topic: &str) {
        if self.lines.len() < MAX_NOTES && !self.topics.contains(topic) {
            self.topics.insert(topic.to_owned());
            self.lines.push(format!("{place}: {topic}"));
        }
    }
}
