//! From the parser's tree to one over a batch's columns.

mod time;

use std::time::SystemTime;

use arrow_array::timezone::Tz;
use arrow_schema::DataType;
use sqlparser::ast::{self, BinaryOperator as Binary, Expr, TrimWhereField, UnaryOperator};

use crate::convert::Reading;
use crate::error::{Result, usage};
use crate::expr::arithmetic::{Arithmetic, widened};
use crate::expr::parse::{CALL_MARK, MOST_DEPTH, parse, too_deep};
use crate::expr::typing::{cast_type, evaluated, field_of, field_of_declared, unified};
use crate::expr::{Branch, Call, Expression, Function, Input, Node};
use crate::types::{Declared, Field, FieldNames, Kind};
use crate::value::{Decimal, Operator, Spelling, Value};

/// Given an unconnected lookup's name and its arguments' fields, gives the number to call it by and what it returns.
pub type Callable<'a> = &'a mut dyn FnMut(&str, Vec<Field>) -> Result<(usize, Vec<Field>)>;

/// What an expression may name.
pub struct Scope<'a> {
    pub fields: &'a [Field],
    pub names: &'a FieldNames,
    pub timezone: Option<Tz>,
    /// What `CURRENT_TIMESTAMP` is.
    pub now: SystemTime,
    pub lookups: Option<Callable<'a>>,
}

impl Scope<'_> {
    /// `what` names the expression in messages.
    pub fn compile(self, text: &str, what: &str) -> Result<Expression> {
        let mut compiler = Compiler { scope: self, inputs: Vec::new(), times_read: Vec::new(), depth: 0 };
        let root =
            parse(text).and_then(|parsed| compiler.node(&parsed)).map_err(|error| error.at(format!("in {what}")))?;
        let field = compiler.written_field(&root);
        let Compiler { scope, inputs, times_read, .. } = compiler;
        Ok(Expression { root: root.node, inputs, timezone: scope.timezone, field, times_read })
    }
}

/// A node, and its values as a column.
struct Typed {
    node: Node,
    /// `None` for a bare NULL, which suits any.
    field: Option<Field>,
    /// Whether it is a length of time, in seconds.
    is_duration: bool,
}

impl Typed {
    fn with_field(node: Node, field: Option<Field>) -> Self {
        Self { node, field, is_duration: false }
    }

    fn new(node: Node, kind: Kind) -> Self {
        Self::with_field(node, Some(field_of(kind)))
    }

    fn constant(value: Value<'static>) -> Self {
        let kind = value.kind();
        Self::new(Node::Constant(value), kind)
    }

    fn applying(function: Function, operands: Vec<Self>, kind: Kind) -> Self {
        Self::new(Node::Apply(function, operands.into_iter().map(|operand| operand.node).collect()), kind)
    }

    fn test(function: Function, operands: Vec<Self>, is_negated: bool) -> Self {
        let test = Self::applying(function, operands, Kind::Bool);
        if is_negated { Self::applying(Function::Not, vec![test], Kind::Bool) } else { test }
    }

    fn kind(&self) -> Option<Kind> {
        self.field.as_ref().map(Field::kind)
    }

    /// Whether it is a column's text, perhaps changed in some way, of which nobody has said what it holds.
    fn is_untyped_text(&self) -> bool {
        let is_untyped = |field: &Field| field.declared.is_none() && field.kind() == Kind::Text;
        reads_a_column(&self.node) && self.field.as_ref().is_some_and(is_untyped)
    }
}

fn reads_a_column(node: &Node) -> bool {
    match node {
        Node::Input(_) | Node::Call { .. } => true,
        Node::Apply(Function::Cast(_), _) | Node::Constant(_) | Node::Junction { .. } => false,
        Node::Apply(_, operands) | Node::Coalesce(operands) => operands.iter().any(reads_a_column),
        Node::Case { branches, otherwise } => {
            branches.iter().any(|branch| reads_a_column(&branch.result)) || reads_a_column(otherwise)
        }
    }
}

fn literal(value: &ast::Value) -> Result<Typed> {
    let unsupported = || usage!("{value} is not supported");
    Ok(Typed::constant(match value {
        ast::Value::Null => return Ok(Typed::with_field(Node::Constant(Value::Null), None)),
        ast::Value::Boolean(value) => Value::Bool(*value),
        ast::Value::SingleQuotedString(text) => Value::text(text.clone()),
        ast::Value::Number(digits, _) => match digits.parse() {
            Ok(number) => Value::Int(number),
            Err(_) => Value::Decimal(Decimal::parse(digits).ok_or_else(unsupported)?),
        },
        _ => return Err(unsupported()),
    }))
}

