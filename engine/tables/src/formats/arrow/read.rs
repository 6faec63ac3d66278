//! Arrow IPC. The library reads and unpacks a batch whole, so each message's size is looked at first.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::os::unix::fs::FileExt;

use arrow_array::RecordBatchReader;
use arrow_ipc::reader::{FileReader, StreamReader, read_footer_length};
use bytesize::ByteSize;

use crate::Result;
use crate::budget::Budget;
use crate::error::{Doing, failed};
use crate::source::Reader;
use crate::source::batches::{batches, guarded};

const ADVICE: &str = "write it in smaller batches";

/// Fills a buffer from an offset in a message.
type ReadAt<'a> = &'a mut dyn FnMut(&mut [u8], u64) -> Option<()>;

struct Message {
    rows: u64,
    stored_bytes: u64,
    /// Stored and unpacked together.
    memory_bytes: u64,
    /// With whether it adds to the one before, or replaces it.
    dictionary: Option<(i64, bool)>,
}

impl Message {
    /// `None` at the end of a stream, and for damage, which is for the library to report.
    fn measure(read_at: ReadAt) -> Option<Self> {
        let mut word = |at| {
            let mut bytes = [0; 4];
            read_at(&mut bytes, at).map(|()| i32::from_le_bytes(bytes))
        };
        let start = if word(0)? == -1 { 8 } else { 4 };
        let mut header = vec![0; usize::try_from(word(start - 4)?).ok().filter(|&len| len < 64 << 20)?];
        read_at(&mut header, start)?;
        let message = arrow_ipc::root_as_message(&header).ok()?;
        let (body_at, dictionary) = (start + header.len() as u64, message.header_as_dictionary_batch());
        let stored_bytes = body_at + u64::try_from(message.bodyLength()).ok()?;
        let batch = message.header_as_record_batch().or_else(|| dictionary?.data());
        let packed = batch.filter(|batch| batch.compression().is_some()).and_then(|batch| batch.buffers());
        let unpacked = packed.into_iter().flatten().filter(|buffer| buffer.length() >= 8).filter_map(|buffer| {
            let mut len = [0; 8];
            read_at(&mut len, body_at.saturating_add_signed(buffer.offset()))?;
            u64::try_from(i64::from_le_bytes(len)).ok()
        });
        let memory_bytes = unpacked.fold(stored_bytes, u64::saturating_add);
        Some(Self {
            rows: message.header_as_record_batch().map_or(0, |batch| batch.length().max(0) as u64),
            stored_bytes,
            memory_bytes,
            dictionary: dictionary.map(|dictionary| (dictionary.id(), dictionary.isDelta())),
        })
    }
}

/// What reading some messages takes. Workers still hold slices of one batch while the next is read.
#[derive(Default)]
struct Demand {
    dictionaries: foldhash::HashMap<i64, u64>,
    largest: u64,
    bytes: u64,
    rows: u64,
}

impl Demand {
    fn add(&mut self, message: &Message) {
        if let Some((id, is_delta)) = message.dictionary {
            let held = self.dictionaries.entry(id).or_default();
            *held = message.memory_bytes.saturating_add(if is_delta { *held } else { 0 });
        }
        self.rows = self.rows.saturating_add(message.rows);
        self.largest = self.largest.max(message.memory_bytes);
        self.bytes = self
            .bytes
            .max(self.dictionaries.values().copied().fold(self.largest.saturating_mul(2), u64::saturating_add));
    }
}

/// Where the footer of a file says that its messages start.
fn listed_messages(file: &File, len: u64) -> Option<Vec<u64>> {
    let mut trailer = [0; 10];
    file.read_exact_at(&mut trailer, len.checked_sub(10)?).ok()?;
    let mut footer = vec![0; read_footer_length(trailer).ok().filter(|&footer| footer as u64 + 10 <= len)?];
    let footer_at = len - 10 - footer.len() as u64;
    file.read_exact_at(&mut footer, footer_at).ok()?;
    let footer = arrow_ipc::root_as_footer(&footer).ok()?;
    let blocks = footer.recordBatches().into_iter().chain(footer.dictionaries()).flatten();
    Some(blocks.map(|block| block.offset() as u64).collect())
}

