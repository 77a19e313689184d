//! Spark's literals: text in either kind of quotes with backslash escapes, and typed numbers.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use grebe_base::{Error, Result};

/// Takes tokens whose text is as it was typed, with their spaces still between them.
pub(super) fn read_literals(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let (mut read, mut tokens) = (
        Vec::with_capacity(tokens.len()),
        tokens.into_iter().peekable(),
    );
    while let Some(TokenWithSpan { token, span }) = tokens.next() {
        let mut push = |token| read.push(TokenWithSpan::new(token, span));
        match token {
            Token::SingleQuotedString(text) => {
                push(Token::SingleQuotedString(unescape(&text, '\'')?))
            }
            Token::DoubleQuotedString(text) => {
                push(Token::SingleQuotedString(unescape(&text, '"')?))
            }
            Token::SingleQuotedRawStringLiteral(text)
            | Token::DoubleQuotedRawStringLiteral(text) => push(Token::SingleQuotedString(text)),
            Token::Word(word) if word.quote_style.is_some() => push(Token::make_word(
                &word.value.replace("``", "`"),
                word.quote_style,
            )),
            Token::Number(digits, is_long) => {
                let suffix = tokens.next_if(
                    |next| matches!(&next.token, Token::Word(word) if word.quote_style.is_none()),
                );
                let suffix = suffix.map_or(if is_long { "l" } else { "" }.to_owned(), |it| {
                    it.to_string().to_ascii_lowercase()
                });
                let kind = match &*suffix {
                    "" => None,
                    "bd" if !digits.contains(['e', 'E']) => {
                        push(Token::Number(
                            if digits.contains('.') {
                                digits
                            } else {
                                format!("{digits}.")
                            },
                            false,
                        ));
                        continue;
                    }
                    "l" => Some("bigint"),
                    "s" => Some("smallint"),
                    "y" => Some("tinyint"),
                    "f" => Some("float"),
                    "d" => Some("double"),
                    _ => {
                        return Err(Error::invalid(format!(
                            "syntax error: {digits}{suffix} is no number; a name that starts with a digit needs backticks"
                        )));
                    }
                };
                push(Token::Number(digits, false));
                kind.into_iter()
                    .flat_map(|it| [Token::DoubleColon, Token::make_keyword(it)])
                    .for_each(push);
            }
            other => push(other),
        }
    }
    Ok(read)
}

fn unescape(text: &str, quote: char) -> Result<String> {
    let (mut units, mut rest) = (Vec::with_capacity(text.len()), text);
    while let Some(first) = rest.chars().next() {
        rest = &rest[first.len_utf8()..];
        let Some(escaped) = rest.chars().next().filter(|_| first == '\\') else {
            // To Spark, a doubled quote ends one literal and starts the next.
            if first != quote {
                units.extend_from_slice(first.encode_utf16(&mut [0; 2]));
            }
            continue;
        };
        let code = |start: usize, digits: usize, radix| {
            let text = rest
                .get(start..start + digits)
                .filter(|it| !it.starts_with('+'))?;
            Some((u32::from_str_radix(text, radix).ok()?, start + digits))
        };
        let code = match escaped {
            'u' => code(1, 4, 16),
            'U' => code(1, 8, 16),
            '0' | '1' => code(0, 3, 8),
            _ => None,
        };
        let plain = match escaped {
            '0' => '\0',
            'b' => '\u{8}',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'Z' => '\u{1a}',
            other => other,
        };
        // These keep their backslash, for LIKE.
        if matches!(escaped, '%' | '_') {
            units.push(u16::from(b'\\'));
        }
        let (code, length) = code.unwrap_or((plain.into(), escaped.len_utf8()));
        match char::from_u32(code) {
            Some(character) => units.extend_from_slice(character.encode_utf16(&mut [0; 2])),
            None => units.push(u16::try_from(code).unwrap_or(0xd800)),
        }
        rest = &rest[length..];
    }
    String::from_utf16(&units).map_err(|_| {
        Error::invalid(format!(
            "an escape in {quote}{text}{quote} names no character"
        ))
    })
}
