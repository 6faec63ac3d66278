//! Text ends with a zero byte, so the bytes zero and one inside it are escaped.

use unicode_normalization::UnicodeNormalization;

use super::PRESENT;

const ESCAPE: u8 = 1;

/// Looks at eight bytes at once, the last eight overlapping.
#[inline]
fn needs_escapes(text: &[u8]) -> bool {
    const EACH: u64 = u64::MAX / 255;
    let has_low = |word: &[u8; 8]| {
        let word = u64::from_le_bytes(*word);
        word.wrapping_sub(EACH * u64::from(ESCAPE + 1)) & !word & (EACH << 7) != 0
    };
    match (text.last_chunk(), text.first_chunk::<4>().zip(text.last_chunk::<4>())) {
        (Some(last), _) => has_low(last) || text.as_chunks().0.iter().any(has_low),
        (_, Some((&[a, b, c, d], &[e, f, g, h]))) => has_low(&[a, b, c, d, e, f, g, h]),
        _ => text.iter().any(|&byte| byte <= ESCAPE),
    }
}

#[inline(always)]
pub fn put(out: &mut Vec<u8>, text: &[u8]) {
    out.push(PRESENT);
    if !needs_escapes(text) {
        out.extend_from_slice(text);
    } else {
        text.iter().for_each(|&byte| if byte > ESCAPE { out.push(byte) } else { out.extend([ESCAPE, byte + 1]) });
    }
    out.push(0);
}

/// Takes one text off the front of a key, unless a null is there.
pub fn take(key: &mut &[u8]) -> Option<Vec<u8>> {
    let rest = key.strip_prefix(&[PRESENT])?;
    let (escaped, rest) = rest.split_at(memchr::memchr(0, rest)?);
    *key = &rest[1..];
    let mut bytes = escaped.iter().copied();
    Some(
        std::iter::from_fn(|| {
            bytes.next().and_then(|byte| if byte == ESCAPE { bytes.next()?.checked_sub(1) } else { Some(byte) })
        })
        .collect(),
    )
}

/// Unicode's full case folding, under which `Straße` equals `STRASSE`.
pub fn fold_case(text: &str) -> String {
    if text.is_ascii() { text.to_ascii_lowercase() } else { caseless::default_case_fold_str(text) }
}

/// One spelling for all that are canonically equivalent.
pub fn decomposed(text: &str) -> String {
    if text.is_ascii() { text.into() } else { text.nfd().collect() }
}

/// The equivalent spelling that most text has.
pub fn composed(text: &str) -> String {
    text.nfc().collect()
}
