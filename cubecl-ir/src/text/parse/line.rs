//! The words, numbers and punctuation of one line.

use super::Parsed;
use crate::text::names;
use crate::{Const, Elem};
use std::collections::BTreeSet;
use std::str::FromStr;
use std::sync::{Mutex, PoisonError};

/// Tables are indexed by id, so this bounds what a text can make the parser allocate.
const MAX_ID: u32 = 1 << 24;

/// What is left of a line.
pub(crate) struct Line<'a>(&'a str);

/// A name such as `total_v3`.
pub(crate) struct Name {
    pub rust: Option<&'static str>,
    pub id: u32,
}

fn is_word_part(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// The letter and the number that a name ends with.
fn id_of(word: &str) -> Option<(char, u32)> {
    let mut last = word.rsplit('_').next()?.chars();
    Some((last.next()?, last.as_str().parse().ok().filter(|&id| id < MAX_ID)?))
}

/// One more than the greatest number of a value in `text`.
pub(crate) fn value_count(text: &str) -> u32 {
    let ids = text.split(|letter| !is_word_part(letter)).filter_map(id_of);
    ids.filter(|&(kind, _)| kind == 'v').map(|(_, id)| id + 1).max().unwrap_or(0)
}

/// The IR's names are `'static`, so each distinct one is leaked once.
pub(crate) fn intern(text: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    names.get(text).copied().unwrap_or_else(|| {
        let name = &*text.to_owned().leak();
        names.insert(name);
        name
    })
}

fn constant(word: &str) -> Option<Const> {
    let Some((number, elem)) = word.rsplit_once('_') else {
        return word.parse::<bool>().ok().map(Const::from);
    };
    let elem = names::elem(elem)?;
    if let Some(digits) = number.strip_prefix("0x") {
        let bits = u64::from_str_radix(digits, 16).ok()?;
        return Some(Const::from_bits(elem, bits)).filter(|constant| constant.bits() == bits);
    }
    match elem {
        Elem::F64 => number.parse::<f64>().ok().map(Const::from),
        Elem::U128 => number.parse::<u128>().ok().map(Const::from),
        _ if elem.is_float() => Some(Const::from_literal(elem, number.parse::<f32>().ok()?.into())),
        _ => {
            let number = number.parse().ok()?;
            Some(Const::from_int(elem, number)).filter(|constant| constant.to_int() == number)
        }
    }
}

impl<'a> Line<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self(text)
    }

    fn advance(&mut self, len: usize) {
        self.0 = self.0[len..].trim_start();
    }

    fn expected(&self, what: &str) -> String {
        match self.0 {
            "" => format!("expected {what}, and the line ends"),
            rest => format!("expected {what} at `{rest}`"),
        }
    }

    pub(crate) fn end(&self) -> Parsed {
        if self.0.is_empty() { Ok(()) } else { Err(self.expected("the end of the line")) }
    }

    /// Whether punctuation, or a whole word, comes next.
    pub(crate) fn starts_with(&self, token: &str) -> bool {
        if token.starts_with(is_word_part) {
            self.peek() == token
        } else {
            self.0.starts_with(token)
        }
    }

    pub(crate) fn eat(&mut self, token: &str) -> bool {
        self.starts_with(token).then(|| self.advance(token.len())).is_some()
    }

    /// The line after `token`, which must come next.
    pub(crate) fn after(&mut self, token: &str) -> Parsed<&mut Self> {
        if self.eat(token) { Ok(self) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    /// The next word, which takes in a number's signs and decimal point.
    fn peek(&self) -> &'a str {
        let is_number = self.0.starts_with(|first: char| first.is_ascii_digit() || first == '-');
        let is_end = |&(at, letter): &(usize, char)| match letter {
            '-' | '.' => !is_number || self.0[at..].starts_with(".."),
            _ => !is_word_part(letter),
        };
        &self.0[..self.0.char_indices().find(is_end).map_or(self.0.len(), |(at, _)| at)]
    }

    /// The next word, as `read` takes it. If that gives nothing, the error says `what` it takes.
    pub(crate) fn read<T>(
        &mut self,
        what: &str,
        read: impl FnOnce(&'a str) -> Option<T>,
    ) -> Parsed<T> {
        let word = self.peek();
        let found = Some(word).filter(|word| !word.is_empty()).and_then(read);
        found.ok_or_else(|| self.expected(what)).inspect(|_| self.advance(word.len()))
    }

    pub(crate) fn number<T: FromStr>(&mut self) -> Parsed<T> {
        self.read("a number", |word| word.parse().ok())
    }

    pub(crate) fn elem(&mut self) -> Parsed<Elem> {
        self.read("a type", names::elem)
    }

    pub(crate) fn constant(&mut self) -> Parsed<Const> {
        self.read("a value, or a constant that fits its type", constant)
    }

    /// The letter of the id that comes next, if one does. A function such as `exp_m1` has none.
    pub(crate) fn kind(&self) -> Option<char> {
        let word = self.peek();
        id_of(word).filter(|_| !self.0[word.len()..].starts_with('(')).map(|(kind, _)| kind)
    }

    pub(crate) fn name(&mut self, kind: char) -> Parsed<Name> {
        let read = |word: &str| {
            let (_, id) = id_of(word).filter(|&(found, _)| found == kind)?;
            Some(Name { rust: word.rsplit_once('_').map(|(rust, _)| intern(rust)), id })
        };
        self.read(&format!("a name like `{kind}0`"), read)
    }

    /// One item or more, with commas between.
    pub(crate) fn separated<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of items, with commas between, in brackets.
    pub(crate) fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let is_empty = self.after(open)?.starts_with(close);
        let items = if is_empty { Vec::new() } else { self.separated(item)? };
        self.after(close).and(Ok(items))
    }

    /// A number in parentheses.
    pub(crate) fn argument(&mut self) -> Parsed<u32> {
        let number = self.after("(")?.number()?;
        self.after(")").and(Ok(number))
    }

    /// A string, with the escapes that `{:?}` writes.
    pub(crate) fn string(&mut self) -> Parsed<String> {
        let mut letters =
            self.0.strip_prefix('"').ok_or_else(|| self.expected("a string"))?.chars();
        let mut string = String::new();
        loop {
            string.push(match letters.next().ok_or("the string is not closed")? {
                '"' => break,
                '\\' => unescape(&mut letters).ok_or("the string has an unknown escape")?,
                letter => letter,
            });
        }
        self.0 = letters.as_str().trim_start();
        Ok(string)
    }

    pub(crate) fn rest(&mut self) -> &'a str {
        std::mem::take(&mut self.0)
    }
}

fn unescape(letters: &mut std::str::Chars) -> Option<char> {
    Some(match letters.next()? {
        '0' => '\0',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'u' => {
            let digits: String = letters.skip(1).take_while(|&letter| letter != '}').collect();
            char::from_u32(u32::from_str_radix(&digits, 16).ok()?)?
        }
        letter @ ('"' | '\\') => letter,
        _ => return None,
    })
}
