//! `loop`, `while` and `for`.

use super::analysis::diverges;
use super::choice::{conditional, has_let};
use super::control::Target;
use super::iterators::is_counting;
use super::{Expander, located, unsupported};
use crate::tokens::{self, hidden};
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Block, Expr, ExprForLoop, ExprLoop, ExprWhile, Ident, Label, Meta, Pat, Result};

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
        if self.is_iterator(&each.expr) {
            super::captures::check_header(&each.expr, &each.body)?;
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
        let (name, exit, item) = (self.fresh("items"), self.fresh("exit"), hidden("item"));
        let pattern = &*each.pat;
        let body =
            self.iteration(each.label.as_ref(), &exit, &each.body, |this| match pattern {
                Pat::Ident(name) if name.mutability.is_some() => this.bind(pattern, quote!(#item)),
                _ if known => Ok(this.bind_comptime(pattern, quote!(#pattern = #item))),
                _ => this.bind(pattern, quote!(#item)),
            })?;
        let finish = self.or_leave(quote!(#exit.finish_loop()));
        Ok(quote_spanned!(each.expr.span()=> {
            let #name = #items;
            #[allow(unused_mut)]
            let mut #exit = __cube::Exit::block(#scope);
            #name.for_each(#unroll, #here, &mut |#item| { #body });
            #finish
        }))
    }
}
