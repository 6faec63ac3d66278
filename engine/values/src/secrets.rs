//! Finding passwords in text that may be a connection string of any scheme, however wrongly it was typed.
//!
//! Where it is not clear how far a password reaches, more is hidden rather than less.

use std::ops::Range;
use std::sync::{PoisonError, RwLock};

const MASK: &str = "***";
/// The ends of the names of settings that hold a secret, as in `sslpassword` and `X-Amz-Signature`.
const SECRET_NAMES: [&str; 10] =
    ["password", "passwd", "pwd", "secret", "token", "signature", "sig", "accountkey", "access_key", "api_key"];

/// The values that job files have taken from the environment, each with what is shown in its place, longest first.
/// The environment is the process's, and so is this list.
static FROM_ENVIRONMENT: RwLock<Vec<(String, String)>> = RwLock::new(Vec::new());

/// From now on, messages and saved caches have the variable's name in place of its value.
pub fn keep_secret(variable: &str, value: &str) {
    // A shorter value would be found in ordinary words and numbers.
    const LEAST_CHARACTERS: usize = 4;
    let escaped = format!("{value:?}");
    let spellings =
        [value.into(), escaped[1..escaped.len() - 1].into(), value.replace('\'', "''"), value.replace('"', "\"\"")];
    let mut known = FROM_ENVIRONMENT.write().unwrap_or_else(PoisonError::into_inner);
    for spelling in spellings {
        if value.chars().count() >= LEAST_CHARACTERS && known.iter().all(|(own, _)| *own != spelling) {
            known.push((spelling, format!("${{{variable}}}")));
        }
    }
    known.sort_by_key(|(value, _)| std::cmp::Reverse(value.len()));
}

/// A text with the name of each variable in place of a value that [`keep_secret`] was given.
pub fn without_environment(text: &str) -> String {
    let known = FROM_ENVIRONMENT.read().unwrap_or_else(PoisonError::into_inner);
    known.iter().fold(text.into(), |text: String, (value, name)| text.replace(value, name))
}

/// One string, such as an argument, with its passwords masked. A named password reaches to the string's end.
pub fn hidden(text: &str) -> String {
    mask(text, |rest| rest.len())
}

/// A message that may quote such strings. A named password ends with its word, or with its quotes.
pub fn hidden_in_prose(text: &str) -> String {
    // Masking a part of a value from the environment would keep the rest from being recognised.
    mask(&without_environment(text), |rest| {
        let quoted_len = match rest.chars().next() {
            Some('\'') => rest[1..].find('\''),
            Some('{') => rest[1..].find('}'),
            _ => None,
        };
        let from = quoted_len.map_or(0, |len| len + 1);
        let word = rest[from..].split(char::is_whitespace).next().unwrap_or_default();
        // A mask that is already there keeps the punctuation after it.
        if word.strip_prefix(MASK).is_some_and(|after| after.chars().all(|c| c.is_ascii_punctuation())) {
            MASK.len()
        } else {
            from + word.len()
        }
    })
}

fn mask(text: &str, named_len: impl Fn(&str) -> usize) -> String {
    let mut secrets: Vec<Range<usize>> = logins(text).collect();
    secrets.extend(named_values(text).map(|start| start..start + named_len(&text[start..])));
    secrets.sort_by_key(|secret| secret.start);
    let mut masked = String::with_capacity(text.len());
    let mut done = 0;
    for secret in secrets {
        if secret.start > done {
            masked.push_str(&text[done..secret.start]);
            masked.push_str(MASK);
        }
        done = done.max(secret.end);
    }
    masked + &text[done..]
}

/// Where the values start in `password=VALUE` and its like.
fn named_values(text: &str) -> impl Iterator<Item = usize> {
    text.match_indices('=').filter_map(|(at, _)| {
        let name = text[..at].trim_end().as_bytes();
        let is_named = |secret: &&str| {
            let Some(start) = name.len().checked_sub(secret.len()) else { return false };
            // Short names are the ends of ordinary words too.
            let stands_alone = secret.len() > 5 || name[..start].last().is_none_or(|byte| b"?&;".contains(byte));
            name[start..].eq_ignore_ascii_case(secret.as_bytes()) && (stands_alone || *secret == "pwd")
        };
        let value = text[at + 1..].trim_start();
        SECRET_NAMES.iter().any(is_named).then_some(text.len() - value.len())
    })
}

