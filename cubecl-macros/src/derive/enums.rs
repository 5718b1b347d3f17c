//! The derives on an enum, whose expanded form is a tag and one list of every variant's fields.

use super::{Field, fields, literal_parameter, member_name, storable};
use crate::launch::list;
use crate::tokens;
use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{DataEnum, DeriveInput, Error, Ident, Result, parse_quote};

pub(super) struct Variant<'a> {
    pub name: &'a Ident,
    pub tag: u32,
    pub fields: Vec<Field<'a>>,
    /// How many fields the variants before it have.
    pub skipped: usize,
}

fn variants(data: &DataEnum) -> Result<Vec<Variant<'_>>> {
    let mut total = 0;
    let variants = data.variants.iter().zip(0..).map(|(variant, tag)| {
        let (fields, skipped) = (fields(&variant.fields)?, total);
        if let Some(field) = fields.iter().find(|field| field.comptime) {
            let message = "a variant's field cannot be comptime: make the whole enum `#[comptime]`";
            return Err(Error::new_spanned(field.ty, message));
        }
        total += fields.len();
        Ok(Variant { name: &variant.ident, tag, fields, skipped })
    });
    variants.collect()
}

impl Variant<'_> {
    /// A pattern that binds each field to its variable.
    pub(super) fn pattern(&self) -> TokenStream {
        let name = self.name;
        let fields =
            self.fields.iter().map(|Field { member, variable, .. }| quote!(#member: #variable));
        quote!(Self::#name { #(#fields),* })
    }

    /// The expanded value, with what `value` gives for each field.
    fn expanded(&self, value: impl Fn(&Field) -> TokenStream) -> TokenStream {
        let (tag, scope) = (self.tag, tokens::scope());
        let stores = self.fields.iter().zip(self.skipped..).map(|(field, position)| {
            let (steps, value) = (std::iter::repeat_n(quote!(.1), position), value(field));
            quote!(__payloads #(#steps)* .0 = ::core::option::Option::Some(#value);)
        });
        quote!(<Self as __cube::CubeType>::ExpandType::new(#tag, |__payloads| { #(#stores)* }, #scope))
    }
}

/// Whether the type is an enum that `as` can cast.
pub(super) fn is_fieldless(input: &DeriveInput) -> bool {
    let is_unit = |variant: &syn::Variant| matches!(variant.fields, syn::Fields::Unit);
    input.generics.params.is_empty()
        && matches!(&input.data, syn::Data::Enum(data) if data.variants.iter().all(is_unit))
}

pub(crate) fn cube_type(
    input: &DeriveInput,
    data: &DataEnum,
    hand_cloned: TokenStream,
) -> Result<TokenStream> {
    let (variants, name, scope) = (variants(data)?, &input.ident, tokens::scope());
    let (params, arguments, bounds) = input.generics.split_for_impl();
    let this = quote!(#name #arguments #bounds);
    let types = variants.iter().flat_map(|variant| &variant.fields).map(Field::expanded);
    let payloads = types.rfold(quote!(()), |rest, ty| quote!(__cube::Payloads<#ty, #rest>));
    let patterns = variants.iter().map(Variant::pattern);
    let lifted = variants.iter().map(|variant| {
        variant.expanded(|Field { variable, .. }| quote!(__cube::CubeType::lift(#variable, #scope)))
    });
    let each = variants.iter().map(|variant| {
        let (hash, tag) = (tokens::hash(&variant.name.unraw().to_string()), variant.tag);
        let [listed, list] = literal_parameter(&variant.fields);
        let built = variant.expanded(|Field { variable, .. }| quote!(#variable.0));
        let hashes = variant.fields.iter().map(|field| tokens::hash(&member_name(&field.member)));
        let positions = (variant.skipped..)
            .map(|position| (0..position).fold(quote!(()), |rest, _| quote!(__cube::Next<#rest>)));
        quote! {
            impl #params __cube::HasVariant<#hash> for #this { const TAG: u32 = #tag; }
            impl #params __cube::Construct<#hash, #list> for #this {
                type Built = <Self as __cube::CubeType>::ExpandType;
                fn construct(#listed: #list, #scope: &__cube::Scope)
                    -> <Self as __cube::CubeType>::ExpandType { #built }
            }
            #(impl #params __cube::HasField<#hash, #hashes> for #this { type Position = #positions; })*
        }
    });
    let fieldless = is_fieldless(input).then(|| {
        let names = variants.iter().map(|variant| variant.name);
        quote! {
            impl __cube::Fieldless for #name {
                fn variants() -> ::std::vec::Vec<(Self, i64)> {
                    ::std::vec![#((Self::#names, Self::#names as i64)),*]
                }
            }
            __cube::fieldless!(#name);
        }
    });
    let storable = storable::of_enum(input, &variants);
    Ok(quote! {
        impl #params __cube::CubeType for #this {
            type ExpandType = __cube::EnumExpand<Self, #payloads>;
            #hand_cloned
            fn lift(&self, #scope: &__cube::Scope) -> <Self as __cube::CubeType>::ExpandType {
                match self { #(#patterns => #lifted,)* _ => ::core::unreachable!() }
            }
        }
        #(#each)*
        #fieldless
        #storable
    })
}

/// The argument is the enum itself. The kernel is specialised on its variant.
pub(crate) fn cube_launch(input: &DeriveInput, data: &DataEnum) -> Result<TokenStream> {
    let (variants, name, scope) = (variants(data)?, &input.ident, tokens::scope());
    let mut generics = input.generics.clone();
    for Field { ty, .. } in variants.iter().flat_map(|variant| &variant.fields) {
        let bound = parse_quote!(#ty: __cube::LaunchArg + __cube::Argument<#ty>);
        if input.generics.type_params().any(|p| tokens::mentions(quote!(#ty), &p.ident.to_string()))
        {
            generics.make_where_clause().predicates.push(bound);
        }
    }
    let (params, arguments, bounds) = generics.split_for_impl();
    let per_field = |variant: &Variant, item: &dyn Fn(&Field) -> TokenStream| {
        list(variant.fields.iter().map(item))
    };
    // The key has an `Option` for each variant, of which one is `Some`.
    let key = list(variants.iter().map(|variant| {
        let keys = per_field(variant, &|Field { ty, .. }| quote!(<#ty as __cube::LaunchArg>::Key));
        quote!(::core::option::Option<#keys>)
    }));
    let only = |chosen: &Variant, item: &dyn Fn(&Field) -> TokenStream| {
        let keys = per_field(chosen, item);
        list(variants.iter().map(|variant| match variant.tag == chosen.tag {
            true => quote!(::core::option::Option::Some(#keys)),
            false => quote!(::core::option::Option::None),
        }))
    };
    let defined = variants.iter().map(|variant| {
        let pattern = only(variant, &|Field { variable, .. }| quote!(#variable));
        let value = variant.expanded(|Field { ty, variable, .. }| {
            quote!(<#ty as __cube::LaunchArg>::define(#variable, #scope))
        });
        quote!(#pattern => #value,)
    });
    let registered = variants.iter().map(|variant| {
        let (pattern, key) = (variant.pattern(), only(variant, &|Field { ty, variable, .. }| {
            quote!(__cube::Argument::<#ty>::register(#variable, __launcher))
        }));
        quote!(#pattern => #key,)
    });
    Ok(quote! {
        impl #params __cube::LaunchArg for #name #arguments #bounds {
            type Key = #key;
            fn define(__key: &#key, #scope: &__cube::Scope) -> <Self as __cube::CubeType>::ExpandType {
                match __key { #(#defined)* _ => ::core::unreachable!() }
            }
        }
        impl #params __cube::Argument<Self> for #name #arguments #bounds {
            fn register<'__launch>(self, __launcher: &mut __cube::KernelLauncher<'__launch>) -> #key
            where
                Self: '__launch,
            {
                match self { #(#registered)* }
            }
        }
    })
}
