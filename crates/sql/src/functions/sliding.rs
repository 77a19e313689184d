//! Aggregates over a window frame that moves.
//!
//! DataFusion subtracts the rows that leave the frame. With floating-point numbers, a large one
//! then takes the small ones with it, and an infinity or a NaN spoils every later frame. Here no
//! row is ever subtracted: the frame is two stacks of partial results.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Statistic {
    Sum,
    Mean,
    /// By how much the divisor is less than the count.
    Variance(u8),
    Deviation(u8),
}

/// DataFusion's name, ours, and what it computes.
const STATISTICS: [(&str, &str, Statistic); 6] = [
    ("sum", "sliding_sum", Statistic::Sum),
    ("avg", "sliding_avg", Statistic::Mean),
    ("var", "sliding_var", Statistic::Variance(1)),
    ("var_pop", "sliding_var_pop", Statistic::Variance(0)),
    ("stddev", "sliding_stddev", Statistic::Deviation(1)),
    ("stddev_pop", "sliding_stddev_pop", Statistic::Deviation(0)),
];

/// What takes the place of DataFusion's aggregate of this name, for an argument of DOUBLE.
pub(crate) fn sliding(name: &str) -> Option<Arc<AggregateUDF>> {
    let (_, name, statistic) = STATISTICS.into_iter().find(|it| it.0 == name)?;
    Some(Arc::new(AggregateUDF::from(Sliding {
        name,
        statistic,
        signature: Signature::exact(vec![DataType::Float64], Volatility::Immutable),
    })))
}

pub(super) fn all() -> impl Iterator<Item = Arc<AggregateUDF>> {
    STATISTICS.into_iter().filter_map(|it| sliding(it.0))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Sliding {
    name: &'static str,
    statistic: Statistic,
    signature: Signature,
}

impl AggregateUDFImpl for Sliding {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Frame {
            statistic: self.statistic,
            older: Vec::new(),
            newer: Vec::new(),
            of_newer: Moments::default(),
        }))
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Moments {
    count: f64,
    sum: f64,
    /// Of the distances from the mean.
    squares: f64,
}

impl Moments {
    fn of(value: f64) -> Self {
        Self {
            count: 1.0,
            sum: value,
            squares: 0.0,
        }
    }

    fn with(self, other: Self) -> Self {
        if self.count == 0.0 || other.count == 0.0 {
            return if self.count == 0.0 { other } else { self };
        }
        let count = self.count + other.count;
        let apart = self.sum / self.count - other.sum / other.count;
        Self {
            count,
            sum: self.sum + other.sum,
            squares: self.squares
                + other.squares
                + apart * apart * self.count * other.count / count,
        }
    }
}

#[derive(Debug)]
struct Frame {
    statistic: Statistic,
    /// The oldest value is last. Each entry covers its own value and those before it here.
    older: Vec<Moments>,
    newer: Vec<f64>,
    of_newer: Moments,
}

impl Accumulator for Frame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<Float64Type>().iter().flatten() {
            self.newer.push(value);
            self.of_newer = self.of_newer.with(Moments::of(value));
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in values[0].null_count()..values[0].len() {
            if self.older.is_empty() {
                let mut so_far = Moments::default();
                self.older.extend(self.newer.drain(..).rev().map(|value| {
                    so_far = Moments::of(value).with(so_far);
                    so_far
                }));
                self.of_newer = Moments::default();
            }
            self.older.pop();
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let all = self
            .older
            .last()
            .copied()
            .unwrap_or_default()
            .with(self.of_newer);
        let variance = |less: u8| {
            let divisor = all.count - f64::from(less);
            (divisor > 0.0).then(|| all.squares / divisor)
        };
        let value = match self.statistic {
            Statistic::Sum => Some(all.sum),
            Statistic::Mean => Some(all.sum / all.count),
            Statistic::Variance(less) => variance(less),
            Statistic::Deviation(less) => variance(less).map(f64::sqrt),
        };
        Ok(ScalarValue::Float64(value.filter(|_| all.count > 0.0)))
    }

    fn size(&self) -> usize {
        size_of_val(self) + size_of_val(&self.older[..]) + size_of_val(&self.newer[..])
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window's frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window's frame has no partial state")
    }
}
