//! Threads that each take the next batch and carry it all the way, with gates where order matters.

use std::collections::BTreeSet;

use lookaside_store::threads::in_parallel;
use parking_lot::{Condvar, Mutex};

use crate::error::{Doing, failed};
use crate::{Error, Result};

/// A place that batches pass one at a time, in order. Gates are numbered from zero.
pub type Gate = usize;

#[derive(Default)]
struct State {
    /// For each gate: the batch whose turn it is, and the later ones that have no need of theirs.
    gates: Vec<(u64, BTreeSet<u64>)>,
    /// The earliest batch that failed, so that the error does not depend on timing.
    failure: Option<(u64, Error)>,
}

#[derive(Default)]
struct Order {
    state: Mutex<State>,
    changed: Condvar,
}

impl Order {
    fn fail(&self, number: u64, error: Error) {
        let mut state = self.state.lock();
        if state.failure.as_ref().is_none_or(|earlier| number < earlier.0) {
            state.failure = Some((number, error));
        }
        self.changed.notify_all();
    }
}

/// One batch's place in the order.
pub struct Turn<'a> {
    order: &'a Order,
    pub number: u64,
}

impl Turn<'_> {
    /// Returns once every earlier batch has passed the gate. It may be called again until [`Self::pass`].
    pub fn wait(&self, gate: Gate) -> Result<()> {
        let mut state = self.order.state.lock();
        while state.gates[gate].0 < self.number {
            if let Some((_, error)) = state.failure.as_ref().filter(|failure| failure.0 < self.number) {
                return Err(error.clone());
            }
            self.order.changed.wait(&mut state);
        }
        Ok(())
    }

    pub fn pass(&self, gate: Gate) {
        let mut state = self.order.state.lock();
        let (next, done) = &mut state.gates[gate];
        if self.number >= *next {
            done.insert(self.number);
            while done.remove(next) {
                *next += 1;
            }
            self.order.changed.notify_all();
        }
    }

    /// Runs `work` in this batch's turn. If more parts of the batch follow, it keeps the turn for them.
    pub fn in_order<T>(&self, gate: Gate, is_last_part: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.wait(gate)?;
        work().inspect(|_| {
            if is_last_part {
                self.pass(gate)
            }
        })
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.order.fail(0, failed!(Internal, "a worker stopped unexpectedly"));
        }
    }
}

/// Runs `work` on everything that `next` gives, and returns each thread's own state.
pub fn run<T, S: Default + Send>(
    threads: usize,
    gates: usize,
    next: impl FnMut() -> Result<Option<T>> + Send,
    work: impl Fn(&mut S, T, &Turn) -> Result<()> + Sync,
) -> Result<Vec<S>> {
    let order = Order::default();
    order.state.lock().gates.resize_with(gates, Default::default);
    let input = Mutex::new((Some(next), 0));
    let states = in_parallel(0..threads, |_| {
        let mut state = S::default();
        loop {
            let mut input = input.lock();
            let turn = Turn { order: &order, number: input.1 };
            let has_failed = order.state.lock().failure.is_some();
            let Some(item) = input.0.as_mut().filter(|_| !has_failed).and_then(|next| next().transpose()) else {
                input.0 = None;
                return state;
            };
            input.0.take_if(|_| item.is_err());
            input.1 += 1;
            drop(input);
            match item.and_then(|item| work(&mut state, item, &turn)) {
                Ok(()) => (0..gates).for_each(|gate| turn.pass(gate)),
                Err(error) => order.fail(turn.number, error),
            }
        }
    });
    order.state.into_inner().failure.map_or(Ok(states), |failure| Err(failure.1))
}

/// Does work that compiles expressions. Deeply nested ones need more stack than a thread has by default.
pub fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    const STACK_BYTES: usize = 64 << 20;
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).doing("start", "a thread")?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
