//! Finds attributes that an expansion would otherwise ignore.

use super::unsupported;
use proc_macro2::TokenStream;
use quote::quote;
use syn::visit::{self, Visit};
use syn::{Attribute, Block, Error, Expr, Result, Stmt};

pub(crate) fn check(block: &Block) -> Result<()> {
    let mut finder = Finder::default();
    finder.visit_block(block);
    finder.error.map_or(Ok(()), Err)
}

pub(crate) fn leading(expr: &Expr) -> Vec<Attribute> {
    let parser = |input: syn::parse::ParseStream| {
        let attributes = input.call(Attribute::parse_outer)?;
        input.parse::<TokenStream>().map(|_| attributes)
    };
    syn::parse::Parser::parse2(parser, quote!(#expr)).unwrap_or_default()
}

#[derive(Default)]
struct Finder {
    /// How many of the next attributes are an expression statement's, a loop's and a `let`'s own.
    own: [usize; 3],
    error: Option<Error>,
}

impl Visit<'_> for Finder {
    fn visit_stmt(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Item(_) => return,
            Stmt::Macro(call) => self.own[0] = call.attrs.len(),
            Stmt::Expr(expr, _) => self.own[0] = leading(expr).len(),
            Stmt::Local(local) => self.own[2] = local.attrs.len(),
        }
        visit::visit_stmt(self, statement);
    }

    fn visit_expr(&mut self, expr: &Expr) {
        self.own[1] = match expr {
            Expr::ForLoop(each) => each.attrs.len(),
            Expr::While(repeat) => repeat.attrs.len(),
            Expr::Loop(repeat) => repeat.attrs.len(),
            _ => 0,
        };
        visit::visit_expr(self, expr);
    }

    fn visit_attribute(&mut self, attribute: &Attribute) {
        let name = attribute.path().get_ident().map(ToString::to_string);
        let error = match (name.as_deref(), self.own) {
            (Some("cfg"), [0, _, _]) => {
                Some(unsupported(attribute, "`#[cfg]` here", "put it on a block, or use `cfg!`"))
            }
            (Some("unroll"), [_, 0, _]) => {
                Some(Error::new_spanned(attribute, "`#[unroll]` goes on a `for`"))
            }
            (Some("comptime"), [_, _, 0]) => Some(Error::new_spanned(
                attribute,
                "`#[comptime]` goes on a function's parameter or a `let`: use `comptime!` here",
            )),
            _ => None,
        };
        self.error = self.error.take().or(error);
        self.own = self.own.map(|count| count.saturating_sub(1));
    }
}