fn demand_of(file: &File, len: u64) -> Demand {
    let measure =
        |start: u64| Message::measure(&mut |bytes, at| file.read_exact_at(bytes, start.checked_add(at)?).ok());
    let listed = listed_messages(file, len);
    let (is_stream, mut at) = (listed.is_none(), 0u64);
    let in_a_row = std::iter::from_fn(|| {
        measure(at).filter(|_| is_stream).inspect(|message| at = at.saturating_add(message.stored_bytes))
    });
    let mut demand = Demand::default();
    listed.into_iter().flatten().filter_map(measure).chain(in_a_row).for_each(|message| demand.add(&message));
    demand
}

/// Passes on a stream's messages, and refuses one that is too large.
struct Checked<R> {
    input: R,
    in_hand: Cursor<Vec<u8>>,
    /// What is left of the message behind that.
    unread_bytes: u64,
    demand: Demand,
    most_bytes: u64,
}

impl<R: Read> Read for Checked<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.unread_bytes == 0 && self.in_hand.fill_buf()?.is_empty() {
            let mut seen = Vec::new();
            let message = Message::measure(&mut |bytes, at| {
                let end = at.checked_add(bytes.len() as u64).filter(|&end| end <= self.most_bytes)?;
                (&mut self.input).take(end.saturating_sub(seen.len() as u64)).read_to_end(&mut seen).ok()?;
                seen.get(at as usize..end as usize).map(|seen| bytes.copy_from_slice(seen))
            });
            // The library takes a stream that ends inside a message's first word for one that ends before it.
            if (1..4).contains(&seen.len()) {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "it is cut short, inside a message"));
            }
            message.iter().for_each(|message| self.demand.add(message));
            if self.demand.bytes > self.most_bytes {
                let (needed, most) = (ByteSize(self.demand.bytes), ByteSize(self.most_bytes));
                return Err(io::Error::other(format!(
                    "its batches need {needed}, and a pipe gets {most}; raise --memory, or {ADVICE}"
                )));
            }
            self.unread_bytes =
                message.map_or(u64::MAX, |message| message.stored_bytes.saturating_sub(seen.len() as u64));
            self.in_hand = Cursor::new(seen);
        }
        match self.in_hand.read(out)? {
            0 => (&mut self.input).take(self.unread_bytes).read(out).inspect(|&len| self.unread_bytes -= len as u64),
            len => Ok(len),
        }
    }
}

pub fn open(name: &str, file: File, budget: &Budget) -> Result<Reader> {
    let len = file.metadata().ok().filter(std::fs::Metadata::is_file).map(|file| file.len());
    let mut input = BufReader::new(file);
    let is_file_format = input.fill_buf().doing("read", name)?.starts_with(b"ARROW1");
    if is_file_format && len.is_none() {
        return open(name, crate::formats::copy_to_file(input, name, budget)?, budget);
    }
    let demand = len.map(|len| demand_of(input.get_ref(), len));
    let most_bytes = demand.as_ref().map_or(budget.limit_bytes as u64 / 4, |demand| demand.bytes);
    budget
        .hold(most_bytes as usize, "the batches of an Arrow file")
        .map_err(|error| failed!(Memory, "{name}: {error}, or {ADVICE}"))?;
    let stream: Box<dyn RecordBatchReader + Send> = if is_file_format {
        Box::new(guarded(name, || FileReader::try_new(input, None))?)
    } else {
        let checked =
            Checked { input, in_hand: Cursor::default(), unread_bytes: 0, demand: Demand::default(), most_bytes };
        Box::new(guarded(name, || StreamReader::try_new(checked, None))?)
    };
    Ok(Reader { bytes: len, ..batches(name.into(), stream, demand.map(|demand| demand.rows), budget.portion)? })
}
