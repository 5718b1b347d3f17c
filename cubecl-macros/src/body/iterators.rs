//! Iterators that are written as such: a range, an `iter()` or a variable of one, and the adapters after it.
//!
//! Going by syntax lets items be comptime, as an unrolled loop's are. Any other iterator
//! reaches this through the language's own methods.

use super::closure::{Passing, bare};
use super::{Expander, Kind, located};
use crate::tokens;
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, ExprMethodCall, ExprRange, RangeLimits, Result, parse_quote};

/// The methods of a slice that give an iterator of its parts.
const PARTS: [&str; 5] = ["chunks", "chunks_mut", "chunks_exact", "chunks_exact_mut", "windows"];

const ADAPTERS: [&str; 21] = [
    "rev",
    "step_by",
    "skip",
    "take",
    "zip",
    "enumerate",
    "copied",
    "cloned",
    "chain",
    "flatten",
    "by_ref",
    "clone",
    "map",
    "filter",
    "filter_map",
    "flat_map",
    "take_while",
    "skip_while",
    "map_while",
    "scan",
    "inspect",
];

pub(super) fn is_adapter(call: &ExprMethodCall) -> bool {
    ADAPTERS.iter().any(|name| call.method == name)
}

/// Whether `expr` yields a range's numbers and nothing else.
pub(super) fn is_counting(expr: &Expr) -> bool {
    match bare(expr) {
        Expr::Range(_) => true,
        Expr::MethodCall(call) => {
            ["rev", "step_by", "take", "skip"].iter().any(|name| call.method == name)
                && is_counting(&call.receiver)
        }
        _ => false,
    }
}

impl Expander {
    /// Whether `expr` is written as an iterator is.
    pub(super) fn is_iterator(&self, expr: &Expr) -> bool {
        match bare(expr) {
            Expr::Range(_) => true,
            Expr::MethodCall(call) => match &*call.method.to_string() {
                "iter" | "iter_mut" | "into_iter" => call.args.is_empty(),
                // No signature could say what its closure returns.
                "flat_map" => true,
                name if PARTS.contains(&name) => call.args.len() == 1,
                name => ADAPTERS.contains(&name) && self.is_iterator(&call.receiver),
            },
            other => matches!(self.variable(other), Some((_, Kind::Iterator { .. } | Kind::Items))),
        }
    }

    /// Whether `expr` is written as a range's value is, and if so whether that is inclusive.
    pub(super) fn range_limits(&self, expr: &Expr) -> Option<bool> {
        match bare(expr) {
            Expr::Range(range) => Some(matches!(range.limits, RangeLimits::Closed(_))),
            Expr::MethodCall(call) if call.method == "clone" => self.range_limits(&call.receiver),
            other => match self.variable(other)? {
                (_, Kind::Iterator { inclusive, .. }) => *inclusive,
                _ => None,
            },
        }
    }

    /// The value of a call that [is an iterator](Self::is_iterator), unless it is an ordinary method's.
    pub(super) fn adapted(&mut self, call: &ExprMethodCall) -> Option<Result<TokenStream>> {
        let expr = Expr::MethodCall(call.clone());
        (self.is_iterator(&expr) && !PARTS.iter().any(|name| call.method == name)).then(|| {
            if call.method == "clone" {
                self.value(&call.receiver)
            } else {
                self.iterable(&expr, false)
            }
        })
    }

    /// A range as a value.
    pub(super) fn range(&mut self, range: &ExprRange) -> Result<TokenStream> {
        let (span, scope) = (range.span(), tokens::scope());
        let (Some(start), Some(end)) = (&range.start, &range.end) else {
            return match range.start {
                Some(_) => self.iterable(&range.clone().into(), false),
                None => Err(super::unsupported(range, "a range with no start here", "write `0`")),
            };
        };
        let (start, end) = (self.value(start)?, self.value(end)?);
        let inclusive = matches!(range.limits, RangeLimits::Closed(_));
        Ok(quote_spanned! {span=>
            __cube::range::<_, #inclusive>(__cube::pass(#start, #scope), __cube::pass(#end, #scope))
        })
    }

