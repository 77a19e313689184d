//! A decimal number with all of its digits.

use crate::options::Mark;

const GROUP_SPACES: [char; 4] = [' ', '\u{a0}', '\u{202f}', '\u{2009}'];
/// Beyond any type's range, and far from overflowing.
const MAX_EXPONENT: i32 = 9999;
/// No DOUBLE has more, even when it is written out exactly.
const MAX_DOUBLE_DIGITS: usize = 767;

#[derive(Debug, Default)]
pub(crate) struct Number {
    is_negative: bool,
    /// With no zero first or last, so empty for 0.
    digits: String,
    /// Of ten, for the last digit.
    exponent: i32,
    /// It is written without a fraction or an exponent.
    pub is_integer: bool,
    pub has_exponent: bool,
    /// The digits after its mark, with the zeros at the end.
    pub decimals: usize,
    /// As a postcode or a telephone number starts: with a 0 or a + that a number would lose.
    pub is_code: bool,
    /// Such as `555 123 456` or `10.100.100.100`: a number only among other numbers.
    pub is_doubtful: bool,
    /// The decimal mark with which its last three digits would be a fraction instead.
    pub fraction_with: Option<Mark>,
}

impl Number {
    pub fn parse(text: &str, mark: Mark) -> Option<Self> {
        let (point, other) = match mark {
            Mark::Point => ('.', ','),
            Mark::Comma => (',', '.'),
        };
        if text.as_bytes().first()?.is_ascii_alphabetic() {
            return None;
        }
        let bracketed = text.strip_prefix('(').and_then(|it| it.strip_suffix(')'));
        let unusual = bracketed.or(text.strip_suffix('-'));
        let negative = unusual.or(text.strip_prefix(['-', '−']));
        let unsigned = negative.or(text.strip_prefix('+')).unwrap_or(text);
        let (mantissa, exponent) = match split_at_byte(unsigned, |it| it | 0x20 == b'e') {
            Some((mantissa, exponent)) => (mantissa, Some(exponent.parse::<i32>().ok()?)),
            None => (unsigned, None),
        };
        let parts = split_at_byte(mantissa, |it| it == point as u8);
        let (whole, fraction) = parts.unwrap_or((mantissa, ""));
        let separator = whole.chars().find(|it| !it.is_ascii_digit());
        if let Some(separator) = separator {
            let is_known =
                separator == other || "'’".contains(separator) || GROUP_SPACES.contains(&separator);
            (is_known && is_grouped(whole, separator)).then_some(())?;
        }
        let is_empty = whole.is_empty() && fraction.is_empty();
        if is_empty
            || !is_digits(fraction)
            || exponent.is_some_and(|it| it.unsigned_abs() > MAX_EXPONENT as u32)
        {
            return None;
        }

        let mut digits = String::with_capacity(mantissa.len());
        match separator {
            None => digits.push_str(whole),
            Some(separator) => digits.extend(whole.split(separator)),
        }
        digits.push_str(fraction);
        if digits.starts_with('0') {
            digits.drain(..digits.bytes().take_while(|it| *it == b'0').count());
        }
        let zeros = digits.bytes().rev().take_while(|it| *it == b'0').count();
        digits.truncate(digits.len() - zeros);
        let is_integer = whole.len() == unsigned.len();
        let scale = i32::try_from(fraction.len()).ok()? - i32::try_from(zeros).ok()?;
        Some(Self {
            is_negative: negative.is_some(),
            exponent: if digits.is_empty() {
                0
            } else {
                exponent.unwrap_or(0) - scale
            },
            digits,
            is_integer,
            has_exponent: exponent.is_some(),
            decimals: fraction.len(),
            fraction_with: None,
            is_code: (whole.len() > 1 && whole.starts_with('0'))
                || (is_integer && text.starts_with('+')),
            is_doubtful: is_integer && (unusual.is_some() || matches!(separator, Some(' ' | '.'))),
        })
    }

    /// How many digits it needs before the mark, and after it.
    pub fn extent(&self) -> (u32, u32) {
        let whole = self.digits.len() as i32 + self.exponent;
        (whole.max(0) as u32, (-self.exponent).max(0) as u32)
    }

    /// Times ten to the `scale`, if that is a whole number.
    pub fn scaled(&self, scale: i8) -> Option<i128> {
        if self.digits.is_empty() {
            return Some(0);
        }
        let zeros = u32::try_from(self.exponent + i32::from(scale)).ok()?;
        let size = self
            .digits
            .parse::<i128>()
            .ok()?
            .checked_mul(10_i128.checked_pow(zeros)?)?;
        Some(if self.is_negative { -size } else { size })
    }

    /// As `1.23457E+15`, which is what a spreadsheet leaves of a long id.
    pub fn is_rounded_id(&self) -> bool {
        self.has_exponent && self.exponent > 0 && self.digits.len() > 3 && self.extent().0 > 11
    }

    /// As Rust's floats parse it.
    pub fn scientific(&self) -> String {
        let sign = if self.is_negative { "-" } else { "" };
        format!("{sign}0{}e{}", self.digits, self.exponent)
    }

    /// Whether a DOUBLE gives these digits back.
    pub fn fits_double(&self) -> bool {
        if self.digits.len() <= 15 && self.exponent.abs() < 290 {
            return true;
        }
        if self.digits.len() > MAX_DOUBLE_DIGITS {
            return false;
        }
        let double: f64 = self.scientific().parse().unwrap_or(f64::NAN);
        let printed = format!("{double:.*e}", self.digits.len().saturating_sub(1));
        let back = Self::parse(&printed, Mark::Point);
        back.is_some_and(|it| it.digits == self.digits && it.exponent == self.exponent)
    }
}

/// At the first ASCII character that `is_mark`, which is left out.
fn split_at_byte(text: &str, is_mark: impl Fn(u8) -> bool) -> Option<(&str, &str)> {
    let at = text.bytes().position(is_mark)?;
    Some((&text[..at], &text[at + 1..]))
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|it| it.is_ascii_digit())
}

/// In threes, or as in India: `12,34,567`.
fn is_grouped(whole: &str, separator: char) -> bool {
    let thousands = whole.len().checked_sub(3).and_then(|at| whole.get(..at));
    if !thousands.is_some_and(|it| it.ends_with(separator)) {
        return false;
    }
    let groups: Vec<_> = whole.split(separator).collect();
    let [first, middle @ .., last] = &groups[..] else {
        return false;
    };
    let all_of = |length| middle.iter().all(|it| it.len() == length);
    groups.iter().all(|it| is_digits(it))
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && (all_of(3) || (separator == ',' && all_of(2)))
        && last.len() == 3
}
