//! io_uring, plain or with features.

mod ring;

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread::ThreadId;

use io_uring::{IoUring, Probe, opcode};
pub use ring::REGISTERED_BYTES;
use ring::Ring;

use super::{Completion, DiskConfig, Driver, IoPath, PageCache, Transfer};
use crate::choice::Choice;

pub const PATH: IoPath = IoPath { name: "io_uring", default_depth: 128, can_be_direct: true, refusal, open };

crate::choices! {
    /// What the rings that read a cache's pages are set up with.
    pub enum RingFeature {
        /// Registered buffers, for reads of 4 KiB
        Buffers("buffers"),
        /// Registered files
        Files("files"),
        /// A kernel thread for each ring, which polls it for requests
        Sqpoll("sqpoll"),
        /// Completions are finished only when they are asked for
        DeferTaskrun("defer-taskrun"),
        /// The device is polled for completions
        Iopoll("iopoll"),
    }
}

fn open(depth: usize, features: &[RingFeature]) -> std::io::Result<Box<dyn Driver>> {
    let ring = Ring::new(depth, features)?;
    if !features.contains(&RingFeature::DeferTaskrun) {
        return Ok(Box::new(ring));
    }
    let rings = vec![(std::thread::current().id(), ring)];
    Ok(Box::new(RingPerThread { depth, features: features.into(), rings, failed: Vec::new() }))
}

fn refusal(config: &DiskConfig) -> Option<String> {
    let mut probe = Probe::new();
    if let Err(error) = IoUring::new(1).and_then(|ring| ring.submitter().register_probe(&mut probe)) {
        return Some(error.to_string());
    }
    if !probe.is_supported(opcode::Read::CODE) {
        return Some("the kernel is older than 5.6".into());
    }
    let features = &config.ring_features;
    if features.contains(&RingFeature::Iopoll) && !device_can_poll(&config.dir) {
        return Some("iopoll needs a device with poll queues".into());
    }
    if features.contains(&RingFeature::Iopoll) && config.page_cache != PageCache::Bypass {
        return Some("iopoll needs the kernel's cache to be bypassed".into());
    }
    let names = Vec::from_iter(features.iter().map(|feature| feature.name())).join(" and ");
    let error = (!features.is_empty()).then(|| Ring::new(1, features).err())??;
    Some(format!("the kernel refuses a ring with {names} ({error})"))
}

fn device_can_poll(dir: &Path) -> bool {
    let existing = std::path::absolute(dir).ok().and_then(|dir| dir.ancestors().find_map(|dir| dir.metadata().ok()));
    let Some(device) = existing.map(|dir| dir.dev()) else { return false };
    let folder = format!("/sys/dev/block/{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
    // A partition has the queue of its disk.
    let says_so = |queue: &&str| std::fs::read(format!("{folder}/{queue}/io_poll")).is_ok_and(|text| text == b"1\n");
    ["queue", "../queue"].iter().any(says_so)
}

/// A ring with deferred completions can be used only by the thread that made it. The queue may go to another thread
/// only while nothing is in flight.
struct RingPerThread {
    depth: usize,
    features: Vec<RingFeature>,
    /// The last is that of the latest thread.
    rings: Vec<(ThreadId, Ring)>,
    /// Transfers for which no ring could be made.
    failed: Vec<Completion>,
}

impl RingPerThread {
    const MOST_RINGS: usize = 4;

    fn own_ring(&mut self) -> std::io::Result<&mut Ring> {
        let thread = std::thread::current().id();
        match self.rings.iter().position(|(owner, _)| *owner == thread) {
            Some(place) => self.rings[place..].rotate_left(1),
            None => {
                self.rings.drain(..(self.rings.len() + 1).saturating_sub(Self::MOST_RINGS));
                self.rings.push((thread, Ring::new(self.depth, &self.features)?));
            }
        }
        Ok(self.latest())
    }

    fn latest(&mut self) -> &mut Ring {
        &mut self.rings.last_mut().expect("there is always a ring").1
    }
}

impl Driver for RingPerThread {
    fn submit(&mut self, transfer: Transfer) {
        match self.own_ring() {
            Ok(ring) => ring.submit(transfer),
            Err(error) => self.failed.push((transfer, Err(error))),
        }
    }

    fn kick(&mut self) {
        self.latest().kick();
    }

    fn reap(&mut self) -> Completion {
        self.failed.pop().unwrap_or_else(|| self.latest().reap())
    }
}
