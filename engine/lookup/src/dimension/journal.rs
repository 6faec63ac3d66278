//! The rows of an upsert that commits after another, kept until it has. A rerun applies them from here, since the
//! steps before it would now give other rows.

use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

use super::Columns;
use super::rows::{Intent, Rows};
use crate::Result;
use crate::batch::{Batch, Column};
use crate::error::{Doing, failed};

/// For each batch: its length, its hash, and then the cache's columns, the intents and what `--update-when` reads.
pub struct Journal {
    file: File,
    path: PathBuf,
    /// Whether it must outlast the process.
    is_needed: bool,
}

const INTENTS: [(Intent, &[u8]); 3] = [(Intent::Upsert, b"u"), (Intent::Delete, b"d"), (Intent::Nothing, b"-")];

impl Journal {
    pub fn create(path: PathBuf) -> Result<Self> {
        let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&path);
        Ok(Self { file: file.doing("write", path.display())?, path, is_needed: false })
    }

    pub fn push(&mut self, columns: &Columns, rows: &Rows) -> Result<()> {
        let code = |intent: &Intent| INTENTS.iter().find(|(own, _)| own == intent).map(|(_, code)| *code);
        let mut batch =
            Batch::new(rows.incoming.iter().cloned().map(Column::Cells).collect(), rows.source.lines.clone());
        batch.columns.push(Column::Cells(rows.intents.iter().map(code).collect()));
        if columns.update_when.is_some() {
            batch.columns.extend(rows.source.columns.iter().cloned());
        }
        let bytes = batch.encode()?;
        let header = [bytes.len() as u64, xxh3_64(&bytes)].map(u64::to_le_bytes).concat();
        self.file.write_all(&header).and_then(|()| self.file.write_all(&bytes)).doing("write", self.path.display())
    }

    /// Makes it durable, but for its name. Returns its length.
    pub fn keep(&mut self) -> Result<u64> {
        let length =
            self.file.sync_all().and_then(|()| self.file.metadata()).doing("write", self.path.display())?.len();
        self.is_needed = true;
        Ok(length)
    }

    /// `length` is what [`Self::keep`] gave.
    pub fn replay(
        path: &Path,
        length: u64,
        columns: &Columns,
        mut apply: impl FnMut(Rows) -> Result<()>,
    ) -> Result<()> {
        let damaged = || failed!(DamagedCache, "{} is damaged", path.display());
        let file = File::open(path).doing("read", path.display())?;
        if file.metadata().doing("read", path.display())?.len() != length {
            return Err(damaged());
        }
        let mut reader = BufReader::new(file);
        while !reader.fill_buf().doing("read", path.display())?.is_empty() {
            let (mut header, mut bytes) = ([[0; 8]; 2], Vec::new());
            reader.read_exact(header.as_flattened_mut()).doing("read", path.display())?;
            let [len, hash] = header.map(u64::from_le_bytes);
            reader.by_ref().take(len).read_to_end(&mut bytes).doing("read", path.display())?;
            if xxh3_64(&bytes) != hash {
                return Err(damaged());
            }
            let mut batch = Batch::decode(bytes);
            let source = Batch::new(batch.columns.split_off(columns.rules.len() + 1), batch.lines.clone());
            let mut incoming = batch.cells()?;
            let intent =
                |code: Option<&[u8]>| INTENTS.iter().find(|(_, own)| Some(*own) == code).map(|(intent, _)| *intent);
            let intents = incoming.pop().and_then(|codes| codes.iter().map(intent).collect()).ok_or_else(damaged)?;
            apply(columns.converted_rows(source, incoming, intents)?)?;
        }
        Ok(())
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        if !self.is_needed {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
