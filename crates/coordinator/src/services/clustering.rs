//! Clustering: small file groups merged, large ones split, and rows sorted for pruning.
//!
//! Its replace commit is decided only if no input has had a write since the plan. Otherwise it
//! starts again, and the last try makes writers wait.

use std::collections::BTreeSet;
use std::sync::Arc;

use grebe_base::{Error, ErrorKind, Result};
use grebe_hudi::{Action, FileSlice, FileView, Instant, Operation, State, clustering_plan_avro};
use grebe_tasks::Clustering;

use super::Services;
use super::compaction::Priority;
use crate::commits::ReadyCommit;
use crate::table::Table;
use crate::write::{Turn, successor_id};

const TRIES: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct ClusteringOutcome {
    /// `None` if there was nothing to do.
    pub instant: Option<Instant>,
    pub partitions: Vec<String>,
    pub input_groups: usize,
    pub output_groups: usize,
}

/// The inputs of one partition, and how many groups they become.
struct Regrouping {
    inputs: Vec<Arc<FileSlice>>,
    outputs: u64,
}

impl Regrouping {
    fn of_one(slice: &Arc<FileSlice>) -> Self {
        Self {
            inputs: vec![Arc::clone(slice)],
            outputs: 1,
        }
    }
}

/// Without an order, only the groups that are far from the target size are worth rewriting.
fn regroup<'a>(
    slices: impl Iterator<Item = &'a Arc<FileSlice>>,
    sorts: bool,
    target_bytes: u64,
    group_rows: u64,
) -> Option<Regrouping> {
    /// A sorted file is seldom the size that the unsorted ones were, so leave some slack.
    const LARGE: f64 = 1.25;
    const SMALL: f64 = 0.5;
    let fullness = |slice: &FileSlice| {
        let base = slice.base.as_ref().filter(|base| base.rows > 0);
        // A file with few rows is mostly footer, which new rows will not add to.
        let bytes = match base {
            Some(base) => (base.size as f64 * slice.live_rows as f64 / base.rows as f64)
                .min(slice.bytes() as f64),
            None => slice.bytes() as f64,
        };
        (bytes / target_bytes as f64).max(slice.live_rows as f64 / group_rows as f64)
    };
    let is_misfit = |slice: &&Arc<FileSlice>| sorts || !(SMALL..=LARGE).contains(&fullness(slice));
    let inputs: Vec<_> = slices.filter(is_misfit).cloned().collect();
    let rows: u64 = inputs.iter().map(|slice| slice.live_rows).sum();
    let outputs = inputs
        .iter()
        .map(|slice| fullness(slice))
        .sum::<f64>()
        .ceil() as u64;
    let outputs = outputs.clamp(1, rows.max(1));
    let changes_nothing = !sorts && inputs.len() == 1 && outputs == 1 && rows > 0;
    (!inputs.is_empty() && !changes_nothing).then_some(Regrouping { inputs, outputs })
}

impl Services {
    pub async fn cluster(
        self: Arc<Self>,
        table: Arc<Table>,
        partitions: BTreeSet<String>,
        order: Vec<String>,
    ) -> Result<ClusteringOutcome> {
        let plan = |view: &FileView| {
            let (target, group_rows) = (
                table.info().target_file_bytes,
                self.workers.membership().group_rows.max(1),
            );
            let regrouped = |partition: &String| {
                regroup(
                    view.slices_in(partition),
                    !order.is_empty(),
                    target,
                    group_rows,
                )
            };
            // A bucket stays one group, whatever its size, so it can only be sorted.
            match table.info().config.buckets {
                None => partitions.iter().filter_map(regrouped).collect(),
                Some(_) if order.is_empty() => Vec::new(),
                Some(_) => partitions
                    .iter()
                    .flat_map(|it| view.slices_in(it))
                    .map(Regrouping::of_one)
                    .collect(),
            }
        };
        self.cluster_by(&table, plan, &order).await
    }

