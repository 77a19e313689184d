//! How large the result of a function may be, from its arguments.

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, TimeUnit,
};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;

use super::widths::{LEAST_WIDTH, widths_of};

const DAY_SECONDS: f64 = 86_400.0;
/// An element of a series, or the index that a function keeps for an element.
const ELEMENT_BYTES: f64 = 8.0;

/// How a function's result grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Growth {
    /// To at most this many times its arguments.
    Times(u8),
    Repeat,
    Pad,
    Replace,
    RegexpReplace {
        all: bool,
    },
    Separated,
    RepeatElement,
    Resize,
    /// The first argument is a list, and each of its elements may bring a copy of the others.
    PerElement,
    Series,
}

impl Growth {
    /// `None` for the functions whose result is never much larger than one of their arguments.
    pub fn of(function: &str) -> Option<Self> {
        Some(match function {
            "concat" | "overlay" | "make_array" | "array_concat" | "array_append"
            | "array_prepend" | "array_replace" | "array_union" | "arrays_zip" => Self::Times(1),
            "encode" | "array_positions" | "regexp_match" | "hex" | "base64" | "InitCap" => {
                Self::Times(2)
            }
            "string_to_array" | "url_encode" | "Split" | "ExtractAll" | "JsonKeys" => {
                Self::Times(5)
            }
            "ToJson" | "FromJson" => Self::Times(16),
            "repeat" => Self::Repeat,
            "lpad" | "rpad" => Self::Pad,
            "replace" => Self::Replace,
            "regexp_replace" => Self::RegexpReplace { all: false },
            "ReplaceAll" => Self::RegexpReplace { all: true },
            "concat_ws" => Self::Separated,
            "array_repeat" => Self::RepeatElement,
            "array_resize" => Self::Resize,
            "array_to_string" | "array_replace_n" | "array_replace_all" => Self::PerElement,
            "range" | "generate_series" => Self::Series,
            _ => return None,
        })
    }

    /// The bytes of each row's result. They are floats, whose products cannot overflow.
    pub fn bytes(self, args: &Arguments) -> Result<Vec<f64>> {
        let all = |row| {
            (0..args.widths.len())
                .map(|at| args.width(at, row))
                .sum::<f64>()
        };
        let first = |row| args.width(0, row);
        let each = |size: &dyn Fn(usize) -> f64| (0..args.rows).map(size).collect();
        let counts = || -> Result<_> {
            let counts = args.numbers(1)?;
            Ok(move |row| in_row(&counts, row).unwrap_or(0.0).max(0.0))
        };
        Ok(match self {
            Self::Times(factor) => each(&|row| f64::from(factor) * all(row)),
            Self::Repeat => {
                let count = counts()?;
                each(&|row| args.length(0, row) * count(row))
            }
            Self::Pad => {
                let count = counts()?;
                each(&|row| first(row) + count(row) * args.length(2, row).clamp(1.0, 4.0))
            }
            Self::Replace => args.replaced()?,
            Self::RegexpReplace { all } => {
                // In DataFusion's, only a fourth argument can ask for more than the first match.
                let matches = |row| {
                    if all || args.widths.len() > 3 {
                        first(row)
                    } else {
                        1.0
                    }
                };
                let replacements = args.texts(2)?;
                let replacements = replacements.as_string::<i64>();
                each(&|row| {
                    let with = replacements.value(row % replacements.len());
                    let groups = with.matches(['\\', '$']).count() as f64;
                    first(row) * (1.0 + groups) + matches(row) * with.len() as f64
                })
            }
            Self::Separated => each(&|row| all(row) + first(row) * args.widths.len() as f64),
            Self::RepeatElement => {
                let count = counts()?;
                each(&|row| (first(row) + ELEMENT_BYTES) * count(row))
            }
            Self::Resize => {
                let count = counts()?;
                each(&|row| first(row) + (args.width(2, row) + 2.0 * ELEMENT_BYTES) * count(row))
            }
            Self::PerElement => {
                each(&|row| first(row) * (1.0 + (all(row) - first(row)) / LEAST_WIDTH as f64))
            }
            Self::Series => args.series()?,
        })
    }
}

/// The arguments of one call. A constant is an array of one row.
pub(super) struct Arguments {
    values: Vec<ArrayRef>,
    widths: Vec<Vec<usize>>,
    /// One if all are constants.
    pub rows: usize,
}

fn in_row<T: Copy + Default>(values: &[T], row: usize) -> T {
    match values {
        [constant] => *constant,
        _ => values.get(row).copied().unwrap_or_default(),
    }
}

