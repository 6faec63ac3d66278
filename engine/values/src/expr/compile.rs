//! From SQL text to a tree over a batch's columns.

use arrow_array::timezone::Tz;
use arrow_schema::DataType;
use sqlparser::ast::{self, BinaryOperator as Binary, Expr, TrimWhereField, UnaryOperator};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

use super::value::{Arithmetic, Value};
use super::{Expression, Function, Node};
use crate::Result;
use crate::batch::{Field, Form, Names};
use crate::error::usage;
use crate::key::Kind;
use crate::options::Operator;

const MOST_DEPTH: usize = 128;
const CALL_MARK: &str = ":LKP.";
const MOST_OPERATORS: usize = 20_000;

/// Given an unconnected lookup's name and its arguments' fields, gives the number to call it by and what it returns.
pub type Callable<'a> = &'a mut dyn FnMut(&str, Vec<Field>) -> Result<(usize, Vec<Field>)>;

/// What an expression may name.
pub struct Scope<'a> {
    pub fields: &'a [Field],
    pub names: &'a Names,
    pub timezone: Option<Tz>,
    pub lookups: Option<Callable<'a>>,
}

/// A node, and its values as a column. `None` for a bare NULL, which suits any.
type Typed = (Node, Option<Field>);

fn field_of(kind: Kind) -> Option<Field> {
    let data_type = match kind {
        Kind::Decimal => return Some(Field::number("")),
        Kind::Int => DataType::Int64,
        Kind::Float | Kind::Float32 => DataType::Float64,
        Kind::Bool => DataType::Boolean,
        Kind::Date => DataType::Date32,
        Kind::Text | Kind::Timestamp => DataType::Utf8,
    };
    let declared = (kind == Kind::Timestamp).then_some(crate::key::Type { kind, format: None });
    Some(Field { declared, ..Field::written("", data_type) })
}

/// The field that a column's values have once they have been through an expression.
fn evaluated(field: &Field) -> Option<Field> {
    match field.kind() {
        Kind::Text => {
            Some(Field { decimal_comma: field.decimal_comma, declared: field.declared.clone(), ..Field::text("") })
        }
        kind if field.declared.is_some() || field.form == Form::Number => field_of(kind),
        _ => Some(Field::written("", field.value_type().clone())),
    }
}

/// The field that holds the values of all branches.
fn unify(fields: impl IntoIterator<Item = Option<Field>>) -> Option<Field> {
    fields
        .into_iter()
        .flatten()
        .reduce(|a, b| if a == b { a } else { field_of(a.kind().common(b.kind()).unwrap_or(Kind::Text)).unwrap_or(a) })
}

/// `:LKP.name` becomes one word, which SQL takes for a function's name.
fn parse(text: &str) -> Result<Expr, ParserError> {
    let mut tokens = Tokenizer::new(&GenericDialect, text).tokenize()?;
    while let Some(at) = tokens.windows(4).position(|four| matches!(four, [Token::Colon, Token::Word(word), Token::Period, Token::Word(_)] if word.value.eq_ignore_ascii_case("lkp"))).filter(|_| tokens.len() < 10 * MOST_OPERATORS) {
        let name = if let Token::Word(word) = &tokens[at + 3] { &word.value[..] } else { "" };
        let call = Token::make_word(&format!("{CALL_MARK}{name}"), None);
        tokens.splice(at..at + 4, [call]);
    }
    let is_operator = |token: &&Token| {
        !matches!(token, Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_))
    };
    if tokens.iter().filter(is_operator).count() > MOST_OPERATORS {
        return Err(ParserError::ParserError(format!(
            "it has more than {MOST_OPERATORS} names and operators, which is the limit"
        )));
    }
    let mut parser = Parser::new(&GenericDialect).with_recursion_limit(3 * MOST_DEPTH).with_tokens(tokens);
    let expression = parser.parse_expr()?;
    parser.expect_token(&Token::EOF).map(|_| expression)
}

