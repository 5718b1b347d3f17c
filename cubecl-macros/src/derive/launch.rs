//! `#[derive(CubeLaunch)]`.

use super::{Field, enums, fields, literal_parameter, not_a_union};
use crate::launch::list;
use crate::tokens;
use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Member, Result, Type, Visibility, parse_quote};

/// Sorts the visibilities of one struct's fields, narrowest first. Each names a module around it.
fn reach(visibility: &Visibility) -> usize {
    match visibility {
        Visibility::Public(_) => usize::MAX,
        Visibility::Inherited => 0,
        Visibility::Restricted(within) => {
            let names = || within.path.segments.iter().map(|segment| &segment.ident);
            match names().any(|name| name == "crate") {
                true => usize::MAX - names().count(),
                false => names().filter(|&name| name == "super").count(),
            }
        }
    }
}

pub(crate) fn cube_launch(input: &DeriveInput) -> Result<TokenStream> {
    let generated = tokens::generated();
    let fields = match &input.data {
        Data::Struct(data) => fields(&data.fields)?,
        Data::Enum(data) => {
            let impls = enums::cube_launch(input, data)?;
            return Ok(quote!(#generated const _: () = { #impls };));
        }
        Data::Union(_) => return Err(not_a_union(input)),
    };
    let (name, visibility, scope) = (&input.ident, &input.vis, tokens::scope());
    let launch = format_ident!("{name}Launch");
    let arguments = input.generics.split_for_impl().1;
    let variables: Vec<_> = fields.iter().map(|field| &field.variable).collect();
    let holders: Vec<_> =
        (0..fields.len()).map(|position| format_ident!("A{position}__")).collect();
    let param_names = fields.iter().zip(&variables).map(|(field, variable)| match &field.member {
        Member::Named(name) => name,
        Member::Unnamed(_) => *variable,
    });
    let param_names: Vec<_> = param_names.collect();
    // Whoever can call `new` can set every field.
    let narrowest = fields.iter().map(|field| field.visibility).min_by_key(|&it| reach(it));
    let new_visibility = narrowest.unwrap_or(visibility);

    let mut launchable = input.generics.clone();
    let is_param = |ty: &Type| matches!(ty, Type::Path(ty) if input.generics.type_params().any(|p| ty.path.is_ident(&p.ident)));
    for Field { ty, comptime, .. } in &fields {
        if !comptime && is_param(ty) {
            launchable.make_where_clause().predicates.push(parse_quote!(#ty: __cube::LaunchArg));
        }
    }
    let mut passing = launchable.clone();
    for (Field { ty, comptime, .. }, holder) in fields.iter().zip(&holders) {
        passing.params.push(match comptime {
            true => parse_quote!(#holder: __cube::Exactly<#ty>),
            false => parse_quote!(#holder: __cube::Argument<#ty>),
        });
    }
    let [borrowed, passing_borrowed] = [&launchable, &passing].map(|generics| {
        let mut generics = generics.clone();
        generics.params.insert(0, parse_quote!('__borrow));
        generics.split_for_impl().0.into_token_stream()
    });
    let (params, _, bounds) = launchable.split_for_impl();
    let passing = passing.split_for_impl().0;
    let (this, argument) = (quote!(#name #arguments), quote!(#launch<#(#holders),*>));
    let references = [(quote!(), quote!(borrow)), (quote!(mut), quote!(borrow_mut))];
    let references = references.map(|(mutability, borrow)| {
        quote! {
            impl #borrowed __cube::LaunchArg for &'__borrow #mutability #this #bounds {
                type Key = <#this as __cube::LaunchArg>::Key;
                fn define(__key: &Self::Key, #scope: &__cube::Scope) -> Self::ExpandType {
                    __cube::#borrow(&<#this as __cube::LaunchArg>::define(__key, #scope), #scope)
                }
            }
            impl #passing_borrowed __cube::Argument<&'__borrow #mutability #this> for #argument #bounds {
                fn register<'__launch>(
                    self,
                    __launcher: &mut __cube::KernelLauncher<'__launch>,
                ) -> <#this as __cube::LaunchArg>::Key
                where
                    Self: '__launch,
                {
                    __cube::Argument::<#this>::register(self, __launcher)
                }
            }
        }
    });

    let key = list(fields.iter().map(|Field { ty, comptime, .. }| match comptime {
        true => quote!(#ty),
        false => quote_spanned!(ty.span()=> <#ty as __cube::LaunchArg>::Key),
    }));
    let pattern = list(variables.iter());
    let defined =
        fields.iter().zip(&variables).map(|(Field { ty, comptime, .. }, key)| match comptime {
            true => quote!(__cube::Comptime(::core::clone::Clone::clone(#key))),
            false => quote!(__cube::Runtime(<#ty as __cube::LaunchArg>::define(#key, #scope))),
        });
    let [listed, _] = literal_parameter(&fields);
    let registered =
        list(fields.iter().map(|Field { ty, variable, comptime, .. }| match comptime {
            true => quote!(__cube::Exactly::get(#variable)),
            false => quote!(__cube::Argument::<#ty>::register(#variable, __launcher)),
        }));

    // The struct is its own argument if each field is.
    let mut plain = launchable.clone();
    for Field { ty, .. } in fields.iter().filter(|field| !field.comptime) {
        plain
            .make_where_clause()
            .predicates
            .push(parse_quote!(for<'__any> #ty: __cube::Argument<#ty>));
    }
    let (plain_bounds, members) = (&plain.where_clause, fields.iter().map(|field| &field.member));

    Ok(quote! {
        #[doc = concat!("The launch argument for a [`", stringify!(#name), "`].")]
        #[allow(dead_code, non_camel_case_types)]
        #visibility struct #launch<#(#holders),*>(#(#holders),*);

        #[allow(dead_code, non_camel_case_types, clippy::all)]
        impl<#(#holders),*> #launch<#(#holders),*> {
            /// Takes an argument for each field, in order.
            #new_visibility fn new(#(#param_names: #holders),*) -> Self { Self(#(#param_names),*) }
        }

        #generated
        const _: () = {
            impl #params __cube::LaunchArg for #name #arguments #bounds {
                type Key = #key;
                fn define(#pattern: &Self::Key, #scope: &__cube::Scope) -> Self::ExpandType {
                    #(let #variables = #defined;)*
                    __cube::record::<Self, _>(#listed, #scope)
                }
            }
            impl #passing __cube::Argument<#name #arguments> for #launch<#(#holders),*> #bounds {
                fn register<'__launch>(
                    self,
                    __launcher: &mut __cube::KernelLauncher<'__launch>,
                ) -> <#name #arguments as __cube::LaunchArg>::Key
                where
                    Self: '__launch,
                {
                    let Self(#(#variables),*) = self;
                    #registered
                }
            }
            impl #params __cube::Argument<Self> for #this #plain_bounds {
                fn register<'__launch>(
                    self,
                    __launcher: &mut __cube::KernelLauncher<'__launch>,
                ) -> <Self as __cube::LaunchArg>::Key
                where
                    Self: '__launch,
                {
                    let Self { #(#members: #variables),* } = self;
                    #registered
                }
            }
            #(#references)*
        };
    })
}
