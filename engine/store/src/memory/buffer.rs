//! Page-aligned memory that does not pass through malloc.
//!
//! Pools, sorted runs and I/O all use blocks of one size from one free list. A block that a merge has read is the
//! next that a pool fills, so a load needs the table's size once, not twice, and nothing fragments.
//!
//! A child of `fork` inherits every buffer. That is safe during a direct read, because a buffer has whole pages to
//! itself and nobody writes to it until the read is done, so the parent is never moved to a copy of the page.
#![expect(unsafe_code, reason = "owns raw mappings")]

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

use crate::{Error, Result};

pub const BLOCK_BYTES: usize = 64 << 10;
const HUGE_PAGE_BYTES: usize = 2 << 20;
const SLAB_BYTES: usize = 8 << 20;

/// Addresses of blocks that nobody holds. Only the `warm` ones are resident.
struct FreeBlocks {
    warm: Vec<usize>,
    cold: Vec<usize>,
    has_slab: bool,
}

static FREE: Mutex<FreeBlocks> = Mutex::new(FreeBlocks { warm: Vec::new(), cold: Vec::new(), has_slab: false });

pub fn register_fork_handlers() {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the handlers are plain functions that live as long as the program, and do not fork.
        unsafe { libc::pthread_atfork(Some(lock_for_fork), Some(unlock_after_fork), Some(unlock_after_fork)) };
    });
}

fn free_blocks() -> MutexGuard<'static, FreeBlocks> {
    register_fork_handlers();
    FREE.lock().unwrap_or_else(PoisonError::into_inner)
}

thread_local! {
    /// A child of `fork` has only the thread that forked, so no other thread may hold the list at that moment.
    static HELD_FOR_FORK: Cell<Option<MutexGuard<'static, FreeBlocks>>> = const { Cell::new(None) };
}

extern "C" fn lock_for_fork() {
    HELD_FOR_FORK.set(Some(FREE.lock().unwrap_or_else(PoisonError::into_inner)));
}

extern "C" fn unlock_after_fork() {
    HELD_FOR_FORK.take();
}

/// Initialised bytes of unspecified value, aligned for O_DIRECT.
pub struct Buffer {
    start: NonNull<u8>,
    len: u32,
    is_block: bool,
}

// SAFETY: a buffer is the only owner of its bytes, like a `Box<[u8]>`.
unsafe impl Send for Buffer {}
// SAFETY: a shared buffer gives only shared access.
unsafe impl Sync for Buffer {}

fn map(len: usize) -> Result<NonNull<u8>> {
    // SAFETY: a new anonymous mapping at an address of the kernel's choice overlaps nothing.
    unsafe { mmap_anonymous(null_mut(), len, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE) }
        .ok()
        .and_then(|start| NonNull::new(start.cast()))
        .ok_or(Error::Memory { what: "a buffer (the system refused it)", needed: len, left: 0 })
}

/// Advice is a hint, so a kernel that refuses it is no error.
///
/// # Safety
/// The range is mapped by this module, and no reference into it is live.
unsafe fn advise(start: usize, len: usize, advice: Advice) {
    // SAFETY: the caller's promise.
    let _ = unsafe { madvise(start as *mut _, len, advice) };
}

impl Buffer {
    pub fn block() -> Result<Self> {
        let mut free = free_blocks();
        if free.warm.is_empty() && free.cold.is_empty() {
            let slab = (map(SLAB_BYTES + HUGE_PAGE_BYTES)?.as_ptr() as usize).next_multiple_of(HUGE_PAGE_BYTES);
            // The first blocks stay on small pages, so that a small job clears no huge one.
            let small = if std::mem::replace(&mut free.has_slab, true) { 0 } else { HUGE_PAGE_BYTES };
            // SAFETY: the slab was just mapped, and is never unmapped.
            unsafe { advise(slab + small, SLAB_BYTES - small, Advice::LinuxHugepage) };
            free.cold.extend((slab..slab + SLAB_BYTES).step_by(BLOCK_BYTES).rev());
        }
        let start = free.warm.pop().or_else(|| free.cold.pop()).and_then(|start| NonNull::new(start as *mut u8));
        Ok(Self { start: start.expect("a slab was added"), len: BLOCK_BYTES as u32, is_block: true })
    }

