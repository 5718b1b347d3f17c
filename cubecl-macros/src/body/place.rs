//! Places, and indexing.

use super::closure::bare;
use super::{Expander, Kind, located};
use crate::tokens;
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, ExprIndex, ExprReference, RangeLimits, Result, UnOp};

/// Whether reaching the place `expr` takes an index.
pub(super) fn is_indexed(expr: &Expr) -> bool {
    match bare(expr) {
        Expr::Field(field) => is_indexed(&field.base),
        Expr::Unary(unary) => matches!(unary.op, UnOp::Deref(_)) && is_indexed(&unary.expr),
        other => matches!(other, Expr::Index(_)),
    }
}

impl Expander {
    /// A Rust place that holds the handle to the kernel's place.
    pub(super) fn place(&mut self, expr: &Expr) -> Result<TokenStream> {
        self.place_for(expr, &quote!(false))
    }

    /// The place that `borrow` refers to.
    pub(super) fn borrowed(&mut self, borrow: &ExprReference) -> Result<TokenStream> {
        let mutable = borrow.mutability.is_some();
        self.place_for(&borrow.expr, &quote!(#mutable))
    }

    /// [`place`](Self::place), where the `bool` that is `mutable` chooses between `Index` and `IndexMut`.
    pub(super) fn place_for(&mut self, expr: &Expr, mutable: &TokenStream) -> Result<TokenStream> {
        if let Some((name, kind)) = self.variable(expr) {
            return Ok(if *kind == Kind::Late { quote!((*#name)) } else { quote!(#name) });
        }
        Ok(match bare(expr) {
            Expr::Field(field) => {
                let (base, member) = (self.place_for(&field.base, mutable)?, &field.member);
                quote_spanned!(field.span()=> #base.#member)
            }
            Expr::Unary(syn::ExprUnary { op: UnOp::Deref(_), expr: pointer, .. }) => {
                let pointer = self.place_for(pointer, mutable)?;
                quote_spanned!(expr.span()=> (*__cube::Pointer(&#pointer).__target()))
            }
            Expr::Index(index) => self.index(index, mutable)?,
            _ => {
                let value = self.value(expr)?;
                quote_spanned!(expr.span()=> (#value))
            }
        })
    }

    fn index(&mut self, index: &ExprIndex, mutable: &TokenStream) -> Result<TokenStream> {
        let (span, position) = (index.bracket_token.span.join(), bare(&index.index));
        let (base, scope, here) =
            (self.place_for(&index.expr, mutable)?, tokens::scope(), located(span));
        let Expr::Range(range) = position else {
            let value = self.value(position)?;
            let item = quote_spanned!(span=> #base.__index(#value, #here).__at(#mutable, #scope));
            return Ok(self.or_leave(item));
        };
        let mut bound = |bound: &Option<Box<Expr>>| -> Result<_> {
            Ok(match bound.as_deref().map(|bound| self.value(bound)).transpose()? {
                Some(bound) => quote!(::core::option::Option::Some(__cube::pass(#bound, #scope))),
                None => quote!(::core::option::Option::None),
            })
        };
        let (start, end) = (bound(&range.start)?, bound(&range.end)?);
        let inclusive = matches!(range.limits, RangeLimits::Closed(_));
        Ok(quote_spanned!(span=> #base.__range(#start, #end, #inclusive, #here)))
    }
}
