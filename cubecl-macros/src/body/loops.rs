//! `loop`, `while` and `for`.

use super::analysis::diverges;
use super::choice::{conditional, has_let};
use super::control::Target;
use super::{Expander, Kind, located, unsupported};
use crate::tokens::{self, hidden};
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{
    Block, Expr, ExprForLoop, ExprLoop, ExprWhile, Ident, Label, Meta, Pat, RangeLimits, Result,
    parse_quote,
};

impl Expander {
    /// One iteration, in which `bind` declares the loop's variables.
    fn iteration(
        &mut self,
        label: Option<&Label>,
        exit: &Ident,
        body: &Block,
        bind: impl FnOnce(&mut Self) -> Result<TokenStream>,
    ) -> Result<TokenStream> {
        let (next, scope) = (self.fresh("next"), tokens::scope());
        let (label, exit) = (label.map(|label| label.name.clone()), exit.clone());
        self.targets.push(Target { label, exit, next: Some(next.clone()), continued: false });
        let region = self.region(|this| {
            let (variables, body) = (bind(this)?, this.block(body)?);
            Ok(quote!(#variables #body;))
        })?;
        Ok(match self.targets.pop().is_some_and(|target| target.continued) {
            true => {
                quote!(let mut #next = __cube::Exit::<()>::block(#scope); #region #next.finish();)
            }
            false => region,
        })
    }

    pub(super) fn repeat(&mut self, repeat: &ExprLoop) -> Result<TokenStream> {
        if let Some(attribute) = tokens::find(&repeat.attrs, "unroll") {
            return Err(unsupported(attribute, "`#[unroll]` on this loop", "write it with `for`"));
        }
        let (exit, here) = (self.fresh("exit"), located(repeat.loop_token.span));
        let body = self.iteration(repeat.label.as_ref(), &exit, &repeat.body, |_| Ok(quote!()))?;
        let finish = self.finish(&exit, diverges(&Expr::Loop(repeat.clone())));
        Ok(quote!({ let mut #exit = __cube::Exit::of_loop(#here); #body #finish }))
    }

    pub(super) fn repeat_while(&mut self, repeat: &ExprWhile) -> Result<TokenStream> {
        let ExprWhile { attrs, label, cond, body, while_token } = repeat;
        if has_let(cond) {
            let step = conditional(cond, body.clone(), Some(syn::parse_quote!({ break })));
            let mut repeat: ExprLoop =
                syn::parse_quote_spanned!(while_token.span=> #(#attrs)* #label loop {});
            repeat.body.stmts.push(syn::Stmt::Expr(step, None));
            return self.repeat(&repeat);
        }
        self.repeat(&syn::parse_quote_spanned! {while_token.span=>
            #(#attrs)* #label loop { if (#cond) {} else { break } #body }
        })
    }

    pub(super) fn for_each(&mut self, each: &ExprForLoop) -> Result<TokenStream> {
        let (scope, here) = (tokens::scope(), located(each.for_token.span));
        let attribute = tokens::find(&each.attrs, "unroll");
        let always = attribute.is_some_and(|attribute| matches!(attribute.meta, Meta::Path(_)));
        if super::iterators::stage(&each.expr).is_some() {
            return self.staged(each.clone(), always, quote!(), |all| parse_quote!({ #all }));
        }
        let unroll = match attribute {
            Some(attribute) if !always => {
                let flag: Expr = attribute.parse_args()?;
                let value = self.value(&flag)?;
                quote_spanned!(flag.span()=> __cube::pass(#value, #scope))
            }
            _ => quote!(__cube::Comptime(#always)),
        };
        let known = always && is_counting(&each.expr) || self.is_comptime(&each.expr);
        let items = self.iterable(&each.expr, always)?;
        let (cursor, exit, item) = (self.fresh("cursor"), self.fresh("exit"), hidden("item"));
        let pattern = &*each.pat;
        let body =
            self.iteration(each.label.as_ref(), &exit, &each.body, |this| match pattern {
                Pat::Ident(name) if name.mutability.is_some() => this.bind(pattern, quote!(#item)),
                _ if known => Ok(this.bind_comptime(pattern, quote!(#pattern = #item))),
                _ => this.bind(pattern, quote!(#item)),
            })?;
        let finish = self.or_leave(quote!(#cursor.finish(#exit)));
        Ok(quote_spanned!(each.expr.span()=> {
            #[allow(unused_mut)]
            let (mut #cursor, mut #exit) =
                __cube::Cursor::new(#items, #unroll, #here);
            while let ::core::option::Option::Some(#item) = #cursor.advance() { #body }
            #finish
        }))
    }

    /// What a `for` walks. With `known`, its counters are comptime values.
    pub(super) fn iterable(&mut self, expr: &Expr, known: bool) -> Result<TokenStream> {
        let (span, scope, here) = (expr.span(), tokens::scope(), located(expr.span()));
        let mode = if known { quote!(__cube::Unrolled) } else { quote!(__cube::Rolled) };
        if let Some((name, Kind::Items)) = self.variable(expr) {
            return Ok(quote!(#name));
        }
        if self.is_comptime(expr) {
            let items = self.value(expr)?;
            return Ok(quote_spanned!(span=> __cube::Listed::new(#items)));
        }
        let call = match expr {
            Expr::Paren(inner) => return self.iterable(&inner.expr, known),
            Expr::Group(inner) => return self.iterable(&inner.expr, known),
            Expr::Range(range) => {
                let (Some(start), Some(end)) = (&range.start, &range.end) else {
                    return Err(unsupported(range, "an endless range", "give both ends"));
                };
                let (start, end) = (self.value(start)?, self.value(end)?);
                let inclusive = matches!(range.limits, RangeLimits::Closed(_));
                return Ok(quote_spanned! {span=> __cube::Counting::new(
                    #mode, __cube::pass(#start, #scope), __cube::pass(#end, #scope), #inclusive, #here,
                )});
            }
            Expr::MethodCall(call) => Some(call),
            _ => None,
        };
        let name = call.map(|call| call.method.to_string()).unwrap_or_default();
        let arguments: Vec<_> = call.iter().flat_map(|call| &call.args).collect();
        let (receiver, method) = call.map(|call| (&*call.receiver, &call.method)).unzip();
        match (receiver, name.as_str(), &arguments[..]) {
            (Some(inner), "into_iter", []) => self.iterable(inner, known),
            (Some(inner), "iter" | "iter_mut", []) => {
                let (place, mutable) = (self.place(inner)?, name == "iter_mut");
                Ok(quote_spanned!(span=> #place.__iter::<#mutable>(#scope)))
            }
            (Some(inner), "copied" | "cloned", []) => {
                let inner = self.iterable(inner, known)?;
                let here = super::located(span);
                let adapter =
                    if name == "copied" { quote!(__copied()) } else { quote!(__cloned(#here)) };
                Ok(quote_spanned!(span=> __cube::adapt::Walked(#inner).#adapter))
            }
            (Some(inner), "rev" | "enumerate", []) => {
                let (inner, mode) =
                    (self.iterable(inner, known)?, (name == "enumerate").then_some(mode));
                Ok(quote_spanned!(span=> __cube::adapt::#method(#inner, #mode)))
            }
            (Some(inner), "step_by" | "take" | "skip", [count]) => {
                let (inner, count) = (self.iterable(inner, known)?, self.value(count)?);
                Ok(quote_spanned! {span=>
                    __cube::adapt::#method(#inner, __cube::pass(#count, #scope), #here)
                })
            }
            (Some(inner), "zip", [other]) => {
                let (inner, other) = (self.iterable(inner, known)?, self.iterable(other, known)?);
                Ok(quote_spanned!(span=> __cube::adapt::zip(#inner, #other)))
            }
            _ if super::iterators::stage(expr).is_some() => {
                Err(unsupported(method, &format!("`{name}` before another adapter"), "put it last"))
            }
            _ => {
                let items = self.value(expr)?;
                Ok(quote_spanned!(span=> __cube::adapt::Walked(#items).__items()))
            }
        }
    }
}

/// Whether `expr` yields a range's numbers and nothing else.
fn is_counting(expr: &Expr) -> bool {
    match expr {
        Expr::Range(_) => true,
        Expr::Paren(inner) => is_counting(&inner.expr),
        Expr::MethodCall(call) => {
            ["rev", "step_by", "take", "skip"].iter().any(|name| call.method == name)
                && is_counting(&call.receiver)
        }
        _ => false,
    }
}
