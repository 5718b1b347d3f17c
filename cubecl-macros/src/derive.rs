//! `#[derive(CubeType)]` and `#[derive(CubeLaunch)]`.

use crate::launch::list;
use crate::signature::wrap;
use crate::tokens::{self, hidden};
use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{
    Data, DeriveInput, Error, Fields, Ident, Lifetime, Member, Result, Type, Visibility,
    parse_quote,
};

struct Field<'a> {
    member: Member,
    ty: &'a Type,
    visibility: &'a Visibility,
    comptime: bool,
}

impl Field<'_> {
    /// Whether the field passes for one with another `lifetime`: it names that only as a
    /// reference's own, or as a runtime struct's argument.
    fn can_rename(&self, lifetime: &Lifetime) -> bool {
        struct Referents(Vec<Type>);
        impl syn::visit::Visit<'_> for Referents {
            fn visit_type_reference(&mut self, reference: &syn::TypeReference) {
                self.0.push((*reference.elem).clone());
            }
        }
        let mut fixed = Referents(self.comptime.then(|| self.ty.clone()).into_iter().collect());
        syn::visit::Visit::visit_type(&mut fixed, self.ty);
        !fixed.0.iter().any(|ty| tokens::mentions(quote!(#ty), &lifetime.ident.to_string()))
    }
}

/// The order in which `__expand_literal` takes fields, which a struct literal can work out
/// without seeing the struct.
pub fn literal_order(member: &Member) -> (u32, String) {
    match member {
        Member::Named(name) => (0, name.unraw().to_string()),
        Member::Unnamed(index) => (index.index, String::new()),
    }
}

fn fields(input: &DeriveInput) -> Result<(&Fields, Vec<Field<'_>>)> {
    let Data::Struct(data) = &input.data else {
        let message = "only a struct can be a runtime value; pass this as `#[comptime]`";
        return Err(Error::new_spanned(&input.ident, message));
    };
    let fields = data.fields.iter().zip(data.fields.members()).map(|(field, member)| {
        let attribute = tokens::find(&field.attrs, "cube");
        if let Some(attribute) = attribute.filter(|a| !a.parse_args().is_ok_and(is_comptime)) {
            return Err(Error::new_spanned(attribute, "a field takes only `#[cube(comptime)]`"));
        }
        Ok(Field { member, ty: &field.ty, visibility: &field.vis, comptime: attribute.is_some() })
    });
    Ok((&data.fields, fields.collect::<Result<_>>()?))
}

fn is_comptime(option: Ident) -> bool {
    option == "comptime"
}

fn variables(fields: &[Field]) -> Vec<Ident> {
    (0..fields.len()).map(|position| hidden(&format!("field{position}"))).collect()
}

fn in_literal_order<'a, T>(fields: &[Field], items: &'a [T]) -> Vec<&'a T> {
    let mut pairs: Vec<_> = fields.iter().zip(items).collect();
    pairs.sort_by_key(|(field, _)| literal_order(&field.member));
    pairs.into_iter().map(|(_, item)| item).collect()
}

