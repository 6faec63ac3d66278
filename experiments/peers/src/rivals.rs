use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use heed::types::Bytes;
use serde_json::{Value, json};

use crate::{BATCH, SAMPLE, SMALL_MEMORY, Sum, key, value};

/// Appends in one durable transaction, or gets from a warm map in one read transaction.
pub fn lmdb(is_load: bool, rows: usize, keys: &[[u8; 8]]) -> Result<Value> {
    if is_load {
        let _ = std::fs::remove_dir_all("lmdb");
    }
    std::fs::create_dir_all("lmdb")?;
    // SAFETY: nothing else opens or changes the folder while this runs.
    let (started, environment) =
        (Instant::now(), unsafe { heed::EnvOpenOptions::new().map_size(64 << 30).open("lmdb")? });
    let opened = environment.create_databases_and_commit(environment.write_txn()?, |opener, writing| {
        opener.create_database::<Bytes, Bytes>(writing, None).map(heed::CommitOrAbort::<_, ()>::Commit)
    });
    let (table, mut writing) = (opened?.unwrap_commit(), environment.write_txn()?);
    (table.len(&writing)? as usize..rows)
        .try_for_each(|row| table.put_with_flags(&mut writing, heed::PutFlags::APPEND, &key(row), &value(row)))?;
    writing.commit()?;
    if is_load {
        return Ok(json!({ "seconds": started.elapsed().as_secs_f64() }));
    }
    let (reading, mut sum) = (environment.read_txn()?, Sum::default());
    std::hint::black_box(table.iter(&reading)?.count());
    let (started, sample) = (Instant::now(), &keys[..keys.len().min(5 * SAMPLE)]);
    for key in sample {
        sum.add(table.get(&reading, key)?.context("a key is missing")?);
    }
    Ok(json!({ "seconds": started.elapsed().as_secs_f64() * keys.len() as f64 / sample.len() as f64, "answer": sum.1 }))
}

/// Direct reads from one compacted level. Each thread count does a quarter of the sample, and the best one counts.
pub fn rocksdb(rows: usize, keys: &[[u8; 8]]) -> Result<Value> {
    let (mut options, mut blocks, is_new) =
        (rocksdb::Options::default(), rocksdb::BlockBasedOptions::default(), !Path::new("rocksdb").exists());
    blocks.set_block_cache(&rocksdb::Cache::new_lru_cache(SMALL_MEMORY));
    options.set_block_based_table_factory(&blocks);
    options.create_if_missing(true);
    options.set_use_direct_reads(true);
    options.set_compression_type(rocksdb::DBCompressionType::None);
    let database = rocksdb::DB::open(&options, "rocksdb")?;
    if is_new {
        let mut file = rocksdb::SstFileWriter::create(&options);
        file.open("rows.sst")?;
        (0..rows).try_for_each(|row| file.put(key(row), value(row)))?;
        file.finish()?;
        database.ingest_external_file(vec!["rows.sst"])?;
        std::fs::remove_file("rows.sst")?;
    }
    let (mut best, mut answer) = (f64::MAX, 0);
    for (threads, keys) in [4, 16, 32, 64].into_iter().zip(keys.chunks(keys.len() / 4)) {
        let get_all = |keys: &[[u8; 8]]| {
            keys.chunks(BATCH)
                .flatten()
                .map(|key| Ok(u64::from(database.get_pinned(key)?.context("a key is missing")?[63])))
                .sum::<Result<u64>>()
        };
        let started = Instant::now();
        answer += lookaside_store::threads::in_parallel(keys.chunks(keys.len().div_ceil(threads)), get_all)
            .into_iter()
            .sum::<Result<u64>>()?;
        best = best.min(started.elapsed().as_secs_f64() / keys.len() as f64);
    }
    Ok(json!({ "seconds": best * rows as f64, "answer": answer }))
}

/// Random 4 KiB reads of the store's own data file, at its queue depth.
pub fn fio(rows: usize) -> Result<Value> {
    let options = "--name=raw --filename=store/rows.dat --readonly --rw=randread --bs=4k --direct=1 --ioengine=io_uring --iodepth=128 \
        --iodepth_batch_submit=16 --iodepth_batch_complete_max=128 --time_based --runtime=2 --output-format=json";
    let report: Value =
        serde_json::from_slice(&std::process::Command::new("fio").args(options.split_whitespace()).output()?.stdout)?;
    Ok(json!({ "seconds": rows as f64 / report["jobs"][0]["read"]["iops"].as_f64().context("fio gave no rate")? }))
}

/// One prepared statement in one durable transaction, with a page cache that holds the table. The changes are read
/// before the clock starts and no flagged rows are written, both of which favour SQLite.
pub fn sqlite_upsert() -> Result<Value> {
    let text = std::fs::read_to_string("changes.csv")?;
    let changes: Vec<Vec<_>> = text.lines().skip(1).map(|line| line.split(',').collect()).collect();
    let (started, connection) = (Instant::now(), rusqlite::Connection::open("changed.db")?);
    connection.execute_batch("PRAGMA cache_size = -4000000; BEGIN")?;
    let mut upsert = connection.prepare(
        "INSERT INTO t VALUES (?, ?, ?, ?) ON CONFLICT (key) DO UPDATE SET name = excluded.name, hex = excluded.hex, amount = excluded.amount",
    )?;
    for cells in changes {
        upsert.execute((cells[0].parse::<i64>()?, cells[1], cells[2], cells[3]))?;
    }
    connection.execute_batch("COMMIT")?;
    Ok(json!({ "seconds": started.elapsed().as_secs_f64() }))
}
