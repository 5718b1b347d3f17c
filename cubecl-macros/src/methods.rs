//! `#[cube]` on a trait or an `impl` block.
//!
//! An expansion holds a receiver's expanded form, on which the user's methods do not exist. So each
//! method gets a *locator*, a method of the original type that an expansion names in a closure and never
//! runs. Rustc resolves it by its own rules, and its return type is a table that forwards to the
//! method's expansion.

use crate::signature::{Receiver, Signature};
use crate::{body, bounds, original, tokens};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::{
    Attribute, Generics, Ident, ImplItem, Item, ItemImpl, ItemTrait, Result, TraitItem, Type,
    Visibility, parse_quote,
};

pub(crate) fn of_trait(item: &ItemTrait, expansions_only: bool) -> Result<TokenStream> {
    let Item::Trait(mut output) = original::item(&Item::Trait(item.clone())) else {
        unreachable!("cleaning keeps an item's kind")
    };
    if expansions_only {
        output.items.retain(|item| !matches!(item, TraitItem::Fn(_)));
    }
    let (name, this) = (&item.ident, Ident::new("__Self", Span::call_site()));
    let arguments = item.generics.split_for_impl().1;
    let mut generics = item.generics.clone();
    generics.type_params_mut().for_each(|param| (param.eq_token, param.default) = (None, None));
    generics.params.push(parse_quote!(#this: ?Sized + #name #arguments));
    let owner = quote!(<#this as #name #arguments>);
    let mut table = Table::new(format_ident!("__{name}Methods"), generics, quote!(#this), owner);
    let mut passes_self = false;
    for member in &item.items {
        let TraitItem::Fn(method) = member else { continue };
        let signature = Signature::parse(&method.sig)?;
        passes_self |= mentions_bare_self(&method.sig);
        let body = method.default.as_ref().map(|block| body::expand(&signature, block));
        let body = body.unwrap_or(quote!(;));
        let expansion = expansion(&signature, &method.attrs, &Visibility::Inherited, body);
        let locator = table.add(&signature, &method.attrs, &Visibility::Inherited);
        output.items.push(TraitItem::Verbatim(quote!(#expansion #locator)));
    }
    if !expansions_only {
        // An `impl` without `#[cube]` could replace a default method and keep the default's expansion.
        // A required method's missing expansion already catches that.
        let has_default = item.items.iter().filter_map(|member| match member {
            TraitItem::Fn(method) => Some(method.default.is_some()),
            _ => None,
        });
        let required = has_default.reduce(|a, b| a && b) == Some(true) && !tokens::in_language();
        output.items.push(TraitItem::Verbatim(mark(if required { quote!(;) } else { quote!({}) })));
    }
    output.supertraits.extend(bounds::added(&quote!(Self), item.supertraits.iter()));
    if passes_self {
        output.supertraits.push(parse_quote!(__cube::CubeType));
    }
    let table = table.finish(&item.vis);
    Ok(quote!(#output #table))
}

pub(crate) fn of_impl(item: &ItemImpl) -> Result<TokenStream> {
    let Item::Impl(mut output) = original::item(&Item::Impl(item.clone())) else {
        unreachable!("cleaning keeps an item's kind")
    };
    output.generics = bounds::for_operators(&item.generics);
    let (this, generics) = (&item.self_ty, output.generics.clone());
    let name = Ident::new("__Methods", Span::call_site());
    let mut table = Table::new(name, generics.clone(), quote!(#this), quote!(<#this>));
    let (mut expansions, mut locators) = (TokenStream::new(), TokenStream::new());
    for member in &item.items {
        let ImplItem::Fn(method) = member else { continue };
        let signature = Signature::parse(&method.sig)?;
        let body = body::expand(&signature, &method.block);
        expansions.extend(expansion(&signature, &method.attrs, &method.vis, body));
        locators.extend(table.add(&signature, &method.attrs, &method.vis));
    }
    if item.trait_.is_some() && !tokens::in_language() {
        expansions.extend(mark(quote!({})));
    }
    output.items.push(ImplItem::Verbatim(expansions));
    if item.trait_.is_some() || locators.is_empty() {
        return Ok(output.into_token_stream());
    }
    let table = table.finish(&parse_quote!(pub));
    let (generics, _, bounds) = generics.split_for_impl();
    Ok(quote! {
        #output
        const _: () = {
            #table
            impl #generics #this #bounds { #locators }
        };
    })
}

/// `impl Name for Type` declares the trait `Name`, which leads to expansions of a foreign type's methods. A
/// standard trait's `NameExpansion` is declared already.
pub(crate) fn of_foreign_type(item: &ItemImpl) -> Result<TokenStream> {
    let (name, this) =
        (item.trait_.as_ref().map(|(_, name, _)| name), item.self_ty.to_token_stream());
    if name.is_some_and(|name| body::analysis::last_name(name).ends_with("Expansion")) {
        return crate::overload::expansions(item, Some(quote!(#name)));
    }
    let table_name = format_ident!("__{}Methods", name.to_token_stream().to_string());
    let mut table = Table::new(table_name.clone(), item.generics.clone(), this.clone(), quote!());
    let mut locators = TokenStream::new();
    for member in &item.items {
        let ImplItem::Fn(method) = member else { continue };
        let method: syn::ImplItemFn = syn::parse2(tokens::replace(quote!(#method), "Self", &this))?;
        let signature = Signature::parse(&method.sig)?;
        let expansion =
            signature.expansion(&tokens::expansion_name(&signature.name), quote!(self,));
        let body = body::expand(&signature, &method.block);
        table.forwards.extend(tokens::replace(quote!(pub #expansion #body), "Self", &this));
        locators.extend(locator(&signature, quote!(Self::Table)));
    }
    let (params, arguments, bounds) = item.generics.split_for_impl();
    let (table, generated) = (table.finish(&parse_quote!(pub)), tokens::generated());
    Ok(quote! {
        #table
        #generated
        pub trait #name { type Table: ::core::default::Default; #locators }
        impl #params #name for #this #bounds { type Table = #table_name #arguments; }
    })
}

/// A method's locator, which returns a `table`. An associated function has none.
fn locator(signature: &Signature, table: TokenStream) -> Option<TokenStream> {
    let passing = match signature.receiver? {
        Receiver::Value => quote!(ByValue),
        Receiver::Shared => quote!(ByRef),
        Receiver::Mutable => quote!(ByMut),
    };
    let name = tokens::locator_name(&signature.name);
    Some(quote! {
        fn #name(&self) -> (#table, __cube::#passing<Self>) { ::core::default::Default::default() }
    })
}

/// The function that tells a trait's `#[cube]` implementations from others.
fn mark(body: TokenStream) -> TokenStream {
    let generated = tokens::generated();
    quote!(#generated fn _this_impl_needs_the_cube_attribute() #body)
}

pub(crate) fn expansion(
    signature: &Signature,
    attributes: &[Attribute],
    visibility: &Visibility,
    body: TokenStream,
) -> TokenStream {
    let (cfgs, generated) = (tokens::cfgs(attributes), tokens::generated());
    let expansion = signature.expansion(&tokens::expansion_name(&signature.name), quote!());
    quote!(#cfgs #generated #visibility #expansion #body)
}

/// Whether a value of the implementing type itself goes in or out.
fn mentions_bare_self(signature: &syn::Signature) -> bool {
    struct Finder(bool);
    impl syn::visit::Visit<'_> for Finder {
        fn visit_type(&mut self, ty: &Type) {
            match ty {
                Type::Path(path) if path.qself.is_some() => {}
                Type::Path(path) if path.path.is_ident("Self") => self.0 = true,
                _ => syn::visit::visit_type(self, ty),
            }
        }
    }
    let mut finder = Finder(false);
    syn::visit::visit_signature(&mut finder, signature);
    finder.0
}

/// The type that locators return, with a method that forwards to each expansion.
struct Table {
    name: Ident,
    generics: Generics,
    /// What `Self` is called in the table's `impl`.
    this: TokenStream,
    /// The path on which the expansions hang.
    owner: TokenStream,
    forwards: TokenStream,
}

impl Table {
    fn new(name: Ident, generics: Generics, this: TokenStream, owner: TokenStream) -> Self {
        Self { name, generics, this, owner, forwards: TokenStream::new() }
    }

    /// Adds a method, and returns its locator. An associated function needs neither.
    fn add(
        &mut self,
        signature: &Signature,
        attributes: &[Attribute],
        visibility: &Visibility,
    ) -> Option<TokenStream> {
        let (table, arguments) = (&self.name, self.generics.split_for_impl().1);
        let table = tokens::replace(quote!(#table #arguments), "__Self", &quote!(Self));
        let locator = locator(signature, table)?;
        let (cfgs, generated) = (tokens::cfgs(attributes), tokens::generated());
        let (expansion, owner) = (tokens::expansion_name(&signature.name), &self.owner);
        let forward =
            tokens::replace(signature.expansion(&expansion, quote!(self,)), "Self", &self.this);
        let generics = tokens::generic_names(&signature.generics);
        let (arguments, scope) = (signature.arguments(), tokens::scope());
        self.forwards.extend(quote! {
            #cfgs pub #forward { #owner::#expansion::<#(#generics),*>(#(#arguments,)* #scope) }
        });
        Some(quote!(#cfgs #generated #visibility #locator))
    }

    fn finish(self, visibility: &Visibility) -> Option<TokenStream> {
        let Self { name, generics, this, forwards, .. } = self;
        if forwards.is_empty() {
            return None;
        }
        let (generated, phantom) = (tokens::generated(), tokens::phantom(&generics));
        let (params, arguments, bounds) = generics.split_for_impl();
        let [params, bounds] = [params.into_token_stream(), bounds.into_token_stream()]
            .map(|tokens| tokens::replace(tokens, "Self", &this));
        Some(quote! {
            #generated
            #visibility struct #name #params (#phantom) #bounds;

            #generated
            impl #params ::core::default::Default for #name #arguments #bounds {
                fn default() -> Self {
                    Self(::core::marker::PhantomData)
                }
            }

            #generated
            impl #params #name #arguments #bounds { #forwards }
        })
    }
}
