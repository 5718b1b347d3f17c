//! The expansions of a derived `PartialEq`, `PartialOrd` or `Ord`, made as those of a `#[cube] impl` are.

use super::{Field, fields};
use crate::{overload, tokens};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Data, DeriveInput, Fields, ItemImpl, Result, Type, parse_quote};

/// The compared fields of a struct or of a variant.
fn compared(shape: &Fields) -> Result<Vec<Field<'_>>> {
    let is_phantom = |ty: &Type| matches!(ty, Type::Path(ty) if ty.path.segments.last().is_some_and(|last| last.ident == "PhantomData"));
    Ok(fields(shape)?.into_iter().filter(|field| !is_phantom(field.ty)).collect())
}

/// What the trait `name` gives for these fields of two values, of which `sides` gives references.
fn combine(
    name: &str,
    fields: &[Field],
    sides: impl Fn(&Field) -> [TokenStream; 2],
) -> TokenStream {
    let ordering = quote!(::core::cmp::Ordering);
    let steps = fields.iter().map(|field| {
        let (ty, member, [a, b]) = (field.ty, &field.member, sides(field));
        match name {
            "PartialEq" if field.comptime => quote!(&& self.#member == other.#member),
            "PartialEq" => quote!(&& #a == #b),
            "PartialOrd" => quote! {
                let order = <#ty as __cube::PartialOrdExpansion>::partial_cmp(#a, #b);
                if !matches!(order, Some(#ordering::Equal)) { return order; }
            },
            _ => quote! {
                let order = <#ty as __cube::OrdExpansion>::cmp(#a, #b);
                if order.is_ne() { return order; }
            },
        }
    });
    match name {
        "PartialEq" => quote!(true #(#steps)*),
        "PartialOrd" => quote!(#(#steps)* Some(#ordering::Equal)),
        _ => quote!(#(#steps)* #ordering::Equal),
    }
}

fn of_enum(name: &str, data: &syn::DataEnum) -> Result<TokenStream> {
    let (mut arms, mut numbers, mut number) = (quote!(), quote!(), quote!(-1));
    for variant in &data.variants {
        let (own, fields) = (&variant.ident, compared(&variant.fields)?);
        let names =
            |field: &Field| ["a", "b"].map(|side| format_ident!("{side}{}", field.variable));
        let patterns = [0, 1].map(|side| {
            let parts = fields.iter().map(|field| (&field.member, names(field)[side].clone()));
            let (members, names): (Vec<_>, Vec<_>) = parts.unzip();
            quote!(Self::#own { #(#members: #names,)* .. })
        });
        if !fields.is_empty() {
            let result = combine(name, &fields, |field| names(field).map(|name| quote!(#name)));
            arms.extend(quote!((#(#patterns),*) => { #result }));
        }
        number = variant
            .discriminant
            .as_ref()
            .map_or(quote!(#number + 1), |(_, given)| quote!((#given) as i64));
        numbers.extend(quote!(Self::#own { .. } => const { 0i64 + #number },));
    }
    let (a, b) = (quote!((match self { #numbers })), quote!((match other { #numbers })));
    let variants = match name {
        "PartialEq" => quote!(#a == #b),
        "PartialOrd" => quote!(<i64 as __cube::PartialOrdExpansion>::partial_cmp(&#a, &#b)),
        _ => quote!(<i64 as __cube::OrdExpansion>::cmp(&#a, &#b)),
    };
    Ok(quote!(match (self, other) { #arms _ => #variants }))
}

/// `derives` is the type's `#[derive]`s.
pub(super) fn implement(input: &DeriveInput, derives: &TokenStream) -> Result<TokenStream> {
    let shapes: Vec<_> = match &input.data {
        Data::Struct(data) => vec![&data.fields],
        Data::Enum(data) => data.variants.iter().map(|variant| &variant.fields).collect(),
        Data::Union(_) => Vec::new(),
    };
    let all = shapes.iter().map(|shape| compared(shape)).collect::<Result<Vec<_>>>()?;
    let (ordering, mut impls) = (quote!(::core::cmp::Ordering), quote!());
    for (name, method, output) in [
        ("PartialEq", quote!(eq), quote!(bool)),
        ("PartialOrd", quote!(partial_cmp), quote!(::core::option::Option<#ordering>)),
        ("Ord", quote!(cmp), ordering.clone()),
    ] {
        let is_left_out = match name {
            "PartialEq" => super::enums::is_fieldless(input),
            _ => {
                all.iter().flatten().any(|field| field.comptime)
                    || !tokens::mentions(derives.clone(), "PartialOrd")
            }
        };
        let has_parts = !shapes.is_empty() && input.generics.lifetimes().next().is_none();
        if is_left_out || !has_parts || !tokens::mentions(derives.clone(), name) {
            continue;
        }
        let body = match &input.data {
            Data::Enum(data) => of_enum(name, data)?,
            _ => combine(name, &all[0], |Field { member, .. }| {
                [quote!(&self.#member), quote!(&other.#member)]
            }),
        };
        let (standard, expansion) = (format_ident!("{name}"), format_ident!("{name}Expansion"));
        let (own, arguments, mut generics) =
            (&input.ident, input.generics.split_for_impl().1, input.generics.clone());
        // Rustc accepts a bound that cannot hold only if it is higher-ranked.
        let predicates = &mut generics.make_where_clause().predicates;
        for Field { ty, .. } in all.iter().flatten().filter(|field| !field.comptime) {
            predicates.push(parse_quote!(for<'__any> #ty: __cube::#expansion));
        }
        let (params, _, bounds) = generics.split_for_impl();
        let item: ItemImpl = parse_quote! {
            impl #params #standard for #own #arguments #bounds {
                fn #method(&self, other: &Self) -> #output { #body }
            }
        };
        impls.extend(overload::implement(&item, &standard.into())?);
    }
    Ok(impls)
}
