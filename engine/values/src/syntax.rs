//! What the values of options have in common: an odd column name goes in double quotes.

/// Splits at the first character outside double quotes that `is_separator` accepts, which starts the second part.
pub fn split(text: &str, is_separator: impl Fn(char) -> bool) -> Option<(&str, &str)> {
    let mut quoted = false;
    let is_split = |character: char| {
        quoted ^= character == '"';
        !quoted && is_separator(character)
    };
    text.find(is_split).map(|at| text.split_at(at))
}

pub fn name(text: &str) -> Result<String, String> {
    let text = text.trim();
    match text.strip_prefix('"').map(|rest| rest.strip_suffix('"')) {
        Some(Some(inner)) => Ok(inner.replace("\"\"", "\"")),
        Some(None) => Err(format!("the quote in {text} is not closed")),
        None if text.is_empty() => Err("a column name is missing".into()),
        None => Ok(text.into()),
    }
}

pub fn list<T>(mut text: &str, item: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    let mut items = Vec::new();
    while let Some((first, rest)) = split(text, |c| c == ',') {
        items.push(item(first)?);
        text = &rest[1..];
    }
    items.push(item(text)?);
    Ok(items)
}

/// `COL=VALUE`
pub fn assignment(text: &str) -> Result<(String, &str), String> {
    let (column, rest) = split(text, |c| c == '=').ok_or("expected a column, =, and a value")?;
    Ok((name(column)?, &rest[1..]))
}

/// A name in double quotes, as options and standard SQL read it.
pub fn quoted_name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A column's name as a hint shows it in an option's value.
pub fn name_in_option(name: &str) -> String {
    let is_plain = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    if is_plain { name.into() } else { quoted_name(name) }
}

/// An option's value as a hint shows it, so that it can be pasted into a shell.
pub fn shell_word(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_-=:.,/".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
