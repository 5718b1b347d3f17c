//! What an expansion needs of a type parameter, where the original needs one of the standard library's traits.
//!
//! Only a parameter that says `CubeType` gains any: another may be a comptime value's type.

use crate::overload::BINARY;
use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::{
    GenericArgument, Generics, PathArguments, PathSegment, TypeParamBound, WherePredicate,
    parse_quote,
};

fn segment(bound: &TypeParamBound) -> Option<&PathSegment> {
    let TypeParamBound::Trait(bound) = bound else { return None };
    let is_own =
        |first: &PathSegment| ["crate", "self", "super"].iter().any(|own| first.ident == own);
    bound.path.segments.last().filter(|_| !bound.path.segments.first().is_some_and(is_own))
}

/// The bounds that stand for some of the `written` ones of `this`.
pub(crate) fn added<'a>(
    this: &TokenStream,
    written: impl Iterator<Item = &'a TypeParamBound> + Clone,
) -> Vec<TypeParamBound> {
    let segments = written.filter_map(segment);
    if !segments.clone().any(|segment| segment.ident == "CubeType") {
        return Vec::new();
    }
    let bound = |segment: &PathSegment| {
        let (mut other, mut output) = (this.clone(), None);
        if let PathArguments::AngleBracketed(list) = &segment.arguments {
            for argument in &list.args {
                match argument {
                    GenericArgument::Type(ty) => other = quote!(#ty),
                    GenericArgument::AssocType(binding) => output = Some(&binding.ty),
                    _ => {}
                }
            }
        }
        let name = segment.ident.to_string();
        let op = format_ident!("{}", name.trim_end_matches("Assign"));
        Some(match (&*name, output) {
            ("PartialEq" | "Eq", _) => quote!(__cube::PartialEqExpansion<#other> + __cube::Valued),
            ("PartialOrd", _) => {
                quote!(__cube::PartialOrdExpansion<#other> + __cube::PartialEqExpansion<#other> + __cube::Valued)
            }
            ("Ord", _) => {
                quote!(__cube::OrdExpansion + __cube::PartialEqExpansion + __cube::Valued)
            }
            ("From", _) => quote!(__cube::FromExpansion<#other>),
            ("Neg" | "Not", Some(output)) => quote!(__cube::HasUnary<__cube::op::#op, #output>),
            _ if !BINARY.iter().any(|known| op == known) => return None,
            (_, Some(output)) => quote!(__cube::HasOperator<__cube::op::#op, #other, #output>),
            _ if op != name => quote!(__cube::HasAssignment<__cube::op::#op, #other>),
            _ => return None,
        })
    };
    let bounds = segments.filter_map(bound);
    let all: syn::TypeParam = parse_quote!(T: #(#bounds)+*);
    all.bounds.into_iter().collect()
}

/// `generics`, with those bounds for each type parameter.
pub(crate) fn for_operators(generics: &Generics) -> Generics {
    let mut extended = generics.clone();
    for param in generics.type_params() {
        let name = &param.ident;
        let predicates = generics.where_clause.iter().flat_map(|clause| &clause.predicates);
        let later = predicates.filter_map(|predicate| match predicate {
            WherePredicate::Type(on) if *name == on.bounded_ty.to_token_stream().to_string() => {
                Some(&on.bounds)
            }
            _ => None,
        });
        let added = added(&quote!(#name), param.bounds.iter().chain(later.flatten()));
        if !added.is_empty() {
            extended.make_where_clause().predicates.push(parse_quote!(#name: #(#added)+*));
        }
    }
    extended
}
