//! The user's code as rustc should see it: without the attributes that only `#[cube]` knows.

use crate::body::analysis::{is_topology, last_name};
use crate::tokens;
use proc_macro2::{Group, TokenStream, TokenTree};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Block, Expr, Item, Meta, parse_quote, parse_quote_spanned};

pub(crate) fn item(item: &Item) -> Item {
    let mut item = item.clone();
    visit_mut::visit_item_mut(&mut Cleaner, &mut item);
    item
}

struct Cleaner;

const OURS: [&str; 3] = ["comptime", "unroll", "define"];

fn is_ours(attribute: &syn::Path) -> bool {
    OURS.iter().any(|name| attribute.is_ident(name))
}

/// Cleans a macro's arguments, whose syntax is its own.
fn without_our_attributes(code: TokenStream) -> TokenStream {
    let mut kept = Vec::new();
    for tree in code {
        let TokenTree::Group(group) = tree else {
            kept.push(tree);
            continue;
        };
        let is_attribute = matches!(kept.last(), Some(TokenTree::Punct(p)) if p.as_char() == '#');
        if is_attribute && syn::parse2::<Meta>(group.stream()).is_ok_and(|it| is_ours(it.path())) {
            kept.pop();
        } else {
            let mut cleaned = Group::new(group.delimiter(), without_our_attributes(group.stream()));
            cleaned.set_span(group.span());
            kept.push(cleaned.into());
        }
    }
    kept.into_iter().collect()
}

/// A kernel is never called on the host, and indexing by a loop's counter is its idiom.
fn allow_kernel_idioms(attributes: &mut Vec<Attribute>, body: Option<&Block>) {
    attributes.push(parse_quote! {
        #[allow(
            dead_code, unstable_name_collisions, clippy::needless_range_loop,
            clippy::too_many_arguments, clippy::manual_memcpy, clippy::useless_conversion
        )]
    });
    if body.is_some_and(|body| tokens::mentions(quote::quote!(#body), "intrinsic")) {
        attributes.push(parse_quote!(#[allow(unused_variables)]));
    }
}

impl VisitMut for Cleaner {
    /// A nested item has a `#[cube]` of its own, or none, unless it is a function.
    fn visit_item_mut(&mut self, item: &mut Item) {
        if let Item::Fn(function) = item
            && !function.attrs.iter().any(|attribute| last_name(attribute.path()) == "cube")
        {
            self.visit_item_fn_mut(function);
        }
    }

    fn visit_attributes_mut(&mut self, attributes: &mut Vec<Attribute>) {
        attributes.retain(|attribute| !is_ours(attribute.path()));
    }

    fn visit_macro_mut(&mut self, node: &mut syn::Macro) {
        if OURS.iter().any(|name| tokens::mentions(node.tokens.clone(), name)) {
            node.tokens = without_our_attributes(node.tokens.clone());
        }
    }

    /// A position has no value on the host, where reading one must not pass for a number.
    fn visit_expr_mut(&mut self, node: &mut Expr) {
        visit_mut::visit_expr_mut(self, node);
        if matches!(node, Expr::Path(path) if is_topology(&path.path)) {
            *node = parse_quote_spanned!(node.span()=> __cube::position_on_host(&#node));
        }
    }

    fn visit_field_value_mut(&mut self, node: &mut syn::FieldValue) {
        visit_mut::visit_field_value_mut(self, node);
        if !matches!(node.expr, Expr::Path(_)) {
            node.colon_token.get_or_insert_default();
        }
    }

    fn visit_expr_for_loop_mut(&mut self, node: &mut syn::ExprForLoop) {
        let flag = tokens::find(&node.attrs, "unroll").and_then(|a| a.parse_args::<Expr>().ok());
        visit_mut::visit_expr_for_loop_mut(self, node);
        if let Some(flag) = flag {
            node.body.stmts.insert(0, parse_quote!(let _: bool = #flag;));
        }
    }

    fn visit_item_fn_mut(&mut self, node: &mut syn::ItemFn) {
        allow_kernel_idioms(&mut node.attrs, Some(&node.block));
        visit_mut::visit_item_fn_mut(self, node);
    }

    fn visit_impl_item_fn_mut(&mut self, node: &mut syn::ImplItemFn) {
        allow_kernel_idioms(&mut node.attrs, Some(&node.block));
        visit_mut::visit_impl_item_fn_mut(self, node);
    }

    fn visit_trait_item_fn_mut(&mut self, node: &mut syn::TraitItemFn) {
        allow_kernel_idioms(&mut node.attrs, node.default.as_ref());
        visit_mut::visit_trait_item_fn_mut(self, node);
    }
}
