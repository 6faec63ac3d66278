//! The members of one line of JSON Lines, as they were written.
//!
//! Most lines are flat objects without escapes, which a scan splits several times faster than a general parser does.
//! Every other line, and so every error, is serde_json's.

use std::borrow::Cow;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use wide::u8x16;

use crate::value::float;

/// The sorts of value that a column has, as bits. Null is none of them.
pub type Sorts = u8;

pub const STRING: Sorts = 1;
pub const BOOL: Sorts = 2;
pub const INT: Sorts = 4;
/// An integer that a float cannot hold.
pub const LONG_INT: Sorts = 8;
pub const FLOAT: Sorts = 16;
/// A number that neither can.
pub const LONG_NUMBER: Sorts = 32;
pub const NESTED: Sorts = 64;

#[derive(Debug, PartialEq)]
pub struct Member<'a> {
    pub name: Cow<'a, str>,
    pub value: &'a str,
    pub sort: Sorts,
    pub has_escapes: bool,
}

#[inline]
fn sort_of_number(number: &str, is_whole: bool) -> Sorts {
    match is_whole {
        true if number.len() <= 15 => INT,
        true if number.parse::<i64>().is_ok() => LONG_INT,
        // A float gives back any 15 digits, unless an exponent takes it out of range.
        false if number.len() <= 16 && !number.contains(['e', 'E']) => FLOAT,
        false if number.parse().is_ok_and(|nearest: f64| float::shows(nearest, number)) => FLOAT,
        _ => LONG_NUMBER,
    }
}

/// Replaces `members` with those of the first line of `text`. Returns the lines after it.
#[inline]
pub fn take_line<'a>(text: &'a str, members: &mut Vec<Member<'a>>) -> serde_json::Result<&'a str> {
    Scan { text, at: 0 }.flat_object(members).map_or_else(|| parse_line(text, members), Ok)
}

fn parse_line<'a>(text: &'a str, members: &mut Vec<Member<'a>>) -> serde_json::Result<&'a str> {
    members.clear();
    let (line, rest) = text.split_once('\n').unwrap_or((text, ""));
    let mut parser = serde_json::Deserializer::from_str(line.trim_ascii_end());
    parser.deserialize_map(Members(members)).and_then(|()| parser.end()).map(|()| rest)
}

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Members<'a, 'de>(&'a mut Vec<Member<'de>>);

impl<'de> Visitor<'de> for Members<'_, 'de> {
    type Value = ();

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("one JSON object on each line")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((Text(name), value)) = map.next_entry::<Text, &RawValue>()? {
            let value = value.get();
            let sort = match value.as_bytes()[0] {
                b'n' => 0,
                b'"' => STRING,
                b't' | b'f' => BOOL,
                b'[' | b'{' => NESTED,
                _ => sort_of_number(value, !value.contains(['.', 'e', 'E'])),
            };
            self.0.push(Member { name, value, sort, has_escapes: sort == STRING && value.contains('\\') });
        }
        Ok(())
    }
}

