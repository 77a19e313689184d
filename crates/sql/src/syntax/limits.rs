//! Bounds that are checked before parsing. The parser builds chains such as `a + b + c` in a loop,
//! past its own recursion limit, and merely dropping a deep enough tree overflows the stack.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use grebe_base::{Error, Result};

const MAX_TEXT_BYTES: usize = 4 << 20;
const MAX_NESTING: usize = 40;
/// Words and operators on one path through the statement. The items of a list are apart.
const MAX_CHAIN: usize = 8_000;
const MAX_SET_OPERATIONS: usize = 250;
const MAX_REREADINGS: usize = 256;

pub(super) fn check_text(sql: &str) -> Result<()> {
    if sql.len() > MAX_TEXT_BYTES {
        return Err(Error::invalid(format!(
            "the statement has {} bytes, and the limit is {MAX_TEXT_BYTES}; send rows by bulk ingest",
            sql.len()
        )));
    }
    Ok(())
}

/// What stands between a pair of brackets.
#[derive(Default)]
struct Level {
    /// Opened by the `<` of a type, or by what looks like it: in `t.map < 1` the chain goes on.
    angled: bool,
    /// Tokens in the current item, and the longest chain in brackets within it.
    own: usize,
    inner: usize,
    longest: usize,
    /// The tokens in the current items of the levels around it.
    before: usize,
    /// How often the parser may go back over it. In `FROM (((SELECT`, each bracket is tried as a
    /// query's and then as a join's.
    rereadings: usize,
}

impl Level {
    fn chain(&self) -> usize {
        self.longest.max(self.own + self.inner)
    }
}

#[derive(Default)]
struct Levels {
    current: Level,
    outer: Vec<Level>,
}

impl Levels {
    fn open(&mut self, angled: bool) {
        self.current.own += 1;
        let inner = Level {
            angled,
            before: self.current.before + self.current.own,
            rereadings: self.current.rereadings,
            ..Level::default()
        };
        self.outer.push(std::mem::replace(&mut self.current, inner));
    }

    fn close(&mut self) {
        if let Some(outer) = self.outer.pop() {
            let closed = std::mem::replace(&mut self.current, outer);
            match closed.angled {
                true => self.current.own += closed.chain(),
                false => self.current.inner = self.current.inner.max(closed.chain()),
            }
        }
    }

    /// A `<` that is still open was a comparison.
    fn close_bracket(&mut self) {
        while self.current.angled {
            self.close();
        }
        self.close();
    }

    fn chain(&self) -> usize {
        self.current.chain() + self.current.before
    }

    fn close_angle(&mut self) {
        if self.current.angled {
            self.close();
        } else {
            self.current.own += 1;
        }
    }

    fn next_item(&mut self) {
        self.current.longest = self.current.chain();
        (self.current.own, self.current.inner) = (0, 0);
    }
}

pub(super) fn check_tokens(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut levels = Levels::default();
    let mut set_operations = 0;
    let mut previous = Keyword::NoKeyword;
    let mut brackets_in_a_row = 0;
    for TokenWithSpan { token, span } in tokens {
        let keyword = match token {
            Token::Word(word) => word.keyword,
            _ => Keyword::NoKeyword,
        };
        match token {
            Token::LParen | Token::LBracket | Token::LBrace => levels.open(false),
            Token::RParen | Token::RBracket | Token::RBrace => levels.close_bracket(),
            Token::Lt if matches!(previous, Keyword::ARRAY | Keyword::MAP | Keyword::STRUCT) => {
                levels.open(true);
            }
            Token::Gt => levels.close_angle(),
            Token::ShiftRight => (0..2).for_each(|_| levels.close_angle()),
            Token::Comma => levels.next_item(),
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) => {}
            _ => levels.current.own += 1,
        }
        if matches!(
            keyword,
            Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT | Keyword::MINUS
        ) {
            set_operations += 1;
        }
        if matches!(keyword, Keyword::SELECT | Keyword::WITH) && brackets_in_a_row > 1 {
            levels.current.rereadings = levels.current.rereadings.max(1) * brackets_in_a_row;
        }
        brackets_in_a_row = if *token == Token::LParen {
            brackets_in_a_row + 1
        } else {
            0
        };
        let excess = if keyword == Keyword::INTERVAL && previous == keyword {
            // The parser recurses here without counting.
            "one INTERVAL in a row".to_owned()
        } else if levels.current.rereadings > MAX_REREADINGS {
            "a few nested subqueries in doubled brackets".to_owned()
        } else if levels.outer.len() > MAX_NESTING {
            format!("{MAX_NESTING} levels of brackets")
        } else if levels.chain() > MAX_CHAIN {
            format!("{MAX_CHAIN} words and operators in one expression")
        } else if set_operations > MAX_SET_OPERATIONS {
            format!("{MAX_SET_OPERATIONS} set operations")
        } else {
            previous = keyword;
            continue;
        };
        let place = span.start;
        return Err(Error::invalid(format!(
            "the statement is too complex: more than {excess}{place}"
        )));
    }
    Ok(())
}
