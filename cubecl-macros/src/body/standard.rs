//! The standard library's functions and traits' methods, by their paths.
//!
//! A macro sees only names. So rustc is made to confirm that a path leads to the standard item, and a
//! user's own of that name is an error and not another function.

use super::analysis::is_type_name;
use crate::overload::BINARY;
use crate::tokens::{self, hidden};
use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, ExprPath, Path, PathArguments, parse_quote, parse_quote_spanned};

/// The functions that have expansions: each one's module, its name, and generic arguments that suit it.
const FUNCTIONS: [(&str, &str, &str); 15] = [
    ("mem", "swap", "u8"),
    ("mem", "replace", "u8"),
    ("mem", "take", "u8"),
    ("mem", "size_of", "u8"),
    ("cmp", "min", "u8"),
    ("cmp", "max", "u8"),
    ("array", "from_fn", ""),
    ("iter", "empty", "u8"),
    ("iter", "once", "u8"),
    ("iter", "repeat", "u8"),
    ("iter", "repeat_n", "u8"),
    ("iter", "from_fn", "u8, fn() -> Option<u8>"),
    ("iter", "successors", "u8, fn(&u8) -> Option<u8>"),
    ("iter", "zip", "[u8; 0], [u8; 0]"),
    ("atomic", "fence", ""),
];

/// The traits whose methods have expansions, each with its module.
const TRAITS: [(&str, &str, &[&str]); 7] = [
    ("cmp", "PartialEq", &["eq", "ne"]),
    ("cmp", "PartialOrd", &["partial_cmp", "lt", "le", "gt", "ge"]),
    ("cmp", "Ord", &["cmp", "min", "max"]),
    ("clone", "Clone", &["clone"]),
    ("default", "Default", &["default"]),
    ("convert", "From", &["from"]),
    ("convert", "Into", &["into"]),
];

/// What follows [`BINARY`]'s operands.
const SYMBOLS: [&str; 10] = ["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"];

pub(super) fn segment_names(path: &Path) -> Vec<String> {
    path.segments.iter().map(|segment| segment.ident.to_string()).collect()
}

/// Whether these names before an item of `module` are a way to write that.
fn leads_to(module: &str, names: &[String]) -> bool {
    let own: &[&str] = if module == "atomic" { &["sync", module] } else { &[module] };
    match names {
        [root, rest @ ..] if root == "core" || root == "std" => rest == own,
        _ => names == [module],
    }
}

/// Whether the function at `path` is `mem`'s, and takes its type from a `&mut` that nothing coerces.
pub(super) fn takes_any_place(path: &Path) -> bool {
    let is_inferred = path.segments.last().is_some_and(|last| last.arguments.is_none());
    is_inferred && matches!(function(path), Some(("mem", ..)))
}

fn function(path: &Path) -> Option<(&'static str, &'static str, &'static str)> {
    let names = segment_names(path);
    let (last, before) = names.split_last()?;
    // A module of the user's is often named `array`.
    let is_own = before == ["array"];
    FUNCTIONS
        .into_iter()
        .find(|(module, name, _)| last == name && leads_to(module, before) && !is_own)
}

/// Whether `path` is a standard function's name alone, which `use` may have brought in.
pub(super) fn is_function_name(path: &Path) -> bool {
    FUNCTIONS.iter().any(|(_, name, _)| path.is_ident(name))
}

/// The error for a standard function or a standard trait's method that has no expansion.
fn refusal(path: &ExprPath) -> Option<syn::Error> {
    let (names, owner) =
        (segment_names(&path.path), &path.path.segments.iter().rev().nth(1)?.ident);
    let is_trait =
        ["Iterator", "IntoIterator", "TryFrom", "TryInto"].iter().any(|name| owner == name);
    let is_function = ["core", "std"].contains(&&*names[0]) && !is_type_name(owner);
    let remedy = match &**names.last()? {
        _ if is_trait => "call it as a method, or by its type",
        "transmute" => "call `reinterpret`",
        _ => "call it in `comptime!`, or write a `#[cube]` function",
    };
    (is_trait || is_function)
        .then(|| super::unsupported(path, &format!("`{}`", names.join("::")), remedy))
}

