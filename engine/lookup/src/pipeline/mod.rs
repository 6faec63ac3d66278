//! A job's steps in a row, and the pass of the source through them.

mod pass;

pub use pass::Pipeline;

use crate::dimension::UpsertStep;
use crate::expr::Expression;
use crate::flow::Rejects;
use crate::lookup::LookupStep;
use crate::options::OnBadRow;

pub enum PipelineStep {
    Lookup(Box<LookupStep>),
    Upsert(Box<UpsertStep>),
    Column { expression: Box<Expression>, replaced: Option<usize> },
    Filter(Box<Expression>),
}

impl PipelineStep {
    pub fn rejects(&self) -> Option<&Rejects> {
        match self {
            Self::Lookup(step) => step.binding.rejects.as_ref(),
            Self::Upsert(step) => step.rejects.as_ref(),
            Self::Column { .. } | Self::Filter(_) => None,
        }
    }

    fn sets_bad_rows_aside(&self) -> bool {
        match self {
            Self::Lookup(step) => step.binding.options.on_bad_row == OnBadRow::Reject,
            Self::Upsert(step) => step.options.on_bad_row == OnBadRow::Reject,
            Self::Column { .. } | Self::Filter(_) => false,
        }
    }

    fn expression(&self) -> Option<&Expression> {
        match self {
            Self::Lookup(step) => step.binding.when.as_ref(),
            Self::Upsert(step) => step.when.as_ref(),
            Self::Column { expression, .. } | Self::Filter(expression) => Some(expression),
        }
    }
}
