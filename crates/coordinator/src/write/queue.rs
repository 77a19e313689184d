//! Which of a table's waiting writes run next, and together: group commit.
//!
//! Instants whose partitions overlap run one after another, in the order of arrival. The writes
//! that can start at the same moment share one instant.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

const MAX_RUNNING: usize = 8;
const MAX_SHARING: usize = 128;

/// Some partitions, or with `None` all of them.
pub(crate) type Scope = Option<BTreeSet<String>>;

fn overlap(one: &Scope, other: &Scope) -> bool {
    match (one, other) {
        (Some(one), Some(other)) => !one.is_disjoint(other),
        _ => true,
    }
}

pub(crate) fn widen(scope: &mut Scope, by: &Scope) {
    match (scope.as_mut(), by) {
        (Some(partitions), Some(more)) => partitions.extend(more.iter().cloned()),
        _ => *scope = None,
    }
}

struct Waiting<T> {
    scope: Scope,
    shares: bool,
    job: T,
}

pub(crate) struct Queue<T> {
    waiting: VecDeque<Waiting<T>>,
    running: BTreeMap<u64, Scope>,
    turns: u64,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self {
            waiting: VecDeque::new(),
            running: BTreeMap::new(),
            turns: 0,
        }
    }
}

impl<T> Queue<T> {
    pub(super) fn push(&mut self, scope: Scope, shares: bool, job: T) {
        self.waiting.push_back(Waiting { scope, shares, job });
    }

    /// Jobs that can run now as one, and the number to [`Self::finish`] them with.
    pub(super) fn start_next(&mut self) -> Option<(u64, Vec<T>)> {
        if self.running.len() >= MAX_RUNNING || self.running.values().any(Option::is_none) {
            return None;
        }
        let (mut jobs, mut scope, mut open) = (Vec::new(), Some(BTreeSet::new()), true);
        for next in std::mem::take(&mut self.waiting) {
            let mut earlier =
                (self.running.values()).chain(self.waiting.iter().map(|it| &it.scope));
            let fits = open && (jobs.is_empty() || next.shares);
            if fits && !earlier.any(|earlier| overlap(earlier, &next.scope)) {
                widen(&mut scope, &next.scope);
                jobs.push(next.job);
                open = next.shares && jobs.len() < MAX_SHARING;
            } else {
                self.waiting.push_back(next);
            }
        }
        if jobs.is_empty() {
            return None;
        }
        self.turns += 1;
        self.running.insert(self.turns, scope);
        Some((self.turns, jobs))
    }

    pub(super) fn finish(&mut self, turn: u64) {
        self.running.remove(&turn);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scope(partitions: &str) -> Scope {
        Some(partitions.chars().map(String::from).collect())
    }

    #[test]
    fn waiting_writes_share_the_next_instant_and_others_pass_them() {
        let mut queue = Queue::default();
        queue.push(scope("a"), true, 1);
        let (first, _) = queue.start_next().unwrap();
        queue.push(scope("ab"), true, 2);
        queue.push(scope("b"), true, 3);
        queue.push(scope("c"), true, 4);

        assert_eq!(queue.start_next().unwrap().1, [4]);
        assert!(queue.start_next().is_none());
        queue.finish(first);
        assert_eq!(queue.start_next().unwrap().1, [2, 3]);
    }

    #[test]
    fn a_job_that_shares_nothing_keeps_its_place() {
        let mut queue = Queue::default();
        queue.push(scope("a"), true, 1);
        queue.push(None, false, 2);
        queue.push(scope("b"), true, 3);
        for expected in 1..=3 {
            let (turn, jobs) = queue.start_next().unwrap();
            assert_eq!(jobs, [expected]);
            assert!(queue.start_next().is_none());
            queue.finish(turn);
        }
    }
}
