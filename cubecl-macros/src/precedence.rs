//! Keeps the precedence of what `macro_rules!` substitutes.
//!
//! `$x * 2` with `a + b` for `$x` arrives with an invisible group around the sum. Rustc ignores
//! such groups in a procedural macro's output, so they must become parentheses.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, ExprParen, Item, Macro};

pub(crate) fn preserve(item: &mut Item) {
    Parenthesizer.visit_item_mut(item);
}

struct Parenthesizer;

impl VisitMut for Parenthesizer {
    fn visit_expr_mut(&mut self, node: &mut Expr) {
        visit_mut::visit_expr_mut(self, node);
        if let Expr::Group(group) = node
            && is_loose(&group.expr)
        {
            let (attrs, expr) = (group.attrs.clone(), group.expr.clone());
            let paren_token = syn::token::Paren(group.group_token.span);
            *node = Expr::Paren(ExprParen { attrs, paren_token, expr });
        }
    }

    fn visit_macro_mut(&mut self, call: &mut Macro) {
        call.tokens = in_tokens(std::mem::take(&mut call.tokens));
    }
}

fn in_tokens(tokens: TokenStream) -> TokenStream {
    let in_tree = |tree| {
        let TokenTree::Group(group) = tree else { return tree };
        let delimiter = match group.delimiter() {
            Delimiter::None if syn::parse2(group.stream()).is_ok_and(|expr| is_loose(&expr)) => {
                Delimiter::Parenthesis
            }
            delimiter => delimiter,
        };
        let mut new = Group::new(delimiter, in_tokens(group.stream()));
        new.set_span(group.span());
        new.into()
    };
    tokens.into_iter().map(in_tree).collect()
}

/// Whether an operator beside `expr` could take a part of it.
fn is_loose(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::Binary(_)
            | Expr::Cast(_)
            | Expr::Closure(_)
            | Expr::Range(_)
            | Expr::Reference(_)
            | Expr::Unary(_)
    )
}
