//! Branches, labelled blocks and jumps.

use super::analysis::{block_diverges, diverges};
use super::choice::has_let;
use super::{Expander, located, unsupported};
use crate::tokens::{self, hidden};
use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{
    Block, Error, Expr, ExprBreak, ExprContinue, ExprIf, ExprReturn, Ident, Label, Lifetime,
    Result, parse_quote,
};

/// A loop or a labelled block, as a `break` or a `continue` sees it.
pub(crate) struct Target {
    pub label: Option<Lifetime>,
    /// The expansion's `Exit` from the whole of it.
    pub exit: Ident,
    /// The expansion's `Exit` from one iteration of a loop.
    pub next: Option<Ident>,
    pub continued: bool,
}

type Trace<'a> = Box<dyn FnOnce(&mut Expander) -> Result<TokenStream> + 'a>;

/// One side of a branch.
pub(super) struct Way<'a> {
    span: Span,
    diverges: bool,
    /// Whether its value is to become a runtime one.
    expands: bool,
    trace: Trace<'a>,
}

impl<'a> Way<'a> {
    pub(crate) fn new(
        span: Span,
        diverges: bool,
        trace: impl FnOnce(&mut Expander) -> Result<TokenStream> + 'a,
    ) -> Self {
        Self { span, diverges, expands: true, trace: Box::new(trace) }
    }

    /// A side whose value is already in a form that can be merged.
    pub(crate) fn verbatim(
        span: Span,
        trace: impl FnOnce(&mut Expander) -> Result<TokenStream> + 'a,
    ) -> Self {
        Self { expands: false, ..Self::new(span, false, trace) }
    }
}

/// The form in which a function or a closure returns its value.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Returned {
    /// That of the type that is written.
    #[default]
    Declared,
    /// The same, of a type that only the value tells.
    Inferred,
    /// The expanded value itself, for an iterator's adapter.
    Bare,
}

