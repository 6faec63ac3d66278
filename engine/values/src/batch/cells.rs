use std::sync::Arc;

use arrow_buffer::Buffer;

/// Where a cell starts and ends in its buffer.
pub type Span = [u32; 2];

/// No buffer has this range.
pub const NULL: Span = [1, 0];

/// A column of byte strings that point into a shared buffer, such as the one that a file was read into.
#[derive(Clone)]
pub struct Cells {
    bytes: Buffer,
    /// The columns of a parsed file share one list, row by row.
    spans: Arc<Vec<Span>>,
    first: usize,
    stride: usize,
}

impl Cells {
    /// The room that [`Self::append_to`] uses beyond what it adds.
    pub const SPARE_BYTES: usize = 48;

    pub fn new(bytes: Buffer, spans: Vec<Span>) -> Self {
        Self { bytes, spans: Arc::new(spans), first: 0, stride: 1 }
    }

    pub fn nulls(len: usize) -> Self {
        Self::new(Buffer::default(), vec![NULL; len])
    }

    /// The columns of a table whose spans are listed row by row.
    pub fn columns(bytes: Buffer, spans: Vec<Span>, columns: usize) -> impl Iterator<Item = Self> {
        let spans = Arc::new(spans);
        (0..columns).map(move |first| Self { bytes: bytes.clone(), spans: spans.clone(), first, stride: columns })
    }

    pub fn len(&self) -> usize {
        self.spans.len() / self.stride
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// The whole buffer, which may hold more than this column.
    pub fn buffer(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub fn span(&self, row: usize) -> Span {
        self.spans[self.first + row * self.stride]
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        let [start, end] = self.span(row);
        self.bytes.get(start as usize..end as usize)
    }

    /// Adds a cell's bytes to `out`, and nothing for a null.
    #[inline(always)]
    pub fn append_to(&self, row: usize, out: &mut Vec<u8>) {
        let [start, end] = self.span(row).map(|at| at as usize);
        // Copying a fixed length and dropping the excess spares a call, and its guess at the length.
        match self.bytes.get(start..).and_then(<[u8]>::first_chunk::<{ Self::SPARE_BYTES }>) {
            Some(block) if end.wrapping_sub(start) <= block.len() => {
                let len = out.len() + end - start;
                out.extend_from_slice(block);
                out.truncate(len);
            }
            _ => out.extend_from_slice(self.get(row).unwrap_or_default()),
        }
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Option<&[u8]>> + Clone {
        (0..self.len()).map(|row| self.get(row))
    }

    pub fn take(&self, rows: &[u32]) -> Self {
        Self::new(self.bytes.clone(), rows.iter().map(|&row| self.span(row as usize)).collect())
    }

    /// The same cells, each without as many bytes at its start as `skipped` says.
    pub fn with_starts(&self, skipped: impl Fn(&[u8]) -> usize) -> Self {
        let span = |row| {
            let [start, end] = self.span(row);
            [start + self.get(row).map_or(0, &skipped) as u32, end]
        };
        Self::new(self.bytes.clone(), (0..self.len()).map(span).collect())
    }

    pub fn with_nulls(&self, is_null: impl Fn(&[u8]) -> bool) -> Self {
        let span = |row| if self.get(row).is_some_and(&is_null) { NULL } else { self.span(row) };
        Self::new(self.bytes.clone(), (0..self.len()).map(span).collect())
    }
}

impl<T: AsRef<[u8]>> FromIterator<Option<T>> for Cells {
    fn from_iter<I: IntoIterator<Item = Option<T>>>(cells: I) -> Self {
        let mut builder = CellsBuilder::default();
        for cell in cells {
            builder.push(cell.as_ref().map(T::as_ref));
        }
        builder.finish()
    }
}

#[derive(Default)]
pub struct CellsBuilder {
    pub bytes: Vec<u8>,
    pub spans: Vec<Span>,
}

impl CellsBuilder {
    pub fn with_capacity(bytes: usize, cells: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), spans: Vec::with_capacity(cells) }
    }

    /// What the cells so far take.
    pub fn memory_bytes(&self) -> usize {
        self.bytes.len() + size_of::<Span>() * self.spans.len()
    }

    /// Makes the latest cell null.
    pub fn retract(&mut self) {
        if let Some(span) = self.spans.last_mut().filter(|span| **span != NULL) {
            self.bytes.truncate(span[0] as usize);
            *span = NULL;
        }
    }

    #[inline]
    pub fn push(&mut self, cell: Option<&[u8]>) {
        match cell {
            Some(cell) => self.write(|bytes| bytes.extend_from_slice(cell)),
            None => self.spans.push(NULL),
        }
    }

    /// Adds the cell that `fill` appends.
    #[inline]
    pub fn write<R>(&mut self, fill: impl FnOnce(&mut Vec<u8>) -> R) -> R {
        let start = self.bytes.len() as u32;
        let outcome = fill(&mut self.bytes);
        self.spans.push([start, self.bytes.len() as u32]);
        outcome
    }

    pub fn finish(self) -> Cells {
        Cells::new(Buffer::from_vec(self.bytes), self.spans)
    }

    /// For cells that were added row by row.
    pub fn finish_columns(self, columns: usize) -> Vec<super::Column> {
        Cells::columns(Buffer::from_vec(self.bytes), self.spans, columns).map(super::Column::Cells).collect()
    }
}
