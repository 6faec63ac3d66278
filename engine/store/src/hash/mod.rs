//! Stores for exact keys alone, which need no order: one in memory, and one in partitions on the disk.

pub(crate) mod filled;
pub(crate) mod hashed;
pub(crate) mod partitioned;

pub(crate) use hashed::HashedStore;
pub(crate) use partitioned::PartitionedStore;