    /// Writes each chosen file group anew, with the table's present columns.
    pub(super) async fn rewrite_groups(
        self: &Arc<Self>,
        table: &Arc<Table>,
        chosen: impl Fn(&FileSlice) -> bool,
    ) -> Result<()> {
        let plan = |view: &FileView| {
            view.slices()
                .filter(|it| chosen(it))
                .map(Regrouping::of_one)
                .collect()
        };
        self.cluster_by(table, plan, &[]).await.map(drop)
    }

    async fn cluster_by(
        self: &Arc<Self>,
        table: &Arc<Table>,
        plan: impl Fn(&FileView) -> Vec<Regrouping>,
        order: &[String],
    ) -> Result<ClusteringOutcome> {
        let _turn = self.compaction_turn(table).await;
        let _open = table.keep_open().await?;
        self.run_plans(table, Priority::Foreground).await?;
        let mut tries = 1;
        loop {
            match self
                .try_clustering(table, &plan, order, tries == TRIES)
                .await
            {
                Err(cause) if cause.kind() == ErrorKind::Aborted && tries < TRIES => tries += 1,
                outcome => return outcome,
            }
        }
    }

    async fn try_clustering(
        self: &Arc<Self>,
        table: &Arc<Table>,
        plan: &impl Fn(&FileView) -> Vec<Regrouping>,
        order: &[String],
        holds_writers: bool,
    ) -> Result<ClusteringOutcome> {
        let no_writes = self.writes.turn_alone(table).await?;
        let (view, _pin) = table.pinned_view();
        let plan = plan(&view);
        if plan.is_empty() {
            return Ok(ClusteringOutcome::default());
        }
        let instant = self.times.request(table, Action::Clustering).await?;
        let no_writes = holds_writers.then_some(no_writes);
        let outcome = self
            .run_clustering(table, instant, &plan, order, no_writes)
            .await;
        self.commits.or_roll_back(table, instant, outcome).await
    }

    async fn run_clustering(
        self: &Arc<Self>,
        table: &Arc<Table>,
        instant: Instant,
        plan: &[Regrouping],
        order: &[String],
        no_writes: Option<Turn>,
    ) -> Result<ClusteringOutcome> {
        let groups: Vec<_> = plan.iter().map(|it| it.inputs.clone()).collect();
        table
            .begin(
                instant,
                clustering_plan_avro(&table.info().location, &groups, order, &self.term.mark())?,
            )
            .await?;
        let mut first_number = 0;
        let rewrite = |Regrouping { inputs, outputs }: &Regrouping| {
            let file_ids: Vec<_> = (0..*outputs)
                .map(|_| successor_id(&self.term.env, &table.info(), &inputs[0]))
                .collect();
            let owner = file_ids.first().cloned().unwrap_or_default();
            let task = Clustering {
                table: table.info(),
                instant: instant.requested,
                first_number,
                inputs: inputs.clone(),
                file_ids,
                order: order.to_vec(),
            };
            first_number += *outputs as u32;
            self.workers.run_at_owner(owner, task)
        };
        let tasks = plan.iter().map(rewrite).collect();
        let mut metadata = table.entry().new_commit(Operation::Cluster);
        metadata.stats = self.run_tasks(table, tasks, Priority::Foreground).await?;

        let no_writes = match no_writes {
            Some(turn) => turn,
            None => self.writes.turn_alone(table).await?,
        };
        let view = table.view();
        for input in groups.iter().flatten() {
            if view.slice(&input.partition, &input.file_id) != Some(input) {
                return Err(Error::aborted(
                    "a write changed a file group while it was being clustered",
                ));
            }
            metadata.replace([input]);
        }
        drop(view);
        let partitions = metadata.replaced.keys().cloned().collect();
        let output_groups = metadata.stats.len();
        let commit = ReadyCommit::new(instant, metadata).propose(table);
        let decided = self.commits.decide(vec![commit], None).await?;
        drop(no_writes);
        decided.publication.await?;
        let state = State::Completed(decided.times[0]);
        Ok(ClusteringOutcome {
            instant: Some(Instant { state, ..instant }),
            partitions,
            input_groups: groups.iter().map(Vec::len).sum(),
            output_groups,
        })
    }
}
