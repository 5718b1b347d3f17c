//! Testing a value against a pattern, and declaring the pattern's variables.
//!
//! Both work on a *subject*: an expansion's variable that is a handle to the place being matched.

use super::analysis::{builds_variant, is_harmless, last_name};
use super::control::Way;
use super::pattern::{
    self, Context, always_matches, fields, is_constant, is_rest, possible_variant,
};
use super::{Expander, Kind, located, unsupported};
use crate::derive::member_name;
use crate::tokens::{self, hidden};
use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Arm, Expr, Ident, Member, Pat, PatIdent, Path, RangeLimits, Result, Type, parse_quote};

/// How to reach one part of a subject.
enum Step<'a> {
    Field(Option<&'a Path>, Member),
    Referent,
    FromStart(usize),
    FromEnd(usize),
    /// All of a slice but this many items at each end, and whether its binding says `ref`.
    Rest(usize, usize, bool),
}

/// The patterns directly inside `pattern`, and the way to each one's part.
fn parts(pattern: &Pat, context: Context) -> Result<Vec<(Step<'_>, &Pat)>> {
    let variant = possible_variant(pattern, context);
    if let Some(fields) = fields(pattern)? {
        return Ok(fields
            .into_iter()
            .map(|(member, part)| (Step::Field(variant, member), part))
            .collect());
    }
    Ok(match pattern {
        Pat::Reference(inner) => vec![(Step::Referent, &*inner.pat)],
        Pat::Slice(slice) => {
            let (len, rest) = (slice.elems.len(), slice.elems.iter().position(is_rest));
            let step = |at| match rest {
                Some(rest) if at == rest => {
                    Step::Rest(at, len - 1 - at, pattern::has_ref(&slice.elems[at]))
                }
                Some(rest) if at > rest => Step::FromEnd(len - at),
                _ => Step::FromStart(at),
            };
            slice.elems.iter().enumerate().map(|(at, part)| (step(at), part)).collect()
        }
        _ => Vec::new(),
    })
}