    /// A mapping of its own, which goes back to the kernel when dropped. `len` is below 4 GiB.
    pub fn mapped(len: usize) -> Result<Self> {
        let buffer = Self { start: map(len)?, len: len.try_into().expect("below 4 GiB"), is_block: false };
        // A small job touches only the two ends, and should clear no huge page for that.
        if len >= 3 * HUGE_PAGE_BYTES {
            let middle_len = len / BLOCK_BYTES * BLOCK_BYTES - 2 * BLOCK_BYTES;
            // SAFETY: just mapped.
            unsafe { advise(buffer.address() + BLOCK_BYTES, middle_len, Advice::LinuxHugepage) };
        }
        Ok(buffer)
    }

    /// The whole words, for several threads to change at once.
    pub fn as_atomics(&mut self) -> &[AtomicU64] {
        // SAFETY: the start is aligned to a page, any bytes are a valid word, and `&mut self` excludes other access.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr().cast(), self.len as usize / size_of::<AtomicU64>()) }
    }

    /// For a buffer of which the kernel may be writing other parts, so that no reference to the whole may be made.
    pub fn address_at(&self, offset: usize) -> *mut u8 {
        assert!(offset < self.len as usize);
        self.start.as_ptr().wrapping_add(offset)
    }

    pub fn len(&self) -> usize {
        self.len as usize
    }

    fn address(&self) -> usize {
        self.start.as_ptr() as usize
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: `len` mapped bytes that this buffer alone owns; anonymous memory is always initialised.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len as usize) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `&mut self` excludes every other reference.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len as usize) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.is_block {
            free_blocks().warm.push(self.address());
        } else {
            // SAFETY: this buffer owns the whole mapping, and no reference outlives it.
            let _ = unsafe { munmap(self.start.as_ptr().cast(), self.len as usize) };
        }
    }
}

pub fn idle_block_bytes() -> usize {
    free_blocks().warm.len() * BLOCK_BYTES
}

/// Takes free blocks out of the resident set, before their share of the budget is used for something else.
pub fn release_idle_blocks() {
    let mut free = free_blocks();
    let mut idle = std::mem::take(&mut free.warm);
    idle.sort_unstable();
    for neighbours in idle.chunk_by(|a, b| a + BLOCK_BYTES == *b) {
        // SAFETY: blocks on the free list are mapped and unreferenced, and the lock keeps them there.
        unsafe {
            // Otherwise khugepaged would fill the hole again.
            advise(neighbours[0], neighbours.len() * BLOCK_BYTES, Advice::LinuxNoHugepage);
            advise(neighbours[0], neighbours.len() * BLOCK_BYTES, Advice::LinuxDontNeed);
        }
    }
    free.cold.extend(idle.into_iter().rev());
}

/// Gives the kernel back what malloc and the free list still hold.
pub fn return_freed_memory() {
    release_idle_blocks();
    #[cfg(target_env = "gnu")]
    // SAFETY: malloc_trim has no preconditions.
    unsafe {
        libc::malloc_trim(0)
    };
}

static OWNS_ALLOCATOR: AtomicBool = AtomicBool::new(false);

/// Lets the engine set malloc's thresholds to suit its memory limit. A program calls this if that is the only use that
/// it has for much memory. It does nothing once the program has started a thread.
pub fn tune_allocator() {
    OWNS_ALLOCATOR.store(std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1), Relaxed);
}

/// After [`tune_allocator`], makes malloc keep batch-sized buffers, which are freed and wanted again every millisecond,
/// and give back larger ones at once. A thread may keep about `kept_bytes`.
pub fn fit_allocator(kept_bytes: usize) {
    #[cfg(target_env = "gnu")]
    if OWNS_ALLOCATOR.load(Relaxed) {
        // SAFETY: mallopt takes two integers, and sets them under malloc's own lock.
        unsafe {
            libc::mallopt(libc::M_MMAP_THRESHOLD, (kept_bytes / 2).min(16 << 20) as libc::c_int);
            libc::mallopt(libc::M_TRIM_THRESHOLD, kept_bytes.min(64 << 20) as libc::c_int);
        }
    }
}

/// Starts loading the cache line of `items[at]`. Out of range is harmless.
#[inline]
pub fn prefetch<T>(items: &[T], at: usize) {
    let address = items.as_ptr().wrapping_add(at);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault, and every x86-64 processor has SSE.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast())
    };
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
