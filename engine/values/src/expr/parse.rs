//! From SQL text to the parser's tree.

use sqlparser::ast::Expr;
use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::error::{Error, Result, usage};

pub const MOST_DEPTH: usize = 128;
/// Starts the name of a function that is an unconnected lookup.
pub const CALL_MARK: &str = ":LKP.";
const MOST_OPERATORS: usize = 20_000;

pub fn too_deep() -> Error {
    usage!("the expression is nested more than {MOST_DEPTH} deep, which is the limit")
}

/// `:LKP.name` becomes one word, which SQL takes for a function's name.
fn with_calls_joined(tokens: Vec<Token>) -> Vec<Token> {
    let mut joined = Vec::with_capacity(tokens.len());
    for token in tokens {
        joined.push(token);
        if let [.., Token::Colon, Token::Word(mark), Token::Period, Token::Word(name)] = &joined[..]
            && mark.value.eq_ignore_ascii_case("lkp")
        {
            let call = Token::make_word(&format!("{CALL_MARK}{}", name.value), None);
            joined.truncate(joined.len() - 4);
            joined.push(call);
        }
    }
    joined
}

/// The parser takes `user`, and keywords in a path, for SQL's own. Here they can only be names.
fn with_names_quoted(mut tokens: Vec<Token>) -> Vec<Token> {
    for at in 0..tokens.len() {
        let is_in_path = tokens.get(at + 1) == Some(&Token::Period) || tokens[..at].last() == Some(&Token::Period);
        if let Token::Word(word) = &tokens[at]
            && (is_in_path || word.keyword == Keyword::USER)
        {
            tokens[at] = Token::make_word(&word.value, Some('"'));
        }
    }
    tokens
}

pub fn parse(text: &str) -> Result<Expr> {
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize().map_err(|error| usage!("{error}"))?;
    let tokens = with_names_quoted(with_calls_joined(tokens));
    let is_operator = |token: &&Token| {
        !matches!(token, Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_))
    };
    if tokens.iter().filter(is_operator).count() > MOST_OPERATORS {
        return Err(usage!("it has more than {MOST_OPERATORS} names and operators, which is the limit"));
    }
    let mut parser = Parser::new(&GenericDialect).with_recursion_limit(3 * MOST_DEPTH).with_tokens(tokens);
    let whole = parser.parse_expr().and_then(|expression| parser.expect_token(&Token::EOF).map(|_| expression));
    whole.map_err(|error| match error {
        ParserError::RecursionLimitExceeded => too_deep(),
        ParserError::ParserError(problem) | ParserError::TokenizerError(problem) => usage!("{problem}"),
    })
}
