//! Refuses statements whose syntax tree would be too deep, before one is built.
//!
//! The parser limits nested brackets, but `a OR b OR c ...` deepens the tree with none, and
//! DataFusion copies and drops trees by recursion.

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

/// The most operators in one chain, comparisons aside, and the most UNIONs in one statement.
const MAX_CHAIN: usize = 4096;

pub(super) fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    // For the current pair of brackets: the depth of the expression being read, and of those before it.
    let (mut depth, mut deepest) = (0, 0);
    let mut outer = Vec::new();
    let mut set_operations = 0;
    for token in tokens {
        let keyword = if let Token::Word(word) = &token.token { word.keyword } else { Keyword::NoKeyword };
        match (&token.token, keyword) {
            (Token::LParen | Token::LBracket, _) => {
                outer.push((std::mem::take(&mut depth), std::mem::take(&mut deepest)))
            }
            (Token::RParen | Token::RBracket, _) => {
                let inner = depth.max(deepest);
                (depth, deepest) = outer.pop().unwrap_or_default();
                depth = depth.max(inner) + usize::from(token.token == Token::RBracket);
            }
            (Token::Comma, _) | (_, Keyword::WHEN) => deepest = deepest.max(std::mem::take(&mut depth)),
            (_, Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT) => set_operations += 1,
            (_, Keyword::AND | Keyword::OR | Keyword::IS | Keyword::JOIN) => depth += 1,
            (Token::Plus | Token::Minus | Token::Mul | Token::Div | Token::Mod | Token::StringConcat, _) => depth += 1,
            (Token::DoubleColon | Token::Ampersand | Token::Pipe | Token::Caret, _) => depth += 1,
            _ => {}
        }
        if depth.max(set_operations) > MAX_CHAIN {
            return plan_err!(
                "more than {MAX_CHAIN} operators are chained; use IN (...), or join with a table of the values"
            );
        }
    }
    Ok(())
}
