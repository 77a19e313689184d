//! Scalar functions that may take much memory or time. Each is wrapped under its own name, so
//! workers find the wrapper too.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, FieldRef, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Documentation, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature,
};
use grebe_base::TaskGroup;

use super::aggregates::restrain_aggregates;
use super::budget::{Budget, Need, Scratch};
use super::levenshtein::distance;
use super::results::{Arguments, Growth};
use crate::error::into_datafusion;
use crate::functions::map_values;

/// Their time can grow with the product of the sizes of their first two arguments.
const SLOW: [&str; 13] = [
    "Extract",
    "ExtractAll",
    "Matches",
    "ReplaceAll",
    "Split",
    "array_has_all",
    "array_has_any",
    "levenshtein",
    "regexp_count",
    "regexp_instr",
    "regexp_like",
    "regexp_match",
    "regexp_replace",
];
/// How large that product may be, over all rows, between two chances to stop.
const STEPS_AT_ONCE: f64 = 1e8;
/// A result is built in a buffer that grows, or is copied on its way into a batch.
const COPIES: f64 = 2.0;

/// Replaces the functions of `state` that need it.
pub(crate) fn restrain_functions(state: &mut SessionState, budget: &Arc<Budget>) -> Result<()> {
    let calls = RestrainCalls(Arc::clone(budget));
    let functions = state.scalar_functions().values();
    for function in (functions.filter_map(|it| calls.wrap(it))).collect::<Vec<_>>() {
        state.register_udf(function)?;
    }
    restrain_aggregates(state)
}

/// Wraps the functions that DataFusion calls without looking them up, as for `[1, 2]`.
#[derive(Clone, Debug)]
pub(crate) struct RestrainCalls(pub Arc<Budget>);

impl RestrainCalls {
    fn wrap(&self, function: &Arc<ScalarUDF>) -> Option<Arc<ScalarUDF>> {
        let (growth, is_slow) = (Growth::of(function.name()), SLOW.contains(&function.name()));
        if (growth.is_none() && !is_slow) || function.inner().is::<Restrained>() {
            return None;
        }
        Some(Arc::new(ScalarUDF::new_from_impl(Restrained {
            inner: Arc::clone(function.inner()),
            growth,
            is_slow,
            calls: self.clone(),
        })))
    }

    pub fn wrap_call(&self, mut expr: Expr) -> Transformed<Expr> {
        if let Expr::ScalarFunction(call) = &mut expr
            && let Some(wrapped) = self.wrap(&call.func)
        {
            call.func = wrapped;
            return Transformed::yes(expr);
        }
        Transformed::no(expr)
    }
}

#[derive(Debug)]
struct Restrained {
    inner: Arc<dyn ScalarUDFImpl>,
    growth: Option<Growth>,
    is_slow: bool,
    calls: RestrainCalls,
}

impl Restrained {
    /// The result stays counted for as long as the scratch is kept and not emptied.
    fn count_result(&self, growth: Growth, args: &Arguments, rows: usize) -> Result<Arc<Scratch>> {
        let sizes = growth.bytes(args)?;
        // A constant result may be copied for each row.
        let copies = COPIES * (rows / args.rows.max(1)).max(1) as f64;
        let need = Need {
            bytes: (copies * sizes.iter().sum::<f64>()) as usize,
            least: (COPIES * sizes.into_iter().fold(0.0, f64::max)) as usize,
        };
        let scratch = Scratch::current().unwrap_or_else(|| Scratch::for_values(&self.calls.0));
        scratch.grow(self.name(), need)?;
        Ok(scratch)
    }

    fn invoke_in_steps(&self, call: ScalarFunctionArgs, args: &Arguments) -> Result<ColumnarValue> {
        let steps = |row| args.width(0, row) * args.width(1, row);
        if (0..args.rows).map(steps).sum::<f64>() <= STEPS_AT_ONCE {
            return self.inner.invoke_with_args(call);
        }
        if self.name() == "levenshtein" {
            return levenshtein(&call, args);
        }
        if args.rows == 1 {
            return self.inner.invoke_with_args(call);
        }
        let (mut results, mut start, mut planned) = (Vec::new(), 0, 0.0);
        for end in 1..=args.rows {
            planned += steps(end - 1);
            if planned > STEPS_AT_ONCE || end == args.rows {
                TaskGroup::check().map_err(into_datafusion)?;
                results.push(self.invoke_on_rows(&call, start, end - start)?);
                (start, planned) = (end, 0.0);
            }
        }
        let results: Vec<&dyn Array> = results.iter().map(AsRef::as_ref).collect();
        Ok(concat(&results)?.into())
    }

    fn invoke_on_rows(
        &self,
        call: &ScalarFunctionArgs,
        start: usize,
        rows: usize,
    ) -> Result<ArrayRef> {
        let mut part = call.clone();
        part.number_rows = rows;
        for argument in &mut part.args {
            if let ColumnarValue::Array(values) = argument {
                *values = values.slice(start, rows);
            }
        }
        self.inner.invoke_with_args(part)?.into_array(rows)
    }
}

fn levenshtein(call: &ScalarFunctionArgs, args: &Arguments) -> Result<ColumnarValue> {
    let texts = [args.texts(0)?, args.texts(1)?];
    let in_row = |row: usize| {
        let [one, other] = texts.each_ref().map(|texts| {
            let (texts, row) = (texts.as_string::<i64>(), row % texts.len());
            texts.is_valid(row).then(|| texts.value(row))
        });
        (one.zip(other).map(|(one, other)| distance(one, other))).transpose()
    };
    let distances: grebe_base::Result<UInt32Array> = (0..args.rows).map(in_row).collect();
    let distances = cast(&distances.map_err(into_datafusion)?, call.return_type())?;
    Ok(match args.rows {
        1 => ScalarValue::try_from_array(&distances, 0)?.into(),
        _ => distances.into(),
    })
}

impl ScalarUDFImpl for Restrained {
    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        TaskGroup::check().map_err(into_datafusion)?;
        // DataFusion reserves room for a negative length as if it were huge.
        if self.growth == Some(Growth::Pad)
            && let Some(lengths) = call.args.get_mut(1)
            && lengths.data_type() == DataType::Int64
        {
            *lengths = map_values(lengths, |it| {
                Ok(Arc::new(
                    it.as_primitive::<Int64Type>()
                        .unary::<_, Int64Type>(|length| length.max(0)),
                ))
            })?;
        }
        let args = Arguments::new(&call.args)?;
        let count = |growth| self.count_result(growth, &args, call.number_rows);
        let _counted = self.growth.map(count).transpose()?;
        match self.is_slow {
            true => self.invoke_in_steps(call, &args),
            false => self.inner.invoke_with_args(call),
        }
    }

    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(match self.inner.simplify(args, context)? {
            ExprSimplifyResult::Simplified(simpler) => {
                let wrapped = simpler.transform_up(|expr| Ok(self.calls.wrap_call(expr)))?;
                ExprSimplifyResult::Simplified(wrapped.data)
            }
            original => original,
        })
    }

    fn name(&self) -> &str {
        self.inner.name()
    }

    fn aliases(&self) -> &[String] {
        self.inner.aliases()
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        self.inner.schema_name(args)
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        self.inner.return_field_from_args(args)
    }

    fn is_strict(&self) -> bool {
        self.inner.is_strict()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.inner.documentation()
    }
}

impl PartialEq for Restrained {
    fn eq(&self, other: &Self) -> bool {
        self.inner.dyn_eq(other.inner.as_ref())
    }
}

impl Eq for Restrained {}

impl Hash for Restrained {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}
