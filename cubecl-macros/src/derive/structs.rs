//! `#[derive(CubeType)]` on a struct, whose expanded form is a struct of the same fields.

use super::{Field, fields, literal_parameter, member_name, storable, with_param};
use crate::tokens;
use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{DeriveInput, Fields, Lifetime, Member, Result, Type, parse_quote};

impl Field<'_> {
    /// Whether the field passes for one with another `lifetime`: it names that only as a
    /// reference's own, or as a runtime type's argument.
    fn can_rename(&self, lifetime: &Lifetime) -> bool {
        struct Referents(Vec<Type>);
        impl syn::visit::Visit<'_> for Referents {
            fn visit_type_reference(&mut self, reference: &syn::TypeReference) {
                self.0.push((*reference.elem).clone());
            }

            // These pass their items on as they are.
            fn visit_path_segment(&mut self, segment: &syn::PathSegment) {
                if ["Option", "Result", "Sequence"].iter().any(|name| segment.ident == name)
                    && let syn::PathArguments::AngleBracketed(items) = &segment.arguments
                {
                    self.0.extend(items.args.iter().filter_map(|item| match item {
                        syn::GenericArgument::Type(ty @ Type::Path(_)) => Some(ty.clone()),
                        _ => None,
                    }));
                }
                syn::visit::visit_path_segment(self, segment);
            }
        }
        let mut fixed = Referents(self.comptime.then(|| self.ty.clone()).into_iter().collect());
        syn::visit::Visit::visit_type(&mut fixed, self.ty);
        !fixed.0.iter().any(|ty| tokens::mentions(quote!(#ty), &lifetime.ident.to_string()))
    }

    /// Its type in an expansion.
    pub(super) fn expanded(&self) -> TokenStream {
        match (self.ty, self.comptime) {
            (ty, true) => quote!(#ty),
            (ty, false) => quote_spanned!(ty.span()=> <#ty as __cube::CubeType>::ExpandType),
        }
    }

    fn walked(&self) -> TokenStream {
        let member = &self.member;
        let name = if matches!(member, Member::Named(_)) { member_name(member) } else { "".into() };
        match self.comptime {
            true => quote!(__walk.comptime(&self.#member, &__other.#member)),
            false => quote!(__walk.field(#name, &self.#member, &__other.#member)),
        }
    }
}

pub(crate) fn cube_type(
    input: &DeriveInput,
    shape: &Fields,
    hand_cloned: TokenStream,
) -> Result<TokenStream> {
    let (fields, repr) = (fields(shape)?, storable::Repr::of(input));
    let (name, visibility, scope) = (&input.ident, &input.vis, tokens::scope());
    let expand = format_ident!("{name}Expand");
    let (params, arguments, bounds) = input.generics.split_for_impl();
    let (this, expanded) = (quote!(#name #arguments), quote!(#expand #arguments));
    let members: Vec<_> = fields.iter().map(|field| &field.member).collect();
    let types: Vec<_> = fields.iter().map(Field::expanded).collect();

    let phantom = tokens::phantom(&input.generics);
    let visibilities = fields.iter().map(|field| field.visibility);
    let (definition, marker) = match shape {
        Fields::Unnamed(_) => (
            quote!((#(#visibilities #types,)* #phantom) #bounds;),
            syn::Index::from(fields.len()).into_token_stream(),
        ),
        _ => (
            quote!(#bounds { #(#visibilities #members: #types,)* __marker: #phantom }),
            quote!(__marker),
        ),
    };
    let construct = |value: &dyn Fn(&Field) -> TokenStream| {
        let values = fields.iter().map(value);
        quote!(#expand { #(#members: #values,)* #marker: ::core::marker::PhantomData })
    };
    let walked = construct(&|field| field.walked());
    let literal = construct(&|Field { variable, .. }| quote!(#variable.0));
    let [listed, list] = literal_parameter(&fields);
    let lifted = construct(&|Field { member, comptime, .. }| {
        let field = if repr.packed { quote!({ self.#member }) } else { quote!(self.#member) };
        match comptime {
            true => quote!(::core::clone::Clone::clone(&#field)),
            false => quote!(__cube::CubeType::lift(&#field, #scope)),
        }
    });
    let parts = fields.iter().all(|field| !field.comptime).then(|| {
        let align = if repr.aligned { quote!(::core::mem::align_of::<#this>()) } else { quote!(1) };
        let assembled = construct(&|_| quote!(__parts.field()?));
        quote! {
            fn footprint(__chosen: &[__cube::Elem]) -> ::core::option::Option<__cube::Footprint> {
                let __fields = [#(<#types as __cube::Expanded>::footprint(__chosen)),*];
                __cube::Footprint::of_record(&__fields, #align)
            }
            fn assemble(__parts: &mut __cube::Parts<'_>) -> ::core::option::Option<Self> {
                ::core::option::Option::Some(#assembled)
            }
        }
    });

    // For a constant as a pattern, whose `PartialEq` rustc has checked to be a derived one.
    let equal = parts.is_some().then(|| {
        let bounds = bounds.iter().flat_map(|clause| &clause.predicates);
        quote! {
            impl #params __cube::Equal for #expanded
            where #(for<'__any> #types: __cube::Equal,)* #(#bounds),* {
                fn equal(&self, __other: &Self, #scope: &__cube::Scope) -> __cube::Expand<bool> {
                    __cube::all([#(__cube::Equal::equal(&self.#members, &__other.#members, #scope)),*], #scope)
                }
            }
        }
    });

    // Passing shortens the lifetimes, which makes up for the expanded struct being invariant.
    let own = input.generics.lifetimes().map(|param| &param.lifetime);
    let own: Vec<_> = own.filter(|own| fields.iter().all(|field| field.can_rename(own))).collect();
    let rename = |lifetime: &Lifetime| {
        let renamed = format!("'__{}", lifetime.ident);
        own.contains(&lifetime).then(|| Lifetime::new(&renamed, lifetime.span()))
    };
    let target = tokens::map_lifetimes(&parse_quote!(#this), rename);
    let mut passing = input.generics.clone();
    for (old, new) in own.iter().map(|old| (old, rename(old))) {
        passing.params.insert(0, parse_quote!(#new));
        passing.make_where_clause().predicates.push(parse_quote!(#old: #new));
    }
    let (passing, _, passing_bounds) = passing.split_for_impl();
    let passed = construct(&|Field { member, ty, comptime, .. }| {
        let ty = tokens::map_lifetimes(ty, rename);
        match *comptime || own.is_empty() {
            true => quote!(self.#member),
            false => quote!(__cube::Pass::<#ty>::pass(self.#member, #scope)),
        }
    });

    // A unit struct's name is a path like a constant's, so an expansion meets the struct itself.
    let unit = matches!(shape, Fields::Unit).then(|| {
        quote! {
            impl #params #this #bounds {
                #[doc(hidden)]
                pub fn __unit(self) -> #expanded { #literal }
            }
        }
    });
    let any_name = with_param(&input.generics, parse_quote!(const __NAME: u64));
    let any_use = with_param(&input.generics, parse_quote!(__Use));
    let hashes = members.iter().map(|member| tokens::hash(&member_name(member)));
    let storable = storable::of_struct(input, &fields, &repr);

    Ok(quote! {
        #visibility struct #expand #params #definition

        impl #params __cube::CubeType for #this #bounds {
            type ExpandType = #expanded;
            fn lift(&self, #scope: &__cube::Scope) -> #expanded { #lifted }
            #hand_cloned
        }
        impl #params __cube::Expanded for #expanded #bounds {
            type Source = #this;
            #parts
        }
        impl #params __cube::Traced for #expanded #bounds {
            fn walk(&self, __other: &Self, __walk: &mut __cube::Walk<'_>) -> Self { #walked }
        }
        impl #params __cube::IntoExpand for #expanded #bounds {
            type Expand = Self;
            fn into_expand(self, _: &__cube::Scope) -> Self { self }
        }
        impl #passing __cube::Pass<#target> for #expanded #passing_bounds {
            fn pass(self, #scope: &__cube::Scope) -> <#target as __cube::CubeType>::ExpandType {
                #passed
            }
        }
        impl #any_name __cube::Construct<__NAME, #list> for #this #bounds {
            type Built = #expanded;
            fn construct(#listed: #list, _: &__cube::Scope) -> #expanded { #literal }
        }
        impl #any_name __cube::Variant<__NAME> for #expanded #bounds {}
        #(impl #any_name __cube::Field<__NAME, #hashes, #types> for #expanded #bounds {
            fn field(&self) -> ::core::option::Option<&#types> {
                ::core::option::Option::Some(&self.#members)
            }
        })*
        impl #any_use __cube::Operand<__Use> for #expanded #bounds {
            type Form = __cube::Computed<#this>;
            fn form(self, _: &__cube::Scope) -> Self::Form {
                __cube::Computed(self, ::core::marker::PhantomData)
            }
        }
        impl #params __cube::OwnType for #expanded #bounds {}
        #equal
        #unit
        #storable
    })
}
