//! Names and token rewriting that the whole macro shares.

use proc_macro2::{Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, GenericParam, Generics, Ident, Lifetime, Type};

/// A variable or a label that user code cannot name.
pub(crate) fn hidden(name: &str) -> Ident {
    Ident::new(&format!("__{name}"), Span::mixed_site())
}

/// `name`, for which rustc reports errors at `span`.
pub(crate) fn located_at(mut name: Ident, span: Span) -> Ident {
    name.set_span(name.span().located_at(span));
    name
}

/// The expansion's `&Scope`.
pub(crate) fn scope() -> Ident {
    hidden("scope")
}

/// The expansion's stand-in for `self`.
pub(crate) fn receiver() -> Ident {
    hidden("self")
}

/// The name of an associated function's expansion. Rustc quotes it where it finds none, so it is worded
/// to finish the sentence.
pub(crate) fn expansion_name(name: &Ident) -> Ident {
    Ident::new(&format!("_{}_inside_a_cube_impl", name.unraw()), in_place_of(name))
}

/// The name of the method whose return type leads to a method's expansion, worded likewise.
pub(crate) fn locator_name(name: &Ident) -> Ident {
    Ident::new(&format!("_{}_in_a_cube_impl", name.unraw()), in_place_of(name))
}

/// Where `name` is, but as the macro's own token, for which rustc suggests no replacement.
fn in_place_of(name: &Ident) -> Span {
    Span::call_site().located_at(name.span())
}

/// Whether the crate being compiled is the one that defines the language.
pub(crate) fn in_language() -> bool {
    std::env::var_os("CARGO_CRATE_NAME").is_some_and(|name| name == "cubecl_core")
}

/// What goes on every generated item: the original has had the user's lints.
pub(crate) fn generated() -> TokenStream {
    quote! {
        #[doc(hidden)]
        #[allow(
            unused, unreachable_code, nonstandard_style, private_interfaces, private_bounds,
            irrefutable_let_patterns, clippy::all, clippy::pedantic, clippy::nursery
        )]
    }
}

/// The `#[cfg]`s among `attributes`, which an expansion shares with its original.
pub(crate) fn cfgs(attributes: &[Attribute]) -> TokenStream {
    let cfgs = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    quote!(#(#cfgs)*)
}

/// The attribute called `name`.
pub(crate) fn find<'a>(attributes: &'a [Attribute], name: &str) -> Option<&'a Attribute> {
    attributes.iter().find(|attribute| attribute.path().is_ident(name))
}

/// `tokens` with each identifier `name` replaced.
pub(crate) fn replace(tokens: TokenStream, name: &str, with: &TokenStream) -> TokenStream {
    let replace_tree = |tree| match tree {
        TokenTree::Ident(ident) if ident == name => with.clone(),
        TokenTree::Group(group) => {
            let mut new = Group::new(group.delimiter(), replace(group.stream(), name, with));
            new.set_span(group.span());
            new.into_token_stream()
        }
        other => other.into(),
    };
    tokens.into_iter().flat_map(replace_tree).collect()
}

/// Whether the identifier `name` is anywhere in `tokens`.
pub(crate) fn mentions(tokens: TokenStream, name: &str) -> bool {
    tokens.into_iter().any(|tree| match tree {
        TokenTree::Ident(ident) => ident == name,
        TokenTree::Group(group) => mentions(group.stream(), name),
        _ => false,
    })
}

/// The identifiers in `tokens`, but for those in a `comptime!`.
pub(crate) fn outside_comptime(tokens: TokenStream) -> Vec<Ident> {
    let mut names = Vec::<Ident>::new();
    for tree in tokens {
        match tree {
            TokenTree::Ident(name) => names.push(name),
            TokenTree::Group(_) if names.pop_if(|last| last == "comptime").is_some() => {}
            TokenTree::Group(group) => names.extend(outside_comptime(group.stream())),
            _ => {}
        }
    }
    names
}

/// Whether `tokens` may use the variable `name`, in a format string too.
pub(crate) fn mentions_or_formats(tokens: TokenStream, name: &str) -> bool {
    tokens.into_iter().any(|tree| match tree {
        TokenTree::Ident(ident) => ident == name,
        TokenTree::Group(group) => mentions_or_formats(group.stream(), name),
        TokenTree::Literal(text) => {
            text.to_string().split(|c: char| !c.is_alphanumeric() && c != '_').any(|w| w == name)
        }
        TokenTree::Punct(_) => false,
    })
}

/// The number by which a derive and an expansion agree on a variant or a field: FNV-1a of its name.
pub(crate) fn hash(name: &str) -> u64 {
    let bytes = name.trim_start_matches("r#").bytes();
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// `ty` with each lifetime, `'_` where it is elided, replaced by what `map` gives.
pub(crate) fn map_lifetimes(ty: &Type, map: impl FnMut(&Lifetime) -> Option<Lifetime>) -> Type {
    struct Mapper<F>(F);
    impl<F: FnMut(&Lifetime) -> Option<Lifetime>> VisitMut for Mapper<F> {
        fn visit_type_reference_mut(&mut self, reference: &mut syn::TypeReference) {
            reference.lifetime.get_or_insert_with(|| Lifetime::new("'_", Span::call_site()));
            visit_mut::visit_type_reference_mut(self, reference);
        }

        fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
            if let Some(new) = self.0(lifetime) {
                *lifetime = new;
            }
        }
    }
    let mut ty = ty.clone();
    Mapper(map).visit_type_mut(&mut ty);
    ty
}

/// The names of the type and const parameters, as a turbofish lists them.
pub(crate) fn generic_names(generics: &Generics) -> Vec<&Ident> {
    let names = generics.params.iter().filter_map(|param| match param {
        GenericParam::Type(param) => Some(&param.ident),
        GenericParam::Const(param) => Some(&param.ident),
        GenericParam::Lifetime(_) => None,
    });
    names.collect()
}

/// A type that uses every type and lifetime parameter, and owns nothing.
pub(crate) fn phantom(generics: &Generics) -> TokenStream {
    let types = generics.type_params().map(|param| &param.ident);
    let lifetimes = generics.lifetimes().map(|param| &param.lifetime);
    quote!(::core::marker::PhantomData<(#(&#lifetimes (),)* #(fn() -> *const #types,)*)>)
}
