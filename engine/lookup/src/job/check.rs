//! Saying what a job would do, without doing it.

use super::plan::Planned;
use super::{Job, Step};
use crate::flow::Context;
use crate::pipeline::PipelineStep;
use crate::secrets::hidden_in_prose;
use crate::sink::Contents;
use crate::source::Reader;
use crate::types::Field;

/// The source, one step or the output of a job that has been checked. No text of it holds a secret.
#[derive(Clone, Debug)]
pub struct StepPlan {
    pub title: String,
    /// Those that it gives or adds, each as `NAME (TYPE)`.
    pub columns: Vec<String>,
    /// How a lookup would be answered, and why.
    pub method: Option<String>,
}

impl StepPlan {
    fn new(title: String, fields: &[Field], method: Option<String>) -> Self {
        let column = |field: &Field| hidden_in_prose(&format!("{} ({})", field.name, field.kind().name()));
        Self {
            title: hidden_in_prose(&title),
            columns: fields.iter().map(column).collect(),
            method: method.as_deref().map(hidden_in_prose),
        }
    }
}

pub fn described(job: &Job, source: &Reader, planned: &Planned, output: &Contents, context: &Context) -> Vec<StepPlan> {
    let mut plans = vec![StepPlan::new(format!("source {}", source.origin.name), &planned.source_fields, None)];
    let mut connected = planned.steps.iter().zip(&planned.added);
    for step in &job.steps {
        if let Step::Lookup(lookup) = step
            && lookup.args.is_some()
        {
            let name = lookup.short_name();
            let call = planned.calls.iter().find(|call| call.binding.name == name);
            let returned = call.and_then(|call| call.binding.added_fields(&[]).ok()).unwrap_or_default();
            let method = call.map_or("it is never called".into(), |call| call.forecast(context));
            plans.push(StepPlan::new(format!("unconnected lookup {name}"), &returned, Some(method)));
            continue;
        }
        let Some((own, added)) = connected.next() else { break };
        let (title, method) = match (step, own) {
            (_, PipelineStep::Lookup(own)) => (format!("lookup {}", own.binding.name), Some(own.forecast(context))),
            (_, PipelineStep::Upsert(own)) => (format!("dynamic lookup {}", own.name), Some(own.forecast())),
            (Step::Filter { condition }, _) => (format!("filter {condition}"), None),
            (Step::Column { name, value }, _) => (format!("column {name} = {}", value.trim()), None),
            _ => continue,
        };
        plans.push(StepPlan::new(title, added, method));
    }
    let title = match (&job.output.output, &job.output.output_table) {
        (Some(database), Some(table)) => format!("output {database} table {table:?}"),
        (None | Some(crate::Table::Standard), _) => "output standard output".into(),
        (Some(file), None) => format!("output {file}"),
    };
    plans.push(StepPlan::new(title, &output.fields, None));
    plans
}
