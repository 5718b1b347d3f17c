//! The types of closures. An expansion takes a closure's expansion, which is `Fn` and `Clone` whatever the
//! original is, because what it changes is in the kernel.

use crate::signature::{name_elided, wrap};
use crate::tokens;
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::punctuated::Punctuated;
use syn::{
    Generics, Ident, PathArguments, ReturnType, Token, Type, TypeParamBound, WherePredicate,
    parse_quote,
};

type Bounds = Punctuated<TypeParamBound, Token![+]>;

fn expansion_trait<'a>(inputs: impl Iterator<Item = &'a Type>, output: &ReturnType) -> TokenStream {
    let mut inputs: Vec<_> = inputs.cloned().collect();
    let (output, lifetime) = match output {
        ReturnType::Type(_, ty) => name_elided(ty, inputs.iter_mut()),
        ReturnType::Default => (parse_quote!(()), None),
    };
    // The function's own expansion may have a lifetime of that name.
    let own = |tokens| tokens::replace(tokens, "__result", &quote!(__call));
    let (inputs, output) = (inputs.iter().map(|ty| wrap(ty, false)), wrap(&output, false));
    let lifetime = lifetime.into_iter();
    own(quote! {
        #(for<#lifetime>)* ::core::ops::Fn(#(#inputs,)* &__cube::Scope) -> ::core::option::Option<#output>
    })
}

/// The expansion of the `Fn`, `FnMut` or `FnOnce` among `bounds`.
fn expansion_bound(bounds: &Bounds) -> Option<TokenStream> {
    bounds.iter().find_map(|bound| {
        let TypeParamBound::Trait(bound) = bound else { return None };
        let PathArguments::Parenthesized(call) = &bound.path.segments.last()?.arguments else {
            return None;
        };
        let (lifetimes, expansion) =
            (&bound.lifetimes, expansion_trait(call.inputs.iter(), &call.output));
        Some(quote!(#lifetimes #expansion))
    })
}

/// The expansion of the closure trait that bounds the type parameter `name`.
fn bound_of(name: &Ident, generics: &Generics) -> Option<TokenStream> {
    let inline =
        generics.type_params().filter(|param| param.ident == *name).map(|param| &param.bounds);
    let predicates = generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    inline
        .chain(predicates.filter_map(|predicate| bounds_on(name, predicate)))
        .find_map(expansion_bound)
}

fn bounds_on<'a>(name: &Ident, predicate: &'a WherePredicate) -> Option<&'a Bounds> {
    let WherePredicate::Type(predicate) = predicate else { return None };
    (*name == predicate.bounded_ty.to_token_stream().to_string()).then_some(&predicate.bounds)
}

/// The expansion's type for a parameter that is a closure, or a reference to one.
pub(crate) fn expansion_type(ty: &Type, generics: &Generics) -> Option<Type> {
    let expansion = match ty {
        Type::Paren(inner) => return expansion_type(&inner.elem, generics),
        Type::Group(inner) => return expansion_type(&inner.elem, generics),
        Type::Reference(borrow) => {
            expansion_type(&borrow.elem, generics).map(|to| quote!(&(#to)))?
        }
        Type::Path(path) => bound_of(path.path.get_ident()?, generics).map(|_| quote!(#ty))?,
        Type::TraitObject(object) => {
            expansion_bound(&object.bounds).map(|expansion| quote!(dyn #expansion + '_))?
        }
        Type::ImplTrait(opaque) => expansion_bound(&opaque.bounds)
            .map(|expansion| quote!(impl #expansion + ::core::clone::Clone))?,
        Type::BareFn(pointer) => {
            let expansion =
                expansion_trait(pointer.inputs.iter().map(|input| &input.ty), &pointer.output);
            quote!(impl #expansion + ::core::clone::Clone)
        }
        _ => return None,
    };
    Some(Type::Verbatim(expansion))
}

/// `generics` with the expansion's bounds on each closure, unless the types in `host` name it.
pub(crate) fn expansion_generics(generics: &Generics, host: &TokenStream) -> Generics {
    let mut expansion = generics.clone();
    for name in generics.type_params().map(|param| &param.ident) {
        let Some(bound) = bound_of(name, generics) else { continue };
        if tokens::mentions(host.clone(), &name.to_string()) {
            continue;
        }
        expansion
            .type_params_mut()
            .filter(|param| param.ident == *name)
            .for_each(|param| param.bounds.clear());
        let predicates = &mut expansion.make_where_clause().predicates;
        let others = predicates.iter().filter(|other| bounds_on(name, other).is_none()).cloned();
        *predicates = others.chain([parse_quote!(#name: #bound + ::core::clone::Clone)]).collect();
    }
    expansion
}
