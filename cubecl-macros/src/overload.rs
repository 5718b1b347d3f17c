//! `#[cube]` on an `impl` of one of the standard library's traits.
//!
//! Such a trait has no room for expansions, so they go in an `impl` of the language's `NameExpansion`. A second
//! `impl` leads the operator to them.

use crate::signature::Signature;
use crate::{body, bounds, methods, tokens};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{
    Error, GenericArgument, Ident, ImplItem, ItemImpl, PathArguments, PathSegment, Result, Type,
    Visibility, parse_quote,
};

pub(crate) const BINARY: [&str; 10] =
    ["Add", "Sub", "Mul", "Div", "Rem", "BitAnd", "BitOr", "BitXor", "Shl", "Shr"];

/// The others that a kernel can use, and their methods.
const OTHERS: [(&str, &[&str]); 10] = [
    ("Neg", &["neg"]),
    ("Not", &["not"]),
    ("Index", &["index"]),
    ("IndexMut", &["index_mut"]),
    ("From", &["from"]),
    ("Default", &["default"]),
    ("PartialEq", &["eq", "ne"]),
    ("Eq", &[]),
    ("PartialOrd", &["partial_cmp", "lt", "le", "gt", "ge"]),
    ("Ord", &["cmp"]),
];

/// Those that it cannot, each with a method and what to write.
const REFUSED: [(&str, &str, &str); 9] = [
    ("Clone", "clone", "derive it, or write a method of another name"),
    ("Drop", "drop", "call a method before the value goes"),
    ("Deref", "deref", "write a method that returns the reference"),
    ("Iterator", "next", "write a method that returns `impl Iterator`"),
    ("IntoIterator", "into_iter", "write a method that returns `impl Iterator`"),
    ("Sum", "sum", "call `fold`"),
    ("Product", "product", "call `fold`"),
    ("Into", "into", "implement `From`"),
    ("TryFrom", "try_from", "write a function that returns a `Result`"),
];

