//! Public data sets and formats' own test files, in the folder that `LOOKASIDE_TEST_DATA` names.

use arrow_array::cast::AsArray;
use arrow_array::types::{TimestampMicrosecondType, TimestampNanosecondType};
use std::fs::File;

use arrow_array::{RecordBatch, RecordBatchReader};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::scratch::{Scratch, rows, setting};

fn with_data() -> Option<Scratch> {
    let (data, scratch) = (setting("LOOKASIDE_TEST_DATA")?, Scratch::new());
    std::os::unix::fs::symlink(data, scratch.path("d")).unwrap();
    Some(scratch)
}

#[test]
fn published_counts_come_out() {
    let Some(scratch) = with_data() else { return };
    let flights = "join d/nycflights13/flights.csv.bz2 --null NA -o o.csv d/nycflights13";
    scratch
        .run(&format!("{flights}/planes.csv --on tailnum"))
        .says(0, &["284,170 hits, 50,094 misses, 2,512 null keys", "336,776 out"]);
    scratch
        .run(&format!("{flights}/airports.csv --on dest=faa"))
        .says(0, &["7,602 misses", "\"SJU\" (5,819); \"BQN\" (896)"]);
    scratch.run(&format!("{flights}/weather.csv.bz2 --on origin time_hour")).says(0, &["335,220 hits, 1,556 misses"]);
    let orders = "join d/northwind/orders.csv d/zipcodes/zipcodes.csv.bz2 --on ship_postal_code=zip_code";
    scratch.run(orders).says(0, &["210 hits"]);
    scratch.run(&format!("{orders} --when \"ship_country = 'USA'\"")).says(0, &["122 hits, 0 misses"]);
}

#[test]
fn jobs_equal_the_same_joins_in_sql() {
    let Some(scratch) = with_data() else { return };
    scratch.shell("bzip2 -dc d/chinook/*.bz2 > c.db").ok();
    let mut chinook =
        "source = 'sqlite:c.db'\nsource-sql = 'SELECT InvoiceLineId, TrackId FROM InvoiceLine ORDER BY 1'\n".to_owned();
    for (table, returned) in [("Track", "AlbumId"), ("Album", "ArtistId"), ("Artist", "Name")] {
        chinook += &format!(
            "[[lookup]]\ntable = 'sqlite:c.db'\nlookup-table = '{table}'\non = '{table}Id'\nreturn = '{returned}'\n"
        );
    }
    let chinook_sql = "SELECT InvoiceLineId, TrackId, AlbumId, ArtistId, Artist.Name FROM InvoiceLine JOIN Track USING (TrackId) JOIN Album USING (AlbumId) JOIN Artist USING (ArtistId) ORDER BY 1";
    let (mut flights, mut joins) =
        ("source = 'd/nycflights13/flights.csv.bz2'\nmemory = '64MiB'\n".to_owned(), String::new());
    let lookups = [
        ("planes.csv", "tailnum = tailnum", "seats"),
        ("airlines.csv", "carrier = carrier", "name"),
        ("airports.csv", "dest = faa", "alt"),
        ("weather.csv.bz2", "origin = origin', 'time_hour = time_hour", "temp"),
    ];
    for (file, on, returned) in lookups.into_iter().chain([("flights.csv.bz2", "", "")]) {
        let table = file.split('.').next().unwrap();
        scratch.write(
            "load.toml",
            format!("source = 'd/nycflights13/{file}'\noutput = 'sqlite:c.db'\noutput-table = '{table}'"),
        );
        scratch.run("run load.toml").ok();
        if !on.is_empty() {
            flights += &format!("[[lookup]]\ntable = 'd/nycflights13/{file}'\non = ['{on}']\nreturn = '{returned}'\n");
            joins += &format!(
                " LEFT JOIN {table} ON f.{}",
                on.replace("= ", &format!("= {table}.")).replace("', '", " AND f.")
            );
        }
    }
    for (job, sql) in [
        (chinook, chinook_sql.into()),
        (flights, format!("SELECT f.*, seats, airlines.name, alt, temp FROM flights f{joins} ORDER BY f.rowid")),
    ] {
        scratch.write("job.toml", job);
        scratch.write("sql.toml", format!("source = 'sqlite:c.db'\nsource-sql = '{sql}'"));
        let by_job = rows(&scratch.run("run job.toml").ok());
        assert!(by_job.len() > 2000 && by_job == rows(&scratch.run("run sql.toml").ok()));
    }
}

