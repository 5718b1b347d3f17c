//! Rewrites a function's body into its expansion's.
//!
//! Every value in an expansion is either plain Rust, known while compiling, or a handle to IR, and the
//! functions that the expansion calls tell which by type. Only calls need more: see [`analysis`].
//!
//! An expansion runs each branch once, inside a labelled block called a *region*. Where the kernel jumps
//! away, the expansion emits the jump and then leaves its region, so it is typed `!` just as in Rust.

pub(crate) mod analysis;
mod attributes;
mod binding;
mod call;
mod captures;
mod choice;
mod closure;
mod consumers;
mod control;
mod expr;
mod iterators;
mod loops;
mod macros;
mod pattern;
mod place;
mod print;
mod rewrite;
mod standard;

use self::pattern::Context;
use crate::signature::Signature;
use crate::tokens::{self, hidden};
use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Block, Expr, Ident, Lifetime, Local, Pat, Result, Stmt};

/// As in tracing. Not far beyond it, rustc overflows its stack as it parses the expansion.
const MAX_NESTING: usize = 128;

/// A body that cannot be rewritten becomes its error, so that its callers have none of their own.
pub(crate) fn expand(signature: &Signature, block: &Block) -> TokenStream {
    Expander::default().function(signature, block).unwrap_or_else(failed)
}

/// [`expand`] for a free function, whose calls of itself syntax can tell.
pub(crate) fn expand_free(signature: &Signature, block: &Block) -> TokenStream {
    let may_end = signature.params.iter().any(|param| param.comptime)
        || !tokens::generic_names(&signature.generics).is_empty();
    let own_name = (!may_end).then(|| signature.name.clone());
    Expander { own_name, ..Default::default() }.function(signature, block).unwrap_or_else(failed)
}

