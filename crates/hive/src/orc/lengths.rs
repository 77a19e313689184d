//! A stream of the lengths of texts, lists or maps.
//!
//! The library allocates for the lengths as soon as it has read them, and does not show them. So
//! they are first read here, in both versions of ORC's run-length encoding.

use std::io::{self, BufRead, Read};

/// Sums are kept for windows of this many lengths.
const WINDOW: u64 = 256;

#[derive(Default)]
pub(super) struct Lengths {
    pub longest: u64,
    pub total: u64,
    count: u64,
    window: u64,
    heaviest_window: u64,
}

impl Lengths {
    /// Of the first `most` lengths, or of all if there are fewer.
    pub fn read(stream: impl BufRead, is_second_version: bool, most: u64) -> io::Result<Self> {
        let (mut lengths, mut runs, mut run) = (Self::default(), Runs(stream), Vec::new());
        while lengths.count < most && !runs.0.fill_buf()?.is_empty() {
            run.clear();
            match is_second_version {
                true => runs.second_version(&mut run)?,
                false => runs.first_version(&mut run)?,
            }
            let wanted = (most - lengths.count) as usize;
            run.iter().take(wanted).for_each(|it| lengths.add(*it));
        }
        Ok(lengths)
    }

    fn add(&mut self, length: u64) {
        if self.count.is_multiple_of(WINDOW) {
            self.window = 0;
        }
        self.count += 1;
        self.longest = self.longest.max(length);
        self.total = self.total.saturating_add(length);
        self.window = self.window.saturating_add(length);
        self.heaviest_window = self.heaviest_window.max(self.window);
    }

    /// The most that `count` lengths in a row add up to.
    pub fn greatest_sum(&self, count: u64) -> u64 {
        let by_windows = (count.div_ceil(WINDOW) + 1).saturating_mul(self.heaviest_window);
        (count.saturating_mul(self.longest)).min(by_windows.min(self.total))
    }
}

struct Runs<R>(R);

impl<R: Read> Runs<R> {
    fn first_version(&mut self, run: &mut Vec<u64>) -> io::Result<()> {
        match self.big_endian(1)? {
            repeats @ ..128 => {
                let (step, first) = (self.big_endian(1)? as i8, self.varint()?);
                let at = |at| first.wrapping_add_signed(at as i64 * i64::from(step));
                run.extend((0..repeats + 3).map(at));
            }
            literals => {
                for _ in literals..256 {
                    run.push(self.varint()?);
                }
            }
        }
        Ok(())
    }

    fn second_version(&mut self, run: &mut Vec<u64>) -> io::Result<()> {
        const SHORT_REPEAT: u64 = 0;
        const DIRECT: u64 = 1;
        const PATCHED_BASE: u64 = 2;
        let header = self.big_endian(1)?;
        if header >> 6 == SHORT_REPEAT {
            run.resize(
                (header & 7) as usize + 3,
                self.big_endian((header >> 3) + 1)?,
            );
            return Ok(());
        }
        let (code, count) = (
            header >> 1 & 31,
            ((header & 1) << 8 | self.big_endian(1)?) + 1,
        );
        match header >> 6 {
            DIRECT => self.packed(width(code), count, run),
            PATCHED_BASE => self.patched(width(code), count, run),
            _ => self.deltas(code, count, run),
        }
    }

    /// Offsets from a base, of which the few large ones have their high bits in a list of patches.
    fn patched(&mut self, bits: u64, count: u64, run: &mut Vec<u64>) -> io::Result<()> {
        let (third, fourth) = (self.big_endian(1)?, self.big_endian(1)?);
        let (base_bytes, patch_bits) = ((third >> 5) + 1, width(third & 31));
        let base = self.big_endian(base_bytes)?;
        self.packed(bits, count, run)?;
        let entry_bits = (0..32)
            .map(width)
            .find(|it| *it > patch_bits + (fourth >> 5));
        let (mut patches, mut at) = (Vec::new(), 0);
        let entry_bits = entry_bits.ok_or(io::ErrorKind::InvalidData)?;
        self.packed(entry_bits, fourth & 31, &mut patches)?;
        for entry in patches {
            at += (entry >> patch_bits) as usize;
            if let Some(offset) = run.get_mut(at) {
                *offset |= (entry & ((1 << patch_bits) - 1)).unbounded_shl(bits as u32);
            }
        }
        run.iter_mut().for_each(|it| *it = it.saturating_add(base));
        Ok(())
    }

