//! DataFusion, set up once for each engine. Nothing here is copied or changed for a statement.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::planner::ExprPlanner;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use datafusion::optimizer::{Optimizer, OptimizerConfig};
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionConfig;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use grebe_base::{Env, Result};
use grebe_worker::Memory;

use crate::error::Classify;
use crate::library::Typed;
use crate::memory::QueryMemory;
use crate::optimizer::{self, JoinKeys, PushDownFilters, Simplify};
use crate::plan::StructFields;
use crate::restraints::{
    Budget, Fallback, RestrainCalls, Scratch, check_plan_size, move_tasks_to_groups, restrain,
    restrain_functions,
};
use crate::scan::{is_lookup, lookup_rules};
use crate::syntax::Explain;
use crate::{analysis, functions};

pub(crate) type Plan = Arc<dyn ExecutionPlan>;
pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

pub(crate) struct Runtime {
    pub state: SessionState,
    pub expression_planners: Vec<Arc<dyn ExprPlanner>>,
    pub budget: Arc<Budget>,
    /// As `state`, with the few rules that matter to a [lookup](is_lookup).
    lookup_state: SessionState,
    task: Arc<TaskContext>,
    env: Env,
}

impl Runtime {
    pub fn new(memory: Arc<Memory>, env: Env) -> Result<Self> {
        let config = config(memory.limit(), env.parallelism());
        // Unbounded, the merge of one sort's spills takes the memory that the other sorts need.
        let fan_in = (memory.limit() >> 24).clamp(2, 64);
        move_tasks_to_groups();
        let budget = Budget::new(Arc::clone(&memory));
        let pool = Arc::new(QueryMemory::new(memory));
        let resources = RuntimeEnvBuilder::new()
            .with_memory_pool(pool)
            .with_max_spill_merge_fan_in(fan_in)
            .build_arc()
            .classify()?;
        resources
            .deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref())
            .classify()?;
        let mut builder = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(resources)
            .with_default_features()
            .with_optimizer_rules(optimizer::rules())
            .with_physical_optimizer_rules(optimizer::physical_rules());
        *builder.file_formats() = None;
        *builder.table_factories() = None;
        let mut state = builder.build();
        functions::correct(&mut state).classify()?;
        restrain_functions(&mut state, &budget).classify()?;

        let mut lookup_state = SessionStateBuilder::new_from_existing(state.clone())
            .with_optimizer_rules(lookup_rules())
            .with_physical_optimizer_rules(Vec::new())
            .build();
        lookup_state.config_mut().options_mut().optimizer.max_passes = 1;
        let mut expression_planners: Vec<Arc<dyn ExprPlanner>> = vec![
            Arc::new(Typed(state.scalar_functions().clone())),
            Arc::new(StructFields),
            Arc::new(analysis::DatePlusHours),
        ];
        expression_planners.extend_from_slice(state.expr_planners());
        let task = state.task_ctx();
        Ok(Self {
            state,
            expression_planners,
            budget,
            lookup_state,
            task,
            env,
        })
    }

    /// Settles the type of every expression, and with that the plan's schema.
    pub fn analyze(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        check_plan_size(&plan)?;
        let calls = RestrainCalls(Arc::clone(&self.budget));
        analysis::analyze(plan, &calls, self.state.config_options()).classify()
    }

    pub fn now(&self) -> Option<DateTime<Utc>> {
        DateTime::from_timestamp_millis(self.env.unix_millis())
    }

    pub fn optimize(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        self.apply(self.state.optimizer(), plan, self.now())
    }

    /// Turns `now()` and its like into values, so that locks and scans go by the same time.
    pub fn stop_the_clock(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let reads_the_clock = |expr: &Expr| {
            Ok(matches!(expr, Expr::ScalarFunction(call)
                if call.func.signature().volatility == Volatility::Stable))
        };
        let mut found = false;
        let search = plan.apply_with_subqueries(|node| {
            node.apply_expressions(|expr| {
                found |= expr.exists(reads_the_clock)?;
                Ok(TreeNodeRecursion::Continue)
            })
        });
        search.classify()?;
        if !found {
            return Ok(plan);
        }
        let simplify = Optimizer::with_rules(vec![Arc::new(Simplify)]);
        self.apply(&simplify, plan, self.now())
    }

    /// Just the rules that bring filters to the scans. The plan is for looking at, not for running.
    pub fn push_filters_down(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let rules = Optimizer::with_rules(vec![
            Arc::new(Simplify),
            Arc::new(JoinKeys::Extract),
            Arc::new(PushDownFilters),
        ]);
        self.apply(&rules, plan, None)
    }

    fn apply(
        &self,
        rules: &Optimizer,
        plan: LogicalPlan,
        start: Option<DateTime<Utc>>,
    ) -> Result<LogicalPlan> {
        Scratch::for_folding(&self.budget)
            .enter(|| Execution::new(&self.state, start).apply(rules, plan))
    }

    async fn plan(&self, plan: LogicalPlan) -> Result<(LogicalPlan, Plan)> {
        let (state, logical) = match is_lookup(&plan) {
            true => {
                let (state, now) = (&self.lookup_state, self.now());
                (
                    state,
                    Execution::new(state, now).apply(state.optimizer(), plan)?,
                )
            }
            false => (&self.state, self.optimize(plan)?),
        };
        let physical = self.physical_plan(state, &logical).await?;
        Ok((logical, physical))
    }

    pub async fn physical_plan(&self, state: &SessionState, plan: &LogicalPlan) -> Result<Plan> {
        let planner = state.query_planner();
        // It evaluates the rows of VALUES.
        let planning = planner.create_physical_plan(plan, state);
        Scratch::for_values(&self.budget)
            .around(planning)
            .await
            .classify()
    }

    /// Runs an analysed plan whose tables have their snapshots.
    pub async fn run(self: &Arc<Self>, plan: LogicalPlan) -> Result<Batches> {
        let is_lookup = is_lookup(&plan);
        let (logical, physical) = self.plan(plan).await?;
        if is_lookup {
            return start(physical, &self.task);
        }
        let runtime = Arc::clone(self);
        let attempts = async move { runtime.attempt(&logical, physical).await };
        Ok(stream::once(attempts).try_flatten().boxed())
    }

    /// Runs a query until it has a row or has ended, again and in other ways if memory runs out.
    async fn attempt(&self, logical: &LogicalPlan, mut physical: Plan) -> Result<Batches> {
        let (mut fallback, mut task) = (Fallback::none(&self.state), Arc::clone(&self.task));
        loop {
            let allowance = self.budget.admit(&physical, fallback.can_shrink()).await;
            let batches = start(restrain(physical, &allowance).classify()?, &task)?;
            fallback = match allowance.until_first_row(batches).await {
                Ok(batches) => return Ok(batches),
                Err(error) => fallback.after(error, logical)?,
            };
            let (state, plan) = (fallback.apply(&self.state), fallback.rewrite(logical)?);
            (physical, task) = (self.physical_plan(&state, &plan).await?, state.task_ctx());
        }
    }

    pub fn explain_schema() -> SchemaRef {
        LogicalPlan::explain_schema()
    }

    pub async fn explain(&self, plan: LogicalPlan, explain: Explain) -> Result<RecordBatch> {
        let (logical, physical) = self.plan(plan).await?;
        if explain.analyze {
            let allowance = self.budget.admit(&physical, false).await;
            let physical = restrain(physical, &allowance).classify()?;
            start(Arc::clone(&physical), &self.task)?
                .try_for_each(|_| async { Ok(()) })
                .await?;
            let measured = DisplayableExecutionPlan::with_metrics(physical.as_ref());
            return explanation([("Plan with Metrics", explain.show(measured))]);
        }
        let physical = DisplayableExecutionPlan::new(physical.as_ref());
        explanation([
            ("logical_plan", logical.display_indent().to_string()),
            ("physical_plan", explain.show(physical)),
        ])
    }
}