fn failed(error: syn::Error) -> TokenStream {
    let error = error.into_compile_error();
    quote!({ #error ::core::option::Option::None })
}

#[derive(Clone, PartialEq)]
enum Kind {
    /// Its type says whether it is known while compiling.
    Any,
    /// Declared with `mut`.
    Mutable,
    /// A closure.
    Callable,
    Comptime,
    /// Changes while compiling. The expansion's variable holds the depth at which it was declared.
    ComptimeMut(Ident),
    /// Declared without a value.
    Late,
    /// Written as an iterator is. If it is a range, it may be `inclusive`.
    Iterator {
        mutable: bool,
        inclusive: Option<bool>,
    },
    /// The `Iter` that a rewritten method is to walk.
    Items,
}

#[derive(Default)]
struct Expander {
    /// The variables in scope, innermost last.
    variables: Vec<(Ident, Kind)>,
    regions: Vec<Lifetime>,
    targets: Vec<control::Target>,
    returns: bool,
    result: control::Returned,
    /// The function's name, if nothing comptime could end a recursion.
    own_name: Option<Ident>,
    fresh_names: usize,
}

impl Expander {
    fn function(mut self, signature: &Signature, block: &Block) -> Result<TokenStream> {
        attributes::check(block)?;
        let block = &rewrite::apply(block);
        let (scope, call) = (tokens::scope(), hidden("call"));
        let params = signature.params.iter().zip(signature.arguments()).map(|(param, argument)| {
            let (pattern, value) = (&param.pattern, quote!(#argument.0));
            match (&param.callable, param.comptime) {
                (Some(_), _) => self.bind_callable(pattern, quote!(#argument)),
                (_, true) => Ok(self.bind_comptime(pattern, quote!(#pattern = #value))),
                (_, false) => {
                    self.bind_as(pattern, value, self.iterators(pattern, Some(&param.ty), None))
                }
            }
        });
        let params = params.collect::<Result<Vec<_>>>()?;
        let body = self.function_body(block)?;
        Ok(quote!({
            use __cube::methods::*;
            let #call = #scope.call()?;
            #(#params)*
            #body
        }))
    }

    fn fresh_label(&mut self, name: &str) -> Lifetime {
        Lifetime { apostrophe: Span::mixed_site(), ident: self.fresh(name) }
    }

    fn fresh(&mut self, name: &str) -> Ident {
        self.fresh_names += 1;
        hidden(&format!("{name}{}", self.fresh_names))
    }

    /// The variable that `expr` names, if it is one.
    fn variable(&self, expr: &Expr) -> Option<(Ident, &Kind)> {
        let path = match expr {
            Expr::Path(path) => path,
            Expr::Paren(inner) => return self.variable(&inner.expr),
            Expr::Group(inner) => return self.variable(&inner.expr),
            _ => return None,
        };
        let name = path.path.get_ident().filter(|_| path.qself.is_none())?;
        let name = if name == "self" { tokens::receiver() } else { name.clone() };
        let (_, kind) = self.variables.iter().rfind(|(known, _)| *known == name)?;
        Some((name, kind))
    }

    /// Runs `expand`, then forgets the variables that it declared.
    fn scoped<T>(&mut self, expand: impl FnOnce(&mut Self) -> T) -> T {
        let declared = self.variables.len();
        let result = expand(self);
        self.variables.truncate(declared);
        result
    }

    /// Puts the statements that `expand` gives in a region of their own.
    fn region(
        &mut self,
        expand: impl FnOnce(&mut Self) -> Result<TokenStream>,
    ) -> Result<TokenStream> {
        let label = self.fresh_label("region");
        if self.regions.len() == MAX_NESTING {
            let what = format!("branches and loops nested over {MAX_NESTING} deep");
            let remedy = "return early";
            return Err(unsupported(quote!(cube), &what, remedy));
        }
        self.regions.push(label.clone());
        let statements = self.scoped(expand)?;
        self.regions.pop();
        Ok(quote!(#label: { #statements }))
    }

    /// Stops tracing the current region. Parameters are bound before the first.
    fn leave(&self) -> TokenStream {
        match self.regions.last() {
            Some(label) => quote!(break #label),
            None => quote!(return ::core::option::Option::None),
        }
    }

    /// The value in an `Option` that is `None` where control does not go on.
    fn or_leave(&self, option: TokenStream) -> TokenStream {
        let (value, leave) = (hidden("value"), self.leave());
        quote!((match #option {
            ::core::option::Option::Some(#value) => #value,
            ::core::option::Option::None => #leave,
        }))
    }

    fn block(&mut self, block: &Block) -> Result<TokenStream> {
        self.scoped(|this| {
            let statements = block.stmts.iter().enumerate().map(|(at, statement)| {
                let (declared, expanded) = (this.variables.len(), this.statement(statement)?);
                if let Stmt::Local(local) = statement
                    && let [(_, Kind::Callable | Kind::Iterator { .. })] =
                        this.variables[declared..]
                {
                    captures::check(local, &block.stmts[at + 1..])?;
                }
                Ok(expanded)
            });
            let statements = statements.collect::<Result<Vec<_>>>()?;
            Ok(quote_spanned!(block.span()=> { #(#statements)* }))
        })
    }

    fn statement(&mut self, statement: &Stmt) -> Result<TokenStream> {
        let (attributes, expanded, semicolon) = match statement {
            Stmt::Item(item) => return Ok(quote!(#item)),
            Stmt::Local(local) => return self.local(local),
            Stmt::Expr(expr, semicolon) => {
                (attributes::leading(expr), self.value(expr)?, semicolon)
            }
            Stmt::Macro(call) => {
                (call.attrs.clone(), self.macro_statement(&call.mac)?, &call.semi_token)
            }
        };
        let cfgs = tokens::cfgs(&attributes);
        Ok(quote_spanned!(statement.span()=> #cfgs { #expanded } #semicolon))
    }

    fn local(&mut self, local: &Local) -> Result<TokenStream> {
        let (pattern, ty) = closure::split_type(&local.pat);
        let Some(init) = &local.init else { return Ok(self.bind_late(pattern, ty)) };
        let (whole_pattern, expr, scope) = (&local.pat, &*init.expr, tokens::scope());
        let otherwise = init.diverge.as_ref().map(|(_, otherwise)| &**otherwise);
        let marked = tokens::find(&local.attrs, "comptime").is_some();
        // `let mut i = 0` is a runtime variable, and `let mut i = comptime!(0)` is not.
        let explicit =
            marked || matches!(expr, Expr::Macro(call) if macros::is_comptime(&call.mac));
        let known = self.is_comptime(expr) && !analysis::builds_variant(expr);
        if explicit || known && !pattern::has_mut(pattern) {
            let value = if marked { self.comptime(quote!(#expr)) } else { self.value(expr)? };
            let Some(otherwise) = otherwise else {
                return Ok(self.bind_comptime(pattern, quote!(#whole_pattern = #value)));
            };
            let otherwise = self.value(otherwise)?;
            let depths = self.declare_comptime(pattern, Context::Test);
            return Ok(quote!(let #whole_pattern = (#value) else { #otherwise }; #depths));
        }
        if let Some(closure) = self.callable(expr, false)? {
            return self.bind_callable(pattern, closure);
        }
        let value = match (ty, pattern::has_ref(pattern)) {
            (_, true) if ty.is_none() || analysis::is_place(expr) => {
                self.place(expr).map(|place| quote!(__cube::alias(&#place, #scope)))?
            }
            (Some(ty), _) => {
                let value = self.passed(expr)?;
                quote_spanned!(expr.span()=> __cube::typed::<#ty, _>(#value, #scope))
            }
            (None, _) => self.held(expr)?,
        };
        let Some(otherwise) = otherwise else {
            let iterators = self.iterators(pattern, ty, Some(expr));
            return self.bind_as(pattern, value, iterators);
        };
        let subject = self.fresh("subject");
        let variables = self.bind_or_else(pattern, &subject, otherwise)?;
        Ok(quote!(let #subject = #value; #variables))
    }

    /// The variables of `pattern` that its type or its value show to be iterators, and whether each is an
    /// inclusive range.
    fn iterators(
        &self,
        pattern: &Pat,
        ty: Option<&syn::Type>,
        value: Option<&Expr>,
    ) -> Vec<(Ident, Option<bool>)> {
        match (pattern, value.map(closure::bare)) {
            (Pat::Tuple(names), Some(Expr::Tuple(values)))
                if names.elems.len() == values.elems.len() =>
            {
                let parts = names.elems.iter().zip(&values.elems);
                parts.flat_map(|(name, value)| self.iterators(name, None, Some(value))).collect()
            }
            (Pat::Ident(name), _) if name.by_ref.is_none() => {
                let written = value
                    .filter(|value| self.is_iterator(value))
                    .map(|value| self.range_limits(value));
                Vec::from_iter(
                    ty.and_then(iterator_type)
                        .or(written)
                        .map(|limits| (name.ident.clone(), limits)),
                )
            }
            _ => Vec::new(),
        }
    }

    /// [`bind`](Self::bind), where some of the variables are `iterators`.
    fn bind_as(
        &mut self,
        pattern: &Pat,
        value: TokenStream,
        iterators: Vec<(Ident, Option<bool>)>,
    ) -> Result<TokenStream> {
        let declarations = self.bind(pattern, value)?;
        for (name, inclusive) in iterators {
            if let Some((_, kind)) = self.variables.iter_mut().rfind(|(known, _)| *known == name) {
                *kind = Kind::Iterator { mutable: *kind == Kind::Mutable, inclusive };
            }
        }
        Ok(declarations)
    }

    fn bind_callable(&mut self, pattern: &Pat, closure: TokenStream) -> Result<TokenStream> {
        match pattern {
            Pat::Wild(_) => Ok(quote!(let _ = #closure;)),
            Pat::Ident(syn::PatIdent { ident, by_ref: None, subpat: None, .. }) => {
                self.variables.push((ident.clone(), Kind::Callable));
                Ok(quote!(let #ident = #closure;))
            }
            _ => Err(unsupported(pattern, "this pattern for a closure", "give it a name")),
        }
    }
}

/// Whether `ty` is written as an iterator's is, and if it is a range, whether that is inclusive.
fn iterator_type(ty: &syn::Type) -> Option<Option<bool>> {
    match ty {
        syn::Type::Path(ty) => match &*analysis::last_name(&ty.path) {
            _ if ty.path.segments.last().is_some_and(|last| last.arguments.is_none()) => None,
            "Range" => Some(Some(false)),
            "RangeInclusive" => Some(Some(true)),
            _ => None,
        },
        _ => crate::signature::item_type(ty).map(|_| None),
    }
}

/// The scope, told which line of the user's code comes next.
fn located(span: Span) -> TokenStream {
    let (scope, span) = (tokens::scope(), span.unwrap());
    // An error inside one of the language's own functions belongs to the line that calls it.
    if tokens::in_language() {
        return quote!(#scope);
    }
    let (file, line) = (span.file(), span.line() as u32);
    quote!(#scope.at(#file, #line))
}

fn unsupported(tokens: impl quote::ToTokens, what: &str, remedy: &str) -> syn::Error {
    syn::Error::new_spanned(tokens, format!("a kernel cannot have {what}: {remedy}"))
}