    /// The first step gives the direction of the others, or all of them if their width is 0.
    fn deltas(&mut self, code: u64, count: u64, run: &mut Vec<u64>) -> io::Result<()> {
        let (first, zigzag) = (self.varint()?, self.varint()?);
        let (is_falling, step) = (zigzag & 1 == 1, zigzag.div_ceil(2));
        run.extend([first, step]);
        match code {
            0 => run.resize(count as usize, step),
            _ => self.packed(width(code), count.saturating_sub(2), run)?,
        }
        for at in 1..run.len() {
            // The library takes a first step of 0 to fall.
            run[at] = match is_falling || step == 0 {
                true => run[at - 1].wrapping_sub(run[at]),
                false => run[at - 1].wrapping_add(run[at]),
            };
        }
        Ok(())
    }

    fn packed(&mut self, bits: u64, count: u64, run: &mut Vec<u64>) -> io::Result<()> {
        let (mut held, mut held_bits) = (0_u128, 0);
        for _ in 0..count {
            while held_bits < bits {
                (held, held_bits) = (held << 8 | u128::from(self.big_endian(1)?), held_bits + 8);
            }
            held_bits -= bits;
            run.push((held >> held_bits) as u64);
            held &= (1 << held_bits) - 1;
        }
        Ok(())
    }

    fn big_endian(&mut self, bytes: u64) -> io::Result<u64> {
        let mut number = [0; 8];
        self.0.read_exact(&mut number[8 - bytes as usize..])?;
        Ok(u64::from_be_bytes(number))
    }

    fn varint(&mut self) -> io::Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.big_endian(1)?;
            number |= (byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(io::ErrorKind::InvalidData.into())
    }
}

/// In bits, from the five that encode it.
fn width(code: u64) -> u64 {
    match code {
        ..24 => code + 1,
        _ => [26, 28, 30, 32, 40, 48, 56, 64][code as usize - 24],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The runs are the examples of ORC's specification.
    #[test]
    fn each_kind_of_run_is_read() {
        let patched = [
            0x8e, 0x13, 0x2b, 0x21, 0x07, 0xd0, 0x1e, 0x00, 0x14, 0x70, 0x28, 0x32, 0x3c, 0x46,
            0x50, 0x5a, 0x64, 0x6e, 0x78, 0x82, 0x8c, 0x96, 0xa0, 0xaa, 0xb4, 0xbe, 0xfc, 0xe8,
        ];
        let direct = [0x5e, 0x03, 0x5c, 0xa1, 0xab, 0x1e, 0xde, 0xad, 0xbe, 0xef];
        let primes = [0xc6, 0x09, 0x02, 0x02, 0x22, 0x42, 0x42, 0x46];
        for (is_second_version, run, longest, total) in [
            (false, &[0x61, 0xff, 0x64][..], 100, 5050),
            (false, &[0xfb, 0x02, 0x03, 0x06, 0x07, 0x0b], 11, 29),
            (true, &[0x0a, 0x27, 0x10], 10_000, 50_000),
            (true, &direct, 57_005, 173_403),
            (true, &patched, 1_000_000, 1_039_890),
            (true, &primes, 29, 129),
        ] {
            let lengths = Lengths::read(run, is_second_version, u64::MAX).unwrap();
            assert_eq!((lengths.longest, lengths.total), (longest, total));
        }
    }
}