impl Explain {
    pub fn show(self, plan: DisplayableExecutionPlan) -> String {
        let plan = plan
            .set_show_schema(self.verbose)
            .set_show_statistics(self.verbose);
        plan.indent(self.verbose).to_string()
    }
}

/// The result of EXPLAIN, from each plan's kind and text.
pub(crate) fn explanation(
    plans: impl IntoIterator<Item = (&'static str, String)>,
) -> Result<RecordBatch> {
    let (kinds, plans): (Vec<_>, Vec<_>) = plans.into_iter().unzip();
    let columns = [kinds, plans.iter().map(|plan| plan.trim_end()).collect()];
    let columns = columns.map(|column| Arc::new(StringArray::from(column)) as _);
    RecordBatch::try_new(Runtime::explain_schema(), columns.into()).classify()
}

pub(crate) fn has_join(plan: &LogicalPlan) -> Result<bool> {
    let mut found = false;
    let search = plan.apply_with_subqueries(|node| {
        found |= matches!(node, LogicalPlan::Join(_));
        Ok(TreeNodeRecursion::Continue)
    });
    search.classify().map(|_| found)
}

pub(crate) fn start(plan: Plan, task: &Arc<TaskContext>) -> Result<Batches> {
    let batches = execute_stream(plan, Arc::clone(task)).classify()?;
    Ok(batches.map(Classify::classify).boxed())
}

fn config(memory_bytes: usize, cores: usize) -> SessionConfig {
    // Each partition's operators need some memory that they cannot spill.
    let partitions = cores.min(memory_bytes >> 25).max(1);
    let mut config = SessionConfig::new()
        .with_create_default_catalog_and_schema(false)
        .with_target_partitions(partitions)
        // A sort cannot spill less than a batch, and a join has several sorts.
        .with_batch_size((memory_bytes >> 17).clamp(256, 8192))
        .with_sort_spill_reservation_bytes((memory_bytes / 128 / partitions).min(10 << 20));
    let options = config.options_mut();
    optimizer::configure(options);
    options.sql_parser.parse_float_as_decimal = true;
    options.sql_parser.map_string_types_to_utf8view = false;
    options.execution.time_zone = Some("UTC".to_owned());
    options
        .execution
        .use_row_number_estimates_to_optimize_partitioning = true;
    config
}

/// What the optimizer needs that differs from one execution to the next.
struct Execution<'a> {
    state: &'a SessionState,
    start: Option<DateTime<Utc>>,
    aliases: Arc<AliasGenerator>,
}

impl<'a> Execution<'a> {
    fn new(state: &'a SessionState, start: Option<DateTime<Utc>>) -> Self {
        let aliases = Arc::default();
        Self {
            state,
            start,
            aliases,
        }
    }

    fn apply(&self, rules: &Optimizer, plan: LogicalPlan) -> Result<LogicalPlan> {
        rules.optimize(plan, self, |_, _| {}).classify()
    }
}

impl OptimizerConfig for Execution<'_> {
    fn query_execution_start_time(&self) -> Option<DateTime<Utc>> {
        self.start
    }

    fn alias_generator(&self) -> &Arc<AliasGenerator> {
        &self.aliases
    }

    fn options(&self) -> Arc<ConfigOptions> {
        Arc::clone(self.state.config_options())
    }

    fn function_registry(&self) -> Option<&dyn FunctionRegistry> {
        Some(self.state)
    }
}