/// The passwords in `scheme://user:PASSWORD@host`, `user:PASSWORD@host` and Oracle's `user/PASSWORD@host`.
fn logins(text: &str) -> impl Iterator<Item = Range<usize>> {
    let after_schemes =
        text.match_indices(":/").map(|(at, _)| text.len() - text[at + 1..].trim_start_matches('/').len());
    let in_urls = after_schemes.filter_map(|start| password_in_url(text, start));
    let without_scheme = text.match_indices('@').filter_map(|(at, _)| {
        let word = text[..at].rsplit(|c: char| c.is_whitespace() || c == '"').next()?;
        let start = at - word.len();
        let is_oracle = word.to_ascii_lowercase().contains("oracle:");
        let separator = word.find(if is_oracle { '/' } else { ':' })?;
        let is_path = ["sqlite", "cache", "mailto"].contains(&&word[..separator]) || word.contains(":/");
        (!is_path).then_some(start + separator + 1..at)
    });
    in_urls.chain(without_scheme)
}

/// `start` is where the user's name would begin.
fn password_in_url(text: &str, start: usize) -> Option<Range<usize>> {
    let rest = &text[start..];
    let colon = rest.find([':', '/', ' ', '"']).filter(|&at| rest[at..].starts_with(':'))?;
    let after = &rest[colon + 1..];
    let word = after.split(char::is_whitespace).next().unwrap_or_default();
    let port = word.split(['/', '?', ';', '"', ',']).next().unwrap_or_default().trim_end_matches([':', '.']);
    let is_address =
        rest.starts_with('[') || rest[..colon].contains("@[") || port.bytes().all(|byte| byte.is_ascii_digit());
    let len = match word.rfind('@') {
        Some(at) if word.starts_with(MASK) => at,
        None if is_address || word.starts_with(MASK) => return None,
        _ => after.rfind('@').unwrap_or(word.len()),
    };
    Some(start + colon + 1..start + colon + 1 + len)
}

/// A text as a cache records it: without any password, and still different from other texts.
pub fn recorded(text: &str) -> String {
    told_apart(text, hidden(&without_environment(text)))
}

/// The same for a text that has no password, but may have a value from the environment.
pub fn recorded_name(text: &str) -> String {
    told_apart(text, without_environment(text))
}

fn told_apart(text: &str, shown: String) -> String {
    if shown == text { shown } else { format!("{shown} ({:08x})", xxhash_rust::xxh3::xxh3_64(text.as_bytes()) as u32) }
}

#[test]
fn no_spelling_of_a_password_is_shown() {
    for text in [
        "postgres://u:s3cret@h/d",
        "postgres://u:a/s3cret?#@x@h:1/d",
        "postgres://u:s3cret?sslmode=s3cret@h/d",
        "postgres://u:12?user=s3cret@h/d",
        "postgres://u@corp:s3cret@h/d",
        "postgres://u:s3cret s3cret@h/d",
        "postgres://h/d?password=x@s3cret",
        "postgres://u:s3cret/d",
        "postgres:/u:s3cret@h/d",
        "postgres://h/d?user=u;password=s3cret",
        "postgresql+psycopg2://u:s3cret@h/d",
        "redis://:s3cret@h",
        "jdbc:postgresql://h/d?Password=s3cret",
        "jdbc:oracle:thin:u/s3cret@//h:1521/d",
        "u:s3cret@tcp(h:3306)/d",
        "host=h password = 's3cret s3cret' user=u",
        "odbc:Driver=x;PWD={a; s3cret};UID=u",
        "https://h/f.csv?X-Amz-Signature=s3cret",
        "https://h/f.csv?sv=1&sig=s3cret",
    ] {
        for masked in [hidden(text), hidden_in_prose(&format!("cannot open {text:?}: no such file"))] {
            assert!(!masked.contains("s3cret"), "{masked}");
        }
    }
}

#[test]
fn other_text_is_left_alone() {
    for text in [
        "cannot use postgres://etl@db:5432/dw: the key \"ann@example.org\" is taken",
        "cannot use postgres://etl@[::1]:5432/dw: refused",
        "cannot open mysql://etl:***@db/dw: write to ann@example.org",
        "cannot open \"host=h password=***\": no such file",
        "sqlite:backups/ann@home.db has no table \"t\"",
        "give --type 'token=int', or see https://example.org:8080/help",
    ] {
        assert_eq!(hidden_in_prose(text), text);
    }
}
