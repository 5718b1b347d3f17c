//! Iterator methods that take closures or give a value, rewritten as `for` loops.

use super::Expander;
use super::closure::bare;
use quote::quote;
use syn::{Expr, ExprForLoop, ExprMethodCall, Stmt, parse_quote, parse_quote_spanned};

/// Whether `expr` is written as an iterator is.
pub fn is_iterator(expr: &Expr) -> bool {
    const ADAPTERS: [&str; 10] =
        ["rev", "step_by", "skip", "take", "zip", "enumerate", "copied", "cloned", "map", "filter"];
    match bare(expr) {
        Expr::Range(_) => true,
        Expr::MethodCall(call) => match &*call.method.to_string() {
            "iter" | "iter_mut" | "into_iter" => call.args.is_empty(),
            name => ADAPTERS.contains(&name) && is_iterator(&call.receiver),
        },
        _ => false,
    }
}

/// The items that a call of `map` or `filter` takes, the call, and its closure.
pub fn stage(expr: &Expr) -> Option<(&ExprMethodCall, &Expr)> {
    let Expr::MethodCall(call) = bare(expr) else { return None };
    let is_stage = (call.method == "map" || call.method == "filter") && is_iterator(&call.receiver);
    call.args.first().filter(|_| is_stage).map(|closure| (call, closure))
}

impl Expander {
    /// A callee for each iteration. A closure that has state of its own is made once, by `before`.
    fn made_once(&mut self, callee: &Expr, before: &mut Vec<Stmt>) -> Expr {
        let borrows = matches!(bare(callee), Expr::Closure(closure) if closure.capture.is_none());
        if borrows || matches!(callee, Expr::Path(_)) && self.variable(callee).is_none() {
            return if borrows { parse_quote!((#callee)) } else { callee.clone() };
        }
        let name = self.fresh("callee");
        before.push(parse_quote!(let #name = #callee;));
        parse_quote!(#name)
    }

    /// `each` with its header's last `map` or `filter` moved into its body.
    pub(super) fn without_stage(&mut self, each: &ExprForLoop) -> Option<Expr> {
        let (call, closure) = stage(&each.expr)?;
        let (mut before, item) = (Vec::new(), self.fresh("item"));
        let (callee, pattern, body) = (self.made_once(closure, &mut before), &each.pat, &each.body);
        let body = match call.method == "map" {
            true => parse_quote!({ let (#pattern) = #callee(#item); #body }),
            false => parse_quote!({ if (#callee(&#item)) { let (#pattern) = #item; #body } }),
        };
        let (pat, expr) = (Box::new(parse_quote!(#item)), call.receiver.clone());
        let each = Expr::ForLoop(ExprForLoop { pat, expr, body, ..each.clone() });
        Some(parse_quote!({ #(#before)* #each }))
    }

    /// The loop or the comparison that `call` stands for, if it is such a method of an iterator.
    pub(super) fn consumer(&mut self, call: &ExprMethodCall) -> Option<Expr> {
        let (items, span) =
            (is_iterator(&call.receiver).then_some(&call.receiver)?, call.method.span());
        let [item, total] = ["item", "total"].map(|name| self.fresh(name));
        let (done, mut before) = (self.fresh_label("done"), Vec::new());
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
            return Some(parse_quote!({ #(#ends)* let #item = *(#wanted); true #(&& #tests)* }));
        }
        let f = arguments.last().map(|last| self.made_once(last, &mut before));
        let ty = call.turbofish.iter().flat_map(|types| types.args.first());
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
        Some(
            parse_quote_spanned!(span=> #done: { #start #(#before)* for #item in (#items) { #step; } #end }),
        )
    }
}