/// Each step gives `None` for what it does not know.
struct Scan<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scan<'a> {
    #[inline(always)]
    fn takes(&mut self, byte: u8) -> bool {
        let is_next = self.text.as_bytes().get(self.at) == Some(&byte);
        if is_next {
            self.at += 1;
        }
        is_next
    }

    /// Moves to the first byte that `ends` marks. The last bytes of a chunk are left to the parser.
    #[inline(always)]
    fn seek(&mut self, ends: impl Fn(u8x16) -> u8x16) -> Option<()> {
        loop {
            let marks = ends(u8x16::from(*self.text.as_bytes().get(self.at..)?.first_chunk::<16>()?)).to_bitmask();
            self.at += (marks | 1 << 16).trailing_zeros() as usize;
            if marks != 0 {
                return Some(());
            }
        }
    }

    #[inline(always)]
    fn rest_of_string(&mut self) -> Option<()> {
        let [quote, escape, control] = [b'"', b'\\', 0x1f].map(u8x16::splat);
        self.seek(|bytes| bytes.simd_eq(quote) | bytes.simd_eq(escape) | bytes.min(control).simd_eq(bytes))?;
        self.takes(b'"').then_some(())
    }

    /// A name is mostly that of the line above, and comparing is quicker than searching. A borrowed one has no escapes.
    #[inline(always)]
    fn name(&mut self, above: Option<&Member>) -> Option<&'a str> {
        let start = self.at;
        if let Some(Member { name: Cow::Borrowed(name), .. }) = above
            && let Some([text @ .., b'"']) = self.text.as_bytes().get(start..=start + name.len())
            && text.iter().zip(name.as_bytes()).all(|(a, b)| a == b)
        {
            self.at += name.len() + 1;
        } else {
            self.rest_of_string()?;
        }
        self.text.get(start..self.at - 1)
    }

    #[inline(always)]
    fn digits(&mut self) -> Option<()> {
        let start = self.at;
        self.seek(|bytes| (bytes - u8x16::splat(b'0')).max(u8x16::splat(10)).simd_eq(bytes - u8x16::splat(b'0')))?;
        (self.at > start).then_some(())
    }

    #[inline(always)]
    fn value(&mut self) -> Option<Sorts> {
        let start = self.at;
        let (sort, len) = match self.text.as_bytes().get(start..)? {
            [b'"', ..] => {
                self.at += 1;
                return self.rest_of_string().map(|()| STRING);
            }
            [b'n', b'u', b'l', b'l', ..] => (0, 4),
            [b't', b'r', b'u', b'e', ..] => (BOOL, 4),
            [b'f', b'a', b'l', b's', b'e', ..] => (BOOL, 5),
            _ => {
                self.takes(b'-');
                if !self.takes(b'0') {
                    self.digits()?;
                }
                let is_whole = !self.takes(b'.');
                if !is_whole {
                    self.digits()?;
                }
                return Some(sort_of_number(self.text.get(start..self.at)?, is_whole));
            }
        };
        self.at += len;
        Some(sort)
    }

    #[inline(always)]
    fn flat_object(mut self, members: &mut Vec<Member<'a>>) -> Option<&'a str> {
        self.takes(b'{').then_some(())?;
        for position in 0.. {
            self.takes(b' ');
            self.takes(b'"').then_some(())?;
            let name = self.name(members.get(position))?;
            self.takes(b':').then_some(())?;
            self.takes(b' ');
            let (start, sort) = (self.at, self.value()?);
            let member = Member { name: name.into(), value: self.text.get(start..self.at)?, sort, has_escapes: false };
            match members.get_mut(position) {
                Some(old) => *old = member,
                None => members.push(member),
            }
            if !self.takes(b',') {
                members.truncate(position + 1);
                break;
            }
        }
        self.takes(b'}').then_some(())?;
        self.takes(b'\r');
        self.takes(b'\n').then(|| &self.text[self.at..])
    }
}

#[test]
fn fuzz_what_the_scan_accepts_is_what_the_parser_reads() {
    let pieces = [
        "\"",
        "\\",
        "0",
        "-",
        ".",
        "e",
        "7",
        " ",
        ",",
        ":",
        "}",
        "{",
        "\n",
        "\r",
        "\t",
        "é",
        "null",
        "",
        "123456789012",
    ];
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..std::env::var("LOOKASIDE_FUZZ_CASES").map_or(50_000u64, |cases| cases.parse().unwrap()) {
        let mut text = String::from(
            "{\"a\":-10.5, \"long name of a column\": \"xé\",\"b\":0,\"\":true,\"n\":null}\n{\"more\":1234567890}\n",
        );
        for _ in 0..random.u8(..3) {
            let at = text.floor_char_boundary(random.usize(..70));
            text.replace_range(at..text.ceil_char_boundary(at + random.usize(..2)), random.choice(pieces).unwrap());
        }
        let (mut scanned, mut parsed) = (Vec::new(), Vec::new());
        parse_line(["{\"a\":1,\"long\":2,\"b\":3}", "{}"][random.usize(..2)], &mut scanned).unwrap();
        if let Some(rest) = (Scan { text: &text, at: 0 }).flat_object(&mut scanned) {
            assert_eq!((parse_line(&text, &mut parsed).ok(), &parsed), (Some(rest), &scanned), "{text}");
            accepted += 1;
        }
    }
    assert!(accepted > 100);
}
