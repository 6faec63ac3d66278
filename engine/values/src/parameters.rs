//! Putting parameters into a job's texts. In SQL a parameter is a text value, and can never change the statement.

use sqlparser::dialect::{Dialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::tokenizer::{Token, Tokenizer, Whitespace};

/// A text that is cut at each `${name}`.
pub struct Template<'a> {
    /// One more than there are names.
    texts: Vec<String>,
    pub names: Vec<&'a str>,
}

/// Where a parameter stands in SQL.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Bare,
    InString,
    InComment,
    /// In a name, or in a string whose escapes are not the standard's.
    Elsewhere,
}

impl<'a> Template<'a> {
    /// `$${` stands for `${`.
    pub fn parse(mut text: &'a str) -> Result<Self, String> {
        let (mut texts, mut names, mut open) = (Vec::new(), Vec::new(), String::new());
        while let Some((before, rest)) = text.split_once("${") {
            open.push_str(before);
            if before.ends_with('$') {
                open.push('{');
                text = rest;
                continue;
            }
            let (name, rest) = rest.split_once('}').ok_or("a ${ is not closed; write $${ for those two characters")?;
            texts.push(std::mem::take(&mut open));
            names.push(name);
            text = rest;
        }
        texts.push(open + text);
        Ok(Self { texts, names })
    }

    /// `values` has one for each name.
    pub fn filled(&self, values: &[String]) -> String {
        let values = values.iter().map(String::as_str).chain([""]);
        self.texts.iter().zip(values).flat_map(|(text, value)| [text, value]).collect()
    }

    /// The same for SQL, of the engine or of any database.
    pub fn filled_as_sql(&self, values: &[String]) -> Result<String, String> {
        if self.names.is_empty() {
            return Ok(self.filled(values));
        }
        let random = fastrand::u64(..);
        let marks: Vec<_> = (0..values.len()).map(|number| format!("p{random}x{number}x")).collect();
        let marked = self.filled(&marks);
        let in_postgres = tokens(&PostgreSqlDialect {}, &marked).ok_or("a quote or a comment is not closed")?;
        let in_sqlite = tokens(&SQLiteDialect {}, &marked).unwrap_or_default();
        // PostgreSQL carries the escapes of an E'...' string on into a string on the next line.
        let has_escapes = in_postgres
            .iter()
            .any(|token| matches!(token, Token::EscapedStringLiteral(_) | Token::UnicodeStringLiteral(_)));
        let mut quoted = Vec::new();
        for ((name, mark), value) in self.names.iter().zip(&marks).zip(values) {
            let own = place(&in_postgres, mark);
            let is_harmless = value.chars().all(|c| c.is_alphanumeric() || " _.:+-".contains(c));
            let is_doubtful = own != place(&in_sqlite, mark) || (has_escapes && value.contains('\\'));
            if own == Place::Elsewhere || (is_doubtful && !is_harmless) || value.contains('\0') {
                return Err(format!(
                    "${{{name}}} would not stay a text value here; let it stand alone, or inside plain single quotes"
                ));
            }
            quoted.push(match own {
                Place::Bare => format!(" '{}' ", value.replace('\'', "''")),
                Place::InString => value.replace('\'', "''"),
                Place::InComment | Place::Elsewhere => "?".into(),
            });
        }
        Ok(self.filled(&quoted))
    }
}

fn tokens(dialect: &dyn Dialect, sql: &str) -> Option<Vec<Token>> {
    Tokenizer::new(dialect, sql).tokenize().ok()
}

fn place(tokens: &[Token], mark: &str) -> Place {
    let own =
        |token: &Token| match token {
            Token::Word(word) if word.value == mark && word.quote_style.is_none() => Some(Place::Bare),
            Token::SingleQuotedString(text) if text.contains(mark) => Some(Place::InString),
            Token::Whitespace(
                Whitespace::SingleLineComment { comment, .. } | Whitespace::MultiLineComment(comment),
            ) if comment.contains(mark) => Some(Place::InComment),
            _ => None,
        };
    tokens.iter().find_map(own).unwrap_or(Place::Elsewhere)
}
