//! Rewrites of a body's syntax, which come before its expansion and leave the original alone.

use super::analysis::last_name;
use super::closure::bare;
use crate::tokens;
use std::collections::HashSet;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Ident, Item, ItemFn, parse_quote, parse_quote_spanned};

pub(crate) fn apply(block: &Block) -> Block {
    let (mut block, mut used) = (block.clone(), Used::default());
    used.visit_block(&block);
    let mut names = std::mem::take(&mut used.names);
    while let Some(at) = used.functions.iter().position(|one| names.contains(&one.sig.ident)) {
        let function = used.functions.swap_remove(at);
        used.visit_block(&function.block);
        names.extend(used.names.drain());
    }
    Rewriter(names).visit_block_mut(&mut block);
    block
}

/// The names that kernel code uses, and the functions that it declares. Constants and `comptime!` are the host's.
#[derive(Default)]
struct Used<'a> {
    names: HashSet<Ident>,
    functions: Vec<&'a ItemFn>,
}

impl<'a> Visit<'a> for Used<'a> {
    fn visit_item(&mut self, item: &'a Item) {
        if let Item::Fn(function) = item {
            self.functions.push(function);
        }
    }

    fn visit_expr(&mut self, expr: &'a Expr) {
        match expr {
            Expr::Path(path) => {
                self.names.extend(path.path.segments.first().map(|first| first.ident.clone()))
            }
            Expr::Repeat(repeat) => self.visit_expr(&repeat.expr),
            Expr::Const(_) => {}
            _ => visit::visit_expr(self, expr),
        }
    }

    fn visit_local(&mut self, local: &'a syn::Local) {
        if tokens::find(&local.attrs, "comptime").is_none() {
            visit::visit_local(self, local);
        }
    }

    fn visit_macro(&mut self, call: &'a syn::Macro) {
        if !super::macros::is_comptime(call) {
            self.names.extend(tokens::outside_comptime(call.tokens.clone()));
        }
    }

    fn visit_type(&mut self, _: &'a syn::Type) {}
}

struct Rewriter(HashSet<Ident>);

impl VisitMut for Rewriter {
    /// A nested function that the kernel calls is a `#[cube]` one.
    fn visit_item_mut(&mut self, item: &mut Item) {
        if let Item::Fn(function) = item
            && self.0.contains(&function.sig.ident)
            && !function.attrs.iter().any(|attribute| last_name(attribute.path()) == "cube")
        {
            function.attrs.insert(0, parse_quote!(#[__cube::cube]));
        }
    }

    /// An operator's method becomes a closure. Nothing gives `Err(error)?` a type, so it becomes the `return` that it is.
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        visit_mut::visit_expr_mut(self, expr);
        if let Expr::Path(path) = expr
            && let Some(closure) = super::standard::operator(path)
        {
            *expr = closure;
        }
        let Expr::Try(attempt) = expr else { return };
        let variant = match bare(&attempt.expr) {
            Expr::Call(call) => &*call.func,
            other => other,
        };
        if matches!(variant, Expr::Path(path) if path.path.is_ident("Err") || path.path.is_ident("None"))
        {
            let ending = &attempt.expr;
            *expr = parse_quote_spanned!(ending.span()=> return #ending);
        }
    }
}
