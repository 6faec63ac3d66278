//! Looks up Arrow batches in a CSV file: `cargo run --example enrich`, from the project's root.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchIterator, StringArray};
use lookaside::{Job, Lookup, Table};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let wanted =
        RecordBatch::try_from_iter([("customer", Arc::new(StringArray::from(vec!["c-310", "c-999"])) as ArrayRef)])?;
    let source = Table::batches(RecordBatchIterator::new([Ok(wanted.clone())], wanted.schema()));

    let mut lookup = Lookup::new(Table::new("examples/customers.csv"), &["customer"])?;
    lookup.keys.ignore_case = true;
    let mut job = Job::new(source).lookup(lookup);
    job.tuning.memory = "64MiB".parse()?;

    let stats = job.stream(|batch| {
        println!("{:?}", batch.column_by_name("name"));
        Ok(())
    })?;
    println!("{:?}", stats.lookups[0].counts);
    Ok(())
}
