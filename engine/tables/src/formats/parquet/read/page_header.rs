//! The sizes in a Parquet page's header, which the library keeps to itself. A header is a compact Thrift struct.

#[derive(Debug, Default, PartialEq)]
pub struct PageHeader {
    pub is_dictionary: bool,
    pub bytes: u64,
    pub stored_bytes: u64,
    pub values: u64,
}

fn varint(input: &mut impl Iterator<Item = u8>) -> Option<u64> {
    let mut value = 0;
    for (shift, byte) in (0..64).step_by(7).zip(input) {
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

impl PageHeader {
    /// Takes one header off `input`, unless it is damaged or has a type of field that no header is known to have.
    pub fn read(input: &mut impl Iterator<Item = u8>) -> Option<Self> {
        // The id of the last field of each struct that is open.
        let (mut header, mut path) = (Self::default(), vec![0u64]);
        while let Some(id) = path.last_mut() {
            let (step, kind) = input.next().map(|byte| (byte >> 4, byte & 15))?;
            if kind == 0 {
                path.pop();
                continue;
            }
            *id = if step == 0 { varint(input)? / 2 } else { *id + u64::from(step) };
            match kind {
                1 | 2 => {}
                4..=6 => {
                    // Zigzag, and sizes are not negative.
                    let number = u64::from(varint(input)? as u32 / 2);
                    match path[..] {
                        [1] => header.is_dictionary = number == 2,
                        [2] => header.bytes = number,
                        [3] => header.stored_bytes = number,
                        [5 | 8, 1] => header.values = number,
                        _ => {}
                    }
                }
                8 => (0..varint(input)?).try_for_each(|_| input.next().map(drop))?,
                12 if path.len() < 8 => path.push(0),
                _ => return None,
            }
        }
        Some(header)
    }
}

#[test]
fn fuzz_damaged_headers_are_refused_or_read_without_a_panic() {
    let whole = [0x15, 0, 0x15, 0x80, 1, 0x15, 20, 0x2c, 0x15, 6, 0x4c, 0x18, 2, 9, 9, 0x11, 0, 0, 0];
    let expected = PageHeader { is_dictionary: false, bytes: 64, stored_bytes: 10, values: 3 };
    assert_eq!(PageHeader::read(&mut whole.into_iter()), Some(expected));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..std::env::var("LOOKASIDE_FUZZ_CASES").map_or(20_000u64, |cases| cases.parse().unwrap()) {
        let mut bytes = whole;
        (0..3).for_each(|_| bytes[random.usize(..whole.len())] = random.u8(..));
        assert!(PageHeader::read(&mut bytes.into_iter()).is_none_or(|header| header.bytes < 1 << 31));
    }
}
