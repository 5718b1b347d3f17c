//! Quotients and roots of `f64`, for which Vulkan promises only an `f32`'s accuracy.

use crate::UnaryOp;
use crate::rewrite::Expr;

/// A relative residual that rounding alone can leave.
const ROUNDING: f64 = 4.0 * f64::EPSILON;
/// A relative residual beyond this comes of an overflow or an underflow.
const GROSS: f64 = 1.0 / 1024.0;

pub(super) fn quotient<'a>(a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    refined(a / b, a, |_| (b, b))
}

pub(super) fn sqrt(x: Expr) -> Expr {
    refined(x.unary(UnaryOp::Sqrt), x, |root| (root, root + root))
}

/// Solves `q · factor = target` from `guess` by Newton's method, where `terms` gives the factor
/// and the slope at `q`. A guess that is already right is left alone, and costs one test.
fn refined<'a>(
    guess: Expr<'a>,
    target: Expr<'a>,
    terms: impl Fn(Expr<'a>) -> (Expr<'a>, Expr<'a>),
) -> Expr<'a> {
    let e = guess.emitter;
    let residual = |q: Expr<'a>| (-q).fma(terms(q).0, target);
    let (error, size) = (residual(guess).abs(), target.abs());
    let is_rough = error.gt(size * ROUNDING + f64::MIN_POSITIVE) & error.lt(size * GROSS);
    let result = e.variable("refined", guess);
    e.when(Some(is_rough.value), || {
        let step = |q: Expr<'a>| q + residual(q) / terms(q).1;
        e.set(result, step(step(guess)));
    });
    e.get(result)
}
