//! What an expression's syntax tells about it.

use super::pattern::Context;
use super::{Expander, Kind, macros, pattern};
use syn::visit::{self, Visit};
use syn::{BinOp, Block, Expr, Ident, Lifetime, Path, Stmt};

/// The positions in the prelude, which look like constants and differ from unit to unit.
pub(crate) fn is_topology(path: &Path) -> bool {
    let name = last_name(path);
    let axis = ["_X", "_Y", "_Z"].iter().find_map(|axis| name.strip_suffix(axis));
    ["ABSOLUTE_POS", "CUBE_POS", "CUBE_COUNT", "CUBE_DIM", "UNIT_POS"]
        .contains(&axis.unwrap_or(&name))
        || ["PLANE_DIM", "PLANE_POS", "UNIT_POS_PLANE"].contains(&name.as_str())
}

pub(crate) fn last_name(path: &Path) -> String {
    path.segments.last().map(|segment| segment.ident.to_string()).unwrap_or_default()
}

/// Whether `name` is written as a type's is, or is a primitive type.
pub(crate) fn is_type_name(name: &Ident) -> bool {
    const PRIMITIVES: [&str; 20] = [
        "bool", "i8", "i16", "i32", "i64", "i128", "isize", "u8", "u16", "u32", "u64", "u128",
        "usize", "e4m3", "e5m2", "f16", "bf16", "tf32", "f32", "f64",
    ];
    name.to_string().starts_with(char::is_uppercase) || PRIMITIVES.iter().any(|known| name == known)
}

/// Whether `path` is written as an enum's variant is, and not as a struct or a constant.
pub(crate) fn is_variant(path: &Path) -> bool {
    let name = last_name(path);
    let camel_case = name.starts_with(char::is_uppercase) && !name.contains('_');
    let constant = name.len() > 1 && !name.contains(char::is_lowercase);
    let in_type = path.segments.iter().rev().nth(1).is_some_and(|owner| is_type_name(&owner.ident));
    camel_case && !constant && in_type || ["Some", "None", "Ok", "Err"].contains(&name.as_str())
}

/// Whether `expr` is written as a variant of an enum, with or without fields.
pub(crate) fn builds_variant(expr: &Expr) -> bool {
    match expr {
        Expr::Path(path) => is_variant(&path.path),
        Expr::Call(call) => builds_variant(&call.func),
        Expr::Group(inner) => builds_variant(&inner.expr),
        Expr::Struct(literal) => is_variant(&literal.path),
        _ => false,
    }
}

/// Whether `expr` is written as a place is, and not as a temporary.
pub(crate) fn is_place(expr: &Expr) -> bool {
    match super::closure::bare(expr) {
        Expr::Unary(unary) => matches!(unary.op, syn::UnOp::Deref(_)),
        other => matches!(other, Expr::Path(_) | Expr::Field(_) | Expr::Index(_)),
    }
}

/// Whether control never reaches the end of `expr`.
pub(crate) fn diverges(expr: &Expr) -> bool {
    match expr {
        Expr::Return(_) | Expr::Break(_) | Expr::Continue(_) => true,
        Expr::Macro(call) => macros::diverges(&call.mac),
        Expr::Paren(inner) => diverges(&inner.expr),
        Expr::Group(inner) => diverges(&inner.expr),
        Expr::Unsafe(inner) => block_diverges(&inner.block),
        Expr::Block(inner) => {
            let left =
                inner.label.as_ref().is_some_and(|l| breaks(&inner.block, Some(&l.name), false));
            block_diverges(&inner.block) && !left
        }
        Expr::If(branch) => {
            let otherwise = branch.else_branch.as_ref().is_some_and(|(_, expr)| diverges(expr));
            otherwise && block_diverges(&branch.then_branch)
        }
        Expr::Match(choice) => choice.arms.iter().all(|arm| diverges(&arm.body)),
        Expr::Loop(repeat) => !breaks(&repeat.body, repeat.label.as_ref().map(|l| &l.name), true),
        _ => false,
    }
}

pub(crate) fn block_diverges(block: &Block) -> bool {
    block.stmts.iter().any(|statement| match statement {
        Stmt::Expr(expr, _) => diverges(expr),
        Stmt::Macro(call) => macros::diverges(&call.mac),
        Stmt::Local(local) => local.init.as_ref().is_some_and(|init| diverges(&init.expr)),
        Stmt::Item(_) => false,
    })
}

/// Whether `body` has a `break` of `label`, or with `unlabelled` one that no inner loop takes.
fn breaks(body: &Block, label: Option<&Lifetime>, unlabelled: bool) -> bool {
    struct Finder<'a> {
        label: Option<&'a Lifetime>,
        unlabelled: bool,
        found: bool,
    }
    impl Visit<'_> for Finder<'_> {
        fn visit_expr(&mut self, expr: &Expr) {
            let unlabelled = self.unlabelled;
            match expr {
                Expr::Break(jump) if jump.label.is_none() => self.found |= unlabelled,
                Expr::Break(jump) => self.found |= jump.label.as_ref() == self.label,
                Expr::Loop(_) | Expr::While(_) | Expr::ForLoop(_) => self.unlabelled = false,
                _ => {}
            }
            visit::visit_expr(self, expr);
            self.unlabelled = unlabelled;
        }
    }
    let mut finder = Finder { label, unlabelled, found: false };
    finder.visit_block(body);
    finder.found
}

