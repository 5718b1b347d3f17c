//! A function's signature, and its expansion's.

use crate::callable;
use crate::tokens::{self, hidden};
use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, FnArg, Generics, Ident, Lifetime, Pat, Result, ReturnType, Type, parse_quote};

pub(crate) struct Signature {
    pub name: Ident,
    pub generics: Generics,
    /// `self` comes first, under the expansion's name for it.
    pub params: Vec<Param>,
    pub receiver: Option<Receiver>,
    pub output: Type,
    comptime_output: bool,
}

pub(crate) struct Param {
    pub pattern: Pat,
    pub ty: Type,
    pub comptime: bool,
    /// The expansion's type for it, if it is a closure.
    pub callable: Option<Type>,
    /// The type parameter that this `Elem` decides at launch, which rustc then compiles once.
    pub defines: Option<Ident>,
}

#[derive(Clone, Copy)]
pub(crate) enum Receiver {
    Value,
    Shared,
    Mutable,
}

impl Signature {
    pub(crate) fn parse(signature: &syn::Signature) -> Result<Self> {
        if let Some(token) = &signature.asyncness {
            return Err(Error::new_spanned(token, "a `#[cube]` function cannot be `async`"));
        }
        let mut receiver = None;
        let params = signature.inputs.iter().map(|input| match input {
            FnArg::Receiver(this) => {
                receiver = Some(match &*this.ty {
                    Type::Reference(ty) if ty.mutability.is_some() => Receiver::Mutable,
                    Type::Reference(_) => Receiver::Shared,
                    _ => Receiver::Value,
                });
                let mutability = this.mutability.filter(|_| this.reference.is_none());
                let (name, ty) = (tokens::receiver(), (*this.ty).clone());
                let pattern = parse_quote!(#mutability #name);
                Ok(Param { pattern, ty, comptime: false, callable: None, defines: None })
            }
            FnArg::Typed(param) => {
                let defines = tokens::find(&param.attrs, "define");
                Ok(Param {
                    callable: callable::expansion_type(&param.ty, &signature.generics),
                    pattern: (*param.pat).clone(),
                    ty: (*param.ty).clone(),
                    comptime: defines.or(tokens::find(&param.attrs, "comptime")).is_some(),
                    defines: defines.map(|attribute| attribute.parse_args()).transpose()?,
                })
            }
        });
        let mut params: Vec<_> = params.collect::<Result<_>>()?;
        // One that is marked comptime is the host's.
        params.iter_mut().filter(|param| param.comptime).for_each(|param| param.callable = None);
        let (output, comptime_output) = match &signature.output {
            ReturnType::Default => (parse_quote!(()), false),
            ReturnType::Type(_, ty) => match &**ty {
                Type::Macro(ty) if ty.mac.path.is_ident("comptime_type") => {
                    (ty.mac.parse_body()?, true)
                }
                ty if callable::expansion_type(ty, &signature.generics).is_some() => {
                    let message =
                        "a `#[cube]` function cannot return a closure: take one as an argument";
                    return Err(Error::new_spanned(ty, message));
                }
                ty => (ty.clone(), false),
            },
        };
        let (name, generics) =
            (signature.ident.clone(), crate::bounds::for_operators(&signature.generics));
        Ok(Self { name, generics, params, receiver, output, comptime_output })
    }

    /// The names of the expansion's parameters, the scope aside.
    pub(crate) fn arguments(&self) -> Vec<Ident> {
        (0..self.params.len()).map(|position| hidden(&format!("argument{position}"))).collect()
    }

    /// The expansion's signature, with `receiver` before its parameters.
    ///
    /// The scope comes last, so that a call notes its line after evaluating its arguments. The expansion
    /// returns `None` when control never comes back from it.
    pub(crate) fn expansion(&self, name: &Ident, receiver: TokenStream) -> TokenStream {
        let mut types: Vec<_> = self.params.iter().map(|param| param.ty.clone()).collect();
        let runtime = types.iter_mut().zip(&self.params).filter(|(_, p)| p.callable.is_none());
        let (output, lifetime) = name_elided(&self.output, runtime.map(|(ty, _)| ty));
        let (output, lifetime) = (wrap(&output, self.comptime_output), lifetime.into_iter());
        let types = self.params.iter().zip(&types).map(|(param, ty)| match &param.callable {
            Some(closure) => quote!(#closure),
            None => wrap(ty, param.comptime),
        });
        let (arguments, scope) = (self.arguments(), tokens::scope());
        let host = self.params.iter().filter(|param| param.comptime).map(|param| &param.ty);
        let generics = callable::expansion_generics(&self.generics, &quote!(#(#host)*));
        let (params, bounds) = (&generics.params, &generics.where_clause);
        quote! {
            fn #name<#(#lifetime,)* #params>(
                #receiver #(#arguments: #types,)* #scope: &__cube::Scope
            ) -> ::core::option::Option<#output> #bounds
        }
    }
}

/// `output` with a name for its elided lifetimes, since an expansion's scope is one reference too many
/// for Rust to elide them. A new name also goes to the first of `inputs` that has a lifetime, and
/// is returned.
pub(crate) fn name_elided<'a>(
    output: &Type,
    inputs: impl Iterator<Item = &'a mut Type>,
) -> (Type, Option<Lifetime>) {
    let first = |ty: &Type, wanted: fn(&Lifetime) -> bool| {
        let mut found = None;
        tokens::map_lifetimes(ty, |lifetime| {
            found = found.take().or_else(|| wanted(lifetime).then(|| lifetime.clone()));
            None
        });
        found
    };
    let named = |ty: &Type, name: &Lifetime| {
        tokens::map_lifetimes(ty, |found| (found.ident == "_").then(|| name.clone()))
    };
    if first(output, |found| found.ident == "_").is_none() {
        return (output.clone(), None);
    }
    let new = Lifetime::new("'__result", Span::call_site());
    for input in inputs {
        match first(input, |_| true) {
            Some(given) if given.ident != "_" => return (named(output, &given), None),
            Some(_) => *input = named(input, &new),
            None => continue,
        }
        break;
    }
    (named(output, &new), Some(new))
}

/// The type in which an expansion takes or returns a `ty`.
pub(crate) fn wrap(ty: &Type, comptime: bool) -> TokenStream {
    match (comptime, item_type(ty)) {
        (true, _) => quote_spanned!(ty.span()=> __cube::Comptime<#ty>),
        // With this crate's own span, the opaque type captures every lifetime in any edition.
        (_, Some(item)) => quote!(__cube::Iterated<impl __cube::Traced, #item>),
        (_, None) => quote_spanned!(ty.span()=> __cube::Runtime<#ty>),
    }
}

/// The `T` of an `impl Iterator<Item = T>` or its like, or of a `&mut` to one.
pub(crate) fn item_type(ty: &Type) -> Option<&Type> {
    let bounds = match ty {
        Type::Group(inner) => return item_type(&inner.elem),
        Type::Paren(inner) => return item_type(&inner.elem),
        Type::Reference(borrow) => return borrow.mutability.and(item_type(&borrow.elem)),
        Type::ImplTrait(opaque) => &opaque.bounds,
        _ => return None,
    };
    bounds.iter().find_map(|bound| {
        let syn::TypeParamBound::Trait(bound) = bound else { return None };
        let last = bound
            .path
            .segments
            .last()
            .filter(|last| last.ident.to_string().ends_with("Iterator"))?;
        let syn::PathArguments::AngleBracketed(list) = &last.arguments else { return None };
        match list.args.first()? {
            syn::GenericArgument::AssocType(item) => Some(&item.ty),
            _ => None,
        }
    })
}
