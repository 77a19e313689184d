//! Parquet's hybrid of repeated and bit-packed runs of small numbers.

/// The first `count` numbers of `bits` each. `None` if there are not that many.
pub(super) fn unpack(mut bytes: &[u8], bits: u8, count: usize) -> Option<Vec<u32>> {
    let bits = Some(usize::from(bits)).filter(|bits| *bits <= 32)?;
    let (mut numbers, mut padded) = (Vec::with_capacity(count + 7), Vec::new());
    while numbers.len() < count {
        let header = take_header(&mut bytes)?;
        let (length, missing) = (header >> 1, count - numbers.len());
        if header & 1 == 0 {
            let value = bytes.split_off(..bits.div_ceil(8))?.iter().rev();
            let value = value.fold(0, |value, byte| value << 8 | u32::from(*byte));
            numbers.resize(numbers.len() + length.min(missing), value);
            continue;
        }
        let wanted = length.checked_mul(8)?.min(missing);
        // Each number is read as part of eight bytes, the last ones too.
        padded.clear();
        padded.extend_from_slice(bytes.split_off(..(wanted * bits).div_ceil(8))?);
        padded.extend([0; 8]);
        match bits {
            1 => unpack_eights::<1>(&padded, wanted, &mut numbers),
            2 => unpack_eights::<2>(&padded, wanted, &mut numbers),
            3 => unpack_eights::<3>(&padded, wanted, &mut numbers),
            4 => unpack_eights::<4>(&padded, wanted, &mut numbers),
            _ => unpack_each(&padded, bits, wanted, &mut numbers),
        }
    }
    Some(numbers)
}

/// Eight numbers take `BITS` bytes. With so few values to a column, each shift can be a constant.
fn unpack_eights<const BITS: usize>(padded: &[u8], wanted: usize, numbers: &mut Vec<u32>) {
    let end = numbers.len() + wanted;
    let eights = padded.as_chunks::<BITS>().0.iter().take(wanted.div_ceil(8));
    numbers.extend(eights.flat_map(|bytes| {
        let mut word = [0; 4];
        word[..BITS].copy_from_slice(bytes);
        let word = u32::from_le_bytes(word);
        std::array::from_fn::<_, 8, _>(|at| word >> (at * BITS) & ((1 << BITS) - 1))
    }));
    numbers.truncate(end);
}

fn unpack_each(padded: &[u8], bits: usize, wanted: usize, numbers: &mut Vec<u32>) {
    let mask = (1_u64 << bits) - 1;
    numbers.extend((0..wanted).map(|at| {
        let (byte, shift) = (at * bits / 8, at * bits % 8);
        let window = padded[byte..].first_chunk().copied().unwrap_or_default();
        (u64::from_le_bytes(window) >> shift & mask) as u32
    }));
}

/// Whether the first `count` numbers of one bit are all set.
pub(super) fn are_all_set(bytes: &[u8], count: usize) -> bool {
    let mut rest = bytes;
    let is_one_run = take_header(&mut rest) == Some(count << 1) && rest.first() == Some(&1);
    is_one_run || unpack(bytes, 1, count).is_some_and(|all| all.iter().all(|it| *it == 1))
}

fn take_header(bytes: &mut &[u8]) -> Option<usize> {
    let mut header = 0_u64;
    for shift in (0..35).step_by(7) {
        let byte = *bytes.split_off_first()?;
        header |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return header.try_into().ok();
        }
    }
    None
}
