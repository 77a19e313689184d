//! Which of sqlparser's optional syntax a query may use.

use std::any::TypeId;
use std::cell::Cell;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr};
use datafusion::sql::sqlparser::dialect::Precedence;
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use grebe_coordinator::SqlDialect;

#[derive(Debug)]
pub(super) struct GrebeDialect {
    /// The parser backtracks, which takes exponential time on some nested mistakes.
    attempts_left: Cell<usize>,
    is_spark: bool,
}

impl GrebeDialect {
    pub fn for_text(sql: &str, dialect: SqlDialect) -> Self {
        Self {
            is_spark: dialect == SqlDialect::Spark,
            attempts_left: Cell::new(10_000 + 4 * sql.len()),
        }
    }
}

macro_rules! enable {
    (if $flag:ident: $($feature:ident),* $(,)?) => {$(
        fn $feature(&self) -> bool {
            self.$flag
        }
    )*};
    ($($feature:ident),* $(,)?) => {$(
        fn $feature(&self) -> bool {
            true
        }
    )*};
}

impl Dialect for GrebeDialect {
    /// Parts of the parser ask for a dialect's type instead of its features.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        character == '`' || (character == '"' && !self.is_spark)
    }

    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let Some(left) = self.attempts_left.get().checked_sub(1) else {
            return Some(Err(ParserError::RecursionLimitExceeded));
        };
        self.attempts_left.set(left);
        // sqlparser would take it for a call, and it is a common name of a column.
        let [first, second] = parser.peek_tokens_ref();
        let is_user = matches!(&first.token, Token::Word(word) if word.keyword == Keyword::USER);
        (is_user && second.token != Token::LParen)
            .then(|| parser.parse_identifier().map(Expr::Identifier))
    }

    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        (self.is_spark && parser.parse_keyword(Keyword::DIV)).then(|| {
            Ok(Expr::BinaryOp {
                left: left.clone().into(),
                op: BinaryOperator::MyIntegerDivide,
                right: parser.parse_subexpr(precedence)?.into(),
            })
        })
    }

    /// sqlparser binds `||` as tightly as `*`, and `->>` more loosely than `=`.
    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        let sums = self.prec_value(Precedence::PlusMinus);
        match parser.peek_token_ref().token {
            Token::StringConcat if self.is_spark => Some(Ok(sums)),
            Token::StringConcat | Token::Arrow | Token::LongArrow => Some(Ok(sums - 1)),
            _ => None,
        }
    }

    enable! { if is_spark:
    supports_bang_not_operator,
    supports_lambda_functions,
    supports_select_item_multi_column_alias,
    supports_string_literal_backslash_escape,
    supports_string_literal_concatenation,
    }

    enable! {
        allow_extract_custom,
        allow_extract_single_quotes,
        support_map_literal_syntax,
        supports_bitwise_shift_operators,
        supports_comma_separated_trim,
        supports_dictionary_syntax,
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_group_by_with_modifier,
        supports_left_associative_joins_without_parens,
        supports_limit_comma,
        supports_map_literal_with_angle_brackets,
        supports_nested_comments,
        supports_parens_around_table_factor,
        supports_projection_trailing_commas,
        supports_select_wildcard_except,
        supports_select_wildcard_exclude,
        supports_select_wildcard_replace,
        supports_string_escape_constant,
        supports_struct_literal,
        supports_table_versioning,
        supports_unicode_string_literal,
        supports_values_as_table_factor,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    }
}