/// The expansion of the standard function or method at `path`, or its error, if it is one.
pub(super) fn expansion(path: &ExprPath) -> Option<TokenStream> {
    let last = path.path.segments.last()?;
    let named = |path| quote!(__cube::mark_this_function_with_cube!(__cube::functions::#path));
    if let Some((module, _, arguments)) = function(&path.path).filter(|_| path.qself.is_none()) {
        let (inner, name) = ((module == "iter").then(|| quote!(iter::)), &last.ident);
        let expansion = named(quote!(#inner #last));
        if path.path.segments.len() > 2 {
            return Some(expansion);
        }
        let (own, arguments) =
            (&path.path.segments[0].ident, arguments.parse::<TokenStream>().ok());
        let sync = (module == "atomic").then(|| quote!(sync::));
        return Some(quote_spanned! {name.span()=> ({
            __cube::functions::same(&#own::#name::<#arguments>, &::core::#sync #own::#name::<#arguments>);
            #expansion
        })});
    }
    let Some((module, name, _)) = TRAITS.into_iter().find(|(module, name, methods)| {
        methods.iter().any(|method| is_method(&path.path, module, name, method))
    }) else {
        return refusal(path).map(syn::Error::into_compile_error);
    };
    let this = path.qself.as_ref().map_or(parse_quote!(_), |qself| (*qself.ty).clone());
    let argument = match &path.path.segments.iter().rev().nth(1)?.arguments {
        PathArguments::AngleBracketed(list) => list.args.first().map(|first| quote!(#first)),
        _ => None,
    };
    let (argument, method) = (argument.unwrap_or(quote!(_)), tokens::expansion_name(&last.ident));
    let owner = format_ident!("{name}Expansion");
    let expansion = match (name, &*last.ident.to_string()) {
        ("Ord", "min" | "max") => named(quote!(#last::<#this>)),
        ("Ord" | "Clone" | "Default", _) => quote!(<#this as __cube::#owner>::#method),
        ("Into", _) => quote!(<#this as __cube::#owner>::#method::<#argument>),
        _ => quote!(<#this as __cube::#owner<#argument>>::#method),
    };
    let same = confirmation(&path.path, module, module == "convert");
    Some(quote!(({ #same; #expansion })))
}

/// Whether `path` is written as this method of a trait in `module` is.
fn is_method(path: &Path, module: &str, owner: &str, method: &str) -> bool {
    matches!(&segment_names(path)[..], [before @ .., written, last]
        if written == owner && last == method && (before.is_empty() || leads_to(module, before)))
}

/// What compiles only if the method at `path` is that of the trait in the standard `module`.
fn confirmation(path: &Path, module: &str, converts: bool) -> TokenStream {
    let names = Vec::from_iter(path.segments.iter().map(|segment| &segment.ident));
    let [before @ .., owner, method] = &names[..] else { unreachable!("it names a trait") };
    let (module, argument) = (format_ident!("{module}"), converts.then(|| quote!(<i8>)));
    quote_spanned! {path.span()=>
        __cube::functions::same(
            &#(#before::)* #owner::#method,
            &<i8 as ::core::#module::#owner #argument>::#method,
        )
    }
}

/// The closure that applies the operator whose method is at `path`, if it is one.
pub(super) fn operator(path: &ExprPath) -> Option<Expr> {
    let [a, b] = ["a", "b"].map(hidden);
    let binary = BINARY.into_iter().zip(SYMBOLS);
    let (name, symbol) = binary
        .chain([("Neg", "-"), ("Not", "!")])
        .find(|(name, _)| is_method(&path.path, "ops", name, &name.to_lowercase()))?;
    let symbol = symbol.parse::<TokenStream>().ok()?.into_iter().map(|mut token| {
        token.set_span(path.span());
        token
    });
    let (this, same) =
        (path.qself.iter().map(|qself| &qself.ty), confirmation(&path.path, "ops", false));
    Some(match BINARY.contains(&name) {
        true => {
            parse_quote_spanned!(path.span()=> (|#a #(: #this)*, #b| { comptime!(#same); #a #(#symbol)* #b }))
        }
        false => {
            parse_quote_spanned!(path.span()=> (|#a #(: #this)*| { comptime!(#same); #(#symbol)* #a }))
        }
    })
}
