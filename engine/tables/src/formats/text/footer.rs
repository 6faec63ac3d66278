//! Leaving out the last lines of a text stream.

use std::io::{self, ErrorKind, Read};

use crate::origin::Origin;

/// Gives out a line only once enough others have come after it. Empty lines at the very end do not count.
pub struct WithoutFooter<R> {
    input: R,
    lines: usize,
    most_bytes: usize,
    origin: Origin,
    held: Vec<u8>,
    /// The part of `held` that is known to be above the footer, and has not been given out.
    free: std::ops::Range<usize>,
}

impl<R: Read> WithoutFooter<R> {
    pub fn new(input: R, lines: usize, most_bytes: usize, origin: Origin) -> Self {
        Self { input, lines, most_bytes, origin, held: Vec::new(), free: 0..0 }
    }

    /// Where the footer would start if the text ended here.
    fn footer_start(&self) -> usize {
        let text = self.held.trim_ascii_end();
        let newline = if self.held.contains(&b'\n') { b'\n' } else { b'\r' };
        memchr::memrchr_iter(newline, text).nth(self.lines - 1).map_or(0, |at| at + 1)
    }
}

impl<R: Read> Read for WithoutFooter<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.free.is_empty() {
            self.held.drain(..std::mem::take(&mut self.free).end);
            if self.held.len() > self.most_bytes {
                return Err(io::Error::new(ErrorKind::InvalidData, "its footer is longer than a row may be"));
            }
            match self.input.read(out)? {
                0 => {
                    if !std::mem::take(&mut self.held).is_empty() {
                        self.origin.skip(self.lines as u64);
                    }
                    return Ok(0);
                }
                len => self.held.extend_from_slice(&out[..len]),
            }
            self.free = 0..self.footer_start();
        }
        let len = (&self.held[self.free.clone()]).read(out)?;
        self.free.start += len;
        Ok(len)
    }
}
