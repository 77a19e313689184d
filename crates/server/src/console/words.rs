//! Numbers, sizes and times as people read them.

use std::fmt::Display;

use grebe_hudi::InstantTime;

const LONGEST_TEXT: usize = 400;

pub fn clip(text: impl Display) -> String {
    let mut text = text.to_string();
    if let Some((end, _)) = text.char_indices().nth(LONGEST_TEXT) {
        text.replace_range(end.., "…");
    }
    text
}

/// With commas between the thousands.
pub fn number(digits: impl Display) -> String {
    let mut text = digits.to_string();
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

pub fn counted(count: impl Display, noun: &str) -> String {
    let count = number(count);
    let plural = if count == "1" { "" } else { "s" };
    format!("{count} {noun}{plural}")
}

pub fn size(bytes: u64) -> String {
    const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match bytes.checked_ilog(1024).unwrap_or(0) {
        0 => format!("{bytes} B"),
        power => {
            let amount = bytes as f64 / 1024_f64.powi(power as i32);
            format!("{amount:.1} {}", UNITS[power as usize - 1])
        }
    }
}

/// To the second.
pub fn date_and_time(time: InstantTime) -> String {
    let digits = time.to_string();
    let mut digits = digits.chars();
    let fill = |mark| match mark {
        '0' => digits.next().unwrap_or(mark),
        _ => mark,
    };
    "0000-00-00 00:00:00".chars().map(fill).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_spelt_for_people() {
        let numbers = [0, 999, 1000, 123_456, 1_234_567].map(number);
        assert_eq!(numbers, ["0", "999", "1,000", "123,456", "1,234,567"]);
        let sizes = [0, 1023, 1536, 120 << 20, u64::MAX].map(size);
        assert_eq!(sizes, ["0 B", "1023 B", "1.5 KiB", "120.0 MiB", "16.0 EiB"]);
        let time = "20261225101112345".parse().unwrap();
        assert_eq!(date_and_time(time), "2026-12-25 10:11:12");
        assert_eq!(clip("서".repeat(500)), "서".repeat(400) + "…");
    }
}
