//! Calls and struct literals.

use super::analysis::{is_type_name, is_variant};
use super::{Expander, located, unsupported};
use crate::derive::literal_order;
use crate::tokens::{self, hidden};
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, ExprCall, ExprMethodCall, ExprStruct, Ident, Result};

impl Expander {
    /// Each argument, as whichever of a runtime and a comptime value the callee's twin takes.
    fn arguments<'a>(
        &mut self,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<Vec<TokenStream>> {
        let scope = tokens::scope();
        let argument = |expr: &Expr| {
            let value = self.value(expr)?;
            Ok(quote_spanned!(expr.span()=> __cube::pass(#value, #scope)))
        };
        exprs.into_iter().map(argument).collect()
    }

    pub(super) fn call(&mut self, call: &ExprCall, native: bool) -> Result<TokenStream> {
        let path = match &*call.func {
            Expr::Path(path) if self.variable(&call.func).is_none() => path,
            other => {
                return Err(unsupported(other, "a call of a value", "name a `#[cube]` function"));
            }
        };
        if native {
            let values = self.values(&call.args)?;
            return Ok(quote!(#path(#(#values),*)));
        }
        if is_variant(&path.path) {
            return Err(unsupported(call, "an enum that holds a runtime value", "use a struct"));
        }
        let (span, arguments) = (call.func.span(), self.arguments(&call.args)?);
        let mut twin = path.clone();
        let segments = &mut twin.path.segments;
        let in_type = segments.iter().rev().nth(1).is_some_and(|owner| is_type_name(&owner.ident));
        let Some(last) = segments.last_mut() else { unreachable!("a path has a segment") };
        let here = located(last.ident.span());
        if in_type || path.qself.is_some() {
            last.ident = tokens::twin_name(&last.ident);
        } else if is_type_name(&last.ident) {
            return Ok(quote_spanned!(span=> #path::__expand_literal(#(#arguments),*)));
        } else {
            let ident = Ident::new("__expand", last.ident.span());
            let arguments = std::mem::take(&mut last.arguments);
            segments.push(syn::PathSegment { ident, arguments });
        }
        let returned = self.or_leave(quote_spanned!(span=> #twin(#(#arguments,)* #here)));
        Ok(quote_spanned!(span=> #returned.__value()))
    }

    pub(super) fn method_call(
        &mut self,
        call: &ExprMethodCall,
        native: bool,
    ) -> Result<TokenStream> {
        let (name, generics, place) = (&call.method, &call.turbofish, self.place(&call.receiver)?);
        if native {
            let guard = self.frozen(quote!(#place));
            let values = self.values(&call.args)?;
            return Ok(quote!({ #guard #place.#name #generics(#(#values),*) }));
        }
        let (span, scope, here) = (name.span(), tokens::scope(), located(name.span()));
        let (locator, twin) = (tokens::locator_name(name), tokens::twin_name(name));
        let [receiver, table, passing] = ["receiver", "table", "passing"].map(|n| self.fresh(n));
        let (arguments, original) = (self.arguments(&call.args)?, hidden("original"));
        let returned = self.or_leave(quote_spanned! {span=>
            #table.#twin #generics(#passing.pass(&#receiver, #scope), #(#arguments,)* #here)
        });
        Ok(quote_spanned!(span=> {
            let #receiver = __cube::receiver(&#place, #scope);
            let (#table, #passing) = __cube::locate(&#receiver, |#original| (*#original).#locator());
            #returned.__value()
        }))
    }

    pub(super) fn struct_literal(&mut self, literal: &ExprStruct) -> Result<TokenStream> {
        if let Some(rest) = &literal.rest {
            return Err(unsupported(rest, "`..` in a struct literal", "list every field"));
        }
        if is_variant(&literal.path) {
            return Err(unsupported(literal, "this enum value", "wrap it in `comptime!`"));
        }
        let values = self.arguments(literal.fields.iter().map(|field| &field.expr))?;
        let names: Vec<_> = values.iter().map(|_| self.fresh("field")).collect();
        let mut sorted: Vec<_> = literal.fields.iter().zip(&names).collect();
        sorted.sort_by_key(|(field, _)| literal_order(&field.member));
        let sorted = sorted.into_iter().map(|(_, name)| name);
        let mut path = literal.path.clone();
        for segment in &mut path.segments {
            if let syn::PathArguments::AngleBracketed(arguments) = &mut segment.arguments {
                arguments.colon2_token.get_or_insert_default();
            }
        }
        Ok(quote_spanned!(path.span()=> {
            #(let #names = #values;)*
            #path::__expand_literal(#(#sorted),*)
        }))
    }
}