/// Whether `expr` has no effect and cannot fault, so that `&&` may evaluate it regardless.
pub(crate) fn is_harmless(expr: &Expr) -> bool {
    match expr {
        Expr::Lit(_) | Expr::Path(_) => true,
        Expr::Paren(inner) => is_harmless(&inner.expr),
        Expr::Field(field) => is_harmless(&field.base),
        Expr::Cast(cast) => is_harmless(&cast.expr),
        Expr::Unary(unary) => !matches!(unary.op, syn::UnOp::Deref(_)) && is_harmless(&unary.expr),
        Expr::Binary(binary) => {
            !matches!(binary.op, BinOp::Div(_) | BinOp::Rem(_))
                && super::expr::compound(&binary.op).is_none()
                && is_harmless(&binary.left)
                && is_harmless(&binary.right)
        }
        _ => false,
    }
}

/// Whether it may matter which side of `place op= value` is evaluated first: one may have an effect,
/// and the other computes something.
pub(crate) fn may_depend_on_order(place: &Expr, value: &Expr) -> bool {
    struct Effects(bool);
    impl Visit<'_> for Effects {
        fn visit_expr(&mut self, expr: &Expr) {
            self.0 |= match expr {
                Expr::Binary(binary) => super::expr::compound(&binary.op).is_some(),
                Expr::Call(_) | Expr::MethodCall(_) | Expr::Assign(_) | Expr::Try(_) => true,
                Expr::Return(_) | Expr::Break(_) | Expr::Continue(_) => true,
                _ => false,
            };
            visit::visit_expr(self, expr);
        }

        fn visit_macro(&mut self, _: &syn::Macro) {
            self.0 = true;
        }
    }
    fn is_fixed(place: &Expr) -> bool {
        match super::closure::bare(place) {
            Expr::Field(field) => is_fixed(&field.base),
            Expr::Unary(unary) => is_fixed(&unary.expr),
            other => matches!(other, Expr::Path(_)),
        }
    }
    let mut effects = Effects(false);
    [place, value].into_iter().for_each(|side| effects.visit_expr(side));
    effects.0 && !is_fixed(place) && !matches!(value, Expr::Lit(_))
}

impl Expander {
    /// Whether `expr` is surely plain Rust in the expansion. A method of such a value is then an
    /// ordinary one, which types alone could not tell from a `#[cube]` method.
    pub(super) fn is_comptime(&mut self, expr: &Expr) -> bool {
        match expr {
            Expr::Lit(_) | Expr::Const(_) => true,
            Expr::Path(path) => match self.variable(expr) {
                Some((_, kind)) => matches!(kind, Kind::Comptime | Kind::ComptimeMut(_)),
                // A unit struct is neither, and may have `#[cube]` methods.
                None => {
                    let constant = pattern::is_constant(&last_name(&path.path));
                    constant && !is_topology(&path.path) || is_variant(&path.path)
                }
            },
            Expr::Macro(call) => macros::is_comptime(&call.mac),
            Expr::Paren(inner) => self.is_comptime(&inner.expr),
            Expr::Group(inner) => self.is_comptime(&inner.expr),
            Expr::Field(field) => self.is_comptime(&field.base),
            Expr::Cast(cast) => self.is_comptime(&cast.expr),
            Expr::Unary(unary) => self.is_comptime(&unary.expr),
            Expr::Reference(borrow) => {
                borrow.mutability.is_none() && self.is_comptime(&borrow.expr)
            }
            Expr::Index(index) => self.is_comptime(&index.expr) && self.is_comptime(&index.index),
            Expr::Binary(binary) => {
                super::expr::compound(&binary.op).is_none()
                    && self.is_comptime(&binary.left)
                    && self.is_comptime(&binary.right)
            }
            Expr::MethodCall(call) => {
                self.is_comptime(&call.receiver)
                    && call.args.iter().all(|argument| self.is_comptime(argument))
            }
            Expr::Call(call) => {
                builds_variant(expr) && call.args.iter().all(|argument| self.is_comptime(argument))
            }
            Expr::Struct(literal) => {
                builds_variant(expr)
                    && literal.fields.iter().all(|field| self.is_comptime(&field.expr))
            }
            Expr::Block(inner) => inner.label.is_none() && self.is_comptime_block(&inner.block),
            Expr::If(branch) => {
                self.is_comptime(&branch.cond)
                    && self.is_comptime_block(&branch.then_branch)
                    && branch.else_branch.as_ref().is_some_and(|(_, expr)| self.is_comptime(expr))
            }
            Expr::Match(choice) => {
                self.is_comptime(&choice.expr)
                    && choice.arms.iter().all(|arm| {
                        self.scoped(|this| {
                            this.declare_comptime(&arm.pat, Context::Test);
                            !pattern::has_mut(&arm.pat)
                                && arm
                                    .guard
                                    .as_ref()
                                    .is_none_or(|(_, guard)| this.is_comptime(guard))
                                && this.is_comptime(&arm.body)
                        })
                    })
            }
            _ => false,
        }
    }

    fn is_comptime_block(&mut self, block: &Block) -> bool {
        matches!(&block.stmts[..], [Stmt::Expr(expr, None)] if self.is_comptime(expr))
    }
}