/// The standard trait that `item` implements. A user's own of that name has other items, or a path from `self`.
pub(crate) fn standard_trait(item: &ItemImpl) -> Result<Option<&PathSegment>> {
    let Some((_, path, _)) = &item.trait_ else { return Ok(None) };
    let (Some(first), Some(last)) = (path.segments.first(), path.segments.last()) else {
        return Ok(None);
    };
    if ["crate", "self", "super"].iter().any(|own| first.ident == own) {
        return Ok(None);
    }
    let name = last.ident.to_string();
    let methods = Vec::from_iter(functions(item).map(|method| method.sig.ident.to_string()));
    let has_only = |names: &[&str]| methods.iter().all(|method| names.contains(&&**method));
    let is_own_total =
        ["Sum", "Product"].contains(&&*name) && !tokens::mentions(quote!(#item), "Iterator");
    if let Some((.., remedy)) =
        REFUSED.iter().find(|one| one.0 == name && methods == [one.1] && !is_own_total)
    {
        return Err(Error::new_spanned(
            path,
            format!("a kernel cannot run an `impl {name}`: {remedy}"),
        ));
    }
    let is_standard = match name.strip_suffix("Assign") {
        Some(op) => BINARY.contains(&op) && methods == [op.to_lowercase() + "_assign"],
        None if BINARY.contains(&&*name) => {
            output(item).is_some() && methods == [name.to_lowercase()]
        }
        None => OTHERS.iter().any(|(known, names)| {
            let needs_output = ["Neg", "Not", "Index"].contains(known);
            *known == name && has_only(names) && output(item).is_some() == needs_output
        }),
    };
    Ok(is_standard.then_some(last))
}

fn functions(item: &ItemImpl) -> impl Iterator<Item = &syn::ImplItemFn> {
    item.items.iter().filter_map(|member| match member {
        ImplItem::Fn(method) => Some(method),
        _ => None,
    })
}

fn output(item: &ItemImpl) -> Option<&Type> {
    item.items.iter().find_map(|member| match member {
        ImplItem::Type(output) if output.ident == "Output" => Some(&output.ty),
        _ => None,
    })
}

/// An `impl` of the trait `name`, with the expansions of the methods of `item`.
pub(crate) fn expansions(item: &ItemImpl, name: Option<TokenStream>) -> Result<TokenStream> {
    let expansions = functions(item).map(|method| {
        let signature = Signature::parse(&method.sig)?;
        let visibility = if name.is_some() { Visibility::Inherited } else { parse_quote!(pub) };
        let body = body::expand(&signature, &method.block);
        Ok(methods::expansion(&signature, &method.attrs, &visibility, body))
    });
    let expansions = expansions.collect::<Result<TokenStream>>()?;
    let (generics, this, name) =
        (bounds::for_operators(&item.generics), &item.self_ty, name.iter());
    let ((params, _, bounds), generated) = (generics.split_for_impl(), tokens::generated());
    let types = item
        .items
        .iter()
        .filter(|member| matches!(member, ImplItem::Type(ty) if ty.ident != "Output"));
    Ok(quote!(#generated impl #params #(#name for)* #this #bounds { #(#types)* #expansions }))
}

/// What goes beside `item`, which implements the `standard` trait.
pub(crate) fn implement(item: &ItemImpl, standard: &PathSegment) -> Result<TokenStream> {
    let (name, arguments) = (standard.ident.to_string(), &standard.arguments);
    let expansion = format_ident!("{name}Expansion", span = standard.ident.span());
    let expansions = match &*name {
        "Eq" => quote!(),
        // Generic code takes the host's default, which is the same.
        "Default" => expansions(item, None)?,
        _ => expansions(item, Some(quote!(__cube::#expansion #arguments)))?,
    };
    let (operator, generated) = (operator(item, standard, &expansion), tokens::generated());
    Ok(quote!(#expansions #generated const _: () = { #operator };))
}

/// One operand of an operator's `impl`.
struct Operand {
    /// Its type, without any reference.
    source: Type,
    /// How it is passed.
    by: TokenStream,
    /// What makes an argument of its expanded form.
    wrap: TokenStream,
}

impl Operand {
    /// One that is passed by value may be comptime, which a new parameter of that `name` stands for.
    fn of(ty: &Type, name: Ident, generics: &mut syn::Generics) -> Self {
        match ty {
            Type::Group(inner) => Self::of(&inner.elem, name, generics),
            Type::Reference(borrow) => Self {
                source: (*borrow.elem).clone(),
                by: quote!(__cube::Borrowed),
                wrap: quote!(__cube::Ref::new),
            },
            _ => {
                generics.params.push(parse_quote!(const #name: bool));
                Self { source: ty.clone(), by: quote!(__cube::Owned<#name>), wrap: quote!() }
            }
        }
    }
}

/// The `impl`s through which an operator finds the `expansion`.
fn operator(item: &ItemImpl, standard: &PathSegment, expansion: &Ident) -> TokenStream {
    let (this, name) = (&*item.self_ty, standard.ident.to_string());
    let named = |ty: &Type| Type::Verbatim(tokens::replace(quote!(#ty), "Self", &quote!(#this)));
    let other = match &standard.arguments {
        PathArguments::AngleBracketed(list)
            if let Some(GenericArgument::Type(ty)) = list.args.first() =>
        {
            syn::parse2(tokens::replace(quote!(#ty), "Self", &quote!(#this))).unwrap_or(ty.clone())
        }
        _ => this.clone(),
    };
    let own = bounds::for_operators(&item.generics);
    let ((params, _, bounds), mut generics) = (own.split_for_impl(), own.clone());
    let op = format_ident!("{}", name.trim_end_matches("Assign"));
    let method = functions(item).next().map(|method| &method.sig.ident);
    let (traced, output) = (method.map(tokens::expansion_name), output(item).map(named));
    let expanded = |ty: &dyn quote::ToTokens| quote!(<#ty as __cube::CubeType>::ExpandType);
    let (option, scope) = (quote!(::core::option::Option), quote!(scope: &__cube::Scope));
    let mut operand = |ty, name: &str| Operand::of(ty, format_ident!("{name}"), &mut generics);
    match &*name {
        "PartialEq" | "PartialOrd" => {
            quote!(__cube::compares!(#op [#params] #this, #other, #bounds);)
        }
        "Ord" => quote!(impl #params __cube::OrdMethods for #this #bounds {}),
        "Neg" | "Not" => {
            let Operand { source, wrap, .. } = operand(this, "__A");
            let by = if wrap.is_empty() { quote!(Owned<false>) } else { quote!(Borrowed) };
            let (input, result) = (expanded(&source), expanded(&output));
            quote! {
                impl #params __cube::Unary<__cube::op::#op, __cube::#by> for #source #bounds {
                    type Traced = #result;
                    fn unary(a: #input, #scope) -> #option<#result> {
                        <#this as __cube::#expansion>::#traced(__cube::Runtime(#wrap(a)), scope).map(|result| result.0)
                    }
                }
                impl #params __cube::KnownOperation<__cube::op::#op, ()> for #this #bounds {
                    type Output = #output;
                    fn compute(self, (): (), #scope) -> #output {
                        ::core::ops::#op::#method(self)
                    }
                }
            }
        }
        _ if name.ends_with("Assign") => {
            let Operand { source, by, wrap } = operand(&other, "__B");
            let (params, value) = (generics.split_for_impl().0, expanded(&source));
            quote! {
                impl #params __cube::Assignment<__cube::op::#op, #source, #by> for #this #bounds {
                    fn update(place: &Self::ExpandType, value: #value, #scope) -> #option<()> {
                        let place = __cube::Runtime(__cube::borrow_mut(place, scope));
                        <Self as __cube::#expansion<#other>>::#traced(place, __cube::Runtime(#wrap(value)), scope).map(drop)
                    }
                }
            }
        }
        _ if BINARY.contains(&&*name) => {
            let (a, b) = (operand(this, "__A"), operand(&other, "__B"));
            let (Operand { source: left, by: by_a, wrap: wrap_a }, result) = (a, expanded(&output));
            let Operand { source: right, by: by_b, wrap: wrap_b } = b;
            let (all, second) = (generics.split_for_impl().0, expanded(&right));
            quote! {
                impl #all __cube::Operation<__cube::op::#op, #right, #by_a, #by_b> for #left #bounds {
                    type Traced = #result;
                    fn trace(a: Self::ExpandType, b: #second, #scope) -> #option<#result> {
                        let (a, b) = (__cube::Runtime(#wrap_a(a)), __cube::Runtime(#wrap_b(b)));
                        <#this as __cube::#expansion<#other>>::#traced(a, b, scope).map(|result| result.0)
                    }
                }
                impl #params __cube::KnownOperation<__cube::op::#op, #other> for #this #bounds {
                    type Output = #output;
                    fn compute(self, other: #other, #scope) -> #output {
                        ::core::ops::#op::#method(self, other)
                    }
                }
            }
        }
        _ => quote!(),
    }
}