impl Arguments {
    pub fn new(args: &[ColumnarValue]) -> Result<Self> {
        let (mut values, mut rows) = (Vec::new(), 1);
        for argument in args {
            values.push(match argument {
                ColumnarValue::Scalar(constant) => constant.to_array()?,
                ColumnarValue::Array(array) => {
                    rows = array.len();
                    array.clone()
                }
            });
        }
        let widths = values.iter().map(widths_of).collect();
        Ok(Self {
            values,
            widths,
            rows,
        })
    }

    /// Zero for an argument that is not given.
    pub fn width(&self, argument: usize, row: usize) -> f64 {
        (self.widths.get(argument)).map_or(0.0, |widths| in_row(widths, row) as f64)
    }

    /// The bytes of a text alone.
    fn length(&self, argument: usize, row: usize) -> f64 {
        (self.width(argument, row) - LEAST_WIDTH as f64).max(0.0)
    }

    pub fn texts(&self, argument: usize) -> Result<ArrayRef> {
        self.cast(argument, &DataType::LargeUtf8)
    }

    fn cast(&self, argument: usize, to: &DataType) -> Result<ArrayRef> {
        Ok(match self.values.get(argument) {
            Some(values) => cast(values, to)?,
            None => new_null_array(to, 1),
        })
    }

    fn numbers(&self, argument: usize) -> Result<Vec<Option<f64>>> {
        Ok((self
            .integers(argument)?
            .iter()
            .map(|it| it.map(|it| it as f64)))
        .collect())
    }

    fn integers(&self, argument: usize) -> Result<Vec<Option<i64>>> {
        let values = self.cast(argument, &DataType::Int64)?;
        Ok(values.as_primitive::<Int64Type>().iter().collect())
    }

    fn replaced(&self) -> Result<Vec<f64>> {
        let (texts, patterns) = (self.texts(0)?, self.texts(1)?);
        let (texts, patterns) = (texts.as_string::<i64>(), patterns.as_string::<i64>());
        let size = |row| {
            let [text, pattern, with] = [0, 1, 2].map(|at| self.length(at, row));
            // Counting the matches is worth its time only where the result could be far larger.
            if with <= 4.0 * pattern {
                return text * (with / pattern.max(1.0)).max(1.0);
            }
            let pattern = patterns.value(row % patterns.len());
            text + with * texts.value(row % texts.len()).matches(pattern).count() as f64
        };
        Ok((0..self.rows).map(size).collect())
    }

    fn series(&self) -> Result<Vec<f64>> {
        let (starts, stops) = match self.values.len() {
            1 => (vec![Some(0)], self.integers(0)?),
            _ => (self.integers(0)?, self.integers(1)?),
        };
        let steps = self.steps()?;
        let size = |row| match (
            in_row(&starts, row),
            in_row(&stops, row),
            in_row(&steps, row),
        ) {
            (Some(start), Some(stop), Some(step)) if step != 0.0 => {
                let span = (i128::from(stop) - i128::from(start)) as f64;
                ELEMENT_BYTES * ((span / step).max(0.0) + 1.0)
            }
            _ => 0.0,
        };
        Ok((0..self.rows).map(size).collect())
    }

    /// The steps of a series, in the units of its ends.
    fn steps(&self) -> Result<Vec<Option<f64>>> {
        let Some(steps) = self.values.get(2) else {
            return Ok(vec![Some(1.0)]);
        };
        let Some(intervals) = steps.as_primitive_opt::<IntervalMonthDayNanoType>() else {
            return self.numbers(2);
        };
        let (per_second, has_time) = match self.values[0].data_type() {
            DataType::Date32 => (1.0 / DAY_SECONDS, false),
            DataType::Date64 => (1e3, false),
            DataType::Timestamp(TimeUnit::Second, _) => (1.0, true),
            DataType::Timestamp(TimeUnit::Millisecond, _) => (1e3, true),
            DataType::Timestamp(TimeUnit::Microsecond, _) => (1e6, true),
            _ => (1e9, true),
        };
        let step = |step: IntervalMonthDayNano| {
            let time = if has_time { step.nanoseconds } else { 0 };
            let [short, long] = [28.0, 31.0].map(|month| {
                let days = f64::from(step.months) * month + f64::from(step.days);
                (days * DAY_SECONDS + time as f64 / 1e9) * per_second
            });
            match (short.min(long), short.max(long)) {
                (least, _) if least > 0.0 => least,
                (_, most) if most < 0.0 || step.months == 0 => most,
                // A step such as `1 month - 30 days` may never arrive.
                _ => f64::MIN_POSITIVE,
            }
        };
        Ok(intervals.iter().map(|it| it.map(step)).collect())
    }
}
