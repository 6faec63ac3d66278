//! Comparing keys a word at a time.

#[inline]
pub fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// The first eight bytes as a big-endian number, padded with zeros.
#[inline]
pub fn leading_word(bytes: &[u8]) -> u64 {
    let len = bytes.len();
    match (bytes.first_chunk::<8>(), bytes.first_chunk::<4>(), bytes.last_chunk::<4>()) {
        (Some(word), ..) => u64::from_be_bytes(*word),
        (_, Some(first), Some(last)) => {
            u64::from(u32::from_be_bytes(*first)) << 32 | u64::from(u32::from_be_bytes(*last)) << (64 - 8 * len)
        }
        _ => bytes.iter().zip([56, 48, 40]).fold(0, |word, (&byte, shift)| word | u64::from(byte) << shift),
    }
}

/// The first sixteen bytes as a big-endian number, padded with zeros.
#[inline]
pub fn leading_bytes(key: &[u8]) -> u128 {
    u128::from(leading_word(key)) << 64 | u128::from(key.get(8..).map_or(0, leading_word))
}
