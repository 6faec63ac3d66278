/// `%` is any text and `_` any character. Only the latest `%` is ever tried again, so the time is at most quadratic.
pub fn is_like(mut text: &str, mut pattern: &str, escape: Option<char>) -> bool {
    let mut retry = None;
    loop {
        let mut wanted = pattern.chars();
        let mut given = text.chars();
        let matched = match (wanted.next(), given.next()) {
            (None, None) => return true,
            (Some(symbol), character) if Some(symbol) == escape => character.is_some() && wanted.next() == character,
            (Some('%'), _) => {
                pattern = wanted.as_str();
                retry = Some((text, pattern));
                continue;
            }
            (symbol, character) => character.is_some() && (symbol == Some('_') || symbol == character),
        };
        if matched {
            (text, pattern) = (given.as_str(), wanted.as_str());
        } else if let Some((from, after)) = retry
            && let Some(first) = from.chars().next()
        {
            (text, pattern) = (&from[first.len_utf8()..], after);
            retry = Some((text, pattern));
        } else {
            return false;
        }
    }
}
