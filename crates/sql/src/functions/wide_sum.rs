//! The sum of BIGINTs in 128 bits, where it cannot wrap around. Widening the values for
//! DataFusion's sum would give the same, at the cost of a copy of the column.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array};
use arrow::datatypes::{
    ArrowPrimitiveType, DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, Int64Type,
};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use datafusion::physical_expr::NullState;

const WIDE: DataType = DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0);

/// It does not know DISTINCT.
pub(crate) static WIDE_SUM: LazyLock<Arc<AggregateUDF>> = LazyLock::new(|| {
    let signature = Signature::exact(vec![DataType::Int64], Volatility::Immutable);
    Arc::new(WideSum(signature).into())
});

#[derive(Debug, PartialEq, Eq, Hash)]
struct WideSum(Signature);

impl AggregateUDFImpl for WideSum {
    fn name(&self) -> &str {
        "wide_sum"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(WIDE)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Total(None)))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Totals::default()))
    }
}

#[derive(Debug)]
struct Total(Option<i128>);

impl Total {
    fn add<T: ArrowPrimitiveType<Native: Into<i128>>>(&mut self, values: &ArrayRef) {
        let values = values.as_primitive::<T>();
        let sum = match values.null_count() {
            nulls if nulls == values.len() => return,
            0 => values
                .values()
                .iter()
                .copied()
                .map(Into::into)
                .sum::<i128>(),
            _ => values.iter().flatten().map(Into::into).sum(),
        };
        *self.0.get_or_insert(0) += sum;
    }
}

impl Accumulator for Total {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add::<Int64Type>(&values[0]);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.add::<Decimal128Type>(&states[0]);
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::new_primitive::<Decimal128Type>(self.0, &WIDE)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}

#[derive(Default)]
struct Totals {
    sums: Vec<i128>,
    nulls: NullState,
}

impl Totals {
    fn add<T: ArrowPrimitiveType<Native: Into<i128>> + Send>(
        &mut self,
        values: &ArrayRef,
        groups: &[usize],
        filter: Option<&BooleanArray>,
        all_groups: usize,
    ) {
        self.sums.resize(all_groups, 0);
        let (sums, values) = (self.sums.as_mut_slice(), values.as_primitive::<T>());
        let add = move |group: usize, value: T::Native| sums[group] += value.into();
        (self.nulls).accumulate(groups, values, filter, all_groups, add);
    }
}

impl GroupsAccumulator for Totals {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        all_groups: usize,
    ) -> Result<()> {
        self.add::<Int64Type>(&values[0], groups, filter, all_groups);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], all: usize) -> Result<()> {
        self.add::<Decimal128Type>(&states[0], groups, None, all);
        Ok(())
    }

    /// Each row is a group of its own.
    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let (mut totals, rows) = (Self::default(), Vec::from_iter(0..values[0].len()));
        totals.update_batch(values, &rows, filter, rows.len())?;
        totals.state(EmitTo::All)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let sums = emit.take_needed(&mut self.sums);
        let sums = Decimal128Array::try_new(sums.into(), self.nulls.build(emit))?;
        Ok(Arc::new(sums.with_data_type(WIDE)))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn size(&self) -> usize {
        self.sums.capacity() * size_of::<i128>() + self.nulls.size()
    }
}
