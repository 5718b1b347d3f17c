//! Iterator methods that take closures or give a value, rewritten as `for` loops.

use super::closure::bare;
use super::{Expander, Kind};
use proc_macro2::TokenStream;
use quote::quote;
use syn::{Expr, ExprForLoop, ExprMethodCall, Result, parse_quote, parse_quote_spanned};

/// The adapters that take a closure, which moves into the loop's body.
const STAGES: [&str; 4] = ["map", "filter", "filter_map", "take_while"];

/// Whether `expr` is written as an iterator is.
pub(crate) fn is_iterator(expr: &Expr) -> bool {
    const ADAPTERS: [&str; 8] =
        ["rev", "step_by", "skip", "take", "zip", "enumerate", "copied", "cloned"];
    match bare(expr) {
        Expr::Range(_) => true,
        Expr::MethodCall(call) => match &*call.method.to_string() {
            "iter" | "iter_mut" | "into_iter" => call.args.is_empty(),
            name => {
                (ADAPTERS.contains(&name) || STAGES.contains(&name)) && is_iterator(&call.receiver)
            }
        },
        _ => false,
    }
}

/// The call and its closure, if `expr` ends in one of the [`STAGES`].
pub(crate) fn stage(expr: &Expr) -> Option<(&ExprMethodCall, &Expr)> {
    let Expr::MethodCall(call) = bare(expr) else { return None };
    let is_stage = STAGES.iter().any(|name| call.method == name) && is_iterator(&call.receiver);
    call.args.first().filter(|_| is_stage).map(|closure| (call, closure))
}