impl Expander {
    /// The function that makes a result of a value.
    fn result_function(&self) -> &'static str {
        match self.result {
            Returned::Declared => "pass",
            Returned::Inferred => "result",
            Returned::Bare => "expand",
        }
    }

    pub(super) fn function_body(&mut self, block: &Block) -> Result<TokenStream> {
        let (exit, scope, value) = (hidden("return"), tokens::scope(), hidden("value"));
        let span = block.stmts.last().map_or(block.span(), Spanned::span);
        if let Some((syn::Stmt::Expr(tail, None), earlier)) = block.stmts.split_last()
            && super::call::is_conversion(tail)
        {
            return self.function_body(&parse_quote!({ #(#earlier)* return #tail; }));
        }
        let region = self.region(|this| {
            let body = this.block(block)?;
            let convert = Ident::new(this.result_function(), span);
            let result = quote_spanned!(span=> __cube::#convert(#value, #scope));
            Ok(match (block_diverges(block), this.returns) {
                (true, _) => quote!(#body;),
                (false, true) => quote!(let #value = #body; #exit.jump(#result);),
                (false, false) => {
                    quote!(let #value = #body; return ::core::option::Option::Some(#result);)
                }
            })
        })?;
        Ok(match self.returns {
            true => quote!(let mut #exit = __cube::Exit::block(#scope); #region #exit.finish()),
            false => quote!(#region ::core::option::Option::None),
        })
    }

    pub(super) fn branch(&mut self, branch: &ExprIf, native: bool) -> Result<TokenStream> {
        let ExprIf { cond, then_branch, else_branch, .. } = branch;
        let nothing = parse_quote!(());
        let otherwise = else_branch.as_ref().map_or(&nothing, |(_, expr)| &**expr);
        if !native && let Some(flat) = self.chain(branch) {
            return flat;
        }
        if has_let(cond) {
            return self.branch_on_let(branch, otherwise);
        }
        let condition = self.value(cond)?;
        if native {
            let (then, otherwise) = (self.block(then_branch)?, self.value(otherwise)?);
            return Ok(quote!((if (#condition) #then else { #otherwise })));
        }
        let then = Way::new(then_branch.span(), block_diverges(then_branch), |this| {
            this.block(then_branch)
        });
        let other = Way::new(otherwise.span(), diverges(otherwise), |this| this.value(otherwise));
        self.fork(condition, cond.span(), then, other)
    }

    /// A branch on `condition`, which is an expansion's `bool` of either kind.
    pub(super) fn fork(
        &mut self,
        condition: TokenStream,
        span: Span,
        then: Way,
        other: Way,
    ) -> Result<TokenStream> {
        let (name, scope, here) = (self.fresh("branch"), tokens::scope(), located(span));
        let finish = self.finish(&name, then.diverges && other.diverges);
        let mut arm = |Way { span, diverges, expands, trace }: Way| {
            self.region(|this| {
                let (value, result) = (trace(this)?, hidden("value"));
                let yielded = match expands {
                    true => quote_spanned!(span=> __cube::expand(#result, #scope)),
                    false => quote!(#result),
                };
                Ok(match diverges {
                    true => quote!(#value;),
                    false => quote_spanned!(span=> let #result = #value; #name.yields(#yielded);),
                })
            })
        };
        let (then, other) = (arm(then)?, arm(other)?);
        Ok(quote_spanned!(span=> {
            let mut #name = __cube::Branch::new(__cube::pass(#condition, #scope), #here);
            if #name.enter_then() { #then }
            if #name.enter_else() { #other }
            #finish
        }))
    }

    /// The value of a branch or an exit, which has none if it `diverges`.
    pub(super) fn finish(&self, name: &Ident, diverges: bool) -> TokenStream {
        let leave = self.leave();
        match diverges {
            true => quote!(let _: ::core::option::Option<()> = #name.finish(); #leave),
            false => self.or_leave(quote!(#name.finish())),
        }
    }

    pub(super) fn labelled_block(&mut self, label: &Label, block: &Block) -> Result<TokenStream> {
        let (exit, scope, value) = (self.fresh("exit"), tokens::scope(), hidden("value"));
        let name = Some(label.name.clone());
        self.targets.push(Target { label: name, exit: exit.clone(), next: None, continued: false });
        let region = self.region(|this| {
            let body = this.block(block)?;
            Ok(match block_diverges(block) {
                true => quote!(#body;),
                false => quote!(let #value = #body; #exit.jump(__cube::expand(#value, #scope));),
            })
        })?;
        self.targets.pop();
        let finish = self.finish(&exit, diverges(&parse_quote!(#label #block)));
        Ok(quote!({ let mut #exit = __cube::Exit::block(#scope); #region #finish }))
    }

    fn target(&mut self, label: Option<&Lifetime>, jump: &impl Spanned) -> Result<&mut Target> {
        let found = self.targets.iter_mut().rfind(|target| match label {
            Some(_) => target.label.as_ref() == label,
            None => target.next.is_some(),
        });
        found.ok_or_else(|| Error::new(jump.span(), "there is no such loop here"))
    }

    fn jump(&mut self, exit: &Ident, convert: &str, value: Option<&Expr>) -> Result<TokenStream> {
        let span = value.map_or(exit.span(), Spanned::span);
        let value = match value {
            Some(value) if convert == "pass" => self.passed(value)?,
            Some(value) => self.value(value)?,
            None => quote!(()),
        };
        let (name, scope, leave) = (hidden("value"), tokens::scope(), self.leave());
        let convert = Ident::new(convert, span);
        Ok(quote_spanned!(span=> {
            let #name = __cube::#convert(#value, #scope);
            #exit.jump(#name);
            #leave
        }))
    }

    pub(super) fn jump_out(&mut self, jump: &ExprBreak) -> Result<TokenStream> {
        let exit = self.target(jump.label.as_ref(), jump)?.exit.clone();
        self.jump(&exit, "expand", jump.expr.as_deref())
    }

    pub(super) fn jump_to_next(&mut self, jump: &ExprContinue) -> Result<TokenStream> {
        let target = self.target(jump.label.as_ref(), jump)?;
        target.continued = true;
        let next = target.next.clone();
        let next = next.ok_or_else(|| unsupported(jump, "`continue` of a block", "use `break`"))?;
        self.jump(&next, "expand", None)
    }

    pub(super) fn jump_back(&mut self, jump: &ExprReturn) -> Result<TokenStream> {
        self.returns = true;
        self.jump(&hidden("return"), self.result_function(), jump.expr.as_deref())
    }
}
