//! `match`, and what else tests a pattern: `if let`, `let else` and `?`.

use super::analysis::{block_diverges, diverges};
use super::control::Way;
use super::pattern::{self, Context, always_matches};
use super::{Expander, unsupported};
use crate::tokens;
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{
    Arm, BinOp, Block, Expr, ExprIf, ExprMatch, ExprTry, Ident, Lifetime, Pat, Result, Stmt,
    parse_quote, parse_quote_spanned,
};

/// A `match` or an `else if` chain with more arms than this is a block that each arm leaves, so that
/// its arms do not nest.
const MAX_NESTED_ARMS: usize = 4;

/// The operands of a chain of `&&`.
fn conjuncts(condition: &Expr) -> Vec<&Expr> {
    match condition {
        Expr::Binary(both) if matches!(both.op, BinOp::And(_)) => {
            [conjuncts(&both.left), conjuncts(&both.right)].concat()
        }
        _ => vec![condition],
    }
}

pub(crate) fn has_let(condition: &Expr) -> bool {
    conjuncts(condition).iter().any(|part| matches!(part, Expr::Let(_)))
}

/// `if condition { then } else { otherwise }`, built so that no struct literal is misread.
pub(crate) fn conditional(condition: &Expr, then: Block, otherwise: Option<Expr>) -> Expr {
    let else_branch = otherwise.map(|otherwise| (Default::default(), Box::new(otherwise)));
    let (cond, if_token) = (Box::new(condition.clone()), Default::default());
    Expr::If(ExprIf { attrs: Vec::new(), if_token, cond, then_branch: then, else_branch })
}

