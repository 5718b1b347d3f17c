//! `print!` and its kin. The format string is cut at its placeholders, and each becomes a `format!`
//! of its own, which the host runs on what the device sends.

use super::{Expander, located, unsupported};
use crate::tokens::{self, hidden};
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, Lit, LitStr, Macro, Result, Token};

/// The call's arguments, and then the variables that its format string names.
struct Arguments {
    format: LitStr,
    list: Vec<(Option<String>, Expr)>,
    /// The one that the next `{}` takes.
    next: usize,
}

enum Piece {
    Text(String),
    Placeholder {
        argument: usize,
        /// The flags, in which the width and the precision are arguments 1 and 2 if they are any.
        flags: String,
        sizes: [Option<usize>; 2],
    },
}

impl Expander {
    pub(super) fn print(&mut self, name: &str, call: &Macro) -> Result<TokenStream> {
        let mut arguments = Arguments::parse(call)?;
        let mut pieces = arguments.pieces()?;
        pieces.extend(name.ends_with("ln").then(|| Piece::Text("\n".into())));
        let values = self.values(arguments.list.iter().map(|(_, argument)| argument))?;
        let names: Vec<_> = values.iter().map(|_| self.fresh("printed")).collect();
        let (scope, shown, given) = (tokens::scope(), hidden("shown"), hidden("sizes"));
        let steps = pieces.into_iter().map(|piece| match piece {
            Piece::Text(text) => quote!(.text(#text)),
            Piece::Placeholder { argument, flags, sizes } => {
                let sizes = sizes.map(|size| {
                    let Some(size) = size else { return quote!(0) };
                    let (name, span) = (&names[size], arguments.list[size].1.span());
                    quote_spanned!(span=>
                        __cube::pass::<__cube::Comptime<usize>, _>(__cube::read(&#name, #scope), #scope).0
                    )
                });
                // The last two placeholders print nothing, and count as uses of both sizes.
                let format = format!("{{0:{flags}}}{{3:.1$}}{{3:.2$}}");
                let format = quote!(::std::format!(#format, #shown, #given[0], #given[1], ""));
                let (name, span) = (&names[argument], arguments.list[argument].1.span());
                quote_spanned!(span=> .value(&#name, [#(#sizes),*], |#shown, #given| #format))
            }
        });
        let (to_stderr, here) = (name.starts_with('e'), located(call.path.span()));
        Ok(quote!({
            #(let #names = #values;)*
            __cube::Printer::new(#to_stderr, #here) #(#steps)* .finish()
        }))
    }
}

impl Arguments {
    fn parse(call: &Macro) -> Result<Self> {
        let mut list =
            call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated)?.into_iter();
        let format = list.next().map_or(Ok(LitStr::new("", call.path.span())), literal)?;
        let named = |argument| match argument {
            Expr::Assign(syn::ExprAssign { left, right, .. }) => {
                let name = syn::parse::Parser::parse2(Ident::parse_any, quote!(#left))?;
                Ok((Some(name.unraw().to_string()), *right))
            }
            argument => Ok((None, argument)),
        };
        Ok(Self { format, list: list.map(named).collect::<Result<_>>()?, next: 0 })
    }

    fn pieces(&mut self) -> Result<Vec<Piece>> {
        let (format, mut pieces) = (self.format.value(), Vec::new());
        let mut rest = &*format;
        while let Some(at) = rest.find(['{', '}']) {
            let (brace, after) = rest[at..].split_at(1);
            if after.starts_with(brace) {
                pieces.push(Piece::Text(rest[..=at].into()));
                rest = &after[1..];
                continue;
            }
            pieces.push(Piece::Text(rest[..at].into()));
            let placeholder = self.placeholder(after).filter(|_| brace == "{");
            let placeholder = placeholder
                .ok_or_else(|| Error::new(self.format.span(), "invalid format string"))?;
            pieces.push(placeholder.0);
            rest = placeholder.1;
        }
        pieces.push(Piece::Text(rest.into()));
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        Ok(pieces)
    }

    /// Reads `argument:flags}`, by the grammar in `std::fmt`, and returns what follows.
    fn placeholder<'a>(&mut self, text: &'a str) -> Option<(Piece, &'a str)> {
        let (name, text) = text.split_at(text.find([':', '}'])?);
        // Any character may fill, a brace included.
        let flagged = text.strip_prefix(':');
        let second = flagged.and_then(|text| text.char_indices().nth(1));
        let (text, alignment) =
            (flagged.unwrap_or(text), second.filter(|(_, c)| "<^>".contains(*c)));
        let (fill, text) = text.split_at(alignment.map_or(0, |(at, _)| at));
        let (flags, rest) = text.split_once('}')?;
        let (before, precision) = flags.split_at(flags.find('.').unwrap_or(flags.len()));
        let (mut flags, mut sizes) = (fill.to_owned(), [None; 2]);
        match before.split_once('$') {
            Some((start, kind)) => {
                let mut width = start.trim_start_matches(['<', '^', '>', '+', '-', '#']);
                width = width.strip_prefix('0').filter(|name| !name.is_empty()).unwrap_or(width);
                sizes[0] = Some(self.find(width)?);
                flags += &format!("{}1${kind}", &start[..start.len() - width.len()]);
            }
            None => flags += before,
        }
        let starred = precision.strip_prefix(".*").map(|kind| (".", kind));
        match starred.or(precision.split_once('$')) {
            Some((dotted, kind)) => {
                sizes[1] = Some(self.find(&dotted[1..])?);
                flags += &format!(".2${kind}");
            }
            None => flags += precision,
        }
        Some((Piece::Placeholder { argument: self.find(name.trim_end())?, flags, sizes }, rest))
    }

    /// The position of the argument with this number or name, or with none, of the next.
    fn find(&mut self, name: &str) -> Option<usize> {
        let position = if name.is_empty() {
            self.next += 1;
            self.next - 1
        } else if let Ok(number) = name.parse() {
            number
        } else if let Some(known) =
            self.list.iter().position(|(own, _)| own.as_deref() == Some(name))
        {
            known
        } else {
            // The format string's span lets the name see the variables that the string does.
            let raw = syn::parse_str::<Ident>(&format!("r#{name}"));
            let plain = (name == "self").then(|| Ident::new(name, self.format.span()));
            let mut variable = plain.or(syn::parse_str(name).or(raw).ok())?;
            variable.set_span(self.format.span());
            self.list.push((Some(name.into()), syn::parse_quote!(#variable)));
            self.list.len() - 1
        };
        (position < self.list.len()).then_some(position)
    }
}

fn literal(format: Expr) -> Result<LitStr> {
    match format {
        Expr::Lit(syn::ExprLit { lit: Lit::Str(text), .. }) => Ok(text),
        Expr::Group(inner) => literal(*inner.expr),
        _ => Err(unsupported(format, "this format string", "write a string literal")),
    }
}
