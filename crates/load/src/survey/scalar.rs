//! What one number, date or text adds to what is known of its column.

use arrow::datatypes::DataType;

use super::Place;
use super::clues::Clues;
use super::tally::{Class, Tally};
use crate::json::is_non_finite;
use crate::options::{DateOrder, DecimalForm, Mark};
use crate::scalars::{Day, Infinity, Number, Time, unit_of_recent, unscaled_from_base64};
use crate::text::Context;
use crate::value::Value;

/// For a column whose type is known.
pub(super) fn note_clues(
    value: &Value,
    kind: &DataType,
    clues: &mut Clues,
    at: Place,
    context: &Context,
) {
    let is_event = context.options.is_debezium();
    match (value, kind) {
        _ if Infinity::of(value, kind, is_event).is_some() => {}
        (Value::String(text), DataType::Decimal128(..)) if is_event => {
            match (unscaled_from_base64(text), Number::parse(text, Mark::Point)) {
                (Some(_), Some(_)) => clues.form.doubt(None, at, text),
                (Some(_), None) => clues.form.prove(DecimalForm::Base64, at, text),
                (None, _) => clues.form.prove(DecimalForm::Text, at, text),
            }
        }
        (Value::Cell(text) | Value::String(text), _)
            if kind.is_numeric() && text.contains(['.', ',']) =>
        {
            number_in(text.trim(), clues, at, context);
        }
        (
            Value::Cell(text) | Value::String(text) | Value::Number(text),
            DataType::Date32 | DataType::Timestamp(..),
        ) => {
            let text = text.trim();
            if time_in(text, clues, at, context).is_none()
                && *kind != DataType::Date32
                && let Ok(count) = text.parse::<i64>()
                && count != 0
            {
                // Elsewhere such a number may as well be a date without separators.
                match unit_of_recent(count).filter(|_| is_event) {
                    Some(unit) => clues.unit.prove(unit, at, text),
                    None if is_event => clues.unit.doubt(None, at, text),
                    None => {}
                }
            }
        }
        _ => {}
    }
}

/// For a column whose type is to be inferred.
pub(super) fn tally(
    value: &Value,
    tally: &mut Tally,
    clues: &mut Clues,
    at: Place,
    context: &Context,
) {
    let (text, is_cell) = match value {
        Value::Boolean(value) => {
            return tally.count(Class::Boolean, at, if *value { "true" } else { "false" });
        }
        Value::Number(text) => {
            return match Number::parse(text, Mark::Point) {
                Some(number) => tally.add_number(&number, true, at, text),
                None if is_non_finite(text) => tally.add_non_finite(at, text),
                None => tally.count(Class::Text, at, text),
            };
        }
        Value::Cell(text) => (text.trim(), true),
        Value::String(text) => (text.trim(), false),
        _ => return,
    };
    if text.is_empty() {
        return;
    }
    let is_any = |words: &[&str]| words.iter().any(|it| it.eq_ignore_ascii_case(text));
    // A database's text is text, whatever it looks like. Only its instants come as strings.
    let may_be_time = |time: &Time| !context.options.is_debezium() || time.offset.is_some();
    // Any number could be a day's, so only a column of dates is read that way.
    let number = is_cell
        .then(|| number_in(text, clues, at, context))
        .flatten();
    if is_cell && is_any(&["true", "false"]) {
        tally.count(Class::Boolean, at, text);
    } else if let Some(number) = number {
        tally.add_number(&number, context.options.decimal_mark.is_some(), at, text);
        let has_only_digits = |it: &str| it.bytes().all(|byte| byte.is_ascii_digit());
        tally.has_formatted_numbers |= !value.text().is_some_and(has_only_digits);
    } else if is_any(&[
        "nan",
        "inf",
        "-inf",
        "+inf",
        "infinity",
        "-infinity",
        "+infinity",
    ]) {
        tally.add_non_finite(at, text);
    } else if let Some(time) = time_in(text, clues, at, context).filter(may_be_time) {
        tally.add_time(&time, at, text);
    } else {
        tally.count(Class::Text, at, text);
        if is_cell {
            tally.postgres.add(text);
        }
    }
}

fn number_in(text: &str, clues: &mut Clues, at: Place, context: &Context) -> Option<Number> {
    if let Some(mark) = context.options.decimal_mark {
        return Number::parse(text, mark);
    }
    let with_point = Number::parse(text, Mark::Point);
    if !text.contains(['.', ',']) {
        return with_point;
    }
    match (with_point, Number::parse(text, Mark::Comma)) {
        (Some(with_point), Some(with_comma)) => {
            let has_point = text.contains('.');
            let usual = (has_point && !at.suggests_decimal_comma).then_some(Mark::Point);
            clues.mark.doubt(usual, at, text);
            let (mut whole, mark) = if has_point {
                (with_comma, Mark::Point)
            } else {
                (with_point, Mark::Comma)
            };
            (whole.fraction_with, whole.is_doubtful) = (Some(mark), false);
            Some(whole)
        }
        (Some(number), None) => {
            clues.mark.prove(Mark::Point, at, text);
            Some(number)
        }
        (None, number) => number.inspect(|_| clues.mark.prove(Mark::Comma, at, text)),
    }
}

fn time_in(text: &str, clues: &mut Clues, at: Place, context: &Context) -> Option<Time> {
    let time = Time::parse_as(text, &context.options.date_format).or_else(|| Time::parse(text))?;
    match time.day {
        Day::Plain(_) => {}
        Day::Ordered(_, order) => clues.order.prove(order, at, text),
        Day::Either { .. } => {
            // Where dates are written with dots, the day comes first.
            let has_dots = text
                .trim_start_matches(|it: char| it.is_ascii_digit())
                .starts_with('.');
            clues
                .order
                .doubt(has_dots.then_some(DateOrder::Dmy), at, text);
        }
    }
    Some(time)
}
