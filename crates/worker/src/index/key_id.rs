use arrow::array::StringArray;
use siphasher::sip128::SipHasher13;

/// A record key in 16 bytes: the text itself if it fits, or else 120 bits of a keyed hash.
///
/// The hash's key is secret and new in each process, so nobody can choose two record keys that
/// collide, and by chance a billion of them do so with probability under 10^-18.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct KeyId(u64, u64);

impl KeyId {
    const COPY: u64 = 0xfe << 56;

    /// Stands for a row of a base file whose key an earlier row has too. Spark tells them apart by
    /// their positions.
    pub fn of_copy(position: u32) -> Self {
        Self(position.into(), Self::COPY)
    }

    pub fn copy_position(self) -> Option<u32> {
        (self.1 == Self::COPY).then_some(self.0 as u32)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct KeyHasher(SipHasher13);

/// Record keys, and the id of each.
pub(crate) struct Keys {
    pub text: StringArray,
    pub ids: Vec<KeyId>,
}

impl KeyHasher {
    pub fn new(secret: [u8; 16]) -> Self {
        Self(SipHasher13::new_with_key(&secret))
    }

    #[inline]
    pub fn id(&self, key: &str) -> KeyId {
        const HASHED: u128 = 0xff;
        let whole = match key.len() {
            length @ ..16 => packed(key.as_bytes()) | (length as u128) << 120,
            _ => self.0.hash(key.as_bytes()).as_u128() | HASHED << 120,
        };
        KeyId(whole as u64, (whole >> 64) as u64)
    }

    pub fn identify(&self, text: StringArray) -> Keys {
        let ids = text.iter().map(|key| self.id(key.unwrap_or_default()));
        Keys {
            ids: ids.collect(),
            text,
        }
    }
}

/// Up to 16 bytes as a little-endian number. Two loads that overlap cost far less than a copy.
#[inline]
fn packed(bytes: &[u8]) -> u128 {
    if let Some((first, last)) = bytes.first_chunk().zip(bytes.last_chunk()) {
        let [first, last] = [*first, *last].map(|it| u128::from(u64::from_le_bytes(it)));
        first | last << (8 * (bytes.len() - 8))
    } else if let Some((first, last)) = bytes.first_chunk().zip(bytes.last_chunk()) {
        let [first, last] = [*first, *last].map(|it| u64::from(u32::from_le_bytes(it)));
        (first | last << (8 * (bytes.len() - 4))).into()
    } else {
        (bytes.iter().rev()).fold(0, |whole, byte| whole << 8 | u128::from(*byte))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packing_keeps_every_byte_in_its_place() {
        for length in 0..=16 {
            let bytes: [u8; 16] =
                std::array::from_fn(|at| if at < length { 0xf1 - at as u8 } else { 0 });
            assert_eq!(packed(&bytes[..length]), u128::from_le_bytes(bytes));
        }
    }

    #[test]
    fn keys_that_differ_only_in_length_or_last_byte_stay_apart() {
        let hasher = KeyHasher::new([7; 16]);
        let keys: Vec<_> = (0..20)
            .flat_map(|len| ["\0".repeat(len), "\0".repeat(len) + "a"])
            .collect();
        let ids: std::collections::HashSet<_> = keys.iter().map(|key| hasher.id(key)).collect();
        assert_eq!(ids.len(), keys.len());
    }
}
