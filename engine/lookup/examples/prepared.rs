//! Builds a lookup once, and probes it from two threads. Run it from the project's root.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use lookaside::options::Tuning;
use lookaside::{Engine, Lookup, Observer, Table};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let buyers = StringArray::from(vec!["C-104", "C-999"]);
    let orders = RecordBatch::try_from_iter([("buyer", Arc::new(buyers) as ArrayRef)])?;

    let engine = Engine::new(&Tuning { memory: "256MiB".parse()?, ..Tuning::default() })?;
    let mut lookup = Lookup::new(Table::new("examples/customers.csv"), &["buyer = customer"])?;
    lookup.options.returned = vec!["name,zip".parse()?];
    let customers = engine.prepare(&lookup, &orders.schema(), &Observer::default())?;

    let other_thread = std::thread::spawn({
        let customers = customers.clone();
        move || customers.get(&["C-310"])
    });
    let enriched = customers.probe(&orders)?;
    println!("{:?}", Vec::from_iter(enriched["name"].as_string::<i32>()));
    let found = other_thread.join().expect("it does not panic")?;
    println!("{}", found["zip"].as_string::<i32>().value(0));

    customers.refresh(&Observer::default())?;
    println!("{} hits", customers.stats()?.counts.hits);
    Ok(())
}
