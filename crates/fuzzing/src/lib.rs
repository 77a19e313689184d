//! What the parsers' property tests share with the `cargo fuzz` targets in `fuzz/`.
//!
//! A crate that parses what others supply has a module `fuzzing`, with a [`Target`] for each kind
//! of input. Its tests [`check`](Target::check) each one on a few hundred inputs, and `./x fuzz`
//! searches it for as long as it is asked to.

mod damage;
mod parts;

use std::sync::Arc;

use bytes::Bytes;
use grebe_base::{Env, ErrorKind, ManualClock, Result};
use grebe_storage::testing::SimulatedDisk;
use grebe_storage::{Location, Store};
use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};

use damage::damaged;
pub use parts::{pack, unpack};

pub struct Target {
    /// Inputs that `read` accepts.
    pub seeds: fn() -> Result<Vec<Vec<u8>>>,
    /// Parses any input, and asserts what must hold of the result.
    pub read: fn(&[u8]) -> Result<()>,
}

impl Target {
    /// Panics if `input` is taken for a fault in Grebe or in its storage.
    pub fn run(&self, input: &[u8]) {
        use ErrorKind::{DataLoss, InvalidArgument, NotFound, ResourceExhausted};
        if let Err(error) = (self.read)(input) {
            let kinds = [DataLoss, InvalidArgument, NotFound, ResourceExhausted];
            assert!(kinds.contains(&error.kind()), "{error:?}");
        }
    }

    /// The property test: the seeds, damaged seeds, and noise.
    pub fn check(&self) {
        let seeds = (self.seeds)().expect("the seeds can be made");
        for (number, seed) in seeds.iter().enumerate() {
            assert_eq!((self.read)(seed), Ok(()), "seed {number}");
        }
        let noise = prop::collection::vec(any::<u8>(), 0..64);
        let inputs = prop_oneof![1 => noise, 15 => damaged(seeds)];
        let config = Config {
            failure_persistence: None,
            ..Config::default()
        };
        let outcome = TestRunner::new(config).run(&inputs, |input| {
            self.run(&input);
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("{failure}"));
    }
}

/// A test for each `name: TARGET`.
#[macro_export]
macro_rules! property_tests {
    ($($name:ident: $target:expr,)*) => {$(
        #[test]
        fn $name() {
            $target.check();
        }
    )*};
}

/// Runs `work` on a folder in memory that has these files, save those whose paths cannot be.
pub fn in_folder<'a, T>(
    files: impl IntoIterator<Item = (&'a str, &'a [u8])>,
    work: impl AsyncFnOnce(&Arc<dyn Store>, &Env) -> Result<T>,
) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build();
    runtime.expect("a runtime can be made").block_on(async {
        let env = Env::simulated(0, ManualClock::at(0));
        let stores = SimulatedDisk::new(0).stores(&env);
        let store = stores.open(&Location::parse("/table")?, "scratch")?;
        for (path, content) in files {
            store.put(path, Bytes::copy_from_slice(content)).await.ok();
        }
        work(&store, &env).await
    })
}