impl Scope<'_> {
    /// `what` names the expression in messages.
    pub fn compile(self, text: &str, what: &str) -> Result<Expression> {
        let mut compiler = Compiler { scope: self, columns: Vec::new(), depth: 0 };
        let parsed = parse(text).map_err(|error| match error {
            ParserError::RecursionLimitExceeded => too_deep(),
            ParserError::ParserError(problem) | ParserError::TokenizerError(problem) => usage!("{problem}"),
        });
        let (root, field) =
            parsed.and_then(|parsed| compiler.node(&parsed)).map_err(|error| usage!("in {what}: {error}"))?;
        let field = compiler.written(&root, field);
        Ok(Expression { root, columns: compiler.columns, timezone: compiler.scope.timezone, field })
    }
}

/// Whether the node's text is a column's, changed in some way but not cast.
fn reads_a_column(node: &Node) -> bool {
    match node {
        Node::Column(_) | Node::Call { .. } => true,
        Node::Apply(Function::Cast(..), _) | Node::Constant(_) | Node::Junction(..) => false,
        Node::Apply(_, operands) | Node::Coalesce(operands) => operands.iter().any(reads_a_column),
        Node::Case(branches, otherwise) => {
            branches.iter().any(|branch| reads_a_column(&branch.1)) || reads_a_column(otherwise)
        }
    }
}

fn too_deep() -> crate::Error {
    usage!("the expression is nested more than {MOST_DEPTH} deep, which is the limit")
}

struct Compiler<'a> {
    scope: Scope<'a>,
    columns: Vec<(usize, Field)>,
    depth: usize,
}

