//! Routing around nodes that are members, but cannot reach each other.
//!
//! Each node says whom it cannot reach, and all draw the same conclusions from that. These only
//! move work about: nothing that keeps data safe depends on them.

use std::collections::BTreeSet;

/// Who cannot reach whom.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cuts<N>(BTreeSet<(N, N)>);

impl<N: Ord> FromIterator<(N, N)> for Cuts<N> {
    fn from_iter<I: IntoIterator<Item = (N, N)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}

impl<N: Ord + Clone> Cuts<N> {
    fn reaches(&self, from: &N, to: &N) -> bool {
        !self.0.contains(&(from.clone(), to.clone()))
    }

    pub fn unreachable_from(&self, node: &N) -> BTreeSet<N> {
        let own = self.0.iter().filter(|(from, _)| from == node);
        own.map(|(_, to)| to.clone()).collect()
    }

    /// Those of `workers` that can work together: the leader reaches them, and they each other.
    pub fn usable(&self, leader: Option<&N>, mut workers: Vec<N>) -> Vec<N> {
        workers.retain(|worker| leader.is_none_or(|leader| self.reaches(leader, worker)));
        while let Some(worker) = self.most_cut_off(&workers).cloned() {
            workers.retain(|it| *it != worker);
        }
        workers
    }

    /// Of two with as many cuts it is the one that is not heard from, which may well be dead.
    fn most_cut_off<'a>(&self, workers: &'a [N]) -> Option<&'a N> {
        let among = |(from, to): &&(N, N)| workers.contains(from) && workers.contains(to);
        let cuts: Vec<_> = self.0.iter().filter(among).collect();
        let rank = |worker: &N| {
            let incoming = cuts.iter().filter(|(_, to)| to == worker).count();
            let outgoing = cuts.iter().filter(|(from, _)| from == worker).count();
            (incoming + outgoing, incoming)
        };
        let worst = workers.iter().max_by_key(|worker| (rank(worker), *worker));
        worst.filter(|_| !cuts.is_empty())
    }

    /// Whether `leader` reaches no worker, while one of the `standbys` does.
    pub fn should_give_way(&self, leader: &N, standbys: &[N], workers: &[N]) -> bool {
        let reaches_any = |node: &N| workers.iter().any(|worker| self.reaches(node, worker));
        !reaches_any(leader) && standbys.iter().any(reaches_any)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `"La"` means that `L` cannot reach `a`.
    fn cuts(pairs: &[&str]) -> Cuts<u8> {
        let pairs = pairs.iter().map(|it| it.as_bytes());
        pairs.map(|it| (it[0], it[1])).collect()
    }

    #[test]
    fn few_workers_are_set_aside_and_the_rest_all_reach_each_other() {
        let cases: [(&[&str], &str); 8] = [
            (&[], "abcd"),
            (&["Lb", "Sc"], "acd"),
            (&["ab", "ba"], "acd"),
            (&["ba"], "bcd"),
            (&["ab", "ac", "ad"], "bcd"),
            (&["ab", "ba", "La"], "bcd"),
            (&["ac", "ad", "bc", "bd"], "ab"),
            (&["La", "Lb", "Lc", "Ld"], ""),
        ];
        for (pairs, usable) in cases {
            let found = cuts(pairs).usable(Some(&b'L'), b"abcd".into());
            assert_eq!(found, usable.as_bytes(), "{pairs:?}");
        }
    }

    #[test]
    fn a_leader_gives_way_only_to_a_standby_that_can_do_better() {
        let gives_way =
            |pairs: &[&str], workers: &[u8]| cuts(pairs).should_give_way(&b'L', b"S", workers);
        assert!(gives_way(&["La", "Lb", "Sa"], b"ab"));
        assert!(!gives_way(&["La"], b"ab"));
        assert!(!gives_way(&["La", "Lb", "Sa", "Sb"], b"ab"));
        assert!(!gives_way(&[], b""));
    }
}
