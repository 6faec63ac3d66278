//! Parquet files as other programs write them, and as other programs must find ours.

use std::fs::File;
use std::sync::Arc;

use arrow_array::types::{Float64Type, Int8Type, TimestampMicrosecondType, TimestampSecondType};
use arrow_array::{ArrayRef, DictionaryArray, ListArray, RecordBatch};
use parquet::basic::LogicalType;
use parquet::data_type::{ByteArrayType, DataType, FixedLenByteArrayType, Int96, Int96Type};
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader, ParquetMetaDataWriter};
use parquet::file::writer::SerializedFileWriter;

use crate::scratch::{Outcome, Scratch};

fn write<T: DataType>(scratch: &Scratch, column: &str, values: &[T::T]) {
    let schema = parquet::schema::parser::parse_message_type(&format!("message m {{ required {column}; }}")).unwrap();
    let file = File::create(scratch.path("t.parquet")).unwrap();
    let mut writer = SerializedFileWriter::new(file, schema.into(), Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<T>().write_batch(values, None, None).unwrap();
    column.close().and_then(|()| group.close()).and_then(|_| writer.close()).unwrap();
}

fn convert(scratch: &Scratch, source: &str, output: &str) -> Outcome {
    scratch.write("job.toml", format!("source = '{source}'\noutput = '{output}'"));
    scratch.run("run job.toml")
}

fn footer(scratch: &Scratch, name: &str) -> ParquetMetaData {
    ParquetMetaDataReader::new().parse_and_finish(&File::open(scratch.path(name)).unwrap()).unwrap()
}

#[test]
fn older_and_annotated_types_keep_their_values() {
    let scratch = Scratch::with(&[("s.csv", "v\n00112233-4455-6677-8899-aabbccddeeff\n")]);
    let text = || convert(&scratch, "t.parquet", "-");
    // Julian days, of 1970-01-01 and 9999-12-31.
    let [epoch, fine, last] =
        [[0, 0, 2_440_588], [1, 0, 2_440_588], [0, 0, 5_373_484]].map(|v| Int96::from(v.to_vec()));
    write::<Int96Type>(&scratch, "int96 v", &[epoch, last]);
    assert_eq!(text().ok(), "v\n1970-01-01T00:00:00\n9999-12-31T00:00:00\n");
    write::<Int96Type>(&scratch, "int96 v", &[fine]);
    assert_eq!(text().ok(), "v\n1970-01-01T00:00:00.000000001\n");
    write::<Int96Type>(&scratch, "int96 v", &[fine, last]);
    text().says(1, &["microseconds"]);
    write::<ByteArrayType>(&scratch, "binary v (ENUM)", &["red".into()]);
    assert_eq!(text().ok(), "v\nred\n");
    write::<FixedLenByteArrayType>(&scratch, "fixed_len_byte_array(12) v (INTERVAL)", &[vec![1; 12].into()]);
    text().says(1, &["months"]);

    let uuid = Vec::from_iter((0..16).map(|digit| digit * 0x11));
    write::<FixedLenByteArrayType>(&scratch, "fixed_len_byte_array(16) v (UUID)", &[uuid.into()]);
    assert!(scratch.run("join s.csv t.parquet --on v --match-column m").ok().ends_with("eeff,true\n"));
    convert(&scratch, "t.parquet", "o.parquet").ok();
    let written = footer(&scratch, "o.parquet").file_metadata().schema_descr().column(0);
    assert_eq!(written.logical_type_ref(), Some(&LogicalType::Uuid));
}

#[test]
fn a_footer_with_wrong_counts_loses_no_row_unnoticed() {
    let scratch = Scratch::new();
    for (file_rows, group_rows) in [(0, 2), (3, 3)] {
        write::<ByteArrayType>(&scratch, "binary v (UTF8)", &["a".into(), "b".into()]);
        let (old, mut bytes) = (footer(&scratch, "t.parquet"), std::fs::read(scratch.path("t.parquet")).unwrap());
        let about = FileMetaData::new(1, file_rows, None, None, old.file_metadata().schema_descr_ptr(), None);
        let group = old.row_group(0).clone().into_builder().set_num_rows(group_rows).build().unwrap();
        ParquetMetaDataWriter::new(&mut bytes, &ParquetMetaData::new(about, vec![group])).finish().unwrap();
        scratch.write("t.parquet", bytes);
        match convert(&scratch, "t.parquet", "-") {
            outcome if group_rows == 2 => assert_eq!(outcome.ok(), "v\na\nb\n"),
            outcome => drop(outcome.says(1, &["2 of its 3 rows"])),
        }
    }
}

#[test]
fn nested_and_dictionary_values_are_written_as_they_are() {
    let scratch = Scratch::new();
    let stream = |arrays: Vec<ArrayRef>| {
        let batches =
            Vec::from_iter(arrays.into_iter().map(|array| RecordBatch::try_from_iter([("v", array)]).unwrap()));
        let file = File::create(scratch.path("t.arrow")).unwrap();
        let mut writer = arrow_ipc::writer::StreamWriter::try_new(file, &batches[0].schema()).unwrap();
        batches.iter().try_for_each(|batch| writer.write(batch)).and_then(|()| writer.finish()).unwrap();
    };
    stream(vec![Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>([
        Some([Some(f64::NAN)]),
        Some([Some(1.5)]),
    ]))]);
    assert_eq!(convert(&scratch, "t.arrow", "-").ok(), "v\n\"[\"\"NaN\"\"]\"\n[1.5]\n");
    stream(vec![Arc::new(ListArray::from_iter_primitive::<TimestampMicrosecondType, _, _>([Some([Some(i64::MAX)])]))]);
    convert(&scratch, "t.arrow", "-").says(1, &["column v"]);
    stream(vec![Arc::new(ListArray::from_iter_primitive::<TimestampSecondType, _, _>([Some([Some(1)])]))]);
    convert(&scratch, "t.arrow", "o.parquet").ok();
    let written = footer(&scratch, "o.parquet").file_metadata().schema_descr().column(0);
    assert!(matches!(written.logical_type_ref(), Some(LogicalType::Timestamp { .. })));

    let names = Vec::from_iter((0..300).map(|number| number.to_string()));
    let dictionary =
        |names: &[String]| Arc::new(DictionaryArray::<Int8Type>::from_iter(names.iter().map(String::as_str))) as _;
    stream(names.chunks(100).map(dictionary).collect());
    convert(&scratch, "t.arrow", "o.parquet").ok();
    assert_eq!(convert(&scratch, "o.parquet", "-").ok(), format!("v\n{}\n", names.join("\n")));
}