/// A statement that leaves `label` with `value` if every part of `condition` holds.
fn leave_if(condition: &Expr, label: &Lifetime, value: &Block) -> Block {
    let leave = match block_diverges(value) {
        true => value.clone(),
        false => parse_quote!({ break #label (#value); }),
    };
    conjuncts(condition).into_iter().rfold(leave, |then, part| {
        let test = match part {
            Expr::Let(syn::ExprLet { pat, expr, .. }) => {
                parse_quote!(match (#expr) { #pat => #then, _ => {} })
            }
            _ => conditional(&parse_quote!((#part)), then, None),
        };
        Block {
            brace_token: Default::default(),
            stmts: vec![Stmt::Expr(test, Some(Default::default()))],
        }
    })
}

impl Expander {
    /// A long `else if` chain, with its arms side by side.
    pub(super) fn chain(&mut self, first: &ExprIf) -> Option<Result<TokenStream>> {
        let (mut links, mut last) = (vec![first], first.else_branch.as_ref());
        while let Some(Expr::If(next)) = last.map(|(_, expr)| &**expr) {
            last = next.else_branch.as_ref();
            links.push(next);
        }
        (links.len() >= MAX_NESTED_ARMS).then(|| {
            let (label, last) = (self.fresh_label("chain"), last.iter().map(|(_, expr)| expr));
            let arms = links.iter().map(|link| leave_if(&link.cond, &label, &link.then_branch));
            self.value(&parse_quote!(#label: { #(#arms;)* (#(#last)*) }))
        })
    }

    /// An `if` whose condition has a `let`.
    pub(super) fn branch_on_let(
        &mut self,
        branch: &ExprIf,
        otherwise: &Expr,
    ) -> Result<TokenStream> {
        let then = &branch.then_branch;
        if let Expr::Let(syn::ExprLet { pat, expr, .. }) = &*branch.cond {
            return self
                .choice(&parse_quote!(match (#expr) { #pat => #then, _ => #otherwise }), false);
        }
        let label = self.fresh_label("chain");
        let first = leave_if(&branch.cond, &label, then);
        self.value(&parse_quote!(#label: { #first; (#otherwise) }))
    }

    pub(super) fn choice(&mut self, choice: &ExprMatch, native: bool) -> Result<TokenStream> {
        let is_plain = |this: &mut Self, arm: &Arm| {
            this.declare_comptime(&arm.pat, Context::Test);
            !pattern::has_mut(&arm.pat)
                && arm.guard.iter().all(|(_, guard)| this.is_comptime(guard))
        };
        let known = self.is_comptime(&choice.expr);
        if known && choice.arms.iter().all(|arm| self.scoped(|this| is_plain(this, arm))) {
            return self.comptime_choice(choice, native);
        }
        self.scoped(|this| {
            let (subject, declare) = this.subject(&choice.expr, &choice.arms)?;
            let arms = this.arms(&choice.arms, &subject)?;
            Ok(quote!(({ #declare #arms })))
        })
    }

    fn arms(&mut self, arms: &[Arm], subject: &Ident) -> Result<TokenStream> {
        let [Arm { pat, guard, body, .. }, rest @ ..] = arms else { return Ok(self.leave()) };
        if arms.len() > MAX_NESTED_ARMS {
            return self.flat_arms(arms, subject);
        }
        let (guard, span) = (guard.as_ref().map(|(_, guard)| &**guard), pat.span());
        if let Some(both) = guard.and(pattern::overlapping_alternatives(pat)) {
            let what = "a guard on alternatives that bind variables and may both match";
            return Err(unsupported(both, what, "give each an arm"));
        }
        if let Some(guard) = guard.filter(|guard| has_let(guard)) {
            let label = self.fresh_label("chain");
            let first = leave_if(guard, &label, &parse_quote!({ #body }));
            return self.value(&parse_quote!(#label: {
                match #subject { #pat => #first, _ => {} };
                (match #subject { #(#rest)* })
            }));
        }
        let under_pattern = |expr| {
            move |this: &mut Self| {
                this.scoped(|this| {
                    let variables = this.bind_subject(pat, subject, Context::Test)?;
                    this.value(expr).map(|value| quote!({ #variables #value }))
                })
            }
        };
        // Rustc has checked that the last arm takes whatever is left.
        if rest.is_empty() || guard.is_none() && always_matches(pat) {
            return under_pattern(body)(self);
        }
        let mut condition = self.test(pat, subject)?;
        if let Some(guard) = guard {
            condition = self.and_then(condition, guard.span(), under_pattern(guard))?;
        }
        let then = Way::new(body.span(), diverges(body), under_pattern(body));
        let (next, ends) = (rest[0].body.span(), rest.iter().all(|arm| diverges(&arm.body)));
        self.fork(condition, span, then, Way::new(next, ends, |this| this.arms(rest, subject)))
    }

    fn flat_arms(&mut self, arms: &[Arm], subject: &Ident) -> Result<TokenStream> {
        let label = self.fresh_label("arms");
        let is_last = |arm: &Arm| arm.guard.is_none() && always_matches(&arm.pat);
        let last = arms.iter().position(is_last).unwrap_or(arms.len() - 1);
        let earlier = arms[..last].iter().map(|arm| {
            let (mut arm, body) = (arm.clone(), &arm.body);
            if !diverges(body) {
                let leave = parse_quote_spanned!(body.span()=> { break #label (#body); });
                *arm.body = leave;
            }
            arm.comma = Some(Default::default());
            quote!(match #subject { #arm _ => {} };)
        });
        let last = &arms[last];
        self.value(&parse_quote!(#label: { #(#earlier)* (match #subject { #last }) }))
    }

    fn comptime_choice(&mut self, choice: &ExprMatch, native: bool) -> Result<TokenStream> {
        let (scrutinee, scope) = (self.value(&choice.expr)?, tokens::scope());
        let arms = choice.arms.iter().map(|arm| {
            self.scoped(|this| {
                let (pattern, depths) = (&arm.pat, this.declare_comptime(&arm.pat, Context::Test));
                let guard = arm.guard.as_ref().map(|(_, guard)| this.value(guard)).transpose()?;
                let (guard, mut body) = (guard.iter(), this.value(&arm.body)?);
                if !native && !diverges(&arm.body) {
                    body = quote_spanned!(arm.body.span()=> __cube::expand(#body, #scope));
                }
                Ok(quote!(#pattern #(if #guard)* => { #depths #body }))
            })
        });
        let arms = arms.collect::<Result<Vec<_>>>()?;
        Ok(quote!((match (#scrutinee) { #(#arms)* })))
    }

    /// Declares the variables of `pattern`, or runs `otherwise` if `subject` does not match it.
    pub(super) fn bind_or_else(
        &mut self,
        pattern: &Pat,
        subject: &Ident,
        otherwise: &Expr,
    ) -> Result<TokenStream> {
        let (span, test) = (pattern.span(), self.test(pattern, subject)?);
        let otherwise = Way::new(span, true, |this| this.value(otherwise));
        let check = self.fork(test, span, Way::new(span, false, |_| Ok(quote!(()))), otherwise)?;
        let variables = self.bind_subject(pattern, subject, Context::Test)?;
        Ok(quote!(#check; #variables))
    }

    pub(super) fn attempt(&mut self, attempt: &ExprTry) -> Result<TokenStream> {
        let (name, value) = (
            tokens::located_at(self.fresh("tried"), attempt.question_token.span),
            self.value(&attempt.expr)?,
        );
        let rest = self.scoped(|this| {
            this.variables.push((name.clone(), super::Kind::Any));
            this.block(&parse_quote_spanned!(attempt.question_token.span=> {
                if #name.__ends() { return #name.__ending(); }
                #name.__output()
            }))
        })?;
        let scope = tokens::scope();
        Ok(quote!(({ let #name = __cube::expand(#value, #scope); #rest })))
    }
}
