//! The methods that end an iterator, rewritten as `for` loops or as a `reduce`.

use super::closure::{Passing, bare};
use super::{Expander, Kind, located};
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Expr, ExprMethodCall, ExprRange, Result, parse_quote, parse_quote_spanned};

/// Those that take `&mut self`.
const RESUMING: [&str; 8] =
    ["next", "next_back", "nth", "find", "find_map", "any", "all", "position"];

impl Expander {
    /// A callee for each iteration. A closure that has state of its own is made once, in `before`.
    fn made_once(&mut self, callee: &Expr, before: &mut TokenStream) -> Expr {
        let borrows = matches!(bare(callee), Expr::Closure(closure) if closure.capture.is_none());
        if borrows || matches!(bare(callee), Expr::Path(_)) && self.variable(callee).is_none() {
            return if borrows { parse_quote!((#callee)) } else { callee.clone() };
        }
        let name = self.fresh("callee");
        before.extend(quote!(let #name = #callee;));
        parse_quote!(#name)
    }

    /// What `call` stands for, if it is such a method of an iterator.
    pub(super) fn consumer(&mut self, call: &ExprMethodCall) -> Result<Option<TokenStream>> {
        let (name, arguments) = (call.method.to_string(), Vec::from_iter(&call.args));
        let (mut items, span) = ((*call.receiver).clone(), call.method.span());
        if !self.is_iterator(&items) {
            return Ok(None);
        }
        if RESUMING.contains(&&*name) && self.variable(&items).is_some() {
            items = parse_quote!(#items.by_ref());
        }
        let same: Expr = match (&*name, &arguments[..], bare(&items)) {
            ("contains", [wanted], Expr::Range(range)) => self.contains(range, wanted),
            ("next_back", [], _) => parse_quote_spanned!(span=> #items.rev().next()),
            ("nth", [nth], _) => parse_quote_spanned!(span=> #items.skip(#nth).next()),
            // Holding the best number is cheaper than holding a reference to it.
            ("min" | "max", [], Expr::MethodCall(source)) if source.method == "iter" => {
                let method = &call.method;
                parse_quote_spanned!(span=> #items.copied().#method().as_ref())
            }
            ("len", [], _) => {
                let (items, here) = (self.iterable(&items, false)?, located(span));
                return Ok(Some(quote_spanned!(span=> #items.len(#here))));
            }
            _ => return self.scoped(|this| this.walk(call, &items)),
        };
        self.value(&same).map(Some)
    }

    fn contains(&mut self, range: &ExprRange, wanted: &Expr) -> Expr {
        let [start, end, item] = ["start", "end", "item"].map(|name| self.fresh(name));
        let ends = [(&start, &range.start), (&end, &range.end)];
        let ends =
            ends.iter().filter_map(|(name, end)| end.as_ref().map(|end| quote!(let #name = #end;)));
        let is_closed = matches!(range.limits, syn::RangeLimits::Closed(_));
        let below = if is_closed { quote!(<=) } else { quote!(<) };
        let from = range.start.iter().map(|_| quote!(#start <= #item));
        let tests = from.chain(range.end.iter().map(|_| quote!(#item #below #end)));
        parse_quote!({ #(#ends)* let #item = *(#wanted); true #(&& #tests)* })
    }

    /// Evaluates the `items` and then the arguments, as Rust does, and walks them.
    fn walk(&mut self, call: &ExprMethodCall, items: &Expr) -> Result<Option<TokenStream>> {
        let (name, arguments, span) =
            (call.method.to_string(), Vec::from_iter(&call.args), call.method.span());
        let [all, item, total] = ["items", "item", "total"].map(|name| self.fresh(name));
        let (done, mut before) = (self.fresh_label("done"), quote!());
        let f = arguments.last().map(|last| self.made_once(last, &mut before));
        let ty = call.turbofish.iter().flat_map(|types| types.args.first());
        let looping = |start, step, end| quote_spanned!(span=> #done: { #start #before for #item in #all { #step; } #end });
        let finding = |test, found| {
            looping(quote!(), quote!(if #test { break #done Some(#found) }), quote!(None))
        };
        let reducing = |combined| quote_spanned!(span=> { #before __reduce!(#all, |#total, #item| #combined) });
        // Of equal items, the first is the least and the last is the greatest.
        let choose = |is_less| match name.starts_with("min") {
            true => quote!(if (#is_less) { #item } else { #total }),
            false => quote!(if (#is_less) { #total } else { #item }),
        };
        let rewritten = match (&*name, &arguments[..]) {
            // Rust's sum of no floats is negative zero.
            ("sum", []) => looping(
                quote!(let mut #total = __cube::functions::number #(::<#ty>)* (-0.0);),
                quote!(#total += #item),
                quote!(#total),
            ),
            ("product", []) => looping(
                quote!(let mut #total = __cube::functions::number #(::<#ty>)* (1.0);),
                quote!(#total *= #item),
                quote!(#total),
            ),
            ("count", []) => {
                looping(quote!(let mut #total = 0usize;), quote!(#total += 1), quote!(#total))
            }
            ("fold", [first, _]) => looping(
                quote!(let mut #total = #first;),
                quote!(#total = #f(#total, #item)),
                quote!(#total),
            ),
            ("for_each", [_]) => looping(quote!(), quote!(#f(#item)), quote!(())),
            ("any", [_]) => {
                looping(quote!(), quote!(if (#f(#item)) { break #done true }), quote!(false))
            }
            ("all", [_]) => {
                looping(quote!(), quote!(if (!#f(#item)) { break #done false }), quote!(true))
            }
            ("next", []) => finding(quote!(true), &item),
            ("find", [_]) => finding(quote!((#f(&#item))), &item),
            ("find_map", [_]) => finding(quote!(let Some(#item) = (#f(#item))), &item),
            ("position", [_]) => looping(
                quote!(let mut #total = 0usize;),
                quote!(if (#f(#item)) { break #done Some(#total) } #total += 1),
                quote!(None),
            ),
            ("reduce", [_]) => reducing(quote!(#f(#total, #item))),
            ("last", []) => reducing(quote!(#item)),
            ("min" | "max", []) => reducing(choose(quote!(#item < #total))),
            ("min_by" | "max_by", [_]) => reducing(choose(quote!(#f(&#total, &#item).is_gt()))),
            ("min_by_key" | "max_by_key", [_]) => {
                let best = choose(quote!(&#item.0 < &#total.0));
                quote_spanned!(span=> {
                    #before
                    match __reduce!(#all.map(|#item| (#f(&#item), #item)), |#total, #item| #best) {
                        Some(#item) => Some(#item.1),
                        None => None,
                    }
                })
            }
            _ => return Ok(None),
        };
        let items = self.iterable(items, false)?;
        self.variables.push((all.clone(), Kind::Items));
        let rest = self.value(&syn::parse2(rewritten)?)?;
        Ok(Some(quote!(({ let #all = #items; #rest }))))
    }

    /// `__reduce!(items, closure)`.
    pub(super) fn reduce(&mut self, items: &Expr, combine: &Expr) -> Result<TokenStream> {
        let (items, scope) = (self.iterable(items, false)?, crate::tokens::scope());
        let combine = self.item_closure(combine, &[Passing::Value, Passing::Value])?;
        Ok(quote!(#items.reduce(#combine, #scope)))
    }
}