pub(crate) fn hashed(name: &str) -> TokenStream {
    let hash = tokens::hash(name);
    quote!(__cube::Name::<#hash>)
}

/// Joins two conditions that have no effect.
fn join(op: TokenStream) -> impl Fn(TokenStream, TokenStream) -> TokenStream {
    let scope = tokens::scope();
    move |a, b| quote!(__cube::join(__cube::BinaryOp::#op, #a, #b, #scope))
}

fn compare(kind: &str, op: &str, a: TokenStream, b: TokenStream, span: Span) -> TokenStream {
    let ([kind, op], scope) = ([kind, op].map(|name| Ident::new(name, span)), tokens::scope());
    quote_spanned!(span=> __cube::compare::<__cube::#kind, _, _>(__cube::Comparison::#op, #a, #b, #scope))
}

/// Whether `subject` is the struct or the variant `path`.
fn is(subject: &Ident, path: &Path) -> TokenStream {
    let (name, value, scope) = (hashed(&last_name(path)), hidden("value"), tokens::scope());
    quote_spanned! {path.span()=>
        (&#subject).__is(#name, |#value| ::core::matches!(#value, #path { .. }), #scope)
    }
}

/// Whether `subject` is the constant or the unit variant `path`.
fn equals(subject: &Ident, path: &syn::ExprPath) -> TokenStream {
    let (name, value, scope) = (last_name(&path.path), hidden("value"), tokens::scope());
    if name.starts_with(char::is_uppercase) && !is_constant(&name) && path.qself.is_none() {
        return is(subject, &path.path);
    }
    quote_spanned! {path.span()=>
        (&#subject).__equals(#path, |#value| ::core::matches!(#value, #path), #scope)
    }
}

impl Expander {
    /// A `let` of the subject for matching `expr` against `arms`. It is a copy, unless a pattern
    /// borrows from the place or a guard may change it.
    pub(super) fn subject(&mut self, expr: &Expr, arms: &[Arm]) -> Result<(Ident, TokenStream)> {
        let (name, scope) = (self.fresh("subject"), tokens::scope());
        let changes = |(_, guard): &(_, Box<Expr>)| !is_harmless(guard) && !builds_variant(expr);
        let in_place = |arm: &Arm| pattern::has_ref(&arm.pat) || arm.guard.iter().any(changes);
        let value = match arms.iter().any(in_place) {
            true => self.place(expr).map(|place| quote!(__cube::alias(&#place, #scope)))?,
            false => self.held(expr)?,
        };
        self.variables.push((name.clone(), Kind::Any));
        Ok((name.clone(), quote!(let #name = #value;)))
    }

    /// A `let` of the subject that is one part of `whole`.
    fn part(&mut self, whole: &Ident, step: &Step, span: Span) -> (Ident, TokenStream) {
        let (name, scope, here) = (self.fresh("part"), tokens::scope(), located(span));
        // An error about the subject's type then points at the pattern.
        let whole = tokens::located_at(whole.clone(), span);
        let leave = |option| self.or_leave(option);
        let from_end = |distance: &usize| {
            let len = quote_spanned!(span=> #whole.__len(#scope));
            leave(quote!(__cube::binary::<__cube::op::Sub, _, _>(#len, #distance, #scope)))
        };
        let item = |position| leave(quote_spanned!(span=> #whole.__index(#position, #here)));
        let reach = |place| quote_spanned!(span=> #whole.__part(&#place, #here));
        let part = match step {
            Step::Field(None, member) => reach(quote_spanned!(span=> #whole.#member)),
            Step::Field(Some(path), member) => {
                let names = [last_name(path), member_name(member)].map(|name| hashed(&name));
                let value = hidden("value");
                self.or_leave(quote_spanned! {span=>
                    (&#whole).__field((#(#names),*), |#value| match #value {
                        #path { #member: #value, .. } => ::core::option::Option::Some(#value),
                        _ => ::core::option::Option::None,
                    }, #scope)
                })
            }
            Step::Referent => {
                quote_spanned!(span=> __cube::alias(__cube::Pointer(&#whole).__target(), #scope))
            }
            Step::FromStart(position) => reach(item(quote!(#position))),
            Step::FromEnd(distance) => reach(item(from_end(distance))),
            Step::Rest(before, after, by_ref) => {
                let bounds = [quote!(#before), from_end(after)].map(
                    |bound| quote!(::core::option::Option::Some(__cube::pass(#bound, #scope))),
                );
                let rest = quote_spanned!(span=> #whole.__range(#(#bounds,)* false, #here));
                if *by_ref { rest } else { quote_spanned!(span=> #whole.__rest(&#rest, #scope)) }
            }
        };
        (name.clone(), quote!(let #name = #part;))
    }

    /// The condition under which `subject` matches `pattern`.
    pub(super) fn test(&mut self, pattern: &Pat, subject: &Ident) -> Result<TokenStream> {
        let (span, scope, here) = (pattern.span(), tokens::scope(), located(pattern.span()));
        let value = quote_spanned!(span=> __cube::read(&#subject, #here));
        let outer = match pattern {
            _ if always_matches(pattern) => return Ok(quote!(true)),
            Pat::Paren(inner) => return self.test(&inner.pat, subject),
            Pat::Ident(PatIdent { subpat: Some((_, inner)), .. }) => {
                return self.test(inner, subject);
            }
            Pat::Ident(PatIdent { ident, .. }) => Some(equals(subject, &parse_quote!(#ident))),
            Pat::Path(path) => Some(equals(subject, path)),
            Pat::Lit(_) => Some(compare("Equality", "Eq", value, quote!((#pattern)), span)),
            Pat::Range(range) => {
                let below =
                    if matches!(range.limits, RangeLimits::Closed(_)) { "Le" } else { "Lt" };
                let ends = [("Ge", &range.start), (below, &range.end)].into_iter();
                let tests = ends.filter_map(|(op, end)| {
                    end.as_ref()
                        .map(|end| compare("Order", op, value.clone(), quote!((#end)), span))
                });
                tests.reduce(join(quote!(And)))
            }
            Pat::Or(choices) => {
                let tests = choices.cases.iter().map(|case| self.test(case, subject));
                tests.collect::<Result<Vec<_>>>()?.into_iter().reduce(join(quote!(Or)))
            }
            Pat::Slice(slice) => {
                let open = slice.elems.iter().any(is_rest);
                let (kind, op) = if open { ("Order", "Ge") } else { ("Equality", "Eq") };
                let (len, least) =
                    (quote!(#subject.__len(#scope)), slice.elems.len() - usize::from(open));
                Some(compare(kind, op, len, quote!(#least), span))
            }
            Pat::Struct(_) | Pat::TupleStruct(_) => {
                pattern::head(pattern).map(|path| is(subject, path))
            }
            Pat::Tuple(_) | Pat::Reference(_) => None,
            _ => return Err(unsupported(pattern, "this pattern", "write out what it stands for")),
        };
        let mut parts = parts(pattern, Context::Test)?;
        parts.retain(|(_, part)| !always_matches(part));
        let inner = |this: &mut Self| {
            let tests = parts.iter().map(|(step, part)| {
                let (name, declare) = this.part(subject, step, part.span());
                this.test(part, &name).map(|test| quote!(({ #declare #test })))
            });
            Ok(tests
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .reduce(join(quote!(And)))
                .unwrap_or(quote!(true)))
        };
        match outer {
            Some(outer) if parts.is_empty() => Ok(outer),
            Some(outer) => self.and_then(outer, span, inner),
            None => inner(self),
        }
    }

    /// `first && second`, where `second` is traced only under `first`.
    pub(super) fn and_then(
        &mut self,
        first: TokenStream,
        span: Span,
        second: impl FnOnce(&mut Self) -> Result<TokenStream>,
    ) -> Result<TokenStream> {
        let otherwise = Way::new(span, false, |_| Ok(quote!(false)));
        self.fork(first, span, Way::new(span, false, second), otherwise)
    }

    /// Declares the variables of a pattern that cannot fail, from a fresh value.
    pub(super) fn bind(&mut self, pattern: &Pat, value: TokenStream) -> Result<TokenStream> {
        match pattern {
            Pat::Paren(inner) => self.bind(&inner.pat, value),
            Pat::Ident(name) if name.by_ref.is_none() && name.subpat.is_none() => {
                Ok(self.declare(name, value))
            }
            _ => {
                let subject = self.fresh("subject");
                let variables = self.bind_subject(pattern, &subject, Context::Declaration)?;
                Ok(quote!(let #subject = #value; #variables))
            }
        }
    }

    fn declare(&mut self, name: &PatIdent, value: TokenStream) -> TokenStream {
        let (ident, text, scope) = (&name.ident, name.ident.unraw().to_string(), tokens::scope());
        let (kind, declare) = match name.mutability.is_some() && name.by_ref.is_none() {
            true => (Kind::Mutable, quote!(variable)),
            false => (Kind::Any, quote!(named)),
        };
        self.variables.push((ident.clone(), kind));
        quote_spanned!(name.span()=> let #ident = __cube::#declare(#value, #text, #scope);)
    }

    /// Declares the variables of `pattern`, which `subject` is taken to match.
    pub(super) fn bind_subject(
        &mut self,
        pattern: &Pat,
        subject: &Ident,
        context: Context,
    ) -> Result<TokenStream> {
        let (span, here) = (pattern.span(), located(pattern.span()));
        match pattern {
            Pat::Macro(_) | Pat::Verbatim(_) => {
                Err(unsupported(pattern, "this pattern", "write out what it stands for"))
            }
            _ if context.bindings(pattern).is_empty() => Ok(quote!()),
            Pat::Paren(inner) => self.bind_subject(&inner.pat, subject, context),
            Pat::Ident(name) => {
                let take = match (name.by_ref, name.mutability) {
                    (Some(_), Some(_)) => quote!(borrow_mut),
                    (Some(_), None) => quote!(borrow),
                    (None, _) => quote!(read),
                };
                let own =
                    self.declare(name, quote_spanned!(span=> __cube::#take(&#subject, #here)));
                let inner = name
                    .subpat
                    .as_ref()
                    .map(|(_, inner)| self.bind_subject(inner, subject, context));
                let inner = inner.transpose()?;
                Ok(quote!(#own #inner))
            }
            Pat::Or(choices) => {
                let (names, cases) =
                    (Context::Test.bindings(pattern), Vec::from_iter(&choices.cases));
                let (list, found) =
                    (self.fresh("found"), self.alternatives(&cases, &names, subject)?);
                let declarations = names.iter().map(|name| {
                    let (first, take) = (hidden("first"), quote!(let __cube::Tuple2));
                    let declare = self.declare(name, quote!(#first.__value()));
                    quote!(#take(#first, #list) = #list; #declare)
                });
                let declarations: TokenStream = declarations.collect();
                Ok(quote!(let #list = #found; #declarations))
            }
            _ => (parts(pattern, context)?.iter())
                .filter(|(_, part)| {
                    matches!(part, Pat::Macro(_)) || !context.bindings(part).is_empty()
                })
                .map(|(step, part)| {
                    let (name, declare) = self.part(subject, step, part.span());
                    self.bind_subject(part, &name, context).map(|inner| quote!(#declare #inner))
                })
                .collect(),
        }
    }

    /// A list of the values of `names`, in the first of `cases` that `subject` matches.
    fn alternatives(
        &mut self,
        cases: &[&Pat],
        names: &[&PatIdent],
        subject: &Ident,
    ) -> Result<TokenStream> {
        let [case, rest @ ..] = cases else { return Ok(quote!(())) };
        let (span, scope) = (case.span(), tokens::scope());
        let values = |this: &mut Self| {
            let variables = this.scoped(|this| this.bind_subject(case, subject, Context::Test))?;
            let list = names.iter().rfold(quote!(()), |rest, PatIdent { ident, .. }| {
                quote!(__cube::Tuple2((&#ident).__alternative(#scope), #rest))
            });
            Ok(quote!({ #variables #list }))
        };
        if rest.is_empty() {
            return values(self);
        }
        let (test, later) =
            (self.test(case, subject)?, |this: &mut Self| this.alternatives(rest, names, subject));
        self.fork(test, span, Way::verbatim(span, values), Way::verbatim(span, later))
    }

    pub(super) fn declare_comptime(&mut self, pattern: &Pat, context: Context) -> TokenStream {
        let (scope, mut depths) = (tokens::scope(), TokenStream::new());
        for binding in context.bindings(pattern) {
            let depth = binding.mutability.map(|_| self.fresh("depth"));
            depths.extend(depth.iter().map(|depth| quote!(let #depth = #scope.depth();)));
            let kind = depth.map_or(Kind::Comptime, Kind::ComptimeMut);
            self.variables.push((binding.ident.clone(), kind));
        }
        depths
    }

    /// A plain `let`, whose variables are those of `pattern`.
    pub(super) fn bind_comptime(&mut self, pattern: &Pat, declaration: TokenStream) -> TokenStream {
        let depths = self.declare_comptime(pattern, Context::Declaration);
        quote!(let #declaration; #depths)
    }

    /// Declares variables that have no value yet.
    pub(super) fn bind_late(&mut self, pattern: &Pat, ty: Option<&Type>) -> TokenStream {
        if let (Pat::Tuple(parts), Some(Type::Tuple(types))) = (pattern, ty) {
            let parts = parts.elems.iter().take_while(|part| !is_rest(part)).zip(&types.elems);
            if parts.clone().count() == types.elems.len() {
                return parts.map(|(part, ty)| self.bind_late(part, Some(ty))).collect();
            }
        }
        let (ty, scope) = (ty.filter(|_| matches!(pattern, Pat::Ident(_))), tokens::scope());
        let ty = ty.map(|ty| quote!(::<<#ty as __cube::CubeType>::ExpandType>));
        let declarations =
            Context::Declaration.bindings(pattern).into_iter().map(|PatIdent { ident, .. }| {
                self.variables.push((ident.clone(), Kind::Late));
                quote!(let #ident = __cube::Late #ty::new(#scope);)
            });
        declarations.collect()
    }
}
