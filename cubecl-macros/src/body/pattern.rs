//! Patterns, and `match`.

use super::analysis::{diverges, is_variant};
use super::{Expander, Kind, unsupported};
use crate::tokens;
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, ExprMatch, Member, Pat, PatIdent, RangeLimits, Result, Type, parse_quote};

pub fn is_constant(name: &str) -> bool {
    !name.contains(char::is_lowercase) && name.starts_with(char::is_uppercase)
}

/// Calls `f` on `pattern` and on each pattern inside it.
fn each_pattern<'a>(pattern: &'a Pat, f: impl FnMut(&'a Pat)) {
    struct Each<F>(F);
    impl<'a, F: FnMut(&'a Pat)> Visit<'a> for Each<F> {
        fn visit_pat(&mut self, pattern: &'a Pat) {
            self.0(pattern);
            visit::visit_pat(self, pattern);
        }
    }
    Each(f).visit_pat(pattern);
}

fn bindings(pattern: &Pat) -> Vec<&PatIdent> {
    let mut found = Vec::new();
    each_pattern(pattern, |pattern| {
        if let Pat::Ident(name) = pattern {
            found.push(name);
        }
    });
    found
}

/// Whether a name in a `match` arm's pattern is a constant to compare with. Elsewhere a pattern
/// cannot fail, so every name in it is a variable.
fn names_constant(name: &PatIdent) -> bool {
    name.mutability.is_none() && name.subpat.is_none() && is_constant(&name.ident.to_string())
}

/// An arm's `pattern` with `_` for each part that only tests, so that a `let` takes it.
fn without_tests(pattern: &Pat) -> Pat {
    struct Eraser;
    impl VisitMut for Eraser {
        fn visit_pat_mut(&mut self, pattern: &mut Pat) {
            visit_mut::visit_pat_mut(self, pattern);
            let is_test = match &*pattern {
                Pat::Ident(name) => names_constant(name),
                Pat::Rest(_) => false,
                other => bindings(other).is_empty(),
            };
            if is_test {
                *pattern = parse_quote!(_);
            }
        }
    }
    let mut pattern = pattern.clone();
    Eraser.visit_pat_mut(&mut pattern);
    pattern
}

pub fn has_mut(pattern: &Pat) -> bool {
    bindings(pattern).iter().any(|binding| binding.mutability.is_some())
}

/// Whether `pattern` takes an enum apart, which only a comptime value can be.
fn has_variant(pattern: &Pat) -> bool {
    let mut found = false;
    each_pattern(pattern, |pattern| {
        found |= match pattern {
            Pat::Ident(name) => {
                let name = name.ident.to_string();
                name.starts_with(char::is_uppercase) && !is_constant(&name)
            }
            Pat::Path(path) => is_variant(&path.path),
            Pat::Struct(fields) => is_variant(&fields.path),
            Pat::TupleStruct(fields) => is_variant(&fields.path),
            _ => false,
        }
    });
    found
}

/// The fields that a struct or tuple pattern names, or `None` for any other pattern.
fn parts(pattern: &Pat) -> Result<Option<Vec<(Member, &Pat)>>> {
    let positional = match pattern {
        Pat::Struct(fields) => {
            return Ok(Some(fields.fields.iter().map(|f| (f.member.clone(), &*f.pat)).collect()));
        }
        Pat::Tuple(tuple) => &tuple.elems,
        Pat::TupleStruct(tuple) => &tuple.elems,
        _ => return Ok(None),
    };
    let is_rest = |part: &&Pat| matches!(part, Pat::Rest(_));
    if let Some(rest) = positional.iter().rev().skip(1).find(is_rest) {
        return Err(unsupported(rest, "`..` before a pattern's end", "write `_` for each field"));
    }
    let named = positional.iter().filter(|part| !is_rest(part)).enumerate();
    Ok(Some(named.map(|(position, part)| (Member::Unnamed(position.into()), part)).collect()))
}

