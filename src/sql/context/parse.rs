//! Parses one statement, including the syntax that DataFusion's parser lacks.

use std::time::Duration;

use datafusion::common::{Result, not_impl_err, plan_datafusion_err, plan_err};
use datafusion::config::SqlParserOptions;
use datafusion::sql::parser::{DFParser, DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, ObjectName, TableFactor, Value, ValueWithSpan,
};
use datafusion::sql::sqlparser::dialect::{GenericDialect, dialect_from_str};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::limits::check_depth;
use super::upkeep::Upkeep;
use crate::DEFAULT_RETENTION;

/// `docs VERSION AS OF 3` reaches the parser as `docs('VERSION AS OF 3')`, which every dialect reads.
const VERSION_MARK: &str = "VERSION AS OF";

pub(super) enum Parsed {
    Upkeep(ObjectName, Upkeep),
    /// Anything that DataFusion plans.
    Other(Box<Statement>),
}

pub(super) fn parse(sql: &str, options: &SqlParserOptions) -> Result<Parsed> {
    let dialect = dialect_from_str(options.dialect)
        .ok_or_else(|| plan_datafusion_err!("unsupported SQL dialect: {}", options.dialect))?;
    let mut tokens = Tokenizer::new(dialect.as_ref(), sql).tokenize_with_location().map_err(ParserError::from)?;
    check_depth(&tokens)?;
    mark_versions(&mut tokens);
    let mut parser = DFParserBuilder::new(tokens)
        .with_dialect(dialect.as_ref())
        .with_recursion_limit(options.recursion_limit.get())
        .build()?;
    if let Some(parsed) = optimize_or_vacuum(&mut parser.parser)? {
        return Ok(parsed);
    }
    let mut statements = parser.parse_statements()?;
    let Some(statement) = statements.pop_front() else { return plan_err!("there is no SQL statement to run") };
    if !statements.is_empty() {
        return not_impl_err!("give one SQL statement at a time");
    }
    let Statement::Statement(statement) = statement else { return Ok(Parsed::Other(Box::new(statement))) };
    Ok(match *statement {
        ast::Statement::AlterTable(alter) => Parsed::Upkeep(alter.name.clone(), Upkeep::Alter(Box::new(alter))),
        ast::Statement::CreateIndex(index) => Parsed::Upkeep(index.table_name.clone(), Upkeep::Index(Box::new(index))),
        other => Parsed::Other(Box::new(Statement::Statement(Box::new(other)))),
    })
}

/// Parses what may follow WHERE, and nothing after it.
pub(in crate::sql) fn parse_condition(sql: &str) -> Result<ast::ExprWithAlias> {
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location().map_err(ParserError::from)?;
    check_depth(&tokens)?;
    let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(tokens);
    let expr = parser.parse_expr()?;
    if parser.peek_token_ref().token != Token::EOF {
        return Ok(parser.expected("the end of the condition", parser.peek_token())?);
    }
    Ok(ast::ExprWithAlias { expr, alias: None })
}

/// `OPTIMIZE [TABLE] name` and `VACUUM [TABLE] name [RETAIN n unit]`.
fn optimize_or_vacuum(parser: &mut Parser<'_>) -> Result<Option<Parsed>> {
    let Some(verb) = parser.parse_one_of_keywords(&[Keyword::OPTIMIZE, Keyword::VACUUM]) else { return Ok(None) };
    let _optional = parser.parse_keyword(Keyword::TABLE);
    let name = parser.parse_object_name(false)?;
    let upkeep = if verb == Keyword::OPTIMIZE { Upkeep::Optimize } else { Upkeep::Vacuum(retention(parser)?) };
    while parser.consume_token(&Token::SemiColon) {}
    if parser.peek_token_ref().token != Token::EOF {
        return Ok(parser.expected("end of statement", parser.peek_token())?);
    }
    Ok(Some(Parsed::Upkeep(name, upkeep)))
}

fn retention(parser: &mut Parser<'_>) -> Result<Duration> {
    if !is_word(parser.peek_token_ref(), "retain") {
        return Ok(DEFAULT_RETENTION);
    }
    parser.advance_token();
    let (number, unit) = (parser.next_token(), parser.next_token());
    let seconds = [("second", 1.0), ("minute", 60.0), ("hour", 3600.0), ("day", 86_400.0)]
        .into_iter()
        .find(|(name, _)| is_word(&unit, name) || is_word(&unit, &format!("{name}s")));
    if let (Token::Number(number, _), Some((_, seconds))) = (&number.token, seconds)
        && let Ok(number) = number.parse::<f64>()
        && let Ok(duration) = Duration::try_from_secs_f64(number * seconds)
    {
        return Ok(duration);
    }
    plan_err!("RETAIN takes a number, 0 or more, of SECONDS, MINUTES, HOURS or DAYS, as in RETAIN 24 HOURS")
}

fn is_word(token: &TokenWithSpan, text: &str) -> bool {
    matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(text))
}

/// Rewrites each `[FOR] VERSION AS OF n` in place.
fn mark_versions(tokens: &mut [TokenWithSpan]) {
    if !tokens.iter().any(|token| is_word(token, "version")) {
        return;
    }
    let mut words: Vec<_> = tokens.iter_mut().filter(|token| !matches!(token.token, Token::Whitespace(_))).collect();
    for at in 1..words.len() {
        if let [before, version, as_, of, number, ..] = &mut words[at - 1..]
            && is_word(version, "version")
            && is_word(as_, "as")
            && is_word(of, "of")
            && matches!(number.token, Token::Number(..))
        {
            as_.token = Token::SingleQuotedString(format!("{VERSION_MARK} {}", number.token));
            version.token = Token::LParen;
            of.token = Token::RParen;
            number.token = blank();
            if is_word(before, "for") {
                before.token = blank();
            }
        }
    }
}

fn blank() -> Token {
    Token::Whitespace(datafusion::sql::sqlparser::tokenizer::Whitespace::Space)
}

/// The first argument of a FROM item that is a call, if it is a plain string.
pub(super) fn first_string_argument(relation: &TableFactor) -> Option<&str> {
    let TableFactor::Table { args: Some(arguments), .. } = relation else { return None };
    match arguments.args.first()? {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(ValueWithSpan {
            value: Value::SingleQuotedString(text),
            ..
        }))) => Some(text),
        _ => None,
    }
}

/// The version that a FROM item asks for.
pub(super) fn version_of(relation: &TableFactor) -> Result<Option<u64>> {
    let number = first_string_argument(relation).and_then(|text| text.strip_prefix(VERSION_MARK)).map(str::trim);
    let parsed = |text: &str| text.parse().map_err(|_| plan_datafusion_err!("{text} is not a version number"));
    number.map(parsed).transpose()
}

/// Parses fixed text of our own, for its caller to fill in.
pub(super) fn skeleton(sql: &'static str) -> Result<ast::Statement> {
    match DFParser::parse_sql_with_dialect(sql, &GenericDialect)?.pop_front() {
        Some(Statement::Statement(statement)) => Ok(*statement),
        _ => datafusion::common::internal_err!("{sql} is not a statement"),
    }
}