fn cast(operand: Typed, data_type: &ast::DataType) -> Result<Typed> {
    let to = cast_type(data_type)?;
    let field = Some(field_of_declared(&to));
    Ok(Typed::with_field(Node::Apply(Function::Cast(to), vec![operand.node]), field))
}

/// A quoted number, or a quoted date or timestamp in ISO 8601, as that value.
fn value_in_quotes(node: &Node) -> Option<Value<'static>> {
    let Node::Constant(Value::Text(text, _)) = node else { return None };
    let number = Decimal::parse(text).map(Value::Decimal);
    number.or_else(|| Spelling::default().parse(text, Kind::Timestamp).ok())
}

fn kind_of_result(operation: Arithmetic, operands: &[Typed]) -> Kind {
    let [a, b] = [&operands[0], &operands[1]].map(|operand| operand.kind().unwrap_or(Kind::Int));
    match (a, b) {
        _ if a.is_dated() && b.is_dated() => Kind::Int,
        _ if a.is_dated() => a,
        _ if a.is_float() || b.is_float() => Kind::Float,
        (Kind::Int, Kind::Int) if operation != Arithmetic::Divide => Kind::Int,
        _ => Kind::Decimal,
    }
}

struct Compiler<'a> {
    scope: Scope<'a>,
    inputs: Vec<Input>,
    times_read: Vec<String>,
    depth: usize,
}