/// The condition under which `value` matches `pattern`, or `None` if it always does.
fn test(pattern: &Pat, value: &Expr) -> Result<Option<Expr>> {
    let join = |tests: Vec<Expr>, op: syn::BinOp| {
        tests.into_iter().reduce(|a, b| parse_quote!((#a) #op (#b)))
    };
    if let Some(parts) = parts(pattern)? {
        let tests = parts.iter().map(|(member, part)| test(part, &parse_quote!(#value.#member)));
        let tests = tests.collect::<Result<Vec<_>>>()?;
        return Ok(join(tests.into_iter().flatten().collect(), parse_quote!(&&)));
    }
    Ok(match pattern {
        Pat::Wild(_) => None,
        Pat::Paren(inner) => test(&inner.pat, value)?,
        Pat::Reference(inner) => test(&inner.pat, &parse_quote!((*#value)))?,
        Pat::Ident(PatIdent { subpat: Some((_, inner)), .. }) => test(inner, value)?,
        Pat::Ident(name) if !names_constant(name) => None,
        Pat::Ident(_) | Pat::Lit(_) | Pat::Path(_) | Pat::Const(_) => {
            Some(parse_quote!(#value == #pattern))
        }
        Pat::Range(range) => {
            let from = range.start.iter().map(|start| parse_quote!(#value >= #start));
            let to = range.end.iter().map(|end| match range.limits {
                RangeLimits::Closed(_) => parse_quote!(#value <= #end),
                RangeLimits::HalfOpen(_) => parse_quote!(#value < #end),
            });
            join(from.chain(to).collect(), parse_quote!(&&))
        }
        Pat::Or(choices) if bindings(&without_tests(pattern)).is_empty() => {
            let tests = choices.cases.iter().map(|case| test(case, value));
            let tests = tests.collect::<Result<Option<Vec<_>>>>()?;
            tests.and_then(|tests| join(tests, parse_quote!(||)))
        }
        _ => return Err(unsupported(pattern, "this pattern", "use `if`")),
    })
}

impl Expander {
    /// Declares the variables of `pattern` from `value`, which is taken to match it.
    pub(super) fn bind(&mut self, pattern: &Pat, value: TokenStream) -> Result<TokenStream> {
        let (span, scope) = (pattern.span(), tokens::scope());
        if let Some(parts) = parts(pattern)? {
            let whole = self.fresh("whole");
            let parts = parts.into_iter().map(|(member, part)| {
                self.bind(part, quote_spanned!(span=> #whole.__part(&#whole.#member, #scope)))
            });
            let parts = parts.collect::<Result<Vec<_>>>()?;
            return Ok(quote!(let #whole = #value; #(#parts)*));
        }
        match pattern {
            Pat::Paren(inner) => self.bind(&inner.pat, value),
            Pat::Reference(inner) => {
                self.bind(&inner.pat, quote_spanned!(span=> __cube::read(&*(#value), #scope)))
            }
            Pat::Ident(PatIdent { by_ref: Some(token), .. }) => {
                Err(unsupported(token, "a `ref` binding", "borrow the value with `&`"))
            }
            Pat::Ident(PatIdent { ident, mutability, subpat, .. }) => {
                self.variables.push((ident.clone(), Kind::Any));
                let name = ident.unraw().to_string();
                let declare = if mutability.is_some() { quote!(variable) } else { quote!(named) };
                let inner = subpat
                    .as_ref()
                    .map(|(_, inner)| self.bind(inner, quote!(__cube::read(&#ident, #scope))));
                let inner = inner.transpose()?;
                Ok(
                    quote_spanned!(span=> let #ident = __cube::#declare(#value, #name, #scope); #inner),
                )
            }
            _ if bindings(pattern).is_empty() => Ok(quote!(let _ = #value;)),
            _ => Err(unsupported(pattern, "this pattern", "index the value")),
        }
    }

    pub(super) fn declare_comptime(&mut self, pattern: &Pat) -> TokenStream {
        let (scope, mut depths) = (tokens::scope(), TokenStream::new());
        for binding in bindings(pattern) {
            let depth = binding.mutability.map(|_| self.fresh("depth"));
            depths.extend(depth.iter().map(|depth| quote!(let #depth = #scope.depth();)));
            let kind = depth.map_or(Kind::Comptime, Kind::ComptimeMut);
            self.variables.push((binding.ident.clone(), kind));
        }
        depths
    }

    /// A plain `let`, whose variables are those of `pattern`.
    pub(super) fn bind_comptime(&mut self, pattern: &Pat, declaration: TokenStream) -> TokenStream {
        let depths = self.declare_comptime(pattern);
        quote!(let #declaration; #depths)
    }

    pub(super) fn bind_late(&mut self, pattern: &Pat, ty: Option<&Type>) -> Result<TokenStream> {
        let Pat::Ident(PatIdent { ident, .. }) = pattern else {
            return Err(unsupported(
                pattern,
                "a pattern with no value",
                "declare each variable alone",
            ));
        };
        self.variables.push((ident.clone(), Kind::Late));
        let ty = ty.map(|ty| quote!(::<<#ty as __cube::CubeType>::ExpandType>));
        Ok(quote!(let #ident = __cube::Late #ty::default();))
    }

    pub(super) fn choice(&mut self, choice: &ExprMatch, native: bool) -> Result<TokenStream> {
        if native || choice.arms.iter().any(|arm| has_variant(&arm.pat)) {
            return self.comptime_choice(choice, native);
        }
        let (name, scrutinee) = (self.fresh("matched"), &choice.expr);
        let value: Expr = parse_quote!(#name);
        let mut chain: Option<Expr> = None;
        for arm in choice.arms.iter().rev() {
            let (pattern, body) = (&arm.pat, &arm.body);
            let names = without_tests(pattern);
            let declare = (!bindings(&names).is_empty()).then(|| quote!(let (#names) = #name;));
            let guard = arm.guard.iter().map(|(_, guard)| parse_quote!({ #declare #guard }));
            let tests = test(pattern, &value)?.into_iter().chain(guard);
            let condition = tests.reduce(|a, b| parse_quote!((#a) && #b));
            // Rustc has checked that the last arm takes whatever is left.
            chain = Some(match (condition, chain) {
                (Some(test), Some(rest)) => {
                    parse_quote!(if (#test) { #declare #body } else { #rest })
                }
                _ => parse_quote!({ #declare #body }),
            });
        }
        self.block(&parse_quote!({ let #name = #scrutinee; #chain }))
    }

    fn comptime_choice(&mut self, choice: &ExprMatch, native: bool) -> Result<TokenStream> {
        let (scrutinee, scope) = (self.value(&choice.expr)?, tokens::scope());
        let arms = choice.arms.iter().map(|arm| {
            self.scoped(|this| {
                let (pattern, depths) = (&arm.pat, this.declare_comptime(&arm.pat));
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
}
