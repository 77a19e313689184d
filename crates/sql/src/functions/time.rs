//! Functions of dates and times, where DataFusion's give wrong answers or end in the year 2262.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray, StringBuilder};
use arrow::compute::{cast, try_binary};
use arrow::datatypes::{
    DataType, Decimal128Type, FieldRef, Int64Type, IntervalMonthDayNanoType, IntervalUnit,
    TimeUnit, TimestampMicrosecondType,
};
use chrono::DateTime;
use chrono::format::StrftimeItems;
use datafusion::common::{ScalarValue, exec_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

use super::builtin::{Builtin, map_values};
use super::patterns::Patterns;

const NANOS_IN_A_DAY: i128 = 86_400_000_000_000;
/// After 400 years the calendar repeats, with its weekdays.
const MICROS_IN_A_CYCLE: i64 = 146_097 * 86_400_000_000;
/// The first moment of 1800. The cycle that starts there fits into nanoseconds.
const CYCLE_START: i64 = -62_091 * 86_400_000_000;

/// The nanoseconds in an interval or a duration, at 30 days to a month. Arrow compares intervals
/// field by field, so that 25 hours are less than a day.
pub(crate) static LENGTH_OF_TIME: Builtin = Builtin::new(
    "length_of_time",
    |_| DataType::Decimal128(38, 0),
    |call| {
        map_values(&call.args[0], |spans| {
            let nanos = if let DataType::Duration(unit) = spans.data_type() {
                let scale = match unit {
                    TimeUnit::Second => 1_000_000_000,
                    TimeUnit::Millisecond => 1_000_000,
                    TimeUnit::Microsecond => 1_000,
                    TimeUnit::Nanosecond => 1,
                };
                let counts = cast(spans, &DataType::Int64)?;
                let counts = counts.as_primitive::<Int64Type>();
                counts.unary::<_, Decimal128Type>(|count| i128::from(count) * scale)
            } else {
                let spans = cast(spans, &DataType::Interval(IntervalUnit::MonthDayNano))?;
                spans
                    .as_primitive::<IntervalMonthDayNanoType>()
                    .unary(|span| {
                        let days = i128::from(span.months) * 30 + i128::from(span.days);
                        days * NANOS_IN_A_DAY + i128::from(span.nanoseconds)
                    })
            };
            Ok(Arc::new(nanos.with_precision_and_scale(38, 0)?))
        })
    },
);

pub(super) fn corrected(state: &SessionState) -> Result<Vec<ScalarUDF>> {
    let functions = [
        ("date_format", Correction::Pattern(Patterns::Java)),
        ("to_char", Correction::Pattern(Patterns::PostgresOrJava)),
        ("date_trunc", Correction::AnyYear),
        ("datetrunc", Correction::AnyYear),
    ];
    let corrected = functions.into_iter().map(|(name, correction)| {
        let inner = state.udf(name)?;
        let signature = match correction {
            // DataFusion's would make nanoseconds of every timestamp.
            Correction::Pattern(_) => Signature::user_defined(Volatility::Immutable),
            Correction::AnyYear => inner.signature().clone(),
        };
        Ok(ScalarUDF::from(Corrected {
            name,
            inner,
            signature,
            correction,
        }))
    });
    corrected.collect()
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Correction {
    /// The second argument is a pattern.
    Pattern(Patterns),
    /// The second argument is a time that is cut back to a boundary of the calendar.
    AnyYear,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Corrected {
    name: &'static str,
    inner: Arc<ScalarUDF>,
    signature: Signature,
    correction: Correction,
}

impl ScalarUDFImpl for Corrected {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        let time = match arguments {
            [time, _] if time.is_temporal() && !matches!(time, DataType::Interval(_)) => {
                time.clone()
            }
            [text, _] if text.is_string() || text.is_null() => {
                DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
            }
            _ => return plan_err!("{} takes a date or a time, and a pattern", self.name),
        };
        Ok(vec![time, DataType::Utf8])
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.inner.return_type(arguments)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        self.inner.return_field_from_args(call)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match (&self.correction, call.args[1].data_type()) {
            (Correction::Pattern(patterns), DataType::Utf8) => self.format(call, *patterns),
            (Correction::AnyYear, DataType::Timestamp(TimeUnit::Microsecond, zone))
                if matches!(zone.as_deref(), None | Some("UTC" | "+00:00")) =>
            {
                self.truncate(call)
            }
            _ => self.inner.invoke_with_args(call),
        }
    }
}

/// Parses the pattern once, where DataFusion does for each time. `None` leaves the work, and the
/// wording of any error, to DataFusion.
fn format_in_utc(times: &ArrayRef, pattern: &str) -> Option<StringArray> {
    let times = times.as_primitive_opt::<TimestampMicrosecondType>()?;
    let is_utc = matches!(times.timezone(), None | Some("UTC" | "+00:00"));
    let items = StrftimeItems::new(pattern)
        .parse()
        .ok()
        .filter(|_| is_utc)?;
    let mut texts = StringBuilder::with_capacity(times.len(), 0);
    for time in times {
        let Some(micros) = time else {
            texts.append_null();
            continue;
        };
        let time = DateTime::from_timestamp_micros(micros)?.naive_utc();
        time.format_with_items(items.iter())
            .write_to(&mut texts)
            .ok()?;
        texts.append_value("");
    }
    Some(texts.finish())
}

impl Corrected {
    fn format(&self, mut call: ScalarFunctionArgs, patterns: Patterns) -> Result<ColumnarValue> {
        // A duration's pattern is the name of a style.
        if !matches!(call.args[0].data_type(), DataType::Duration(_)) {
            call.args[1] = map_values(&call.args[1], |written| {
                let written = written.as_string::<i32>().iter();
                let translated =
                    written.map(|it| it.map(|it| patterns.to_strftime(it)).transpose());
                Ok(Arc::new(translated.collect::<Result<StringArray>>()?))
            })?;
        }
        if let [
            ColumnarValue::Array(times),
            ColumnarValue::Scalar(ScalarValue::Utf8(Some(pattern))),
        ] = &call.args[..]
            && let Some(texts) = format_in_utc(times, pattern)
        {
            return Ok(ColumnarValue::Array(Arc::new(texts)));
        }
        // Given one time and a column of patterns, DataFusion uses only the first pattern.
        if matches!(call.args[1], ColumnarValue::Array(_)) {
            call.args[0] = call.args[0].to_array(call.number_rows)?.into();
        }
        self.inner.invoke_with_args(call)
    }

    /// Moves each time by whole cycles to where DataFusion can truncate it, and back.
    fn truncate(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let times = std::mem::replace(&mut call.args[1], ScalarValue::Null.into());
        map_values(&times, |times| {
            let kind = times.data_type().clone();
            let times = times.as_primitive::<TimestampMicrosecondType>();
            let near = |time: i64| {
                let into_cycle = time.rem_euclid(MICROS_IN_A_CYCLE) - CYCLE_START;
                CYCLE_START + into_cycle % MICROS_IN_A_CYCLE
            };
            let moved = times.unary::<_, TimestampMicrosecondType>(near);
            call.number_rows = times.len();
            call.args[1] = (Arc::new(moved.with_data_type(kind.clone())) as ArrayRef).into();
            let cut = self.inner.invoke_with_args(call)?.into_array(times.len())?;
            let cut = cut.as_primitive::<TimestampMicrosecondType>();
            let back = try_binary::<_, _, _, TimestampMicrosecondType>(times, cut, |time, cut| {
                let out_of_range = || exec_datafusion_err!("a time is out of range").into();
                time.checked_sub(near(time) - cut).ok_or_else(out_of_range)
            });
            Ok(Arc::new(back?.with_data_type(kind)))
        })
    }
}
