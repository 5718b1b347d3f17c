//! `#[derive(CubeType)]` and `#[derive(CubeLaunch)]`.

mod clone;
mod compare;
mod enums;
mod launch;
mod storable;
mod structs;

pub(crate) use launch::cube_launch;

use crate::launch::list;
use crate::signature::wrap;
use crate::tokens::{self, hidden};
use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Error, Fields, Generics, Ident, Member, Result, Type, Visibility};

struct Field<'a> {
    member: Member,
    ty: &'a Type,
    visibility: &'a Visibility,
    comptime: bool,
    /// What generated code calls its value.
    variable: Ident,
}

pub(crate) fn member_name(member: &Member) -> String {
    match member {
        Member::Named(name) => name.unraw().to_string(),
        Member::Unnamed(index) => index.index.to_string(),
    }
}

/// A literal's fields as a list, in an order that it can work out without seeing the type.
pub(crate) fn sorted_list<'a>(
    fields: impl Iterator<Item = (&'a Member, TokenStream)>,
) -> TokenStream {
    let mut fields: Vec<_> = fields.collect();
    fields.sort_by_key(|(member, _)| member_name(member));
    list(fields.into_iter().map(|(_, item)| item))
}

fn fields(fields: &Fields) -> Result<Vec<Field<'_>>> {
    let fields = fields.iter().zip(fields.members()).enumerate().map(|(at, (field, member))| {
        let attribute = tokens::find(&field.attrs, "cube");
        let is_comptime = |option: Ident| option == "comptime";
        if let Some(attribute) = attribute.filter(|a| !a.parse_args().is_ok_and(is_comptime)) {
            return Err(Error::new_spanned(attribute, "a field takes only `#[cube(comptime)]`"));
        }
        let (comptime, variable) = (attribute.is_some(), hidden(&format!("field{at}")));
        Ok(Field { member, ty: &field.ty, visibility: &field.vis, comptime, variable })
    });
    fields.collect()
}

/// The pattern and the type of the list that `Construct` takes.
fn literal_parameter(fields: &[Field]) -> [TokenStream; 2] {
    let names = fields.iter().map(|Field { member, variable, .. }| (member, quote!(#variable)));
    let types = fields.iter().map(|field| (&field.member, wrap(field.ty, field.comptime)));
    [sorted_list(names), sorted_list(types)]
}

/// `generics` with one more parameter.
fn with_param(generics: &Generics, param: syn::GenericParam) -> TokenStream {
    let mut generics = generics.clone();
    generics.params.push(param);
    let params = generics.split_for_impl().0;
    quote!(#params)
}

fn not_a_union(input: &DeriveInput) -> Error {
    Error::new_spanned(&input.ident, "a kernel cannot hold a union: use an enum, or `reinterpret`")
}

pub(crate) fn cube_type(input: &DeriveInput) -> Result<TokenStream> {
    let derives = clone::derives(input);
    let hand_cloned = clone::hand_cloned(input, &derives);
    let specific = match &input.data {
        Data::Struct(data) => structs::cube_type(input, &data.fields, hand_cloned)?,
        Data::Enum(data) => enums::cube_type(input, data, hand_cloned)?,
        Data::Union(_) => return Err(not_a_union(input)),
    };
    let comparisons = compare::implement(input, &derives)?;
    let (name, generated) = (&input.ident, tokens::generated());
    let (params, arguments, bounds) = input.generics.split_for_impl();
    let mut bare = input.generics.clone();
    bare.type_params_mut().for_each(|param| param.default = None);
    bare.const_params_mut().for_each(|param| param.default = None);
    let bare = &bare.params;
    // The language's own enums are foreign, so rustc cannot know that they have no destructor.
    let no_destructor = (!tokens::in_language()).then(|| {
        quote! {
            // An expansion runs no destructor, so these conflict if there is one.
            trait AKernelCannotRunDrop {}
            #[allow(drop_bounds)]
            impl<T: ::core::ops::Drop> AKernelCannotRunDrop for T {}
            impl #params AKernelCannotRunDrop for #name #arguments #bounds {}
        }
    });
    Ok(quote! {
        #generated
        const _: () = {
            #specific
            #comparisons
            __cube::lifts!([#bare] #name #arguments #bounds);
            #no_destructor
        };
    })
}
