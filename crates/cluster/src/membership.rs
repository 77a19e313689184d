use std::collections::BTreeMap;
use std::sync::Arc;

use grebe_base::{Error, Result};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// The workers that take work. Ownership follows from these alone, so it is stored nowhere.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    pub workers: Vec<Arc<str>>,
    /// By name, where they have one. A worker that restarts has a new name, but its old address,
    /// and so gets back the file groups that its cache holds.
    pub addresses: BTreeMap<Arc<str>, String>,
    /// The most rows that a file group may grow to, set by the worker with the least memory.
    pub group_rows: u64,
}

impl Membership {
    /// Rendezvous hashing: when a worker joins or leaves, only its own share of names moves.
    pub fn owner(&self, name: &str) -> Result<&Arc<str>> {
        let seed = xxh3_64(name.as_bytes());
        let claim = |worker: &Arc<str>| {
            let address = self.addresses.get(worker).map_or(&**worker, String::as_str);
            xxh3_64_with_seed(address.as_bytes(), seed)
        };
        (self.workers.iter())
            .max_by_key(|worker| (claim(worker), *worker))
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
            ..Membership::default()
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

    #[test]
    fn a_worker_that_restarts_gets_its_groups_back() {
        let of = |names: [&str; 2]| Membership {
            workers: names.map(Arc::from).into(),
            addresses: [
                (names[0].into(), "a:1".into()),
                (names[1].into(), "b:1".into()),
            ]
            .into(),
            ..Membership::default()
        };
        let (before, after) = (of(["old", "other"]), of(["new", "other"]));
        for group in (0..100).map(|group| group.to_string()) {
            let is_others = |it: &Membership| &**it.owner(&group).unwrap() == "other";
            assert_eq!(is_others(&before), is_others(&after));
        }
    }
}
