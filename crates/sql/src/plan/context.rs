//! What DataFusion's SQL planner may see: functions, and the tables that were bound beforehand.
//! It has no catalog and no file format, so no query can name anything else.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::{DFSchema, TableReference, plan_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{
    ContextProvider, ExprPlanner, RelationPlanner, TypePlanner,
};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use grebe_base::Error;

use crate::error::into_datafusion;
use crate::library::MARK;
use crate::runtime::Runtime;

pub(super) struct Context<'a> {
    pub runtime: &'a Runtime,
    pub tables: [Arc<dyn RelationPlanner>; 1],
    pub types: Arc<dyn TypePlanner>,
}

impl ContextProvider for Context<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        Err(into_datafusion(Error::not_found(format!(
            "table {name} does not exist"
        ))))
    }

    fn get_table_function_source(
        &self,
        name: &str,
        args: Vec<Expr>,
    ) -> Result<Arc<dyn TableSource>> {
        let state = &self.runtime.state;
        let function = state.table_functions().get(name);
        let function =
            function.ok_or_else(|| plan_datafusion_err!("unknown table function {name}"))?;
        // Without a time, `now()` stays unevaluated and is refused, instead of going stale.
        let context =
            SimplifyContext::builder().with_config_options(Arc::clone(state.config_options()));
        let simplifier = ExprSimplifier::new(context.build());
        let constant =
            |argument| simplifier.simplify(simplifier.coerce(argument, &DFSchema::empty())?);
        let args = args.into_iter().map(constant).collect::<Result<Vec<_>>>()?;
        function
            .create_table_provider_with_args(TableFunctionArgs::new(&args, state))
            .map(provider_as_source)
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(
            name, schema,
        ))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.runtime.expression_planners
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.tables
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::clone(&self.types))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        if name == MARK.name() {
            return Some(MARK.function());
        }
        // `map` has Spark's meaning, so DataFusion's goes by the name that Spark has for it.
        let name = if name == "map_from_arrays" {
            "map"
        } else {
            name
        };
        self.runtime.state.scalar_functions().get(name).cloned()
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.runtime
            .state
            .higher_order_functions()
            .get(name)
            .cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.runtime.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.runtime.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.runtime.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.runtime
            .state
            .scalar_functions()
            .keys()
            .cloned()
            .collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.runtime
            .state
            .higher_order_functions()
            .keys()
            .cloned()
            .collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.runtime
            .state
            .aggregate_functions()
            .keys()
            .cloned()
            .collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.runtime
            .state
            .window_functions()
            .keys()
            .cloned()
            .collect()
    }
}
