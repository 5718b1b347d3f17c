//! `#[cube]` and the derives. Use them through the `cubecl` crate's prelude.
//!
//! `#[cube]` keeps the function as written, so that rustc checks it with its usual messages, and
//! adds an *expansion* that builds the kernel's IR when it runs. Generated code names the language's
//! insides through `__cube`, which the prelude brings into scope.

#![warn(unreachable_pub)]

mod attributes;
mod body;
mod bounds;
mod callable;
mod derive;
mod fast_math;
mod function;
mod launch;
mod methods;
mod original;
mod overload;
mod precedence;
mod signature;
mod tokens;

use proc_macro::TokenStream;
use syn::{Error, Item, Result};

/// Makes a function, a trait or an `impl` block usable in kernels.
///
/// On a function, `#[cube(launch)]` adds `name::launch`, and `#[cube(launch_unchecked)]` adds
/// `name::launch_unchecked`, which is `unsafe` and has no bounds checks.
/// Each takes a client, a `CubeCount` and a `CubeDim`, and then an argument for each parameter.
///
/// A parameter marked `#[comptime]` is plain Rust, and the kernel is compiled for each of its values.
/// A loop marked `#[unroll]` is repeated in the code, and its index is comptime too.
///
/// A kernel's parameter `#[define(F)] elem: Elem` is comptime, and gives the type parameter `F` at
/// each launch, so that rustc compiles the kernel once for every type.
///
/// `#[cube(fast_math)]` lets float operations be fused and approximated, in the function and in
/// those that it calls, unless they say `fast_math = false`. On a trait or an `impl` it covers each
/// method, and a method may have its own.
#[proc_macro_attribute]
pub fn cube(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut item = syn::parse_macro_input!(item as Item);
    precedence::preserve(&mut item);
    attributes::apply(&mut item);
    let expanded = Options::parse(options).and_then(|options| {
        fast_math::apply(&mut item, options.fast_math)?;
        expand(&item, &options)
    });
    // Keeping the item spares the user a second error at each of its uses.
    expanded
        .unwrap_or_else(|error| {
            let (item, error) = (original::item(&item), error.to_compile_error());
            quote::quote!(#item #error)
        })
        .into()
}

/// Makes a struct or an enum usable in kernels. A struct's field marked `#[cube(comptime)]` is known
/// while compiling. A buffer can hold a `#[repr(C)]` struct of numbers.
#[proc_macro_derive(CubeType, attributes(cube))]
pub fn derive_cube_type(item: TokenStream) -> TokenStream {
    let item = syn::parse_macro_input!(item);
    derive::cube_type(&item).unwrap_or_else(Error::into_compile_error).into()
}

/// Makes a `CubeType` struct `Name` usable as a kernel's parameter, by value or by reference.
/// Its argument is `NameLaunch::new` of an argument for each field, or the struct itself if it holds
/// only values. `new` is as visible as the least visible field. An enum of values is its own
/// argument too.
#[proc_macro_derive(CubeLaunch, attributes(cube))]
pub fn derive_cube_launch(item: TokenStream) -> TokenStream {
    let item = syn::parse_macro_input!(item);
    derive::cube_launch(&item).unwrap_or_else(Error::into_compile_error).into()
}

/// The expansion of the function at a path. A macro cannot ask whether there is one, and rustc's error
/// where there is none does not say why. But it does name the macro that the path came from.
#[doc(hidden)]
#[proc_macro]
pub fn mark_this_function_with_cube(path: TokenStream) -> TokenStream {
    let mut path = syn::parse_macro_input!(path as syn::Path);
    let Some(last) = path.segments.last_mut() else { unreachable!("a path has a segment") };
    last.ident.set_span(proc_macro2::Span::call_site().located_at(last.ident.span()));
    let arguments = std::mem::take(&mut last.arguments);
    quote::quote!(#path::__expand #arguments).into()
}

/// The same, for a name that one of the standard library's functions has.
#[doc(hidden)]
#[proc_macro]
pub fn call_a_standard_function_by_its_module_or_mark_yours_with_cube(
    path: TokenStream,
) -> TokenStream {
    mark_this_function_with_cube(path)
}

/// The same, for the call of a method's locator, or the path of an associated function's expansion.
#[doc(hidden)]
#[proc_macro]
pub fn give_its_impl_a_cube_attribute_or_call_it_in_comptime(code: TokenStream) -> TokenStream {
    let own = |mut tree: proc_macro::TokenTree| {
        if tree.to_string().ends_with("_a_cube_impl") {
            tree.set_span(proc_macro::Span::call_site().located_at(tree.span()));
        }
        tree
    };
    code.into_iter().map(own).collect()
}

/// After a bound that never holds, the names of methods. Each gets a locator that needs the bound.
#[doc(hidden)]
#[proc_macro]
pub fn refused_methods(names: TokenStream) -> TokenStream {
    let names = tokens::outside_comptime(names.into());
    let Some((bound, names)) = names.split_first() else { return TokenStream::new() };
    let locators = names.iter().map(tokens::locator_name);
    quote::quote!(#(fn #locators(&self) -> Self::Result where Self: #bound { unreachable!() })*)
        .into()
}

#[derive(Default)]
struct Options {
    launch: bool,
    launch_unchecked: bool,
    /// Unless it is given, a function has its caller's.
    fast_math: Option<bool>,
    /// For the language's own items, which give expansions to types and methods that Rust already has.
    expansions_only: bool,
}

impl Options {
    fn parse(tokens: TokenStream) -> Result<Self> {
        let mut options = Self::default();
        let parser = syn::meta::parser(|meta| {
            if meta.path.is_ident("fast_math") {
                let given = meta.input.peek(syn::Token![=]);
                options.fast_math = Some(!given || meta.value()?.parse::<syn::LitBool>()?.value);
                return Ok(());
            }
            *match meta.path.require_ident()?.to_string().as_str() {
                "launch" => &mut options.launch,
                "launch_unchecked" => &mut options.launch_unchecked,
                "__expansions_only" => &mut options.expansions_only,
                _ => {
                    return Err(
                        meta.error("`#[cube]` takes `launch`, `launch_unchecked` and `fast_math`")
                    );
                }
            } = true;
            Ok(())
        });
        syn::parse::Parser::parse(parser, tokens)?;
        Ok(options)
    }
}

fn expand(item: &Item, options: &Options) -> Result<proc_macro2::TokenStream> {
    let at_attribute = |message| Err(Error::new(proc_macro2::Span::call_site(), message));
    match item {
        Item::Fn(function) => function::free(function, options),
        _ if options.launch || options.launch_unchecked => {
            at_attribute("only a free function can be launched")
        }
        Item::Trait(item) => methods::of_trait(item, options.expansions_only),
        Item::Enum(item) if options.expansions_only => derive::cube_type(&item.clone().into()),
        Item::Struct(item) if options.expansions_only => derive::cube_type(&item.clone().into()),
        Item::Impl(block) if let Some(standard) = overload::standard_trait(block)? => {
            let original = (!options.expansions_only).then(|| original::item(item));
            overload::implement(block, standard).map(|added| quote::quote!(#original #added))
        }
        Item::Impl(item) if options.expansions_only => methods::of_foreign_type(item),
        Item::Impl(item) => methods::of_impl(item),
        _ => at_attribute(
            "`#[cube]` goes on a function, a trait or an `impl`; a struct or an enum takes `#[derive(CubeType)]`",
        ),
    }
}
