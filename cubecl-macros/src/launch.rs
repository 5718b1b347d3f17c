//! A kernel's `launch` and `launch_unchecked`.

use crate::Options;
use crate::signature::{Param, Signature};
use crate::tokens::{self, hidden};
use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{
    Error, GenericParam, Ident, Lifetime, Pat, Result, Type, TypeParamBound, WherePredicate,
};

pub(crate) fn functions(signature: &Signature, options: &Options) -> Result<TokenStream> {
    if !options.launch && !options.launch_unchecked {
        return match signature.params.iter().find_map(|param| param.defines.as_ref()) {
            Some(name) => Err(Error::new_spanned(name, "only a launched kernel has a `#[define]`")),
            None => Ok(TokenStream::new()),
        };
    }
    let kernel = Kernel::new(signature)?;
    let define = kernel.define();
    let checked = options.launch.then(|| {
        let launch = kernel.launch(quote!(fn launch), quote!(), true);
        quote! {
            /// Queues the kernel. If it does what makes Rust panic, the client's next `read` or
            /// `sync` returns the error.
            #launch
        }
    });
    let unchecked = options.launch_unchecked.then(|| {
        let launch = kernel.launch(quote!(unsafe fn launch_unchecked), quote!(unsafe), false);
        quote! {
            /// Queues the kernel without its bounds checks.
            ///
            /// # Safety
            ///
            /// Every index that the kernel uses must be in range.
            #launch
        }
    });
    Ok(quote!(#define #checked #unchecked))
}

/// Several values as the list `(a, (b, ()))`, which is `Hash` and `Eq` at any length.
pub(crate) fn list(items: impl DoubleEndedIterator<Item = impl ToTokens>) -> TokenStream {
    items.rfold(quote!(()), |rest, item| quote!((#item, #rest)))
}

/// `ty` as a launch names it, borrowing nothing.
fn without_lifetimes(ty: &Type, generics: &syn::Generics) -> Type {
    let named = tokens::map_lifetimes(ty, |_| Some(Lifetime::new("'static", ty.span())));
    // A function's result takes the lifetimes that it leaves out from the one parameter.
    match may_hide_lifetime(ty, generics) {
        true => syn::parse_quote_spanned!(ty.span()=> __cube::Static<fn(&'static ()) -> #named>),
        false => named,
    }
}

/// Whether `ty` names a user's struct, and gives it no lifetime.
fn may_hide_lifetime(ty: &Type, generics: &syn::Generics) -> bool {
    const OURS: [&str; 7] =
        ["Tensor", "TensorMap", "Vector", "Atomic", "Option", "Sequence", "Const"];
    let hides = |ty| may_hide_lifetime(ty, generics);
    match ty {
        Type::Group(inner) => hides(&inner.elem),
        Type::Reference(borrow) => hides(&borrow.elem),
        Type::Tuple(parts) => parts.elems.iter().any(hides),
        Type::Path(syn::TypePath { qself: None, path }) => {
            path.segments.last().is_some_and(|last| {
                let arguments = match &last.arguments {
                    syn::PathArguments::AngleBracketed(list) => Vec::from_iter(&list.args),
                    _ => Vec::new(),
                };
                let is_known = OURS.iter().any(|ours| last.ident == ours)
                    || !last.ident.to_string().starts_with(char::is_uppercase)
                    || generics.type_params().any(|param| param.ident == path.segments[0].ident)
                    || matches!(arguments.first(), Some(syn::GenericArgument::Lifetime(_)));
                !is_known
                    || arguments
                        .iter()
                        .any(|one| matches!(one, syn::GenericArgument::Type(ty) if hides(ty)))
            })
        }
        _ => false,
    }
}

struct Kernel<'a> {
    signature: &'a Signature,
    /// Type parameters that each launch gives as a vector width.
    sizes: Vec<&'a Ident>,
    /// Type parameters that each launch gives as an `Elem`.
    elements: Vec<Chosen<'a>>,
}

struct Chosen<'a> {
    name: &'a Ident,
    /// The position of the parameter that gives it.
    param: usize,
    /// The alias of its stand-in, which its bound decides.
    stand_in: TokenStream,
}

/// Whether the type parameter `name` is bounded by a trait called `wanted`.
fn is_bounded(signature: &Signature, name: &Ident, wanted: &str) -> bool {
    let inline = signature.generics.type_params().filter(|param| param.ident == *name);
    let predicates = signature.generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    let later = predicates.filter_map(|predicate| match predicate {
        WherePredicate::Type(on) if *name == on.bounded_ty.to_token_stream().to_string() => {
            Some(&on.bounds)
        }
        _ => None,
    });
    inline.map(|param| &param.bounds).chain(later).flatten().any(|bound| {
        matches!(bound, TypeParamBound::Trait(bound)
            if bound.path.segments.last().is_some_and(|last| last.ident == wanted))
    })
}

impl<'a> Kernel<'a> {
    fn new(signature: &'a Signature) -> Result<Self> {
        if signature.output.to_token_stream().to_string() != "()" {
            let message = "a launched kernel returns nothing: write its result to a buffer";
            return Err(Error::new_spanned(&signature.output, message));
        }
        let types = signature.generics.type_params().map(|param| &param.ident);
        let sizes = types.filter(|name| is_bounded(signature, name, "Size")).collect();
        let mut elements = Vec::<Chosen>::new();
        for (param, name) in signature.params.iter().enumerate() {
            let Some(name) = &name.defines else { continue };
            let classes = [("Float", quote!(ChosenFloat)), ("Int", quote!(ChosenInt))];
            let classes = classes.into_iter().chain([("Numeric", quote!(ChosenNumber))]);
            let class = classes.into_iter().find(|(bound, _)| is_bounded(signature, name, bound));
            let (Some((_, class)), false) = (class, elements.iter().any(|one| one.name == name))
            else {
                let message =
                    "`#[define]` names, once, a type parameter that is `Numeric`, `Float` or `Int`";
                return Err(Error::new_spanned(name, message));
            };
            let id = elements.len();
            elements.push(Chosen { name, param, stand_in: quote!(__cube::#class::<#id>) });
        }
        Ok(Self { signature, sizes, elements })
    }

    /// `tokens` with a stand-in for each type parameter that the launch decides.
    fn substitute(&self, mut tokens: TokenStream) -> TokenStream {
        for (id, name) in self.sizes.iter().enumerate() {
            tokens = tokens::replace(tokens, &name.to_string(), &quote!(__cube::LaunchSize::<#id>));
        }
        for Chosen { name, stand_in, .. } in &self.elements {
            tokens = tokens::replace(tokens, &name.to_string(), stand_in);
        }
        tokens
    }

    fn is_decided(&self, name: &Ident) -> bool {
        self.sizes.contains(&name) || self.elements.iter().any(|chosen| chosen.name == name)
    }

    /// The launch's own generics: their declaration, their names and their `where` clause.
    fn generics(&self) -> [TokenStream; 3] {
        let generics = &self.signature.generics;
        let kept = generics.params.iter().filter(|param| match param {
            GenericParam::Type(param) => !self.is_decided(&param.ident),
            GenericParam::Const(_) => true,
            GenericParam::Lifetime(_) => false,
        });
        let mut names = tokens::generic_names(generics);
        names.retain(|name| !self.is_decided(name));
        let types = generics.type_params().map(|param| &param.ident);
        let types = types.filter(|name| !self.is_decided(name));
        let predicates = generics.where_clause.iter().flat_map(|clause| &clause.predicates);
        [
            quote!(#(#kept),*),
            quote!(#(#names),*),
            quote!(where #(#types: 'static,)* #(#predicates,)*),
        ]
        .map(|tokens| self.substitute(tokens))
    }

    /// Moves the outer tokens of a list of all the parameters from the attribute to the kernel's name,
    /// which is where rustc then says that one of them is wrong.
    fn at_name(&self, list: TokenStream) -> TokenStream {
        let moved = |mut token: TokenTree| {
            token.set_span(self.signature.name.span());
            token
        };
        list.into_iter().map(moved).collect()
    }

    fn ty(&self, param: &Param) -> TokenStream {
        let ty = match param.comptime {
            true => tokens::map_lifetimes(&param.ty, |_| {
                Some(Lifetime::new("'static", param.ty.span()))
            }),
            false => without_lifetimes(&param.ty, &self.signature.generics),
        };
        self.substitute(ty.into_token_stream())
    }

    /// The function that traces the kernel for one key. Its type names the kernel in the cache.
    fn define(&self) -> TokenStream {
        let [params, _, bounds] = self.generics();
        let (keys, scope) = (self.signature.arguments(), tokens::scope());
        let key_types = list(self.signature.params.iter().map(|param| match self.ty(param) {
            ty if param.comptime => ty,
            ty => quote_spanned!(param.ty.span()=> <#ty as __cube::LaunchArg>::Key),
        }));
        let arguments = self.signature.params.iter().zip(&keys).map(|(param, key)| {
            let ty = self.ty(param);
            match param.comptime {
                true => quote!(__cube::Comptime(::core::clone::Clone::clone(#key))),
                false => quote_spanned! {param.ty.span()=>
                    __cube::Runtime(<#ty as __cube::LaunchArg>::define(#key, #scope))
                },
            }
        });
        let names = tokens::generic_names(&self.signature.generics);
        let names = self.substitute(quote!(#(#names),*));
        let (pattern, generated) = (list(keys.iter()), tokens::generated());
        let key_types = self.at_name(quote!(&#key_types));
        quote! {
            #generated
            fn __define<#params>(#pattern: #key_types, #scope: &__cube::Scope) #bounds {
                let _: ::core::option::Option<__cube::Runtime<()>> =
                    Self::__expand::<#names>(#(#arguments,)* #scope);
            }
        }
    }

    fn launch(&self, head: TokenStream, safety: TokenStream, checked: bool) -> TokenStream {
        let [params, generic_names, bounds] = self.generics();
        let [client, count, dim] =
            ["client", "cube_count", "cube_dim"].map(|name| Ident::new(name, Span::mixed_site()));
        let launcher = hidden("launcher");
        let width = |size: &&Ident| format!("{}_width", size.unraw()).to_lowercase();
        let widths: Vec<_> =
            self.sizes.iter().map(|size| Ident::new(&width(size), Span::mixed_site())).collect();
        let params_and_names = self.signature.params.iter().zip(self.signature.arguments());
        let names: Vec<_> = params_and_names
            .map(|(param, fallback)| match &param.pattern {
                Pat::Ident(pattern) => pattern.ident.clone(),
                _ => fallback,
            })
            .collect();
        let types = self.signature.params.iter().map(|param| match self.ty(param) {
            ty if param.comptime => ty,
            ty => quote_spanned!(param.ty.span()=> impl __cube::Argument<#ty>),
        });
        let key =
            list(self.signature.params.iter().zip(&names).map(
                |(param, name)| match param.comptime {
                    true => quote!(#name),
                    false => quote!(__cube::Argument::register(#name, &mut #launcher)),
                },
            ));
        let elements = self.elements.iter().map(|Chosen { name, param, stand_in }| {
            let (name, elem) = (name.to_string(), &names[*param]);
            quote!(<#stand_in as __cube::Chosen>::choice(#name, #elem))
        });
        let kernel = self.signature.name.unraw().to_string();
        let method = if checked { quote!(launch) } else { quote!(launch_unchecked) };
        let (key, key_name) = (self.at_name(key), hidden("key"));
        quote! {
            #[allow(
                dead_code, unused_mut, private_interfaces, private_bounds, clippy::all,
                clippy::undocumented_unsafe_blocks
            )]
            pub #head<#params>(
                #client: &__cube::Client,
                #count: impl __cube::Grid,
                #dim: __cube::CubeDim,
                #(#widths: usize,)*
                #(#names: #types,)*
            ) -> ::core::result::Result<(), __cube::Error> #bounds {
                let mut #launcher = __cube::KernelLauncher::new(
                    #kernel, __cube::Grid::__cubes(#count), #dim, &[#(#widths),*], &[#(#elements),*],
                )?;
                let #key_name = #key;
                #safety { #launcher.#method(#client, #key_name, Self::__define::<#generic_names>) }
            }
        }
    }
}
