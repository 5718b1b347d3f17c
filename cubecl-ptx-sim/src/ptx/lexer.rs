//! Splits PTX into words and punctuation.

use crate::fault::{Result, bail, ensure, fault};

#[derive(Clone, Copy)]
struct Token<'a> {
    text: &'a str,
    start: usize,
    line: u32,
}

pub struct Tokens<'a> {
    source: &'a str,
    tokens: Vec<Token<'a>>,
    position: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(source: &'a str) -> Self {
        let mut tokens = Vec::new();
        let (mut start, mut line) = (0, 1);
        while start < source.len() {
            let rest = &source[start..];
            let (length, significant) = scan(rest);
            let text = &rest[..length];
            if significant {
                tokens.push(Token { text, start, line });
            }
            line += text.bytes().filter(|&byte| byte == b'\n').count() as u32;
            start += length;
        }
        Self { source, tokens, position: 0 }
    }

    /// The next token, or nothing at the end.
    pub fn peek(&self) -> &'a str {
        self.tokens.get(self.position).map_or("", |token| token.text)
    }

    pub fn take(&mut self) -> Result<&'a str> {
        let text = self.peek();
        ensure!(!text.is_empty(), InvalidPtx, "the text ends too early");
        self.position += 1;
        Ok(text)
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.peek() == text;
        self.position += usize::from(found);
        found
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        ensure!(self.eat(text), InvalidPtx, "expected `{text}`, found `{}`", self.peek());
        Ok(())
    }

    pub fn count(&mut self) -> Result<u32> {
        let text = self.take()?;
        integer(text)?.try_into().map_err(|_| fault!(InvalidPtx, "{text} is too large"))
    }

    pub fn line(&self) -> u32 {
        let token = self.tokens.get(self.position).or(self.tokens.last());
        token.map_or(1, |token| token.line)
    }

    /// Where the next token starts in the text.
    pub fn offset(&self) -> usize {
        self.tokens.get(self.position).map_or(self.source.len(), |token| token.start)
    }

    pub fn text_since(&self, offset: usize) -> &'a str {
        &self.source[offset..self.offset()]
    }
}

/// The length of the first piece of `text`, and whether the parser cares about it.
fn scan(text: &str) -> (usize, bool) {
    let through = |end: &str| text.match_indices(end).find(|(at, _)| *at > 0);
    let through = |end: &str| through(end).map_or(text.len(), |(at, _)| at + end.len());
    let bytes = text.as_bytes();
    let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"_$%".contains(&byte);
    match bytes {
        [b'/', b'/', ..] => (through("\n"), false),
        [b'/', b'*', ..] => (through("*/"), false),
        [b'"', ..] => (through("\""), true),
        [first, ..] if first.is_ascii_whitespace() => (1, false),
        [b'.', rest @ ..] => {
            let length = 1 + rest.iter().take_while(|&&byte| in_name(byte)).count();
            match &text[..length] {
                // Debug directives end with their line, not with a semicolon.
                ".loc" | ".file" => (through("\n"), false),
                _ => (length, true),
            }
        }
        [first, ..] if in_name(*first) => {
            let mut length = 1;
            loop {
                length += match bytes[length..] {
                    [b':', b':', ..] => 2,
                    [b'e' | b'E', b'+' | b'-', ..]
                        if first.is_ascii_digit() && text[..length].contains('.') =>
                    {
                        2
                    }
                    [byte, ..] if in_name(byte) || byte == b'.' => 1,
                    _ => return (length, true),
                };
            }
        }
        _ => (text.chars().next().map_or(0, char::len_utf8), true),
    }
}

pub fn integer(text: &str) -> Result<u64> {
    let digits = text.trim_end_matches('U');
    let (digits, radix) = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&digits[2..], 16),
        [b'0', b'b' | b'B', ..] => (&digits[2..], 2),
        [b'0', ..] => (digits, 8),
        _ => (digits, 10),
    };
    match u64::from_str_radix(digits, radix) {
        Ok(value) => Ok(value),
        Err(_) => bail!(InvalidPtx, "expected a number, found `{text}`"),
    }
}