impl Compiler<'_> {
    /// A bare column is passed on as it is.
    fn written_field(&self, typed: &Typed) -> Field {
        match typed.node {
            Node::Input(input) => self.inputs[input].reading.field.clone(),
            _ => typed.field.clone().unwrap_or_else(|| Field::text("")),
        }
    }

    fn node(&mut self, expression: &Expr) -> Result<Typed> {
        if self.depth > MOST_DEPTH {
            return Err(too_deep());
        }
        self.depth += 1;
        let typed = self.translate(expression)?;
        self.depth -= 1;
        Ok(typed)
    }

    fn nodes<'e>(&mut self, expressions: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Typed>> {
        expressions.into_iter().map(|expression| self.node(expression)).collect()
    }

    fn input(&mut self, column: usize, kind: Kind) -> Node {
        let known = self.inputs.iter().position(|input| input.column == column && input.reading.kind == kind);
        Node::Input(known.unwrap_or_else(|| {
            self.inputs.push(Input { column, reading: Reading::new(&self.scope.fields[column], kind) });
            self.inputs.len() - 1
        }))
    }

    fn column(&mut self, name: &str) -> Result<Typed> {
        let column = self.scope.names.find(name)?;
        let field = &self.scope.fields[column];
        Ok(Typed::with_field(self.input(column, field.kind()), Some(evaluated(field))))
    }

    /// A column with dots in its name, or else a member of a struct or of a JSON document.
    fn path(&mut self, parts: &[&str]) -> Result<Typed> {
        let names = self.scope.names;
        let len = (1..=parts.len()).rev().find(|&len| names.has(&parts[..len].join("."))).unwrap_or(parts.len());
        let (name, path) = (parts[..len].join("."), &parts[len..]);
        if path.is_empty() {
            return self.column(&name);
        }
        let column = names.find(&name)?;
        let mut field = self.scope.fields[column].clone();
        for member in path {
            field = match field.value_type() {
                DataType::Struct(members) if field.metadata.is_empty() || members.find(member).is_some() => {
                    let missing = || usage!("the struct {name:?} has no member {member:?}");
                    Field::native(members.find(member).ok_or_else(missing)?.1)
                }
                _ if field.kind() == Kind::Text => Field::text(""),
                _ => return Err(usage!("{} is no struct and no JSON, so it has no member {member:?}", field.name)),
            };
        }
        let member = Function::Member(path.iter().map(ToString::to_string).collect());
        let text = Node::Apply(member, vec![self.input(column, Kind::Text)]);
        Ok(match field.kind() {
            Kind::Text | Kind::Binary => Typed::new(text, Kind::Text),
            Kind::Float32 => {
                Typed::new(Node::Apply(Function::Cast(Declared::new(Kind::Float)), vec![text]), Kind::Float)
            }
            kind => Typed::new(Node::Apply(Function::Cast(Declared::new(kind)), vec![text]), kind),
        })
    }

    /// Has a bare text column read as the kind that it will meet, so that a bad value gets that column's hints.
    fn read_as(&mut self, operand: &mut Typed, kind: Kind) {
        if let Node::Input(input) = operand.node
            && operand.kind() == Some(Kind::Text)
            && !kind.is_float()
        {
            operand.node = self.input(self.inputs[input].column, widened(kind));
        }
    }

    /// Settles what the first operand and each of the others are read as. `text` is for a message.
    fn prepare_comparison(&mut self, operands: &mut [Typed], wants_order: bool, text: &Expr) -> Result<()> {
        let (first, others) = operands.split_first_mut().expect("a comparison has operands");
        for other in others.iter_mut().filter(|_| wants_order) {
            if first.is_untyped_text() && other.is_untyped_text() {
                return Err(usage!(
                    "{text} compares text with text, where 10 < 9; give either column a --type, or CAST it"
                ));
            }
            if let Some(value) = value_in_quotes(&other.node).filter(|_| first.is_untyped_text()) {
                *other = Typed::constant(value);
            } else if let Some(value) = value_in_quotes(&first.node).filter(|_| other.is_untyped_text()) {
                *first = Typed::constant(value);
            }
        }
        let mut kinds = others.iter().filter_map(Typed::kind).map(widened);
        let common = kinds.next().filter(|&kind| kinds.all(|other| other == kind));
        if let Some(kind) = first.kind() {
            for other in others {
                self.read_as(other, kind);
            }
        }
        if let Some(kind) = common {
            self.read_as(first, kind);
        }
        Ok(())
    }

    fn comparison<'e>(
        &mut self,
        function: Function,
        operands: impl IntoIterator<Item = &'e Expr>,
        is_negated: bool,
        text: &Expr,
    ) -> Result<Typed> {
        let wants_order = match function {
            Function::Compare(operator) => operator.is_range(),
            _ => matches!(function, Function::Between),
        };
        let mut operands = self.nodes(operands)?;
        if operands.iter().any(|own| own.is_duration)
            && operands.iter().any(|own| !own.is_duration && own.field.is_some())
        {
            return Err(usage!(
                "{text} compares a length of time with something else; write both as intervals, or both as numbers, \
                 as EXTRACT(EPOCH FROM ...) gives seconds and the difference of two dates gives days"
            ));
        }
        self.prepare_comparison(&mut operands, wants_order, text)?;
        Ok(Typed::test(function, operands, is_negated))
    }

    fn translate(&mut self, expression: &Expr) -> Result<Typed> {
        match expression {
            Expr::Identifier(name) => self.column(&name.value),
            Expr::CompoundIdentifier(parts) => self.path(&Vec::from_iter(parts.iter().map(|part| part.value.as_str()))),
            Expr::Interval(interval) => self.interval(interval),
            Expr::Extract { field, expr, .. } => self.extract(field.to_string().trim_matches('\''), expr),
            Expr::Value(value) => literal(&value.value),
            Expr::TypedString(typed) => cast(literal(&typed.value.value)?, &typed.data_type),
            Expr::Cast { kind: ast::CastKind::Cast | ast::CastKind::DoubleColon, expr, data_type, .. } => {
                let mut operand = self.node(expr)?;
                self.read_as(&mut operand, cast_type(data_type)?.kind);
                cast(operand, data_type)
            }
            Expr::Nested(inner) | Expr::UnaryOp { op: UnaryOperator::Plus, expr: inner } => self.node(inner),
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => {
                Ok(Typed::test(Function::Not, self.nodes([&**expr])?, false))
            }
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
                let operands = vec![Typed::constant(Value::Int(0)), self.node(expr)?];
                Ok(self.arithmetic(Arithmetic::Subtract, operands))
            }
            Expr::BinaryOp { op: op @ (Binary::And | Binary::Or), .. } => self.junction(op, expression),
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right, expression),
            Expr::IsNull(inner) | Expr::IsNotNull(inner) => {
                Ok(Typed::test(Function::IsNull, self.nodes([&**inner])?, matches!(expression, Expr::IsNotNull(_))))
            }
            Expr::IsDistinctFrom(a, b) | Expr::IsNotDistinctFrom(a, b) => {
                let is_negated = matches!(expression, Expr::IsNotDistinctFrom(..));
                self.comparison(Function::IsDistinct, [&**a, b], is_negated, expression)
            }
            Expr::IsTrue(inner) | Expr::IsFalse(inner) | Expr::IsNotTrue(inner) | Expr::IsNotFalse(inner) => {
                let truth = Value::Bool(matches!(expression, Expr::IsTrue(_) | Expr::IsNotTrue(_)));
                let is_negated = matches!(expression, Expr::IsTrue(_) | Expr::IsFalse(_));
                Ok(Typed::test(Function::IsDistinct, vec![self.node(inner)?, Typed::constant(truth)], is_negated))
            }
            Expr::In { expr, target: ast::InTarget::List(list), negated, .. } => {
                self.comparison(Function::In, [&**expr].into_iter().chain(list), *negated, expression)
            }
            Expr::Between { expr, negated, low, high } => {
                self.comparison(Function::Between, [&**expr, low, high], *negated, expression)
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr, pattern, escape_char } => {
                let like = Function::Like { ignore_case: matches!(expression, Expr::ILike { .. }) };
                Ok(Typed::test(
                    like,
                    self.nodes([&**expr, pattern].into_iter().chain(escape_char.as_deref()))?,
                    *negated,
                ))
            }
            Expr::Substring { expr, substring_from: Some(from), substring_for, .. } => {
                let operands = self.nodes([&**expr, from].into_iter().chain(substring_for.as_deref()))?;
                Ok(Typed::applying(Function::Substring, operands, Kind::Text))
            }
            Expr::Trim { trim_where, trim_what, expr, trim_characters } => {
                let start = *trim_where != Some(TrimWhereField::Trailing);
                let end = *trim_where != Some(TrimWhereField::Leading);
                let set = trim_what.as_deref().or(trim_characters.iter().flatten().next());
                let operands = self.nodes([&**expr].into_iter().chain(set))?;
                Ok(Typed::applying(Function::Trim { start, end }, operands, Kind::Text))
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                let mut condition = |when: &Expr| match operand {
                    Some(operand) => self.binary(operand, &Binary::Eq, when, when),
                    None => self.node(when),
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

    /// A long chain of AND or of OR becomes one wide node, and not a deep one.
    fn junction(&mut self, operator: &Binary, chain: &Expr) -> Result<Typed> {
        let mut operands = Vec::new();
        let mut rest = chain;
        while let Expr::BinaryOp { left, op, right } = rest
            && op == operator
        {
            operands.push(&**right);
            rest = left;
        }
        operands.push(rest);
        let operands = self.nodes(operands.into_iter().rev())?.into_iter().map(|operand| operand.node).collect();
        Ok(Typed::new(Node::Junction { settled_by: *operator == Binary::Or, operands }, Kind::Bool))
    }

    /// `results` has one for each test, and may have one more.
    fn case<'e>(&mut self, tests: Vec<Typed>, results: impl IntoIterator<Item = &'e Expr>) -> Result<Typed> {
        let results = self.nodes(results)?;
        let field = unified(results.iter().map(|result| result.field.clone()));
        let is_duration = results.iter().any(|result| result.is_duration);
        let mut results = results.into_iter().map(|result| result.node);
        let branches =
            tests.into_iter().zip(&mut results).map(|(test, result)| Branch { condition: test.node, result });
        let branches = branches.collect();
        let otherwise = results.next().unwrap_or(Node::Constant(Value::Null)).into();
        Ok(Typed { node: Node::Case { branches, otherwise }, field, is_duration })
    }

    fn arithmetic(&mut self, operation: Arithmetic, mut operands: Vec<Typed>) -> Typed {
        // A number of days is an integer, which a decimal is not.
        if !operands[0].kind().is_some_and(Kind::is_dated) {
            for operand in &mut operands {
                self.read_as(operand, Kind::Decimal);
            }
        }
        let kind = kind_of_result(operation, &operands);
        let is_ratio = operation == Arithmetic::Divide && operands[1].is_duration;
        let is_duration = operands.iter().any(|operand| operand.is_duration) && !is_ratio;
        Typed { is_duration, ..Typed::applying(Function::Calculate(operation), operands, kind) }
    }

    fn binary(&mut self, left: &Expr, operator: &Binary, right: &Expr, text: &Expr) -> Result<Typed> {
        let operation = match operator {
            Binary::Plus => return self.sum(left, Arithmetic::Add, right),
            Binary::Minus => return self.sum(left, Arithmetic::Subtract, right),
            Binary::Multiply => Arithmetic::Multiply,
            Binary::Divide => Arithmetic::Divide,
            Binary::Modulo => Arithmetic::Remainder,
            Binary::StringConcat => {
                return Ok(Typed::applying(Function::Concatenate, self.nodes([left, right])?, Kind::Text));
            }
            other => {
                let operator = Operator::from_symbol(&other.to_string());
                let operator = operator.ok_or_else(|| usage!("the operator {other} is not supported"))?;
                return self.comparison(Function::Compare(operator), [left, right], false, text);
            }
        };
        let operands = self.nodes([left, right])?;
        Ok(self.arithmetic(operation, operands))
    }

    fn function(&mut self, function: &ast::Function, column: Option<&str>) -> Result<Typed> {
        let mut arguments = Vec::new();
        if let ast::FunctionArguments::List(list) = &function.args {
            for argument in &list.args {
                let ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(expression)) = argument else {
                    return Err(usage!("{function} is not supported"));
                };
                arguments.push(expression);
            }
        }
        let parts: Vec<_> = function.name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())).collect();
        let name = parts.join(".");
        if let Some(lookup) = name.strip_prefix(CALL_MARK) {
            return self.call(lookup, arguments, column);
        }
        let (own, kind) = match (&name.to_uppercase()[..], arguments.len()) {
            _ if column.is_some() => return Err(usage!("{function} has no columns")),
            ("IIF" | "IF", 2 | 3) => {
                let test = self.node(arguments[0])?;
                return self.case(vec![test], arguments[1..].iter().copied());
            }
            ("COALESCE" | "IFNULL", 1..) => {
                let choices = self.nodes(arguments)?;
                let field = unified(choices.iter().map(|choice| choice.field.clone()));
                let is_duration = choices.iter().any(|choice| choice.is_duration);
                let node = Node::Coalesce(choices.into_iter().map(|choice| choice.node).collect());
                return Ok(Typed { node, field, is_duration });
            }
            ("NULLIF", 2) => {
                let is_equal = self.binary(arguments[0], &Binary::Eq, arguments[1], arguments[0])?;
                let value = self.node(arguments[0])?;
                return Ok(Typed { node: Node::Apply(Function::NullIf, vec![value.node, is_equal.node]), ..value });
            }
            ("ROUND", 1 | 2) => return self.of_number(Function::Round, arguments),
            ("ABS", 1) => return self.of_number(Function::Absolute, arguments),
            ("DATE_TRUNC", 2) => return self.truncate(arguments[0], arguments[1]),
            ("CURRENT_DATE", 0) => return Ok(self.current(Kind::Date)),
            ("CURRENT_TIMESTAMP", 0) => return Ok(self.current(Kind::Timestamp)),
            ("REPLACE", 3) => (Function::Replace, Kind::Text),
            ("LPAD", 2 | 3) => (Function::Pad { at_start: true }, Kind::Text),
            ("RPAD", 2 | 3) => (Function::Pad { at_start: false }, Kind::Text),
            ("SPLIT_PART", 3) => (Function::SplitPart, Kind::Text),
            ("MD5", 1) => (Function::Md5, Kind::Text),
            ("UPPER", 1) => (Function::Upper, Kind::Text),
            ("LOWER", 1) => (Function::Lower, Kind::Text),
            ("LENGTH", 1) => (Function::Length, Kind::Int),
            ("SUBSTR" | "SUBSTRING", 2 | 3) => (Function::Substring, Kind::Text),
            ("LTRIM", 1 | 2) => (Function::Trim { start: true, end: false }, Kind::Text),
            ("RTRIM", 1 | 2) => (Function::Trim { start: false, end: true }, Kind::Text),
            (_, count) => return Err(usage!("there is no function {name} of {count} arguments")),
        };
        Ok(Typed::applying(own, self.nodes(arguments)?, kind))
    }

    /// A function that gives the sort of number that its first operand is.
    fn of_number(&mut self, function: Function, arguments: Vec<&Expr>) -> Result<Typed> {
        let mut operands = self.nodes(arguments)?;
        self.read_as(&mut operands[0], Kind::Decimal);
        let kind = operands[0].kind().filter(|kind| kind.is_number()).unwrap_or(Kind::Decimal);
        Ok(Typed { is_duration: operands[0].is_duration, ..Typed::applying(function, operands, kind) })
    }

    fn call(&mut self, name: &str, arguments: Vec<&Expr>, column: Option<&str>) -> Result<Typed> {
        let arguments = self.nodes(arguments)?;
        let fields = arguments.iter().map(|argument| self.written_field(argument)).collect();
        let Some(bind) = self.scope.lookups.as_mut() else {
            return Err(usage!(":LKP.{name} can be called only from a job's columns and from when"));
        };
        let (lookup, returned) = bind(name, fields)?;
        let column = match (column, returned.len()) {
            (Some(column), _) => FieldNames::new(&returned, format!("the lookup {name:?}")).find(column)?,
            (None, 1) => 0,
            (None, count) => {
                return Err(usage!("the lookup {name:?} returns {count} columns; call it as :LKP.{name}(...).COLUMN"));
            }
        };
        let node = Node::Call {
            call: Call { lookup, column },
            reading: Reading::of(&returned[column]).into(),
            arguments: arguments.into_iter().map(|argument| argument.node).collect(),
        };
        Ok(Typed::with_field(node, Some(evaluated(&returned[column]))))
    }
}
