//! The decoders of Arrow, Avro, ORC and Parquet index by what their input says, and panic where
//! that is wrong.

use std::cell::Cell;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind, set_hook, take_hook};
use std::sync::Once;

use grebe_base::{Error, Result};

thread_local! {
    static IS_DECODING: Cell<bool> = const { Cell::new(false) };
}

/// `None` if `decode` panicked. That is the input's fault, so it is not reported as a fault in
/// Grebe.
pub fn caught<T>(decode: impl FnOnce() -> T) -> Option<T> {
    static QUIETEN: Once = Once::new();
    QUIETEN.call_once(|| {
        let report = take_hook();
        set_hook(Box::new(move |panic| {
            if !IS_DECODING.get() {
                report(panic);
            }
        }));
    });
    let was_decoding = IS_DECODING.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(decode));
    IS_DECODING.set(was_decoding);
    outcome.ok()
}

/// Takes both a panic and an error of `decode` for damage.
pub fn without_panic<T, E: Display>(decode: impl FnOnce() -> Result<T, E>) -> Result<T> {
    match caught(decode) {
        Some(decoded) => decoded.map_err(Error::data_loss),
        None => Err(Error::data_loss("it cannot be decoded")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_caught_and_later_ones_are_reported_again() {
        assert_eq!(caught(|| 1), Some(1));
        assert_eq!(caught(|| panic!("damaged")), None::<()>);
        assert!(!IS_DECODING.get());
    }
}
