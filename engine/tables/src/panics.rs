//! Some libraries panic on damaged input. That is an error like any other, and needs no report of a crash.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, set_hook, take_hook};

thread_local!(static IS_CATCHING: Cell<bool> = const { Cell::new(false) });

/// `None` if `work` panicked.
pub fn caught<T>(work: impl FnOnce() -> T) -> Option<T> {
    let before = IS_CATCHING.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    IS_CATCHING.set(before);
    outcome.ok()
}

/// Keeps the program's panic hook from hearing of the panics that this library turns into errors.
pub fn silence_caught_panics() {
    let report = take_hook();
    set_hook(Box::new(move |panic| {
        if !IS_CATCHING.get() {
            report(panic)
        }
    }));
}
