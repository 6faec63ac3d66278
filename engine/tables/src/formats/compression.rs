use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use flate2::bufread::GzDecoder;

/// How a text file is compressed, which its extension says.
#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Zstd,
    Bzip2,
}

impl Compression {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "gz" | "gzip" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            "bz2" | "bzip2" => Some(Self::Bzip2),
            _ => None,
        }
    }

    /// The file's name without that extension.
    pub fn strip(path: &Path) -> &Path {
        Self::of(path).and(path.file_stem()).map_or(path, Path::new)
    }

    /// What a reader or a writer holds, for streams made with the usual levels.
    pub fn memory_bytes(self) -> usize {
        match self {
            Self::Gzip => 512 << 10,
            Self::Zstd | Self::Bzip2 => 4 << 20,
        }
    }

    /// A zstd stream that needs a window above `window_bytes` is refused.
    pub fn reader(self, input: impl Read + Send + 'static, window_bytes: usize) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::Gzip => Box::new(GzipMembers(Some(GzDecoder::new(BufReader::with_capacity(32 << 10, input))))),
            Self::Bzip2 => Box::new(bzip2::read::MultiBzDecoder::new(input)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::new(input)?;
                decoder.window_log_max(window_bytes.ilog2().min(31))?;
                Box::new(decoder)
            }
        })
    }

    /// One whole member. A file may be many in a row, so each thread compresses its own batches.
    pub fn member(self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Zstd => zstd::bulk::compress(bytes, 3),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(4));
                encoder.write_all(bytes).and_then(|()| encoder.finish())
            }
            Self::Bzip2 => {
                let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::new(3));
                encoder.write_all(bytes).and_then(|()| encoder.finish())
            }
        }
    }
}

/// Reads one gzip member after another. As gzip does, it passes over the zeros with which tapes and `tar` pad a file.
struct GzipMembers<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for GzipMembers<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let len = member.read(out)?;
            if len > 0 || out.is_empty() {
                return Ok(len);
            }
            let has_more = skip_zeros(member.get_mut())?;
            self.0 = self.0.take().filter(|_| has_more).map(|member| GzDecoder::new(member.into_inner()));
        }
        Ok(0)
    }
}

/// Returns whether anything follows them.
fn skip_zeros(input: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let bytes = input.fill_buf()?;
        match bytes.iter().take_while(|&&byte| byte == 0).count() {
            0 => return Ok(!bytes.is_empty()),
            zeros => input.consume(zeros),
        }
    }
}
