//! EXPLAIN. Of a write, it shows the query that finds the rows, and changes nothing.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use grebe_base::Result;

use super::Input;
use crate::error::Classify;
use crate::prepared::Action;
use crate::runtime::{Runtime, explanation};
use crate::syntax::Explain;

pub(super) async fn explain(
    input: &Input,
    action: &Action,
    explain: Explain,
) -> Result<RecordBatch> {
    let write = match action {
        Action::Write(write) => Some(write.describe()),
        Action::CreateTable(create, _) => Some(format!("Create table {}", create.spec.name)),
        _ => None,
    };
    let mut parts = vec![explanation(write.map(|it| ("write", it)))?];
    if action.query().is_some() {
        let (engine, plan) = (&input.engine, input.plan(0)?);
        parts.push(match engine.dispatcher_for(&plan) {
            Some(dispatcher) => dispatcher.explain(plan, explain).await?,
            None => engine.runtime.explain(plan, explain).await?,
        });
    }
    concat_batches(&Runtime::explain_schema(), &parts).classify()
}