#[test]
fn csv_spectrum_reads_as_its_json_says() {
    let Some(scratch) = with_data() else { return };
    let names = scratch.names("d/csv-spectrum/csvs");
    assert_eq!(names.len(), 12);
    for name in names.iter().filter(|name| !name.starts_with("location_coordinates")) {
        scratch.write("job.toml", format!("source = 'd/csv-spectrum/csvs/{name}'\noutput-format = 'jsonl'"));
        let read: Vec<serde_json::Value> = scratch
            .run("run job.toml")
            .ok()
            .replace(":null", ":\"\"")
            .lines()
            .map(|line| line.parse().unwrap())
            .collect();
        assert_eq!(
            serde_json::Value::from(read),
            scratch
                .read(&format!("d/csv-spectrum/json/{}", name.replace(".csv", ".json")))
                .parse::<serde_json::Value>()
                .unwrap()
        );
    }
}

#[test]
fn parquet_test_files_keep_their_values_and_types_as_source_and_as_lookup_table() {
    let Some(scratch) = with_data() else { return };
    let read = |name: &str| {
        let reader =
            ParquetRecordBatchReaderBuilder::try_new(File::open(scratch.path(name)).unwrap()).unwrap().build().unwrap();
        let whole: RecordBatch =
            arrow_select::concat::concat_batches(&reader.schema(), &reader.map(Result::unwrap).collect::<Vec<_>>())
                .unwrap();
        whole
    };
    let names: Vec<_> =
        scratch.names("d/parquet-testing/data").into_iter().filter(|name| name.ends_with(".parquet")).collect();
    assert_eq!(names.len(), 55);
    // The library's own reading of this file wraps around. These are the values that Spark wrote.
    let spark = "d/parquet-testing/data/int96_from_spark.parquet";
    scratch.run(&format!("join {spark} {spark} --on a -o o.parquet")).ok();
    let written = [1704141296123456, 1704070800000000, 253402225200000000, 1735599600000000, 0, 9089380393200000000];
    let expected = arrow_array::TimestampMicrosecondArray::from_iter(written.map(|value| (value > 0).then_some(value)));
    assert_eq!(**read("o.parquet").column(0), expected);
    // This footer counts no rows, and its row group six.
    let miscounted = "d/parquet-testing/data/repeated_no_annotation.parquet";
    assert_eq!(scratch.stats(&format!("join {miscounted} {miscounted} --on id"))["lookups"][0]["hits"], 6);
    for name in names.into_iter().filter(|name| !spark.ends_with(name) && !miscounted.ends_with(name)) {
        let original = read(&format!("d/parquet-testing/data/{name}"));
        // INT96 is written in microseconds, where the library reads it in nanoseconds.
        let in_microseconds =
            |column: &arrow_array::ArrayRef| match column.as_primitive_opt::<TimestampNanosecondType>() {
                Some(times) if name.starts_with("alltypes") => {
                    std::sync::Arc::new(times.unary::<_, TimestampMicrosecondType>(|time| time / 1000))
                }
                _ => column.clone(),
            };
        let as_spark_reads: Vec<_> = original.columns().iter().map(in_microseconds).collect();
        // The rows are numbered, so that each can be looked up.
        let numbers = std::sync::Arc::new(arrow_array::Int64Array::from_iter_values(0..original.num_rows() as i64))
            as arrow_array::ArrayRef;
        let columns =
            original.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(original.columns().to_vec());
        let numbered = RecordBatch::try_from_iter([("row#", numbers)].into_iter().chain(columns)).unwrap();
        let mut writer = parquet::arrow::ArrowWriter::try_new(
            File::create(scratch.path("n.parquet")).unwrap(),
            numbered.schema(),
            None,
        )
        .unwrap();
        writer.write(&numbered).and_then(|()| writer.close()).unwrap();
        scratch.write_rows("keys.csv", "row#", original.num_rows(), |row| row.to_string());
        let key = format!("'\"{}\"'", original.schema_ref().field(0).name());
        let itself =
            format!("d/parquet-testing/data/{name} d/parquet-testing/data/{name} --on {key} --on-multiple any");
        for (arguments, first) in
            [(&itself[..], 0), (&format!("{itself} --probe spill"), 0), ("keys.csv n.parquet --on row#", 1)]
        {
            scratch.run(&format!("join {arguments} -o o.parquet")).ok();
            let expected = if first == 0 { &as_spark_reads } else { original.columns() };
            assert!(read("o.parquet").columns()[first..][..original.num_columns()] == *expected, "{name} {arguments}");
        }
        ["csv", "jsonl"]
            .iter()
            .for_each(|format| drop(scratch.run(&format!("join {itself} --output-format {format}")).ok()));
    }
}
