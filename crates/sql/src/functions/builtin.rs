//! A scalar function that statements cannot name. Its callers give it arguments of the right types.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

type ResultType = fn(&DataType) -> DataType;
type Body = fn(ScalarFunctionArgs) -> Result<ColumnarValue>;

pub(crate) struct Builtin {
    name: &'static str,
    /// From the type of the first argument.
    result: ResultType,
    body: Body,
    always_nullable: bool,
    volatility: Volatility,
    function: OnceLock<Arc<ScalarUDF>>,
}

impl Builtin {
    pub(super) const fn new(name: &'static str, result: ResultType, body: Body) -> Self {
        Self {
            name,
            result,
            body,
            always_nullable: false,
            volatility: Volatility::Immutable,
            function: OnceLock::new(),
        }
    }

    /// One that the planner replaces, so that it never runs.
    pub const fn mark(name: &'static str) -> Self {
        Self::new(name, first_type, |_| {
            internal_err!("a marked call was not planned")
        })
    }

    pub fn name(&self) -> &str {
        self.name
    }

    pub(super) const fn always_nullable(mut self) -> Self {
        self.always_nullable = true;
        self
    }

    /// Keeps a call from being folded into a constant.
    pub(super) const fn never_folded(mut self) -> Self {
        self.volatility = Volatility::Volatile;
        self
    }

    pub fn function(&'static self) -> Arc<ScalarUDF> {
        let function = self.function.get_or_init(|| {
            Arc::new(ScalarUDF::from(Function {
                builtin: self,
                signature: Signature::variadic_any(self.volatility),
            }))
        });
        Arc::clone(function)
    }

    pub fn call(&'static self, arguments: impl IntoIterator<Item = Expr>) -> Expr {
        let arguments = arguments.into_iter().collect();
        Expr::ScalarFunction(ScalarFunction::new_udf(self.function(), arguments))
    }

    pub fn is(&self, call: &ScalarFunction) -> bool {
        call.name() == self.name
    }
}

pub(super) fn first_type(first: &DataType) -> DataType {
    first.clone()
}

/// Applies a kernel for arrays to a column or to a constant.
pub(crate) fn map_values(
    values: &ColumnarValue,
    kernel: impl FnOnce(&dyn Array) -> Result<ArrayRef>,
) -> Result<ColumnarValue> {
    let result = kernel(&values.to_array(1)?)?;
    Ok(match values {
        ColumnarValue::Array(_) => ColumnarValue::Array(result),
        ColumnarValue::Scalar(_) => ScalarValue::try_from_array(&result, 0)?.into(),
    })
}

struct Function {
    builtin: &'static Builtin,
    signature: Signature,
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.builtin.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match arguments.first() {
            Some(first) => Ok((self.builtin.result)(first)),
            None => internal_err!("{} has no argument", self.name()),
        }
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let fields = call.arg_fields.iter();
        let types: Vec<_> = fields.clone().map(|it| it.data_type().clone()).collect();
        let nullable = self.builtin.always_nullable || fields.clone().any(|it| it.is_nullable());
        let field = Field::new(self.name(), self.return_type(&types)?, nullable);
        Ok(Arc::new(field))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        // The optimizer tries a condition on a NULL of no type, to learn if it rejects NULLs.
        if (call.args.iter()).all(|it| it.data_type() == DataType::Null) {
            return ScalarValue::try_new_null(call.return_type()).map(ColumnarValue::Scalar);
        }
        (self.builtin.body)(call)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl std::fmt::Debug for Function {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
