//! `#[cube]` on a free function.

use crate::signature::Signature;
use crate::{Options, body, launch, original, tokens};
use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{Ident, Item, ItemFn, Result};

/// The expansion and the launchers hang on a type of the function's name. One `use` imports both, and
/// unlike a module's, a type's functions see the items of an enclosing function.
pub(crate) fn free(function: &ItemFn, options: &Options) -> Result<TokenStream> {
    let signature = Signature::parse(&function.sig)?;
    let expansion = signature.expansion(&Ident::new("__expand", Span::call_site()), quote!());
    let body = body::expand_free(&signature, &function.block);
    let launchers = launch::functions(&signature, options)?;
    let original = original::item(&Item::Fn(function.clone()));
    let (name, visibility, generated) = (&signature.name, &function.vis, tokens::generated());
    let docs = match launchers.is_empty() {
        true => quote!(#[doc(hidden)]),
        false => quote!(#[doc = concat!("Launches the kernel `", stringify!(#name), "`.")]),
    };
    Ok(quote! {
        #original

        #docs
        #[allow(non_camel_case_types, dead_code)]
        #visibility enum #name {}

        impl #name {
            #generated
            pub #expansion #body

            #launchers
        }
    })
}
