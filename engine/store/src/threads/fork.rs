//! Keeping shared state usable in a child of `fork`.
//!
//! A child has only the thread that forked, so a lock that another thread held would stay locked for ever. Code that
//! takes such locks does so under a [`NoFork`], and `fork` waits until no thread has one.
#![expect(unsafe_code, reason = "registers handlers with pthread_atfork")]

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

// Only atomics are used here: a lock's queue would hand it to a waiter that the child does not have.
static THREADS_INSIDE: AtomicUsize = AtomicUsize::new(0);
static FORKS_WAITING: AtomicUsize = AtomicUsize::new(0);
static GENERATION: AtomicUsize = AtomicUsize::new(0);
const PAUSE: Duration = Duration::from_micros(100);

thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });

fn register() {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // Handlers that are registered later run sooner, and a thread that is inside may yet need a block of memory.
        crate::memory::register_fork_handlers();
        // SAFETY: the handlers are plain functions that live as long as the program, and do not fork.
        unsafe { libc::pthread_atfork(Some(before), Some(after_in_parent), Some(after_in_child)) };
    });
}

extern "C" fn before() {
    FORKS_WAITING.fetch_add(1, SeqCst);
    while THREADS_INSIDE.load(SeqCst) > usize::from(DEPTH.get() > 0) {
        std::thread::sleep(PAUSE);
    }
}

extern "C" fn after_in_parent() {
    FORKS_WAITING.fetch_sub(1, SeqCst);
}

extern "C" fn after_in_child() {
    THREADS_INSIDE.store(usize::from(DEPTH.get() > 0), SeqCst);
    FORKS_WAITING.store(0, SeqCst);
    GENERATION.fetch_add(1, SeqCst);
}

/// A number that is higher in a child than it was in its parent. Rings and threads from another are not this process's.
pub fn generation() -> usize {
    register();
    GENERATION.load(SeqCst)
}

/// Holds off `fork` for as long as it lives. One thread may have several, but must not wait for another to get one.
pub struct NoFork(PhantomData<*const ()>);

impl NoFork {
    pub fn enter() -> Self {
        register();
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            THREADS_INSIDE.fetch_add(1, SeqCst);
            while FORKS_WAITING.load(SeqCst) > 0 {
                THREADS_INSIDE.fetch_sub(1, SeqCst);
                std::thread::sleep(PAUSE);
                THREADS_INSIDE.fetch_add(1, SeqCst);
            }
        }
        Self(PhantomData)
    }
}

impl Drop for NoFork {
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            THREADS_INSIDE.fetch_sub(1, SeqCst);
        }
    }
}
