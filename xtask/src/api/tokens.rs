//! Finds the items that Rust source defines, and the names that it uses.
//!
//! It reads tokens and not syntax, so that it also sees into macros and `#[cube]` attributes.

use anyhow::{Result, anyhow};
use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};

const KEYWORDS: [&str; 9] =
    ["fn", "struct", "enum", "union", "trait", "type", "mod", "static", "const"];

pub struct Definition {
    pub name: String,
    /// The type or trait that it belongs to, if it is an associated item.
    pub owner: Option<String>,
    /// The word that introduces it, such as `fn`.
    pub keyword: String,
    pub is_hidden: bool,
    /// Whether it is `pub`, or an item of a trait.
    pub is_public: bool,
}

pub struct Mention {
    pub name: String,
    pub position: Position,
    pub line: usize,
}

/// What comes before a name.
#[derive(PartialEq)]
pub enum Position {
    /// `qualifier::name`. The qualifier is empty if it is not a plain name, as in `<T>::name`.
    Path {
        qualifier: String,
    },
    /// `.name(..)`.
    Method,
    /// `.name`.
    Field,
    Bare,
}

/// What the items in a block belong to.
enum Scope {
    Free,
    Trait(String),
    /// The type of an inherent `impl`.
    Impl(String),
    /// These only repeat the trait's items, without saying which are hidden.
    TraitImpl,
}

/// What a file has, outside `#[cfg(test)]`.
#[derive(Default)]
pub struct Source {
    pub definitions: Vec<Definition>,
    pub mentions: Vec<Mention>,
    /// The names in each `#[cfg(test)] mod NAME;`, whose files are not to be read.
    pub test_modules: Vec<String>,
}

impl Source {
    pub fn parse(text: &str) -> Result<Self> {
        let mut source = Self::default();
        source.read(text.parse().map_err(|error| anyhow!("{error}"))?, &Scope::Free);
        Ok(source)
    }

    fn read(&mut self, stream: TokenStream, scope: &Scope) {
        let tokens = Vec::from_iter(stream);
        // This also cuts statements and expressions, which does no harm.
        for item in tokens.split_inclusive(|token| is(token, ";") || block(token).is_some()) {
            // An attribute that a comma follows is on a field or an arm, and not on an item.
            let attribute = |words: &str| {
                let at = item.iter().rposition(|token| is_attribute(token, words))?;
                let mut rest = item[at..].iter().map(ToString::to_string);
                rest.find(|word| word == "," || starts_item(word)).filter(|word| word != ",")
            };
            if attribute("cfg(test)").is_some() {
                let is_file = item.last().is_some_and(|last| is(last, ";"));
                self.test_modules.extend(defined_names(item).into_iter().filter(|_| is_file));
                continue;
            }
            self.define(item, scope, attribute("doc(hidden)").is_some());
            let inner = scope_inside(item);
            for (at, token) in item.iter().enumerate() {
                match token {
                    TokenTree::Group(group) => self.read(group.stream(), &inner),
                    TokenTree::Ident(name) => self.mentions.push(Mention {
                        name: name.to_string(),
                        position: position(&item[..at], item.get(at + 1)),
                        line: name.span().start().line,
                    }),
                    _ => {}
                }
            }
        }
    }

    fn define(&mut self, item: &[TokenTree], scope: &Scope, is_hidden: bool) {
        let mut words = item.iter().map(ToString::to_string);
        let Some(keyword) = words.find(|word| starts_item(word)) else { return };
        let owner = match scope {
            // An ordinary `use` defines nothing new, and a hidden one hides what it names.
            _ if keyword == "use" && !is_hidden => return,
            Scope::TraitImpl => return,
            Scope::Free => None,
            Scope::Trait(owner) | Scope::Impl(owner) => Some(owner),
        };
        let is_pub = |pair: &[_]| is(&pair[0], "pub") && matches!(pair[1], TokenTree::Ident(_));
        let is_public = matches!(scope, Scope::Trait(_)) || item.windows(2).any(is_pub);
        self.definitions.extend(defined_names(item).into_iter().map(|name| Definition {
            name,
            owner: owner.cloned(),
            keyword: keyword.clone(),
            is_hidden,
            is_public,
        }));
    }
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

fn block(token: &TokenTree) -> Option<&Group> {
    let TokenTree::Group(group) = token else { return None };
    Some(group).filter(|group| group.delimiter() == Delimiter::Brace)
}

fn is_attribute(token: &TokenTree, words: &str) -> bool {
    let TokenTree::Group(group) = token else { return false };
    group.delimiter() == Delimiter::Bracket && group.stream().to_string().replace(' ', "") == words
}

fn starts_item(word: &str) -> bool {
    KEYWORDS.contains(&word) || ["macro_rules", "use", "impl"].contains(&word)
}

/// The name that an item defines, or those that it imports.
fn defined_names(item: &[TokenTree]) -> Vec<String> {
    let words = item.iter().filter(|token| matches!(token, TokenTree::Ident(_)));
    let mut words = words.map(ToString::to_string).skip_while(|word| !starts_item(word));
    match words.next().as_deref() {
        None | Some("impl") => Vec::new(),
        Some("use") => imported_names(item.iter().cloned().collect()),
        // These come between the first keyword and the name, as in `const unsafe fn`.
        Some(_) => Vec::from_iter(words.find(|word| !["unsafe", "fn", "mut"].contains(&&**word))),
    }
}

/// The last name of each path in a `use`.
fn imported_names(stream: TokenStream) -> Vec<String> {
    let tokens = Vec::from_iter(stream);
    let ends = tokens.split(|token| is(token, ",") || is(token, ";")).filter_map(<[_]>::last);
    let names = ends.flat_map(|end| match block(end) {
        Some(list) => imported_names(list.stream()),
        None => vec![end.to_string()],
    });
    names.collect()
}

fn scope_inside(item: &[TokenTree]) -> Scope {
    let (mut depth, mut outermost) = (0, Vec::new());
    for (at, token) in item.iter().enumerate() {
        let ends_arrow = at > 0 && is(&item[at - 1], "-");
        depth += i32::from(is(token, "<")) - i32::from(is(token, ">") && !ends_arrow);
        if depth == 0 && matches!(token, TokenTree::Ident(_)) {
            outermost.push(token.to_string());
        }
    }
    let words = outermost.iter().map(String::as_str).skip_while(|word| !starts_item(word));
    match Vec::from_iter(words.take_while(|&word| word != "where"))[..] {
        ["impl", ref rest @ ..] if rest.contains(&"for") => Scope::TraitImpl,
        ["impl", .., owner] => Scope::Impl(owner.into()),
        ["trait", owner, ..] => Scope::Trait(owner.into()),
        _ => Scope::Free,
    }
}

fn position(before: &[TokenTree], next: Option<&TokenTree>) -> Position {
    let is_called = next.is_some_and(|next| match next {
        TokenTree::Group(group) => group.delimiter() == Delimiter::Parenthesis,
        other => is(other, ":"),
    });
    match before {
        [rest @ .., first, second] if is(first, ":") && is(second, ":") => {
            let name = rest.last().filter(|last| matches!(last, TokenTree::Ident(_)));
            Position::Path { qualifier: name.map(ToString::to_string).unwrap_or_default() }
        }
        [.., first, second] if is(first, ".") && is(second, ".") => Position::Bare,
        [.., dot] if is(dot, ".") && is_called => Position::Method,
        [.., dot] if is(dot, ".") => Position::Field,
        _ => Position::Bare,
    }
}