impl Compiler<'_> {
    /// A bare column is passed on as it was written.
    fn written(&self, node: &Node, field: Option<Field>) -> Field {
        match node {
            &Node::Column(column)
                if self.columns[column].1.holds_text() && self.columns[column].1.form != Form::Json =>
            {
                self.columns[column].1.clone()
            }
            _ => field.unwrap_or_else(|| Field::text("")),
        }
    }

    fn node(&mut self, expression: &Expr) -> Result<Typed> {
        if self.depth > MOST_DEPTH {
            return Err(too_deep());
        }
        self.depth += 1;
        self.translate(expression).inspect(|_| self.depth -= 1)
    }

    fn nodes<'e>(
        &mut self,
        expressions: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<(Vec<Node>, Vec<Option<Field>>)> {
        expressions.into_iter().map(|expression| self.node(expression)).collect()
    }

    fn apply<'e>(
        &mut self,
        function: Function,
        operands: impl IntoIterator<Item = &'e Expr>,
        kind: Kind,
    ) -> Result<Typed> {
        Ok((Node::Apply(function, self.nodes(operands)?.0), field_of(kind)))
    }

    fn test<'e>(
        &mut self,
        function: Function,
        operands: impl IntoIterator<Item = &'e Expr>,
        negated: bool,
    ) -> Result<Typed> {
        let (node, field) = self.apply(function, operands, Kind::Bool)?;
        Ok((if negated { Node::Apply(Function::Not, vec![node]) } else { node }, field))
    }

    fn column(&mut self, name: &str) -> Result<Typed> {
        let column = self.scope.names.find(name)?;
        let place = self.columns.iter().position(|used| used.0 == column).unwrap_or(self.columns.len());
        if place == self.columns.len() {
            self.columns.push((column, self.scope.fields[column].clone()));
        }
        Ok((Node::Column(place), evaluated(&self.scope.fields[column])))
    }

    fn literal(value: &ast::Value) -> Result<Typed> {
        let (value, kind) = match value {
            ast::Value::Null => return Ok((Node::Constant(Value::Null), None)),
            &ast::Value::Boolean(value) => (Value::Bool(value), Kind::Bool),
            ast::Value::SingleQuotedString(text) => (Value::text(text.clone()), Kind::Text),
            ast::Value::Number(digits, _) => {
                (Value::text(digits.clone()), if digits.parse::<i64>().is_ok() { Kind::Int } else { Kind::Decimal })
            }
            other => return Err(usage!("{other} is not supported")),
        };
        Ok((Node::Constant(value.read_as(kind, None).map_err(crate::Error::Usage)?), field_of(kind)))
    }

    fn cast(operand: Node, data_type: &ast::DataType) -> Result<Typed> {
        let name = data_type.to_string().to_uppercase();
        let kinds = [
            ("TIMESTAMP", Kind::Timestamp),
            ("DATETIME", Kind::Timestamp),
            ("DATE", Kind::Date),
            ("BOOL", Kind::Bool),
            ("CHAR", Kind::Text),
            ("TEXT", Kind::Text),
            ("STRING", Kind::Text),
            ("DEC", Kind::Decimal),
            ("NUMERIC", Kind::Decimal),
            ("FLOAT", Kind::Float),
            ("REAL", Kind::Float),
            ("DOUBLE", Kind::Float),
            ("INT", Kind::Int),
        ];
        let kind = kinds
            .iter()
            .find(|(word, _)| name.contains(word) && !name.contains("INTERVAL"))
            .ok_or_else(|| usage!("there is no type {name}"))?
            .1;
        let scale = name
            .split_once(',')
            .and_then(|(_, scale)| scale.trim_matches([' ', ')']).parse::<u8>().ok())
            .map(i64::from);
        Ok((Node::Apply(Function::Cast(kind, scale), vec![operand]), field_of(kind)))
    }

    fn translate(&mut self, expression: &Expr) -> Result<Typed> {
        match expression {
            Expr::Identifier(name) => self.column(&name.value),
            Expr::CompoundIdentifier(parts) => {
                self.column(&parts.iter().map(|part| &part.value[..]).collect::<Vec<_>>().join("."))
            }
            Expr::Value(value) => Self::literal(&value.value),
            Expr::TypedString(typed) => Self::cast(Self::literal(&typed.value.value)?.0, &typed.data_type),
            Expr::Cast { kind: ast::CastKind::Cast | ast::CastKind::DoubleColon, expr, data_type, .. } => {
                Self::cast(self.node(expr)?.0, data_type)
            }
            Expr::Nested(inner) | Expr::UnaryOp { op: UnaryOperator::Plus, expr: inner } => self.node(inner),
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => self.test(Function::Not, [&**expr], false),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
                self.binary(&Expr::value(ast::Value::Number("0".into(), false)), &Binary::Minus, expr)
            }
            Expr::BinaryOp { op: op @ (Binary::And | Binary::Or), .. } => {
                // A long chain is wide, not deep.
                let (mut operands, mut rest) = (Vec::new(), expression);
                while let Expr::BinaryOp { left, op: next, right } = rest
                    && next == op
                {
                    operands.push(&**right);
                    rest = left;
                }
                Ok((
                    Node::Junction(
                        *op == Binary::Or,
                        self.nodes([rest].into_iter().chain(operands.into_iter().rev()))?.0,
                    ),
                    field_of(Kind::Bool),
                ))
            }
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right),
            Expr::IsNull(inner) | Expr::IsNotNull(inner) => {
                self.test(Function::IsNull, [&**inner], matches!(expression, Expr::IsNotNull(_)))
            }
            Expr::IsDistinctFrom(a, b) | Expr::IsNotDistinctFrom(a, b) => {
                self.test(Function::IsDistinct, [&**a, b], matches!(expression, Expr::IsNotDistinctFrom(..)))
            }
            Expr::IsTrue(inner) | Expr::IsFalse(inner) | Expr::IsNotTrue(inner) | Expr::IsNotFalse(inner) => {
                let truth =
                    Expr::value(ast::Value::Boolean(matches!(expression, Expr::IsTrue(_) | Expr::IsNotTrue(_))));
                self.test(
                    Function::IsDistinct,
                    [&**inner, &truth],
                    matches!(expression, Expr::IsTrue(_) | Expr::IsFalse(_)),
                )
            }
            Expr::In { expr, target: ast::InTarget::List(list), negated, .. } => {
                self.test(Function::In, [&**expr].into_iter().chain(list), *negated)
            }
            Expr::Between { expr, negated, low, high } => self.test(Function::Between, [&**expr, low, high], *negated),
            Expr::Like { negated, any: false, expr, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr, pattern, escape_char } => {
                let like = Function::Like { ignore_case: matches!(expression, Expr::ILike { .. }) };
                self.test(like, [&**expr, pattern].into_iter().chain(escape_char.as_deref()), *negated)
            }
            Expr::Substring { expr, substring_from: Some(from), substring_for, .. } => {
                self.apply(Function::Substring, [&**expr, from].into_iter().chain(substring_for.as_deref()), Kind::Text)
            }
            Expr::Trim { trim_where, trim_what, expr, trim_characters } => {
                let trim = Function::Trim {
                    start: *trim_where != Some(TrimWhereField::Trailing),
                    end: *trim_where != Some(TrimWhereField::Leading),
                };
                self.apply(
                    trim,
                    [&**expr].into_iter().chain(trim_what.as_deref().or(trim_characters.iter().flatten().next())),
                    Kind::Text,
                )
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                let mut condition = |when: &Expr| match operand {
                    Some(operand) => self.binary(operand, &Binary::Eq, when).map(|typed| typed.0),
                    None => self.node(when).map(|typed| typed.0),
                };
                let tests = conditions.iter().map(|branch| condition(&branch.condition)).collect::<Result<_>>()?;
                self.case(tests, conditions.iter().map(|branch| &branch.result).chain(else_result.as_deref()))
            }
            Expr::Function(function) => self.function(function, None),
            Expr::CompoundFieldAccess { root, access_chain } => match (&**root, &access_chain[..]) {
                (Expr::Function(function), [ast::AccessExpr::Dot(Expr::Identifier(column))]) => {
                    self.function(function, Some(&column.value))
                }
                _ => Err(usage!("{expression} is not supported")),
            },
            other => Err(usage!("{other} is not supported")),
        }
    }

    /// `results` has one for each test, and may have one more.
    fn case<'e>(&mut self, tests: Vec<Node>, results: impl IntoIterator<Item = &'e Expr>) -> Result<Typed> {
        let (results, fields) = self.nodes(results)?;
        let mut results = results.into_iter();
        let branches = tests.into_iter().zip(&mut results).collect();
        Ok((Node::Case(branches, results.next().unwrap_or(Node::Constant(Value::Null)).into()), unify(fields)))
    }

    fn binary(&mut self, left: &Expr, operator: &Binary, right: &Expr) -> Result<Typed> {
        let (operands, fields) = self.nodes([left, right])?;
        let kinds: Vec<_> = fields.iter().map(|field| field.as_ref().map_or(Kind::Int, Field::kind)).collect();
        let compare = |operator| (Function::Compare(operator), Kind::Bool);
        let calculate = |operation| {
            let kind = match kinds[..] {
                [a, b] if a.is_time() => {
                    if b.is_time() {
                        Kind::Int
                    } else {
                        a
                    }
                }
                [a, b] if a.is_float() || b.is_float() => Kind::Float,
                [Kind::Int, Kind::Int] if operation != Arithmetic::Divide => Kind::Int,
                _ => Kind::Decimal,
            };
            (Function::Calculate(operation), kind)
        };
        let (function, kind) = match operator {
            Binary::Eq => compare(Operator::Equal),
            Binary::NotEq => compare(Operator::NotEqual),
            Binary::Lt => compare(Operator::Less),
            Binary::LtEq => compare(Operator::LessOrEqual),
            Binary::Gt => compare(Operator::Greater),
            Binary::GtEq => compare(Operator::GreaterOrEqual),
            Binary::Plus => calculate(Arithmetic::Add),
            Binary::Minus => calculate(Arithmetic::Subtract),
            Binary::Multiply => calculate(Arithmetic::Multiply),
            Binary::Divide => calculate(Arithmetic::Divide),
            Binary::Modulo => calculate(Arithmetic::Remainder),
            Binary::StringConcat => (Function::Concatenate, Kind::Text),
            other => return Err(usage!("the operator {other} is not supported")),
        };
        let is_untyped = |(node, field): (&Node, &Option<Field>)| {
            reads_a_column(node)
                && field.as_ref().is_some_and(|field| field.declared.is_none() && field.kind() == Kind::Text)
        };
        if matches!(function, Function::Compare(operator) if operator.is_range())
            && operands.iter().zip(&fields).all(is_untyped)
        {
            return Err(usage!(
                "{left} {operator} {right} compares text with text, where 10 < 9; give either column a --type, or CAST it"
            ));
        }
        Ok((Node::Apply(function, operands), field_of(kind)))
    }

    fn function(&mut self, function: &ast::Function, column: Option<&str>) -> Result<Typed> {
        let list = if let ast::FunctionArguments::List(list) = &function.args { &list.args[..] } else { &[] };
        let plain = |argument| {
            if let &ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(ref expression)) = argument {
                Some(expression)
            } else {
                None
            }
        };
        let arguments: Vec<_> =
            list.iter().map(plain).collect::<Option<_>>().ok_or_else(|| usage!("{function} is not supported"))?;
        let parts: Vec<_> = function.name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())).collect();
        match (&parts[0].to_uppercase()[..], &parts[1..], arguments.len(), column) {
            _ if let Some(name) = parts[0].strip_prefix(CALL_MARK) => self.call(name, arguments, column),
            ("IIF" | "IF", [], 2 | 3, None) => {
                self.node(arguments[0]).and_then(|test| self.case(vec![test.0], arguments[1..].iter().copied()))
            }
            ("COALESCE" | "IFNULL", [], 1.., None) => {
                self.nodes(arguments).map(|(nodes, fields)| (Node::Coalesce(nodes), unify(fields)))
            }
            ("UPPER", [], 1, None) => self.apply(Function::Upper, arguments, Kind::Text),
            ("LOWER", [], 1, None) => self.apply(Function::Lower, arguments, Kind::Text),
            ("LENGTH", [], 1, None) => self.apply(Function::Length, arguments, Kind::Int),
            ("SUBSTR" | "SUBSTRING", [], 2 | 3, None) => self.apply(Function::Substring, arguments, Kind::Text),
            (side @ ("LTRIM" | "RTRIM"), [], 1 | 2, None) => {
                self.apply(Function::Trim { start: side == "LTRIM", end: side == "RTRIM" }, arguments, Kind::Text)
            }
            (_, _, count, _) => Err(usage!("there is no function {} of {count} arguments", function.name)),
        }
    }

    fn call(&mut self, name: &str, arguments: Vec<&Expr>, column: Option<&str>) -> Result<Typed> {
        let (arguments, fields) = self.nodes(arguments)?;
        let fields = arguments.iter().zip(fields).map(|(node, field)| self.written(node, field)).collect();
        let bind = self
            .scope
            .lookups
            .as_mut()
            .ok_or_else(|| usage!(":LKP.{name} can be called only from a job's columns and from when"))?;
        let (lookup, returned) = bind(name, fields)?;
        let column = match column {
            Some(column) => Names::new(&returned, format!("the lookup {name:?}")).find(column)?,
            None if returned.len() == 1 => 0,
            None => {
                return Err(usage!(
                    "the lookup {name:?} returns {} columns; call it as :LKP.{name}(...).COLUMN",
                    returned.len()
                ));
            }
        };
        Ok((
            Node::Call { lookup, column, field: returned[column].clone().into(), arguments },
            evaluated(&returned[column]),
        ))
    }
}
