//! Which of a table's waiting writes run next, and together: group commit.
//!
//! Instants whose partitions overlap run one after another, in the order of arrival. The writes
//! that can start at the same moment share one instant.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

const MAX_RUNNING: usize = 8;

/// Of the writes that share an instant, unless one alone is larger.
const MAX_SHARED_BYTES: u64 = 64 << 20;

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

/// What lets a job run as one with others.
#[derive(Clone)]
pub(super) struct Sharing {
    /// The columns that a partial upsert leaves out. Jobs must agree on them.
    pub left_out: Option<Vec<usize>>,
    pub bytes: u64,
    /// It takes little but round trips. Such jobs run one instant at a time, since the table's
    /// completed files go out one at a time too.
    pub is_small: bool,
}

struct Waiting<T> {
    scope: Scope,
    sharing: Option<Sharing>,
    job: T,
}

struct Running {
    scope: Scope,
    is_small: bool,
}

pub(super) struct Queue<T> {
    waiting: VecDeque<Waiting<T>>,
    running: BTreeMap<u64, Running>,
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
    pub fn push(&mut self, scope: Scope, sharing: Option<Sharing>, job: T) {
        self.waiting.push_back(Waiting {
            scope,
            sharing,
            job,
        });
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    /// Jobs that can run now as one, and the number to [`Self::finish`] them with.
    pub fn start_next(&mut self) -> Option<(u64, Vec<T>)> {
        if self.running.len() >= MAX_RUNNING {
            return None;
        }
        // What is running, and then also what is passed over.
        let mut taken = Some(BTreeSet::new());
        (self.running.values()).for_each(|it| widen(&mut taken, &it.scope));
        let small_must_wait = self.running.values().any(|it| it.is_small);
        let (mut jobs, mut scope, mut shared) = (Vec::new(), Some(BTreeSet::new()), None);
        for next in std::mem::take(&mut self.waiting) {
            let fits = match (&shared, &next.sharing) {
                (_, Some(sharing)) if jobs.is_empty() => !(sharing.is_small && small_must_wait),
                (Some(shared), Some(sharing)) => sharing.may_join(shared),
                _ => jobs.is_empty(),
            };
            let is_first = self.running.is_empty() && self.waiting.is_empty();
            if fits && (is_first || !overlap(&taken, &next.scope)) {
                widen(&mut scope, &next.scope);
                jobs.push(next.job);
                shared = next.sharing.map(|it| it.joined_to(shared.as_ref()));
            } else {
                widen(&mut taken, &next.scope);
                self.waiting.push_back(next);
            }
        }
        if jobs.is_empty() {
            return None;
        }
        self.turns += 1;
        let is_small = shared.is_some_and(|it| it.is_small);
        self.running.insert(self.turns, Running { scope, is_small });
        Some((self.turns, jobs))
    }

    pub fn finish(&mut self, turn: u64) {
        self.running.remove(&turn);
    }
}

impl Sharing {
    fn may_join(&self, others: &Self) -> bool {
        self.left_out == others.left_out && self.bytes + others.bytes <= MAX_SHARED_BYTES
    }

    fn joined_to(self, others: Option<&Self>) -> Self {
        Self {
            bytes: self.bytes + others.map_or(0, |it| it.bytes),
            is_small: self.is_small && others.is_none_or(|it| it.is_small),
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LARGE: u64 = MAX_SHARED_BYTES / 2;

    fn of_size(bytes: u64) -> Option<Sharing> {
        let (left_out, is_small) = (None, bytes < LARGE);
        Some(Sharing {
            left_out,
            bytes,
            is_small,
        })
    }

    fn scope(partitions: &str) -> Scope {
        Some(partitions.chars().map(String::from).collect())
    }

    #[test]
    fn waiting_writes_share_the_next_instant_and_others_pass_them() {
        let mut queue = Queue::default();
        queue.push(scope("a"), of_size(LARGE), 1);
        let (first, _) = queue.start_next().unwrap();
        queue.push(scope("ab"), of_size(LARGE), 2);
        queue.push(scope("b"), of_size(LARGE), 3);
        queue.push(scope("c"), of_size(LARGE), 4);

        assert_eq!(queue.start_next().unwrap().1, [4]);
        assert!(queue.start_next().is_none());
        queue.finish(first);
        assert_eq!(queue.start_next().unwrap().1, [2, 3]);
    }

    #[test]
    fn a_job_that_shares_nothing_keeps_its_place() {
        let mut queue = Queue::default();
        queue.push(scope("a"), of_size(LARGE), 1);
        queue.push(None, None, 2);
        queue.push(scope("b"), of_size(LARGE), 3);
        for expected in 1..=3 {
            let (turn, jobs) = queue.start_next().unwrap();
            assert_eq!(jobs, [expected]);
            assert!(queue.start_next().is_none());
            queue.finish(turn);
        }
    }

    #[test]
    fn sharing_is_limited_by_bytes_and_columns_but_not_by_count() {
        let mut queue = Queue::default();
        (0..1000).for_each(|job| queue.push(None, of_size(1), job));
        let partial = of_size(1).map(|it| Sharing {
            left_out: Some(vec![1]),
            ..it
        });
        (0..2).for_each(|job| queue.push(None, partial.clone(), job));
        (0..3).for_each(|job| queue.push(None, of_size(LARGE), job));
        for expected in [1000, 2, 2, 1] {
            let (turn, jobs) = queue.start_next().unwrap();
            assert_eq!(jobs.len(), expected);
            queue.finish(turn);
        }
    }

    #[test]
    fn small_writes_to_different_partitions_gather_for_one_instant() {
        let mut queue = Queue::default();
        queue.push(scope("a"), of_size(1), 1);
        let (first, _) = queue.start_next().unwrap();
        queue.push(scope("b"), of_size(1), 2);
        queue.push(scope("c"), of_size(1), 3);
        assert!(queue.start_next().is_none());
        queue.finish(first);
        assert_eq!(queue.start_next().unwrap().1, [2, 3]);
    }
}
