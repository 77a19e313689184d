//! Functions that Grebe adds to DataFusion's, or puts in their place.

mod arithmetic;
mod builtin;
mod kernels;
mod parity;
mod patterns;
mod sliding;
mod time;
mod wide_sum;

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::max;
use arrow::datatypes::Int64Type;
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{AggregateUDF, ColumnarValue, ScalarFunctionArgs};

pub(crate) use self::arithmetic::{
    ADD, FLOAT_OF_RANK, FLOAT_RANK, MULTIPLY, NARROW, NEGATE, SUBTRACT, WIDEN, WITHIN_38_DIGITS,
};
use self::builtin::first_type;
pub(crate) use self::builtin::{Builtin, map_values};
pub(crate) use self::kernels::{CONVERT, DIVIDE, MULTIPLY_ROUNDED, PARSE_TIME, ROUND};
pub(crate) use self::sliding::sliding;
pub(crate) use self::time::LENGTH_OF_TIME;
pub(crate) use self::wide_sum::WIDE_SUM;

/// Its argument, which the optimizer can no longer take for never NULL.
pub(crate) static NULLABLE: Builtin = identity("nullable").never_folded();
/// Its argument, as a column of a view below which no condition may be moved.
pub(crate) static BARRIER: Builtin = identity("barrier").never_folded();
/// Its argument, hidden from the simplifier. It is in no plan that runs.
pub(crate) static OPAQUE: Builtin = identity("opaque");

/// Its argument as a column, even where that is one value for the whole batch.
pub(crate) static FOR_EACH_ROW: Builtin = Builtin::new("for_each_row", first_type, |call| {
    call.args[0]
        .to_array(call.number_rows)
        .map(ColumnarValue::Array)
});

/// The value of a scalar subquery, from its first value and its number of rows.
pub(crate) static ONLY_VALUE: Builtin = Builtin::new("only_value", first_type, |call| {
    let counts = call.args[1].to_array(1)?;
    match max(counts.as_primitive::<Int64Type>()) {
        Some(2..) => exec_err!("Scalar subquery returned more than one row"),
        _ => Ok(call.args[0].clone()),
    }
});

const fn identity(name: &'static str) -> Builtin {
    fn first(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(call.args[0].clone())
    }
    Builtin::new(name, first_type, first).always_nullable()
}

/// Lets a worker find by name the functions that only Grebe's own rewrites call.
pub(crate) fn add_builtins(state: &mut SessionState) -> Result<()> {
    let arithmetic = [
        &ADD,
        &SUBTRACT,
        &MULTIPLY,
        &NEGATE,
        &WITHIN_38_DIGITS,
        &WIDEN,
        &NARROW,
    ];
    let others = [
        &BARRIER,
        &FOR_EACH_ROW,
        &FLOAT_RANK,
        &FLOAT_OF_RANK,
        &LENGTH_OF_TIME,
        &NULLABLE,
        &ONLY_VALUE,
    ];
    for builtin in arithmetic.into_iter().chain(others) {
        state.register_udf(builtin.function())?;
    }
    state.register_udaf(Arc::clone(&WIDE_SUM))?;
    sliding::all().try_for_each(|function| state.register_udaf(function).map(drop))
}

/// Replaces those of DataFusion's functions that give wrong answers, and adds what Spark's need.
pub(crate) fn correct(state: &mut SessionState) -> Result<()> {
    for function in time::corrected(state)?
        .into_iter()
        .map(Arc::new)
        .chain(kernels::all())
    {
        state.register_udf(function)?;
    }
    let bit_xor = AggregateUDF::from(parity::BitXor(state.udaf("bit_xor")?));
    state.register_udaf(Arc::new(bit_xor)).map(drop)
}
