//! `bit_xor`. DataFusion's ignores DISTINCT in groups, and gives 0 for a moving frame of NULLs.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};

/// It offers no accumulator for many groups at once, which is the one that ignores DISTINCT.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct BitXor(pub Arc<AggregateUDF>);

impl AggregateUDFImpl for BitXor {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(args)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(args)
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let bits = self.0.create_sliding_accumulator(args)?;
        Ok(Box::new(Frame { bits, values: 0 }))
    }
}

#[derive(Debug)]
struct Frame {
    bits: Box<dyn Accumulator>,
    values: usize,
}

impl Accumulator for Frame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.values += values[0].len() - values[0].null_count();
        self.bits.update_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.bits.supports_retract_batch()
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.values -= values[0].len() - values[0].null_count();
        self.bits.retract_batch(values)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let bits = self.bits.evaluate()?;
        match self.values {
            0 => ScalarValue::try_new_null(&bits.data_type()),
            _ => Ok(bits),
        }
    }

    fn size(&self) -> usize {
        self.bits.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.bits.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.bits.merge_batch(states)
    }
}
