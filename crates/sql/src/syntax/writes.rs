//! INSERT, UPDATE, DELETE and MERGE.

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::ast::With;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;
use grebe_base::{Error, Result};

use super::parser::{Reader, syntax_error};
use super::{Assignments, Clause, Effect, Insert, MergeSource, Modify, Rows};

const REFUSED_ENDINGS: &[(&str, &str)] = &[
    ("returning", "RETURNING"),
    ("on conflict", "ON CONFLICT"),
    ("on duplicate", "ON DUPLICATE KEY"),
    ("limit", "LIMIT on UPDATE or DELETE"),
    ("order by", "ORDER BY on UPDATE or DELETE"),
    ("from", "UPDATE FROM (use MERGE)"),
    ("using", "DELETE USING (use MERGE)"),
];

impl Reader<'_> {
    pub(super) fn insert(&mut self) -> Result<Insert> {
        let overwrite = self.take("overwrite");
        if !self.take("into") && !overwrite {
            return Err(self.expected("INTO or OVERWRITE"));
        }
        self.refuse(&[
            ("directory", "INSERT OVERWRITE DIRECTORY"),
            ("local directory", "INSERT OVERWRITE DIRECTORY"),
        ])?;
        self.take("table");
        let table = self.table_name()?;
        let partition = self.partition_clause()?;
        let listed = self.at_symbol(&Token::LParen) && !self.at_query();
        let columns = if listed {
            self.list(Self::name)?
        } else {
            Vec::new()
        };
        if !self.at_query() {
            return Err(self.expected("VALUES or a query"));
        }
        let source = self.query()?;
        self.refuse(REFUSED_ENDINGS)?;
        Ok(Insert {
            table,
            overwrite,
            partition,
            columns,
            source,
        })
    }

    /// Whether WITH comes next, and INSERT after its queries.
    pub(super) fn at_insert_after_with(&self) -> bool {
        let mut depth = 0;
        let tokens = (self.parser.index()..).map(|at| &self.parser.token_at(at).token);
        let mut outside = tokens.take_while(|it| **it != Token::EOF).filter(|token| {
            depth += i64::from(**token == Token::LParen) - i64::from(**token == Token::RParen);
            depth == 0
        });
        let keyword = |token: &Token| match token {
            Token::Word(word) if matches!(word.keyword, Keyword::INSERT | Keyword::SELECT) => {
                Some(word.keyword)
            }
            _ => None,
        };
        self.at("with") && outside.find_map(keyword) == Some(Keyword::INSERT)
    }

    pub(super) fn insert_after_with(&mut self) -> Result<Insert> {
        let with_token = self.parser.next_token().into();
        let recursive = self.take("recursive");
        let cte_tables = self.separated(&Token::Comma, |reader| {
            reader.parser.parse_cte().map_err(syntax_error)
        })?;
        self.expect("insert")?;
        let mut insert = self.insert()?;
        match insert.source.with.replace(With {
            with_token,
            recursive,
            cte_tables,
        }) {
            Some(_) => Err(Error::invalid(
                "an INSERT can have WITH before it or in its query, but not both",
            )),
            None => Ok(insert),
        }
    }

    pub(super) fn update(&mut self) -> Result<Modify> {
        let target = self.target()?;
        self.expect("set")?;
        let effect = Effect::Update(self.assignments(&target)?);
        self.only_clause(target, effect)
    }

    pub(super) fn delete(&mut self) -> Result<Modify> {
        self.expect("from")?;
        let target = self.target()?;
        self.only_clause(target, Effect::Delete)
    }

    fn only_clause(&mut self, mut modify: Modify, effect: Effect) -> Result<Modify> {
        let condition = self.expression_after("where")?;
        self.refuse(REFUSED_ENDINGS)?;
        modify.clauses.push(Clause {
            rows: Rows::TargetOnly,
            condition,
            effect,
        });
        Ok(modify)
    }

    pub(super) fn merge(&mut self) -> Result<Modify> {
        self.expect("into")?;
        let mut modify = self.target()?;
        self.expect("using")?;
        let relation = self.parser.parse_table_factor().map_err(syntax_error)?;
        self.expect("on")?;
        modify.source = Some(Box::new(MergeSource {
            relation,
            on: self.expression()?,
        }));
        let mut taken_whole = Vec::new();
        while modify.clauses.is_empty() || self.at("when") {
            let clause = self.merge_clause(&modify)?;
            if taken_whole.contains(&clause.rows) {
                return Err(Error::invalid(
                    "a WHEN clause can never apply: an earlier one of its kind has no condition",
                ));
            }
            taken_whole.extend(clause.condition.is_none().then_some(clause.rows));
            modify.clauses.push(clause);
        }
        self.refuse(&[("returning", "RETURNING")])?;
        Ok(modify)
    }

    fn merge_clause(&mut self, target: &Modify) -> Result<Clause> {
        self.expect("when")?;
        let rows = if self.take("not matched by source") {
            Rows::TargetOnly
        } else if self.take("not matched by target") || self.take("not matched") {
            Rows::SourceOnly
        } else {
            self.expect("matched")?;
            Rows::Matched
        };
        let condition = self.expression_after("and")?;
        self.expect("then")?;
        let effect = if rows == Rows::SourceOnly {
            self.expect("insert")?;
            Effect::Insert(self.inserted_values(target)?)
        } else if self.take("delete") {
            Effect::Delete
        } else if !self.take("update set") {
            return Err(self.expected("UPDATE SET or DELETE"));
        } else if rows == Rows::Matched && self.symbol(&Token::Mul) {
            Effect::Update(Assignments::FromSource)
        } else {
            Effect::Update(self.assignments(target)?)
        };
        Ok(Clause {
            rows,
            condition,
            effect,
        })
    }

    /// The table and its alias, as a statement that has no clauses yet.
    fn target(&mut self) -> Result<Modify> {
        const FOLLOWERS: [&str; 6] = ["set", "where", "using", "returning", "limit", "order"];
        let table = self.table_name()?;
        let aliased = self.take("as")
            || (matches!(self.parser.peek_token_ref().token, Token::Word(_))
                && !FOLLOWERS.iter().any(|word| self.at(word)));
        let alias = aliased.then(|| self.name()).transpose()?;
        let alias = alias.map(|alias| alias.to_ascii_lowercase());
        Ok(Modify {
            table,
            alias,
            source: None,
            clauses: Vec::new(),
        })
    }

    fn expression_after(&mut self, word: &str) -> Result<Option<Expr>> {
        self.take(word).then(|| self.expression()).transpose()
    }

    fn assignments(&mut self, target: &Modify) -> Result<Assignments> {
        let pairs = self.separated(&Token::Comma, |reader| {
            let column = reader.target_column(target)?;
            reader.expect_symbol(&Token::Eq)?;
            Ok((column, reader.expression()?))
        })?;
        let (columns, values) = pairs.into_iter().unzip();
        Ok(Assignments::Listed { columns, values })
    }

    fn inserted_values(&mut self, target: &Modify) -> Result<Assignments> {
        if self.symbol(&Token::Mul) {
            return Ok(Assignments::FromSource);
        }
        let listed = self.at_symbol(&Token::LParen);
        let columns = if listed {
            self.list(|reader| reader.target_column(target))?
        } else {
            Vec::new()
        };
        self.expect("values")?;
        Ok(Assignments::Listed {
            columns,
            values: self.list(Self::expression)?,
        })
    }

    fn target_column(&mut self, target: &Modify) -> Result<String> {
        let relation = target.alias.as_ref().unwrap_or(&target.table.table);
        match self.dotted_name()?.as_slice() {
            [column] => Ok(column.clone()),
            [qualifier, column] if qualifier.eq_ignore_ascii_case(relation) => Ok(column.clone()),
            parts => Err(Error::invalid(format!(
                "cannot assign to {}: only whole columns of {relation} can be set",
                parts.join(".")
            ))),
        }
    }
}
