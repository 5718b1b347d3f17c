//! Refuses a closure that is used after what it captures has been replaced.
//!
//! An expansion's closure reads its captures at each call. Rust allows a change between two calls only
//! if the closure has taken the variable's value, or what it refers to, and so would not see it.

use super::closure::{bare, split_type};
use super::unsupported;
use quote::ToTokens;
use std::collections::HashSet;
use syn::visit::{self, Visit};
use syn::{Block, Expr, Ident, Local, Pat, PatIdent, Result, Stmt};

fn text(tokens: &impl ToTokens) -> String {
    tokens.to_token_stream().to_string().replace(' ', "")
}

/// The variable that `local` declares, and its value.
fn definition(local: &Local) -> Option<(&Ident, &Expr)> {
    let Pat::Ident(name) = split_type(&local.pat).0 else { return None };
    Some((&name.ident, bare(&local.init.as_ref()?.expr)))
}

/// The variables and their fields that some code names, and the variables that it declares.
#[derive(Default)]
struct Names {
    used: HashSet<String>,
    declared: HashSet<String>,
}

impl Visit<'_> for Names {
    fn visit_expr(&mut self, expr: &Expr) {
        if matches!(expr, Expr::Path(_) | Expr::Field(_)) {
            self.used.insert(text(expr));
        }
        visit::visit_expr(self, expr);
    }

    fn visit_pat_ident(&mut self, name: &PatIdent) {
        self.declared.insert(text(&name.ident));
        visit::visit_pat_ident(self, name);
    }
}

/// The closures that borrow, and that the value of `expr` may hold.
fn held_closures(expr: &Expr) -> Vec<&Expr> {
    match bare(expr) {
        Expr::Closure(closure) if closure.capture.is_none() => vec![expr],
        Expr::MethodCall(call) if super::iterators::is_adapter(call) => {
            call.args.iter().chain([&*call.receiver]).flat_map(held_closures).collect()
        }
        _ => Vec::new(),
    }
}

fn stale(closure: &Expr, place: &Expr) -> syn::Error {
    let what = format!("a closure that is used after `{}` is replaced", text(place));
    unsupported(closure, &what, "make it `move`, or define it later")
}

/// Follows the statements after a closure, in the order in which they run.
#[derive(Default)]
struct Watch<'a> {
    /// The closure's own, and any variable declared since, which hides one that it captures.
    names: Names,
    /// The variables through which it can be called.
    holders: Vec<&'a Ident>,
    replaced: Option<&'a Expr>,
    error: Option<syn::Error>,
}

impl<'a> Watch<'a> {
    /// Watches `expr`, if it is a closure that is not `move`, or an iterator that holds any.
    fn of(expr: &Expr) -> Option<Self> {
        let (mut watch, closures) = (Self::default(), held_closures(expr));
        closures.iter().for_each(|closure| watch.names.visit_expr(closure));
        (!closures.is_empty()).then_some(watch)
    }

    fn replace(&mut self, place: &'a Expr) {
        let name = text(bare(place));
        let hidden = name.split('.').next().is_some_and(|root| self.names.declared.contains(root));
        match bare(place) {
            Expr::Tuple(parts) => parts.elems.iter().for_each(|part| self.replace(part)),
            Expr::Array(parts) => parts.elems.iter().for_each(|part| self.replace(part)),
            _ if self.names.used.contains(&name) && !hidden => self.replaced = Some(place),
            _ => {}
        }
    }

    /// Follows code of which one of `ways` runs.
    fn one_of<W>(&mut self, ways: impl IntoIterator<Item = W>, follow: impl Fn(&mut Self, W)) {
        let (before, mut after) = (self.replaced, self.replaced);
        for way in ways {
            self.replaced = before;
            follow(self, way);
            after = after.or(self.replaced);
        }
        self.replaced = after;
    }
}

impl<'a> Visit<'a> for Watch<'a> {
    fn visit_expr(&mut self, expr: &'a Expr) {
        let before = self.replaced;
        match expr {
            Expr::Path(path) if self.holders.iter().any(|name| path.path.is_ident(*name)) => {
                self.error = self.error.take().or(before.map(|place| stale(expr, place)));
            }
            Expr::If(branch) => {
                self.visit_expr(&branch.cond);
                let otherwise = branch.else_branch.as_ref().map(|(_, otherwise)| &**otherwise);
                self.one_of([None].into_iter().chain(otherwise.map(Some)), |this, way| match way {
                    None => this.visit_block(&branch.then_branch),
                    Some(otherwise) => this.visit_expr(otherwise),
                });
            }
            Expr::Match(choice) => {
                self.visit_expr(&choice.expr);
                self.one_of(&choice.arms, Self::visit_arm);
            }
            _ => visit::visit_expr(self, expr),
        }
        match expr {
            Expr::Assign(assign) => self.replace(&assign.left),
            Expr::Reference(borrow) if borrow.mutability.is_some() => self.replace(&borrow.expr),
            Expr::Loop(_) | Expr::While(_) | Expr::ForLoop(_)
                if before.is_none() && self.replaced.is_some() =>
            {
                match expr {
                    Expr::ForLoop(each) => self.visit_block(&each.body),
                    _ => visit::visit_expr(self, expr),
                }
            }
            _ => {}
        }
    }

    fn visit_local(&mut self, local: &'a Local) {
        local.init.iter().for_each(|init| self.visit_local_init(init));
        self.visit_pat(&local.pat);
        if let Some((name, value @ (Expr::Closure(_) | Expr::Reference(_) | Expr::Path(_)))) =
            definition(local)
            && self
                .holders
                .iter()
                .any(|held| crate::tokens::mentions(value.to_token_stream(), &text(held)))
        {
            self.holders.push(name);
        }
    }

    fn visit_pat_ident(&mut self, name: &'a PatIdent) {
        self.holders.retain(|held| **held != name.ident);
        self.names.visit_pat_ident(name);
    }

    fn visit_item(&mut self, _: &'a syn::Item) {}
}

/// Checks the closure or the iterator that `local` names, against the statements that come `later`.
pub(crate) fn check(local: &Local, later: &[Stmt]) -> Result<()> {
    let Some((name, value)) = definition(local) else { return Ok(()) };
    let Some(mut watch) = Watch::of(value) else { return Ok(()) };
    watch.holders.push(name);
    later.iter().for_each(|later| watch.visit_stmt(later));
    watch.error.map_or(Ok(()), Err)
}

/// Checks the closures of an iterator, each of which is called before each turn of `body`.
pub(crate) fn check_header(items: &Expr, body: &Block) -> Result<()> {
    let Some(mut watch) = Watch::of(items) else { return Ok(()) };
    watch.visit_block(body);
    watch.replaced.map_or(Ok(()), |place| Err(stale(items, place)))
}
