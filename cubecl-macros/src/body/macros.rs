//! The macros that a kernel may call.

use super::analysis::{is_topology, last_name};
use super::{Expander, Kind, located, unsupported};
use crate::tokens;
use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit::Visit;
use syn::{Error, Expr, Ident, Lit, Macro, Result, Token, parse_quote_spanned};

/// The macros that panic, and what each says by itself.
const PANICS: [(&str, &str); 4] = [
    ("panic", "explicit panic"),
    ("unreachable", "entered unreachable code"),
    ("unimplemented", "not implemented"),
    ("todo", "not yet implemented"),
];

const OTHER_MACROS: &str =
    "write a function, have the macro write the whole `#[cube]` item, or move it into `comptime!`";

pub(crate) fn is_comptime(call: &Macro) -> bool {
    ["comptime", "cfg"].contains(&last_name(&call.path).as_str())
}

pub(crate) fn diverges(call: &Macro) -> bool {
    let name = last_name(&call.path);
    name == "terminate" || PANICS.iter().any(|(panic, _)| name == *panic)
}

impl Expander {
    /// Plain Rust that runs while compiling, and changes no variable.
    pub(super) fn comptime(&self, code: TokenStream) -> TokenStream {
        let (frozen, checked) = (self.frozen(code.clone()), self.not_numbers(&code));
        let code = plain_rust(code);
        quote!({ #frozen #checked #code })
    }

    /// Shadows each variable that `code` reads with itself, which is an error for a runtime number.
    fn not_numbers(&self, code: &TokenStream) -> TokenStream {
        #[derive(Default)]
        struct Names {
            read: Vec<Expr>,
            declared: Vec<Ident>,
        }
        impl Visit<'_> for Names {
            fn visit_expr_path(&mut self, path: &syn::ExprPath) {
                self.read.push(path.clone().into());
            }

            fn visit_pat_ident(&mut self, name: &syn::PatIdent) {
                self.declared.push(name.ident.clone());
                syn::visit::visit_pat_ident(self, name);
            }
        }
        let (mut names, scope) = (Names::default(), tokens::scope());
        syn::parse2(quote!({ #code })).iter().for_each(|block| names.visit_block(block));
        let checks = names.read.iter().filter_map(|path| match self.variable(path)? {
            (name, Kind::Any | Kind::Mutable | Kind::Iterator { .. })
                if !names.declared.contains(&name) =>
            {
                Some(quote_spanned!(name.span()=> let #name = (&#name).__in_comptime(#scope);))
            }
            _ => None,
        });
        checks.collect()
    }

    /// Shadows each mutable comptime variable in `code` with an immutable copy, so that rustc
    /// refuses a change that nothing would check for runtime conditions.
    pub(super) fn frozen(&self, code: TokenStream) -> TokenStream {
        let names = self.changeable_in(code).map(|(name, _)| name);
        quote!(#(let #names = ::core::clone::Clone::clone(&#names);)*)
    }

    fn changeable_in(&self, code: TokenStream) -> impl Iterator<Item = (&Ident, &Ident)> {
        self.variables.iter().enumerate().filter_map(move |(position, (name, kind))| {
            let Kind::ComptimeMut(depth) = kind else { return None };
            let shadowed = self.variables[position + 1..].iter().any(|(later, _)| later == name);
            (!shadowed && tokens::mentions(code.clone(), &name.to_string()))
                .then_some((name, depth))
        })
    }

    pub(super) fn macro_statement(&mut self, call: &Macro) -> Result<TokenStream> {
        if last_name(&call.path) != "comptime" {
            return self.macro_value(call);
        }
        let depths = self.changeable_in(call.tokens.clone()).map(|(_, depth)| depth);
        let (here, code) = (located(call.span()), plain_rust(call.tokens.clone()));
        Ok(quote!(#(#here.allow_comptime_change(#depths);)* #code))
    }

    pub(super) fn macro_value(&mut self, call: &Macro) -> Result<TokenStream> {
        let (name, span) = (last_name(&call.path), call.path.span());
        let (scope, here, leave) = (tokens::scope(), located(span), self.leave());
        let arguments = || call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
        if let Some((_, default)) = PANICS.iter().find(|(panic, _)| name == *panic) {
            let arguments = Vec::from_iter(arguments()?);
            let (message, typed) = self.message(&arguments)?;
            let message = message.unwrap_or_else(|| (*default).into());
            let fault = quote!(__cube::assert(__cube::pass(false, #scope), #message, #here));
            return Ok(quote!({ #typed #fault; #leave }));
        }
        match name.as_str() {
            "comptime" => Ok(self.comptime(call.tokens.clone())),
            "vec" | "format" => Err(Error::new_spanned(
                &call.path,
                "a kernel has no heap: use an array or a `Sequence`, or move this into `comptime!`",
            )),
            "cfg" => Ok(quote!(#call)),
            "matches" => {
                let choice = call.parse_body_with(|input: syn::parse::ParseStream| {
                    let (value, _) = (input.parse::<Expr>()?, input.parse::<Token![,]>()?);
                    let pattern = syn::Pat::parse_multi_with_leading_vert(input)?;
                    let guard = input.parse::<Option<Token![if]>>()?;
                    let test = guard.map(|_| input.parse::<Expr>()).transpose()?;
                    input.parse::<Option<Token![,]>>()?;
                    syn::parse2(
                        quote!(match (#value) { #pattern #guard #test => true, _ => false }),
                    )
                })?;
                self.value(&choice)
            }
            "print" | "println" | "eprint" | "eprintln" => self.print(&name, call),
            "__fast_math" => {
                let allowed = &call.tokens;
                Ok(quote!(#scope.allow_fast_math(#allowed)))
            }
            "__reduce" => self.reduce(&arguments()?[0], &arguments()?[1]),
            "terminate" => Ok(quote!({ #scope.terminate(); #leave })),
            // A kernel computes what a release build does.
            "debug_assert" | "debug_assert_eq" | "debug_assert_ne" => {
                let name = Ident::new(&name["debug_".len()..], span);
                self.macro_value(&Macro { path: name.into(), ..call.clone() }).map(only_typed)
            }
            "assert" | "assert_eq" | "assert_ne" => {
                let arguments: Vec<_> = arguments()?.into_iter().collect();
                let (condition, rest): (Expr, _) = match (name.as_str(), &arguments[..]) {
                    ("assert", [condition, rest @ ..]) => (condition.clone(), rest),
                    ("assert_eq", [a, b, rest @ ..]) => {
                        (parse_quote_spanned!(span=> (#a) == (#b)), rest)
                    }
                    ("assert_ne", [a, b, rest @ ..]) => {
                        (parse_quote_spanned!(span=> (#a) != (#b)), rest)
                    }
                    _ => return Err(Error::new_spanned(call, "an argument is missing")),
                };
                let source = match name.as_str() {
                    "assert" => call.tokens.to_string(),
                    _ => format!("{name}!({})", call.tokens),
                };
                let (condition, (message, typed)) = (self.value(&condition)?, self.message(rest)?);
                let message = message.unwrap_or(format!("assertion failed: {source}"));
                Ok(quote_spanned!(span=> {
                    __cube::assert(__cube::pass(#condition, #scope), #message, #here);
                    #typed
                }))
            }
            "intrinsic" => {
                let Some(Expr::Closure(expansion)) =
                    arguments()?.pop().map(|pair| pair.into_value())
                else {
                    return Err(Error::new_spanned(call, "expected `|scope| ...` last"));
                };
                let (name, body) =
                    (&expansion.inputs, plain_self(expansion.body.to_token_stream()));
                Ok(quote!({ let #name = #scope; #body }))
            }
            _ => Err(unsupported(&call.path, &format!("`{name}!`"), OTHER_MACROS)),
        }
    }

    /// A panic's format string, and the code that type-checks its arguments, which are not filled in.
    fn message(&mut self, parts: &[Expr]) -> Result<(Option<String>, TokenStream)> {
        let mut typed = TokenStream::new();
        let [Expr::Lit(syn::ExprLit { lit: Lit::Str(text), .. }), arguments @ ..] = parts else {
            return Ok((None, typed));
        };
        for argument in arguments {
            let value = if let Expr::Assign(named) = argument { &named.right } else { argument };
            // A bare name decides no type.
            if !matches!(value, Expr::Path(_)) {
                let value = self.value(&parse_quote_spanned!(value.span()=> &(#value)))?;
                typed.extend(only_typed(quote!(let _ = #value;)));
            }
        }
        Ok((Some(text.value()), typed))
    }
}

/// `code` for rustc to check and never run. Without it, a literal might take another type than on the host.
fn only_typed(code: TokenStream) -> TokenStream {
    quote!(if false { #code })
}

fn plain_self(code: TokenStream) -> TokenStream {
    tokens::replace(code, "self", &tokens::receiver().into_token_stream())
}

/// `code` as the expansion runs it, or an error if it reads a position, which has no value yet.
fn plain_rust(code: TokenStream) -> TokenStream {
    fn position(code: TokenStream) -> Option<Ident> {
        code.into_iter().find_map(|tree| match tree {
            TokenTree::Ident(name) => is_topology(&name.clone().into()).then_some(name),
            TokenTree::Group(group) => position(group.stream()),
            _ => None,
        })
    }
    match position(code.clone()) {
        Some(name) => {
            let message = format!("`{name}` is a runtime value: use it outside `comptime!`");
            Error::new_spanned(name, message).into_compile_error()
        }
        None => plain_self(code),
    }
}
