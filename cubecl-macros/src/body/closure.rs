//! Closures, and functions that are passed as one.

use super::analysis::last_name;
use super::control::Returned;
use super::{Expander, Kind, located, unsupported};
use crate::signature::wrap;
use crate::tokens::{self, hidden};
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, ExprCall, ExprClosure, Ident, Pat, Result, ReturnType, Type, parse_quote};

/// A pattern, and its type if that is written.
pub(crate) fn split_type(pattern: &Pat) -> (&Pat, Option<&Type>) {
    match pattern {
        Pat::Type(typed) => (&typed.pat, Some(&typed.ty)),
        pattern => (pattern, None),
    }
}

/// `expr` without its parentheses.
pub(crate) fn bare(expr: &Expr) -> &Expr {
    match expr {
        Expr::Paren(inner) => bare(&inner.expr),
        Expr::Group(inner) => bare(&inner.expr),
        _ => expr,
    }
}

/// How an adapter gives its closure an argument.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Passing {
    Value,
    Shared,
    Mutable,
    /// The user's closure does not have this one.
    Ignored,
}

impl Expander {
    /// The expansion of `expr` if that is a closure, a variable that holds one, a name that is written as
    /// a function's is, or a reference to any. With `expected`, rustc knows the types of its parameters.
    pub(super) fn callable(&mut self, expr: &Expr, expected: bool) -> Result<Option<TokenStream>> {
        if let Some(place) = self.callable_place(expr) {
            return Ok(Some(quote_spanned!(expr.span()=> ::core::clone::Clone::clone(&#place))));
        }
        Ok(match bare(expr) {
            Expr::Closure(closure) => Some(self.closure(closure, expected)?),
            Expr::Path(path)
                if self.variable(expr).is_none()
                    && last_name(&path.path).starts_with(char::is_lowercase) =>
            {
                Some(super::call::expansion_path(path))
            }
            Expr::Reference(borrow) => match self.callable_place(&borrow.expr) {
                Some(place) => Some(quote!(&#place)),
                None => self.callable(&borrow.expr, expected)?.map(|closure| quote!(&#closure)),
            },
            _ => None,
        })
    }

    fn callable_place(&self, expr: &Expr) -> Option<TokenStream> {
        match (bare(expr), self.variable(expr)) {
            (_, Some((name, Kind::Callable))) => Some(quote!(#name)),
            (Expr::Unary(syn::ExprUnary { op: syn::UnOp::Deref(_), expr, .. }), _) => {
                self.callable_place(expr).map(|place| quote!((*#place)))
            }
            _ => None,
        }
    }

    /// A call of a closure, unless the callee is not one.
    pub(super) fn call_closure(&mut self, call: &ExprCall) -> Result<Option<TokenStream>> {
        let (span, scope, here) = (call.func.span(), tokens::scope(), located(call.func.span()));
        let invocation = match (self.callable_place(&call.func), bare(&call.func)) {
            (Some(callee), _) => {
                let arguments = self.arguments(&call.args)?;
                quote_spanned!(span=> (#callee)(#(#arguments,)* #here))
            }
            // The arguments come first, so that the body knows their types.
            (None, Expr::Closure(closure)) => {
                let names: Vec<_> = call.args.iter().map(|_| self.fresh("argument")).collect();
                let values = self.values(&call.args)?;
                let values = values.iter().zip(&closure.inputs).map(|(value, input)| {
                    match split_type(input).1.map(|ty| wrap(ty, false)) {
                        Some(ty) => quote!(__cube::pass::<#ty, _>(#value, #scope)),
                        None => quote!((#value,)),
                    }
                });
                let values: Vec<_> = values.collect();
                let closure = self.closure_over(
                    closure,
                    &unwrapped(&names),
                    quote!(#scope: &__cube::Scope),
                    false,
                )?;
                quote_spanned!(span=> { #(let #names = #values;)* (#closure)(#here) })
            }
            _ => return Ok(None),
        };
        let returned = self.or_leave(invocation);
        Ok(Some(quote_spanned!(span=> #returned.__value())))
    }

    fn closure(&mut self, closure: &ExprClosure, expected: bool) -> Result<TokenStream> {
        let names: Vec<_> = closure.inputs.iter().map(|_| self.fresh("argument")).collect();
        let params = closure.inputs.iter().zip(&names).map(|(input, name)| {
            let unknown = (!expected).then(|| parse_quote!(_));
            let ty = split_type(input).1.or(unknown.as_ref()).map(|ty| wrap(ty, false)).into_iter();
            quote!(#name #(: #ty)*)
        });
        let scope = tokens::scope();
        let params = quote!(#(#params,)* #scope: &__cube::Scope);
        self.closure_over(closure, &unwrapped(&names), params, false)
    }

    /// What an iterator's adapter calls: a closure of bare expanded values. It owns its handles, so that a
    /// function can return the iterator.
    pub(super) fn item_closure(&mut self, f: &Expr, passing: &[Passing]) -> Result<TokenStream> {
        let (names, scope) =
            (Vec::from_iter(passing.iter().map(|_| self.fresh("argument"))), tokens::scope());
        let used = names.iter().zip(passing).filter(|(_, passing)| **passing != Passing::Ignored);
        let own = used.clone().map(|(name, _)| name);
        let closure = match bare(f) {
            Expr::Closure(closure) => closure.clone(),
            Expr::Reference(syn::ExprReference { expr: f, .. }) => {
                let arguments = own.clone();
                parse_quote!(|#(#own),*| (#f)(#(#arguments),*))
            }
            _ => {
                let arguments = own.clone();
                parse_quote!(move |#(#own),*| #f(#(#arguments),*))
            }
        };
        let arguments = used.zip(&closure.inputs).map(|((name, passing), input)| {
            let value = match passing {
                Passing::Shared => quote!(__cube::borrow(&#name, #scope)),
                Passing::Mutable => quote!(__cube::borrow_mut(&#name, #scope)),
                _ => quote!(#name),
            };
            split_type(input)
                .1
                .map_or(value.clone(), |ty| quote!(__cube::typed::<#ty, _>(#value, #scope)))
        });
        self.closure_over(&closure, &Vec::from_iter(arguments), quote!(#(#names),*), true)
    }

    /// A closure of `params`, from which its body takes `arguments`. It may be an adapter's, of `items`.
    fn closure_over(
        &mut self,
        closure: &ExprClosure,
        arguments: &[TokenStream],
        params: TokenStream,
        items: bool,
    ) -> Result<TokenStream> {
        if let Some(token) = &closure.asyncness {
            return Err(unsupported(token, "an `async` closure", "remove `async`"));
        }
        let (copies, mut body) = (closure.capture.is_some(), closure.body.clone());
        let (output, result) = match &closure.output {
            ReturnType::Type(_, ty) if items => {
                let name = self.fresh("result");
                *body = parse_quote!({ let #name: #ty = #body; #name });
                (None, Returned::Bare)
            }
            ReturnType::Type(_, ty) => (Some(wrap(ty, false)), Returned::Declared),
            ReturnType::Default => (None, if items { Returned::Bare } else { Returned::Inferred }),
        };
        let mut inner = Expander {
            variables: self.variables.clone(),
            fresh_names: self.fresh_names,
            own_name: self.own_name.clone(),
            result,
            ..Default::default()
        };
        let capture = (copies || items).then(|| quote!(move));
        let [copies, unpacked] =
            capture.as_ref().map(|_| inner.capture(quote!(#body), copies)).unwrap_or_default();
        let bindings = (closure.inputs.iter().zip(arguments))
            .map(|(input, argument)| inner.bind(split_type(input).0, argument.clone()));
        let bindings = bindings.collect::<Result<Vec<_>>>()?;
        let body = inner.function_body(&parse_quote!({ #body }))?;
        self.fresh_names = inner.fresh_names;
        let (output, call, scope) = (output.into_iter(), hidden("call"), tokens::scope());
        let closure = quote_spanned! {closure.span()=>
            #capture |#params| #(-> ::core::option::Option<#output>)* {
                let #call = #scope.call()?;
                #unpacked #(#bindings)* #body
            }
        };
        Ok(if copies.is_empty() { closure } else { quote!({ #copies #closure }) })
    }

    /// The statements that copy each variable in a `move` closure's `body`, and those that open
    /// the copies inside it. The expansion's variables stay usable, as a `Copy` one would. Unless it `moves`, the
    /// copies are only of the handles.
    fn capture(&mut self, body: TokenStream, moves: bool) -> [TokenStream; 2] {
        let ([mut copies, mut unpacked], scope) = (<[TokenStream; 2]>::default(), tokens::scope());
        let mut seen = Vec::new();
        for (name, kind) in self.variables.iter_mut().rev() {
            let written =
                if *name == tokens::receiver() { "self".into() } else { name.to_string() };
            if seen.contains(name) || !tokens::mentions_or_formats(body.clone(), &written) {
                continue;
            }
            seen.push(name.clone());
            if matches!(kind, Kind::ComptimeMut(_)) {
                *kind = Kind::Comptime;
            }
            if *kind == Kind::Callable && !moves {
                copies.extend(quote!(let #name = &#name;));
                continue;
            }
            if matches!(kind, Kind::Callable | Kind::Comptime) {
                copies.extend(quote!(let #name = ::core::clone::Clone::clone(&#name);));
                continue;
            }
            let capture = match kind {
                _ if !moves => quote!(Place),
                Kind::Mutable | Kind::Late | Kind::Iterator { mutable: true, .. } => {
                    quote!(Variable)
                }
                _ => quote!(Value),
            };
            copies.extend(quote!(let #name = __cube::Captured::new(&#name, __cube::Capture::#capture, #scope);));
            unpacked.extend(quote!(let #name = #name.variable();));
        }
        [copies, unpacked]
    }
}

/// The values of the parameters with these `names`.
fn unwrapped(names: &[Ident]) -> Vec<TokenStream> {
    let scope = tokens::scope();
    names.iter().map(|name| quote!(__cube::alias(&#name.0, #scope))).collect()
}