    /// The `Iter` of what a `for` walks. With `known`, its counters are comptime values.
    pub(super) fn iterable(&mut self, expr: &Expr, known: bool) -> Result<TokenStream> {
        let (span, scope, here) = (expr.span(), tokens::scope(), located(expr.span()));
        let mode = if known { quote!(__cube::Unrolled) } else { quote!(__cube::Rolled) };
        if let Some((name, Kind::Items)) = self.variable(expr) {
            return Ok(quote!(#name));
        }
        if self.is_comptime(expr) {
            let items = self.value(expr)?;
            return Ok(quote_spanned!(span=> __cube::listed(#items, #here)));
        }
        match bare(expr) {
            Expr::Range(ExprRange { start: Some(start), end: None, .. }) => {
                let start = self.value(start)?;
                Ok(
                    quote_spanned!(span=> __cube::endless(__cube::pass(#start, #scope), #mode, #scope)),
                )
            }
            Expr::Range(range) => {
                let range = self.range(range)?;
                Ok(quote_spanned!(span=> #range.counting(#mode, #here)))
            }
            Expr::MethodCall(call) if let Some(adapter) = self.adapter(call, known, &mode)? => {
                Ok(adapter)
            }
            _ => {
                let items = self.value(expr)?;
                Ok(quote_spanned!(span=> __cube::Iterable::items(#items, #here)))
            }
        }
    }

    fn adapter(
        &mut self,
        call: &ExprMethodCall,
        known: bool,
        mode: &TokenStream,
    ) -> Result<Option<TokenStream>> {
        let (receiver, method, span) = (&*call.receiver, &call.method, call.method.span());
        let (name, scope, here) = (method.to_string(), tokens::scope(), located(span));
        let arguments = Vec::from_iter(&call.args);
        match (&*name, &arguments[..]) {
            ("into_iter", []) => return self.iterable(receiver, known).map(Some),
            ("iter" | "iter_mut", []) => {
                let mutable = name == "iter_mut";
                let place = self.place_for(receiver, &quote!(#mutable))?;
                return Ok(Some(quote_spanned!(span=> #place.__iter::<#mutable>(#scope))));
            }
            ("by_ref", []) => return self.iterable(&parse_quote!(&mut #receiver), false).map(Some),
            // What a `for` walks is an iterator, but an array and an `Option` have some of these names.
            ("flat_map" | "rev" | "enumerate" | "step_by" | "skip" | "chain", _) => {}
            _ if name != "clone" && ADAPTERS.contains(&&*name) && self.is_iterator(receiver) => {}
            _ => return Ok(None),
        }
        let items = self.iterable(receiver, known)?;
        let item = self.fresh("item");
        let (method, arguments) = match (&*name, &arguments[..]) {
            ("copied" | "cloned", []) => {
                let clones = name == "cloned";
                return Ok(Some(quote_spanned!(span=> #items.copied(#clones, #here))));
            }
            ("rev", []) => ("rev", quote!()),
            ("enumerate", []) => ("enumerate", quote!(#mode,)),
            ("step_by" | "take" | "skip", [count]) => {
                let count = self.value(count)?;
                (&*name, quote!(__cube::pass(#count, #scope),))
            }
            ("zip" | "chain", [other]) => {
                (&*name, self.iterable(other, known).map(|other| quote!(#other,))?)
            }
            ("flatten", []) => {
                ("flat_map", self.stage(&parse_quote!(|#item| #item), &[Passing::Value])?)
            }
            ("map" | "filter_map" | "flat_map", [f]) => (&*name, self.stage(f, &[Passing::Value])?),
            ("filter" | "take_while" | "skip_while", [f]) => {
                (&*name, self.stage(f, &[Passing::Shared])?)
            }
            ("inspect", [f]) => ("inspect", self.stage(f, &[Passing::Shared])?),
            ("map_while", [f]) => (
                "scan",
                self.stage(f, &[Passing::Ignored, Passing::Value]).map(|f| quote!((), #f))?,
            ),
            ("scan", [first, f]) => {
                let first = self.value(first)?;
                (
                    "scan",
                    self.stage(f, &[Passing::Mutable, Passing::Value])
                        .map(|f| quote!(#first, #f))?,
                )
            }
            _ => return Ok(None),
        };
        let method = syn::Ident::new(method, span);
        Ok(Some(quote_spanned!(span=> #items.#method(#arguments #here))))
    }

    /// An adapter's closure, and a comma.
    fn stage(&mut self, f: &Expr, passing: &[Passing]) -> Result<TokenStream> {
        self.item_closure(f, passing).map(|closure| quote!(#closure,))
    }
}
