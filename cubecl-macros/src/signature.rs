//! A function's signature, and its twin's.

use crate::tokens::{self, hidden};
use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, FnArg, Generics, Ident, Lifetime, Pat, Result, ReturnType, Type, parse_quote};

pub struct Signature {
    pub name: Ident,
    pub generics: Generics,
    /// `self` comes first, under the twin's name for it.
    pub params: Vec<Param>,
    pub receiver: Option<Receiver>,
    output: Type,
    comptime_output: bool,
}

pub struct Param {
    pub pattern: Pat,
    pub ty: Type,
    pub comptime: bool,
    /// The type parameter that this `Elem` decides at launch, which rustc then compiles once.
    pub defines: Option<Ident>,
}

#[derive(Clone, Copy)]
pub enum Receiver {
    Value,
    Shared,
    Mutable,
}

impl Signature {
    pub fn parse(signature: &syn::Signature) -> Result<Self> {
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
                Ok(Param { pattern, ty, comptime: false, defines: None })
            }
            FnArg::Typed(param) => {
                let defines = tokens::find(&param.attrs, "define");
                Ok(Param {
                    pattern: (*param.pat).clone(),
                    ty: (*param.ty).clone(),
                    comptime: defines.or(tokens::find(&param.attrs, "comptime")).is_some(),
                    defines: defines.map(|attribute| attribute.parse_args()).transpose()?,
                })
            }
        });
        let params = params.collect::<Result<_>>()?;
        let (output, comptime_output) = match &signature.output {
            ReturnType::Default => (parse_quote!(()), false),
            ReturnType::Type(_, ty) => match &**ty {
                Type::Macro(ty) if ty.mac.path.is_ident("comptime_type") => {
                    (ty.mac.parse_body()?, true)
                }
                ty => (ty.clone(), false),
            },
        };
        let (name, generics) = (signature.ident.clone(), signature.generics.clone());
        Ok(Self { name, generics, params, receiver, output, comptime_output })
    }

    /// The names of the twin's parameters, the scope aside.
    pub fn arguments(&self) -> Vec<Ident> {
        (0..self.params.len()).map(|position| hidden(&format!("argument{position}"))).collect()
    }

    /// The twin's signature, with `receiver` before its parameters.
    ///
    /// The scope comes last, so that a call notes its line after evaluating its arguments. The twin
    /// returns `None` when control never comes back from it.
    pub fn twin(&self, name: &Ident, receiver: TokenStream) -> TokenStream {
        // A twin's references borrow nothing, so any lifetime serves for an elided one.
        let lifetime = Lifetime::new("'__scope", Span::call_site());
        let elided = |found: &Lifetime| (found.ident == "_").then(|| lifetime.clone());
        let output = wrap(&tokens::map_lifetimes(&self.output, elided), self.comptime_output);
        let types = self.params.iter().map(|param| wrap(&param.ty, param.comptime));
        let (arguments, scope) = (self.arguments(), tokens::scope());
        let (generics, bounds) = (&self.generics.params, &self.generics.where_clause);
        quote! {
            fn #name<#lifetime, #generics>(
                #receiver #(#arguments: #types,)* #scope: &#lifetime __cube::Scope
            ) -> ::core::option::Option<#output> #bounds
        }
    }
}

/// The type in which a twin takes or returns a `ty`.
pub fn wrap(ty: &Type, comptime: bool) -> TokenStream {
    match comptime {
        true => quote_spanned!(ty.span()=> __cube::Comptime<#ty>),
        false => quote_spanned!(ty.span()=> __cube::Runtime<#ty>),
    }
}