pub fn cube_type(input: &DeriveInput) -> Result<TokenStream> {
    let (shape, fields) = fields(input)?;
    let (name, visibility, scope) = (&input.ident, &input.vis, tokens::scope());
    let expand = format_ident!("{name}Expand");
    let (params, arguments, bounds) = input.generics.split_for_impl();
    let members: Vec<_> = fields.iter().map(|field| &field.member).collect();

    let phantom = tokens::phantom(&input.generics);
    let visibilities = fields.iter().map(|field| field.visibility);
    let types = fields.iter().map(|Field { ty, comptime, .. }| match comptime {
        true => quote!(#ty),
        false => quote_spanned!(ty.span()=> <#ty as __cube::CubeType>::ExpandType),
    });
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
    let construct = |values: Vec<TokenStream>| quote!(#expand { #(#members: #values,)* #marker: ::core::marker::PhantomData });

    let walked = construct(fields.iter().map(walk_field).collect());
    let variables = variables(&fields);
    let literal = construct(variables.iter().map(|variable| quote!(#variable.0)).collect());
    let literal_params: Vec<_> = (fields.iter().zip(&variables))
        .map(|(field, variable)| (variable, wrap(field.ty, field.comptime)))
        .map(|(variable, ty)| quote!(#variable: #ty))
        .collect();
    let literal_params = in_literal_order(&fields, &literal_params);

    // Passing renames the lifetimes, which makes up for the expanded struct being invariant.
    let own = input.generics.lifetimes().map(|param| &param.lifetime);
    let own: Vec<_> = own.filter(|own| fields.iter().all(|field| field.can_rename(own))).collect();
    let rename = |lifetime: &Lifetime| {
        let renamed = format!("'__{}", lifetime.ident);
        own.contains(&lifetime).then(|| Lifetime::new(&renamed, lifetime.span()))
    };
    let target = tokens::map_lifetimes(&parse_quote!(#name #arguments), rename);
    let (new_lifetimes, mut passing) =
        (own.iter().filter_map(|l| rename(l)), input.generics.clone());
    new_lifetimes.for_each(|lifetime| passing.params.insert(0, parse_quote!(#lifetime)));
    let passing = passing.split_for_impl().0;
    let passed = fields.iter().map(|Field { member, ty, comptime, .. }| {
        let ty = tokens::map_lifetimes(ty, rename);
        match *comptime || own.is_empty() {
            true => quote!(self.#member),
            false => quote!(__cube::Pass::<#ty>::pass(self.#member, #scope)),
        }
    });
    let passed = construct(passed.collect());

    // A unit struct's name is a path like a constant's, so a twin meets the struct itself.
    let unit = matches!(shape, Fields::Unit).then(|| {
        quote! {
            impl #params __cube::IntoExpand for #name #arguments #bounds {
                type Expand = #expand #arguments;
                fn into_expand(self, _: &__cube::Scope) -> Self::Expand { #literal }
            }
            impl #params #name #arguments #bounds {
                #[doc(hidden)]
                pub fn __unit(self) -> #expand #arguments { #literal }
            }
            impl #params __cube::Pass<Self> for #name #arguments #bounds {
                fn pass(self, _: &__cube::Scope) -> #expand #arguments { #literal }
            }
        }
    });

    let generated = tokens::generated();
    Ok(quote! {
        #generated
        const _: () = {
            #visibility struct #expand #params #definition

            impl #params __cube::CubeType for #name #arguments #bounds {
                type ExpandType = #expand #arguments;
            }
            impl #params __cube::Expanded for #expand #arguments #bounds {
                type Source = #name #arguments;
            }
            impl #params __cube::Traced for #expand #arguments #bounds {
                fn walk(&self, __other: &Self, __walk: &mut __cube::Walk<'_>) -> Self { #walked }
            }
            impl #params __cube::IntoExpand for #expand #arguments #bounds {
                type Expand = Self;
                fn into_expand(self, _: &__cube::Scope) -> Self { self }
            }
            impl #passing __cube::Pass<#target> for #expand #arguments #bounds {
                fn pass(self, #scope: &__cube::Scope) -> <#target as __cube::CubeType>::ExpandType {
                    #passed
                }
            }
            impl #params #name #arguments #bounds {
                #[doc(hidden)]
                pub fn __expand_literal(#(#literal_params),*) -> #expand #arguments { #literal }
            }
            #unit

            // A twin runs no destructor, so these conflict if there is one.
            trait AKernelCannotRunDrop {}
            #[allow(drop_bounds)]
            impl<T: ::core::ops::Drop> AKernelCannotRunDrop for T {}
            impl #params AKernelCannotRunDrop for #name #arguments #bounds {}
        };
    })
}

fn walk_field(Field { member, comptime, .. }: &Field) -> TokenStream {
    let name = match member {
        Member::Named(name) => name.unraw().to_string(),
        Member::Unnamed(_) => String::new(),
    };
    match comptime {
        true => quote!(__walk.comptime(&self.#member, &__other.#member)),
        false => quote!(__walk.field(#name, &self.#member, &__other.#member)),
    }
}

pub fn cube_launch(input: &DeriveInput) -> Result<TokenStream> {
    let (_, fields) = fields(input)?;
    let (name, visibility, scope) = (&input.ident, &input.vis, tokens::scope());
    let launch = format_ident!("{name}Launch");
    let arguments = input.generics.split_for_impl().1;
    let variables = variables(&fields);
    let holders: Vec<_> =
        (0..fields.len()).map(|position| format_ident!("A{position}__")).collect();
    let param_names = fields.iter().zip(&variables).map(|(field, variable)| match &field.member {
        Member::Named(name) => name,
        Member::Unnamed(_) => variable,
    });
    let param_names: Vec<_> = param_names.collect();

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
    let sorted = in_literal_order(&fields, &variables);
    let registered =
        list(fields.iter().zip(&variables).map(|(field, value)| match field.comptime {
            true => quote!(__cube::Exactly::get(#value)),
            false => quote!(__cube::Argument::register(#value, __launcher)),
        }));

    let generated = tokens::generated();
    Ok(quote! {
        #[doc = concat!("The launch argument for a [`", stringify!(#name), "`].")]
        #[allow(dead_code, non_camel_case_types)]
        #visibility struct #launch<#(#holders),*>(#(#holders),*);

        #[allow(dead_code, non_camel_case_types, clippy::all)]
        impl<#(#holders),*> #launch<#(#holders),*> {
            /// Takes an argument for each field, in order.
            pub fn new(#(#param_names: #holders),*) -> Self { Self(#(#param_names),*) }
        }

        #generated
        const _: () = {
            impl #params __cube::LaunchArg for #name #arguments #bounds {
                type Key = #key;
                fn define(#pattern: &Self::Key, #scope: &__cube::Scope) -> Self::ExpandType {
                    #(let #variables = #defined;)*
                    Self::__expand_literal(#(#sorted),*)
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
            #(#references)*
        };
    })
}
