use std::collections::VecDeque;
use std::thread::JoinHandle;

use crossbeam::channel::{Receiver, Sender, unbounded};

use super::{Completion, Driver, IoPath, Transfer};

pub const PATH: IoPath = IoPath {
    name: "pread",
    default_depth: 16,
    can_be_direct: true,
    refusal: |_| None,
    open: |depth, _| Ok(Box::new(Pread::new(depth))),
};

/// Blocking calls. A lone transfer runs on the caller's thread; several are handed to a thread each.
pub struct Pread {
    depth: usize,
    waiting: VecDeque<Transfer>,
    handed_over: usize,
    threads: Vec<JoinHandle<()>>,
    requests: (Sender<Transfer>, Receiver<Transfer>),
    completions: (Sender<Completion>, Receiver<Completion>),
}

impl Pread {
    pub fn new(depth: usize) -> Self {
        let (requests, completions) = (unbounded(), unbounded());
        Self { depth, waiting: VecDeque::new(), handed_over: 0, threads: Vec::new(), requests, completions }
    }

    fn hand_over(&mut self) {
        while self.threads.len() < (self.handed_over + self.waiting.len()).min(self.depth) {
            let (requests, completions) = (self.requests.1.clone(), self.completions.0.clone());
            let serve = move || requests.iter().for_each(|transfer| drop(completions.send(transfer.perform())));
            match std::thread::Builder::new().stack_size(64 << 10).spawn(serve) {
                Ok(thread) => self.threads.push(thread),
                Err(_) => self.depth = self.threads.len(),
            }
        }
        if !self.threads.is_empty() {
            self.handed_over += self.waiting.len();
            self.waiting.drain(..).for_each(|transfer| drop(self.requests.0.send(transfer)));
        }
    }
}

impl Driver for Pread {
    fn submit(&mut self, transfer: Transfer) {
        self.waiting.push_back(transfer);
    }

    fn kick(&mut self) {
        if self.depth > 1 {
            self.hand_over();
        }
    }

    fn reap(&mut self) -> Completion {
        if self.waiting.len() + self.handed_over > 1 {
            self.kick();
        }
        if let Some(transfer) = self.waiting.pop_front() {
            return transfer.perform();
        }
        self.handed_over -= 1;
        self.completions.1.recv().expect("this holds a sender")
    }
}

impl Drop for Pread {
    fn drop(&mut self) {
        self.requests = unbounded();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
