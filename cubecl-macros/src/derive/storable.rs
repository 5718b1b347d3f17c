//! What lets a buffer hold a `#[repr(C)]` struct.

use super::Field;
use crate::tokens;
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{DeriveInput, parse_quote};

/// What a type's `#[repr]`s say.
pub(crate) struct Repr {
    c: bool,
    pub aligned: bool,
    pub packed: bool,
}

impl Repr {
    pub(crate) fn of(input: &DeriveInput) -> Self {
        let reprs = input.attrs.iter().filter(|attribute| attribute.path().is_ident("repr"));
        let says = |word| reprs.clone().any(|repr| tokens::mentions(repr.to_token_stream(), word));
        Self { c: says("C") || says("transparent"), aligned: says("align"), packed: says("packed") }
    }
}

pub(super) fn implement(input: &DeriveInput, fields: &[Field], repr: &Repr) -> Option<TokenStream> {
    if !repr.c || repr.packed || fields.iter().any(|field| field.comptime) {
        return None;
    }
    let (name, mut generics) = (&input.ident, input.generics.clone());
    let predicates = &mut generics.make_where_clause().predicates;
    predicates.push(parse_quote!(Self: 'static));
    for Field { ty, .. } in fields {
        // Rustc accepts a bound that cannot hold only if it is higher-ranked.
        predicates.push(parse_quote!(for<'__any> #ty: __cube::Storable));
    }
    let (params, arguments, bounds) = generics.split_for_impl();
    let members: Vec<_> = fields.iter().map(|field| &field.member).collect();
    let offsets: Vec<_> =
        members.iter().map(|member| quote!(::core::mem::offset_of!(Self, #member))).collect();
    Some(quote! {
        impl #params __cube::Storable for #name #arguments #bounds {
            fn store_bytes(&self, __bytes: &mut [u8]) {
                #(__cube::Storable::store_bytes(&self.#members, &mut __bytes[#offsets..]);)*
            }
            fn load_bytes(__bytes: &[u8]) -> Self {
                Self { #(#members: __cube::Storable::load_bytes(&__bytes[#offsets..])),* }
            }
        }
        impl #params __cube::BufferItem for #name #arguments #bounds {
            type Stored = Self;
            const __SEALED: () = ();
        }
    })
}
