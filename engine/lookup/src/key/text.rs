//! Text ends with a zero byte, so the bytes zero and one inside it are escaped.

use super::PRESENT;

const ESCAPE: u8 = 1;

#[inline]
pub fn put(out: &mut Vec<u8>, text: &[u8]) {
    out.push(PRESENT);
    if text.iter().all(|&byte| byte > ESCAPE) {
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
