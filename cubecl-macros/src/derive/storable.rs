//! What lets a buffer hold an enum or a `#[repr(C)]` struct.

use super::Field;
use super::enums::Variant;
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

pub(super) fn of_struct(input: &DeriveInput, fields: &[Field], repr: &Repr) -> Option<TokenStream> {
    if !repr.c || repr.packed || fields.iter().any(|field| field.comptime) {
        return None;
    }
    let align = if repr.aligned { quote!(::core::mem::align_of::<Self>()) } else { quote!(1) };
    let (layouts, members) = (layouts(fields.iter()), fields.iter().map(|field| &field.member));
    let offsets = quote!(let __offsets = __cube::ByteLayout::offsets(#layouts););
    let stores = members.zip(0_usize..).map(|(member, at)| store(quote!(&self.#member), at));
    let loads = loads(fields, 0);
    let items = quote! {
        const LAYOUT: __cube::ByteLayout = __cube::ByteLayout::of_record(&#layouts, #align);
        fn store_bytes(&self, __bytes: &mut [u8]) { #offsets #(#stores)* }
        fn load_bytes(__bytes: &[u8]) -> Self { #offsets Self { #loads } }
    };
    Some(implement(input, fields.iter(), items))
}

/// A tag that names no variant is read as the last.
pub(super) fn of_enum(input: &DeriveInput, variants: &[Variant]) -> Option<TokenStream> {
    // The language's own enums are foreign.
    if tokens::in_language() || input.generics.lifetimes().next().is_some() {
        return None;
    }
    let last = variants.last()?.tag;
    let fields = variants.iter().flat_map(|variant| &variant.fields);
    let layouts = layouts(fields.clone());
    let offsets = quote!(let __offsets = __cube::ByteLayout::enum_offsets(#layouts););
    let stores = variants.iter().map(|variant| {
        let (pattern, tag, fields) = (variant.pattern(), variant.tag, variant.fields.iter());
        let stores = fields.zip(variant.skipped..).map(|(field, at)| store(&field.variable, at));
        quote!(#pattern => { __cube::Storable::store_bytes(&#tag, __bytes); #(#stores)* })
    });
    let loads = variants.iter().map(|Variant { name, tag, fields, skipped }| {
        let (tag, loads) =
            (if *tag == last { quote!(_) } else { quote!(#tag) }, loads(fields, *skipped));
        quote!(#tag => Self::#name { #loads },)
    });
    let items = quote! {
        const LAYOUT: __cube::ByteLayout = __cube::ByteLayout::of_enum(&#layouts);
        fn store_bytes(&self, __bytes: &mut [u8]) { #offsets match self { #(#stores)* } }
        fn load_bytes(__bytes: &[u8]) -> Self {
            #offsets
            match <u32 as __cube::Storable>::load_bytes(__bytes) { #(#loads)* }
        }
    };
    Some(implement(input, fields, items))
}

fn layouts<'a>(fields: impl Iterator<Item = &'a Field<'a>>) -> TokenStream {
    let types = fields.map(|field| field.ty);
    quote!([#(<#types as __cube::Storable>::LAYOUT),*])
}

fn store(value: impl ToTokens, position: usize) -> TokenStream {
    quote!(__cube::Storable::store_bytes(#value, &mut __bytes[__offsets[#position]..]);)
}

/// A literal's `fields`, which come after so many `skipped` ones.
fn loads(fields: &[Field], skipped: usize) -> TokenStream {
    let (members, positions) = (fields.iter().map(|field| &field.member), skipped..);
    quote!(#(#members: __cube::Storable::load_bytes(&__bytes[__offsets[#positions]..])),*)
}

fn implement<'a>(
    input: &DeriveInput,
    fields: impl Iterator<Item = &'a Field<'a>>,
    items: TokenStream,
) -> TokenStream {
    let (name, mut generics) = (&input.ident, input.generics.clone());
    let predicates = &mut generics.make_where_clause().predicates;
    predicates.push(parse_quote!(Self: 'static));
    for Field { ty, .. } in fields {
        // Rustc accepts a bound that cannot hold only if it is higher-ranked.
        predicates.push(parse_quote!(for<'__any> #ty: __cube::Storable));
    }
    let (params, arguments, bounds) = generics.split_for_impl();
    quote! {
        impl #params __cube::Storable for #name #arguments #bounds { #items }
        impl #params __cube::BufferItem for #name #arguments #bounds {
            type Stored = Self;
            const __SEALED: () = ();
        }
    }
}
