//! What the SQL files under `tests/sql` cannot say: schemas, prepared statements, ingest, limits.

mod alter;
mod ingest;
mod limits;
mod lookup;
mod parameters;
mod prepared;
mod rights;

use std::sync::Arc;

use arrow::util::display::array_value_to_string;
use futures::TryStreamExt;
use grebe_base::{Env, Result};
use grebe_coordinator::{MIN_MEMORY_BYTES, Node, NodeOptions};
use grebe_storage::{Location, system_stores};
use tempfile::TempDir;

use crate::{Engine, Output, Prepared, Session};

struct Fixture {
    engine: Engine,
    session: Arc<Session>,
    _node: Node,
    _folder: TempDir,
}

impl Fixture {
    async fn new() -> Self {
        Self::with_env(Env::system()).await
    }

    async fn with_env(env: Env) -> Self {
        let folder = TempDir::new().unwrap();
        let options = NodeOptions {
            warehouse: Location::parse(folder.path().to_str().unwrap()).unwrap(),
            allowed_locations: Vec::new(),
            memory_bytes: MIN_MEMORY_BYTES,
            lease: std::time::Duration::from_secs(5),
            stores: system_stores(&env),
            env: env.clone(),
        };
        let node = Node::start(options).await.unwrap();
        let engine = Engine::new(node.coordinator.clone(), Arc::clone(&node.worker), env).unwrap();
        Self {
            session: engine.session(),
            engine,
            _node: node,
            _folder: folder,
        }
    }

    async fn execute(&self, statement: &Prepared) -> Result<String> {
        text_of(self.session.execute(statement).await?, statement).await
    }

    async fn attempt(&self, sql: &str) -> Result<String> {
        self.execute(&self.session.prepare(sql).await?).await
    }

    async fn run(&self, sql: &str) -> String {
        self.attempt(sql)
            .await
            .unwrap_or_else(|error| panic!("{sql:.200}: {error}"))
    }
}

/// A write's count, or rows as `a b; c d`.
async fn text_of(output: Output, statement: &Prepared) -> Result<String> {
    let rows = match output {
        Output::Done { count, .. } => return Ok(count.to_string()),
        Output::Rows(rows) => rows,
    };
    let mut lines = Vec::new();
    for batch in rows.batches.try_collect::<Vec<_>>().await? {
        assert_eq!(batch.schema(), statement.schema());
        for row in 0..batch.num_rows() {
            let cells = batch
                .columns()
                .iter()
                .map(|column| array_value_to_string(column, row).unwrap());
            lines.push(cells.collect::<Vec<_>>().join(" "));
        }
    }
    Ok(lines.join("; "))
}
