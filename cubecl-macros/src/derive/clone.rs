//! What else a type derives. A kernel can run a derived `Clone` or comparison without seeing it.
//!
//! A derive is not shown the others beside it, and no trait tells a derived `impl` from one that is
//! written by hand. So this reads the type's attributes from its file, and where it cannot, takes
//! the `impl` for a hand-written one.

use crate::tokens;
use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::quote;
use syn::{Data, DeriveInput};

/// Put in front of `CubeType`, to find the place again among the file's tokens.
const MARKER: &str = "__this_derive";

/// Tokens that name each trait that the type is known to derive.
pub(crate) fn derives(input: &DeriveInput) -> TokenStream {
    if tokens::in_language() {
        return quote!(Clone);
    }
    // Those that follow are shown, even where a macro put them there.
    let later = input.attrs.iter().map(|later| &later.meta).map(|later| quote!(#later));
    later.filter(is_derive).chain(in_file()).collect()
}

fn is_derive(attribute: &TokenStream) -> bool {
    tokens::mentions(attribute.clone(), "derive")
}

/// The type's `CubeType::hand_cloned`.
pub(crate) fn hand_cloned(input: &DeriveInput, derives: &TokenStream) -> TokenStream {
    let fields: Vec<_> = match &input.data {
        Data::Struct(data) => data.fields.iter().collect(),
        Data::Enum(data) => data.variants.iter().flat_map(|variant| &variant.fields).collect(),
        Data::Union(_) => Vec::new(),
    };
    // The host clones a comptime field, by its own `Clone`.
    let fields = fields.iter().filter(|field| tokens::find(&field.attrs, "cube").is_none());
    let (types, name) = (fields.map(|field| &field.ty), input.ident.to_string());
    let found = match tokens::mentions(derives.clone(), "Clone") {
        true => quote! {
            ::core::option::Option::None #(.or_else(|| <#types as __cube::CubeType>::hand_cloned(__seen)))*
        },
        false => quote!(::core::option::Option::Some(#name)),
    };
    quote! {
        fn hand_cloned(__seen: &mut __cube::SeenTypes) -> ::core::option::Option<&'static str> { #found }
    }
}

/// There is no answer for code that is in no file: a doctest, or a procedural macro's output.
fn in_file() -> Option<TokenStream> {
    let derive = proc_macro::Span::call_site();
    let file =
        derive.local_file().filter(|path| path.extension().is_some_and(|end| end == "rs"))?;
    let mut text = std::fs::read_to_string(file).ok()?;
    text = text.trim_start_matches('\u{feff}').into();
    let line: usize =
        text.split_inclusive('\n').take(derive.line().checked_sub(1)?).map(str::len).sum();
    let start = line + text[line..].char_indices().nth(derive.column().checked_sub(1)?)?.0;
    text[start..].strip_prefix(&derive.source_text().filter(|own| own.ends_with("CubeType"))?)?;
    text.insert_str(start, &format!("{MARKER} "));
    beside_marker(text.parse().ok()?)
}

/// The derives around the marker, or the macro's arguments that hold it.
fn beside_marker(code: TokenStream) -> Option<TokenStream> {
    let trees = Vec::from_iter(code);
    let holds_marker = |tree: &TokenTree| tokens::mentions(tree.clone().into(), MARKER);
    let at = trees.iter().position(holds_marker)?;
    let is_attribute = |tree: &&TokenTree| match tree {
        TokenTree::Group(group) => group.delimiter() == Delimiter::Bracket,
        other => other.to_string() == "#",
    };
    Some(match &trees[at] {
        TokenTree::Group(_) if trees[..at].last().is_some_and(|tree| tree.to_string() == "#") => {
            let before = trees[..at].iter().rev().take_while(is_attribute);
            let all = before.chain(trees[at..].iter().take_while(is_attribute));
            all.map(|tree| tree.clone().into()).filter(is_derive).collect()
        }
        TokenTree::Group(group) => return beside_marker(group.stream()),
        _ => trees.into_iter().filter(|tree| !matches!(tree, TokenTree::Group(_))).collect(),
    })
}
