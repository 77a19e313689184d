use std::sync::Arc;

use grebe_base::{Error, Result};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// The workers that take work. Ownership follows from this list alone, so it is stored nowhere.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    pub workers: Vec<Arc<str>>,
    /// The most rows that a file group may grow to, set by the worker with the least memory.
    pub group_rows: u64,
}

impl Membership {
    /// Rendezvous hashing: when a worker joins or leaves, only its own share of names moves.
    pub fn owner(&self, name: &str) -> Result<&Arc<str>> {
        let seed = xxh3_64(name.as_bytes());
        (self.workers.iter())
            .max_by_key(|worker| (xxh3_64_with_seed(worker.as_bytes(), seed), *worker))
            .ok_or_else(|| Error::unavailable("no worker is running within reach"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_worker_takes_its_share_and_nothing_else_moves() {
        let of = |names: &[&str]| Membership {
            workers: names.iter().map(|name| (*name).into()).collect(),
            group_rows: 1,
        };
        let (before, after) = (of(&["a", "b", "c"]), of(&["d", "c", "b", "a"]));
        let mut moved = 0;
        for group in (0..4000).map(|group| group.to_string()) {
            if before.owner(&group) != after.owner(&group) {
                assert_eq!(&**after.owner(&group).unwrap(), "d");
                moved += 1;
            }
        }
        assert!((900..1100).contains(&moved), "{moved} moved");
    }
}
