//! A JSON array as JSON Lines, so that one reader serves both.

use std::io::{self, ErrorKind, Read};

/// Gives each element of an array a line of its own. The elements themselves are checked by whoever reads those.
pub struct ElementLines<R> {
    input: R,
    /// One inside the array itself.
    depth: usize,
    has_ended: bool,
    is_in_string: bool,
    is_escaped: bool,
    /// Whether nothing but white space has come since a line ended.
    is_indentation: bool,
}

impl<R> ElementLines<R> {
    /// The input starts with the array, or with white space.
    pub fn new(input: R) -> Self {
        Self { input, depth: 0, has_ended: false, is_in_string: false, is_escaped: false, is_indentation: true }
    }

    /// What takes the place of a byte, if anything does.
    fn rewritten(&mut self, byte: u8) -> io::Result<Option<u8>> {
        if self.is_in_string {
            self.is_in_string = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
            return Ok(Some(byte));
        }
        if byte.is_ascii_whitespace() {
            let is_dropped = self.is_indentation || self.depth == 0;
            self.is_indentation |= byte == b'\n' || byte == b'\r';
            return Ok((!is_dropped).then_some(b' '));
        }
        if self.has_ended {
            return Err(io::Error::new(ErrorKind::InvalidData, "more follows its array; each row must be an object"));
        }
        let depth_before = self.depth;
        match byte {
            b'[' | b'{' => self.depth += 1,
            b']' | b'}' => self.depth = self.depth.saturating_sub(1),
            b'"' => self.is_in_string = true,
            _ => {}
        }
        self.has_ended = self.depth == 0;
        let ends_element = depth_before == 1 && byte == b',';
        self.is_indentation = ends_element || depth_before == 0;
        Ok(if ends_element { Some(b'\n') } else { (depth_before > 0 && self.depth > 0).then_some(byte) })
    }
}

impl<R: Read> Read for ElementLines<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let len = self.input.read(out)?;
            if len == 0 && !self.has_ended && !out.is_empty() {
                return Err(io::Error::new(ErrorKind::InvalidData, "it ends before its array does"));
            }
            let mut kept = 0;
            for at in 0..len {
                if let Some(byte) = self.rewritten(out[at])? {
                    out[kept] = byte;
                    kept += 1;
                }
            }
            if kept > 0 || len == 0 {
                return Ok(kept);
            }
        }
    }
}
