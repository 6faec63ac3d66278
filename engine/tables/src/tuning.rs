//! Options that never change an answer.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, ValueEnum};
use lookaside_store::btree::Build;
use lookaside_store::io::{Backend, PageCache, PageListener, RingFeature};
use lookaside_store::paging::Eviction;

use crate::arguments::choice;

/// A value, or `auto`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Auto<T>(pub Option<T>);

impl<T> Default for Auto<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: FromStr> FromStr for Auto<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        if text == "auto" { Ok(Self(None)) } else { text.parse().map(|value| Self(Some(value))) }
    }
}

/// A number of bytes, as `256MiB` or `1.5GB`. A bare `K`, `M` or `G` is binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub usize);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unit = if text.ends_with(|c| "kKmMgGtT".contains(c)) { "iB" } else { "" };
        let size = format!("{text}{unit}").parse::<bytesize::ByteSize>();
        size.map(|size| Self(size.as_u64() as usize)).map_err(|_| "expected a size such as 256MiB".into())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum ProbeMethod {
    /// By batch, and by spilling once that is cheaper
    #[default]
    Auto,
    /// One row at a time
    Row,
    /// A window of rows, with many reads in flight
    Batch,
    /// Sort the probes, sweep the cache once, and restore the order
    Spill,
}

/// Memory, threads, and the way to the disk.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Tuning")]
pub struct Tuning {
    /// The most memory that the whole process uses [auto: half of what is available]
    #[arg(long, value_name = "SIZE", default_value = "auto")]
    pub memory: Auto<Size>,
    /// The size of the index cache's pool [auto: the index is served first]
    #[arg(long, value_name = "SIZE", default_value = "auto")]
    pub index_cache: Auto<Size>,
    /// The size of the data cache's pool
    #[arg(long, value_name = "SIZE", default_value = "auto")]
    pub data_cache: Auto<Size>,
    /// Where cache and spill files go [default: $LOOKASIDE_CACHE_DIR, else ~/.local/share/lookaside]
    #[arg(long, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// The same, refused unless DIR has a physical disk to itself
    #[arg(long, value_name = "DIR", conflicts_with = "cache_dir")]
    pub cache_disk: Option<PathBuf>,
    /// How the index is built
    #[arg(long, value_name = "METHOD", default_value = "auto", value_parser = choice::<Build>())]
    pub build: Build,
    /// How it is probed
    #[arg(long, value_name = "METHOD", default_value = "auto")]
    pub probe: ProbeMethod,
    /// How cache files are read and written
    #[arg(long, value_name = "PATH", default_value = "auto", value_parser = choice::<Backend>())]
    pub io: Backend,
    /// io_uring features for the reading of pages [default: none]
    #[arg(long, value_name = "FEATURE,...", value_delimiter = ',', value_parser = choice::<RingFeature>())]
    pub ring: Vec<RingFeature>,
    /// The most requests in flight on one queue [auto: 128 for io_uring, 16 for pread, 1 for mmap or with --probe row]
    #[arg(long, value_name = "N", default_value = "auto")]
    pub queue_depth: Auto<NonZeroUsize>,
    /// Whether cache files go through the kernel's cache
    #[arg(long, value_name = "POLICY", default_value = "auto", value_parser = choice::<PageCache>())]
    pub page_cache: PageCache,
    /// A power of two from 4KiB to 64KiB [auto: 4KiB, more for a table that dwarfs the memory]
    #[arg(long, value_name = "SIZE", default_value = "auto")]
    pub page_size: Auto<Size>,
    /// Which page leaves a full pool [default: s3-fifo]
    #[arg(long, value_name = "POLICY", value_parser = choice::<Eviction>())]
    pub eviction: Option<Eviction>,
    /// Worker threads [auto: one for each core, as memory allows]
    #[arg(long, value_name = "N", default_value = "auto")]
    pub threads: Auto<NonZeroUsize>,
    /// How many of a job's caches are built at once; 0 builds them one after another
    #[arg(long, value_name = "N", default_value = "auto")]
    pub concurrent_builds: Auto<usize>,
    /// Is told of each reference to a data cache's pool.
    #[arg(skip)]
    pub page_listener: Option<PageListener>,
}

impl Tuning {
    /// The most probes that are answered together.
    pub fn window(&self) -> usize {
        if self.probe == ProbeMethod::Row { 1 } else { usize::MAX }
    }

    /// These settings, with those of `other` that were given on a command line, even if they equal the defaults.
    pub fn overridden(self, other: Self, given: &ArgMatches) -> Self {
        let is_given = |id: &str| given.value_source(id) == Some(ValueSource::CommandLine);
        let has_folder = is_given("cache_dir") || is_given("cache_disk");
        macro_rules! chosen {
            ($($setting:ident),*) => {
                Self {
                    cache_dir: if has_folder { other.cache_dir } else { self.cache_dir },
                    cache_disk: if has_folder { other.cache_disk } else { self.cache_disk },
                    page_listener: self.page_listener,
                    $($setting: if is_given(stringify!($setting)) { other.$setting } else { self.$setting }),*
                }
            };
        }
        chosen!(
            memory,
            index_cache,
            data_cache,
            build,
            probe,
            io,
            ring,
            queue_depth,
            page_cache,
            page_size,
            eviction,
            threads,
            concurrent_builds
        )
    }
}
