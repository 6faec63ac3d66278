//! Little-endian numbers inside pages and records.

#[inline]
pub fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes[at..at + N].try_into().expect("the slice has N bytes")
}

#[inline]
pub fn get_u16(bytes: &[u8], at: usize) -> usize {
    u16::from_le_bytes(field(bytes, at)).into()
}

#[inline]
pub fn get_u32(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(field(bytes, at))
}

#[inline]
pub fn put_u16(bytes: &mut [u8], at: usize, value: usize) {
    debug_assert!(value <= u16::MAX.into());
    put(bytes, at, &(value as u16).to_le_bytes());
}

#[inline]
pub fn put(bytes: &mut [u8], at: usize, value: &[u8]) {
    bytes[at..at + value.len()].copy_from_slice(value);
}