impl Expander {
    /// A callee for each iteration. A closure that has state of its own is made once, ahead of `before`.
    fn made_once(&mut self, callee: &Expr, before: &mut TokenStream) -> Expr {
        let borrows = matches!(bare(callee), Expr::Closure(closure) if closure.capture.is_none());
        if borrows || matches!(callee, Expr::Path(_)) && self.variable(callee).is_none() {
            return if borrows { parse_quote!((#callee)) } else { callee.clone() };
        }
        let name = self.fresh("callee");
        *before = quote!(let #name = #callee; #before);
        parse_quote!(#name)
    }

    /// Evaluates what `each` walks, then the closures in its header, then `before`, as Rust does.
    /// `around` is given the statements that follow the first of these.
    pub(super) fn staged(
        &mut self,
        mut each: ExprForLoop,
        unrolled: bool,
        mut before: TokenStream,
        around: impl FnOnce(TokenStream) -> Expr,
    ) -> Result<TokenStream> {
        while let Some((call, closure)) = stage(&each.expr) {
            super::captures::check_header(closure, &each.body)?;
            let (f, item) = (self.made_once(closure, &mut before), self.fresh("item"));
            let (pattern, body) = (&each.pat, &each.body);
            each.body = match &*call.method.to_string() {
                "map" => parse_quote!({ let (#pattern) = #f(#item); #body }),
                "filter" => parse_quote!({ if (#f(&#item)) { let (#pattern) = #item; #body } }),
                "filter_map" => {
                    parse_quote!({ if let Some(#item) = (#f(#item)) { let (#pattern) = #item; #body } })
                }
                _ => parse_quote!({ if (!#f(&#item)) { break } let (#pattern) = #item; #body }),
            };
            (*each.pat, each.expr) = (parse_quote!(#item), call.receiver.clone());
        }
        self.scoped(|this| {
            let mut source = quote!();
            if !before.is_empty() && !this.is_comptime(&each.expr) {
                let (name, items) = (this.fresh("items"), this.iterable(&each.expr, unrolled)?);
                (source, *each.expr) = (quote!(let #name = #items;), parse_quote!(#name));
                this.variables.push((name, Kind::Items));
            }
            let rest = this.value(&around(quote!(#before #each)))?;
            Ok(quote!(({ #source #rest })))
        })
    }

    /// The loop or the comparison that `call` stands for, if it is such a method of an iterator.
    pub(super) fn consumer(&mut self, call: &ExprMethodCall) -> Option<Result<TokenStream>> {
        let (items, span) =
            (is_iterator(&call.receiver).then_some(&call.receiver)?, call.method.span());
        let [item, total] = ["item", "total"].map(|name| self.fresh(name));
        let (done, mut before) = (self.fresh_label("done"), quote!());
        let (name, arguments) = (call.method.to_string(), Vec::from_iter(&call.args));
        if let ("contains", [wanted], Expr::Range(range)) = (&*name, &arguments[..], bare(items)) {
            let (start, end) = (self.fresh("start"), self.fresh("end"));
            let ends = [(&start, &range.start), (&end, &range.end)];
            let ends = ends
                .iter()
                .filter_map(|(name, end)| end.as_ref().map(|end| quote!(let #name = #end;)));
            let below = if matches!(range.limits, syn::RangeLimits::Closed(_)) {
                quote!(<=)
            } else {
                quote!(<)
            };
            let from = range.start.iter().map(|_| quote!(#start <= #item));
            let tests = from.chain(range.end.iter().map(|_| quote!(#item #below #end)));
            let test = parse_quote!({ #(#ends)* let #item = *(#wanted); true #(&& #tests)* });
            return Some(self.value(&test));
        }
        let f = arguments.last().map(|last| self.made_once(last, &mut before));
        let ty = call.turbofish.iter().flat_map(|types| types.args.first());
        // A variable cannot start as `None` and then hold a reference, so it holds a copy.
        let borrows = matches!(bare(items), Expr::MethodCall(source) if source.method == "iter");
        let [copy, kept] = match borrows {
            true => [quote!(*#item), quote!(#total.as_ref())],
            false => [quote!(#item), quote!(#total)],
        };
        let (method, none) = (&call.method, quote!(let mut #total = None;));
        let (start, step, end) = match (&*name, &arguments[..]) {
            // Rust's sum of no floats is negative zero.
            ("sum", []) => (
                quote!(let mut #total = __cube::functions::number #(::<#ty>)* (-0.0);),
                quote!(#total += #item),
                quote!(#total),
            ),
            ("product", []) => (
                quote!(let mut #total = __cube::functions::number #(::<#ty>)* (1.0);),
                quote!(#total *= #item),
                quote!(#total),
            ),
            ("count", []) => {
                (quote!(let mut #total = 0usize;), quote!(#total += 1), quote!(#total))
            }
            ("fold", [first, _]) => (
                quote!(let mut #total = #first;),
                quote!(#total = #f(#total, #item)),
                quote!(#total),
            ),
            ("reduce", [_]) => (
                none,
                quote!(#total = Some(match __cube::functions::like(#total, &#item) {
                    Some(#total) => #f(#total, #item),
                    None => #item,
                })),
                quote!(#total),
            ),
            ("min" | "max", []) => (
                none,
                quote!(#total = Some(__cube::functions::#method(#total.unwrap_or(#copy), #copy))),
                kept,
            ),
            ("last", []) => (none, quote!(#total = Some(#copy)), kept),
            ("next", []) => (quote!(), quote!(break #done Some(#item)), quote!(None)),
            ("find_map", [_]) => (
                quote!(),
                quote!(if let Some(#item) = (#f(#item)) { break #done Some(#item) }),
                quote!(None),
            ),
            ("for_each", [_]) => (quote!(), quote!(#f(#item)), quote!(())),
            ("any", [_]) => (quote!(), quote!(if (#f(#item)) { break #done true }), quote!(false)),
            ("all", [_]) => (quote!(), quote!(if (!#f(#item)) { break #done false }), quote!(true)),
            ("find", [_]) => {
                (quote!(), quote!(if (#f(&#item)) { break #done Some(#item) }), quote!(None))
            }
            ("position", [_]) => (
                quote!(let mut #total = 0usize;),
                quote!(if (#f(#item)) { break #done Some(#total) } #total += 1),
                quote!(None),
            ),
            _ => return None,
        };
        let each = parse_quote_spanned!(span=> for #item in (#items) { #step; });
        let around = |all| parse_quote_spanned!(span=> #done: { #all; #end });
        Some(self.staged(each, false, quote!(#start #before), around))
    }
}
