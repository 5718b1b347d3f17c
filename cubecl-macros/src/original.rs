//! The user's code as rustc should see it: without the attributes that only `#[cube]` knows.

use crate::body::analysis::is_topology;
use crate::tokens;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Block, Expr, Item, parse_quote, parse_quote_spanned};

pub fn item(item: &Item) -> Item {
    let mut item = item.clone();
    visit_mut::visit_item_mut(&mut Cleaner, &mut item);
    item
}

struct Cleaner;

/// A kernel is never called on the host, and indexing by a loop's counter is its idiom.
fn allow_kernel_idioms(attributes: &mut Vec<Attribute>, body: Option<&Block>) {
    attributes.push(parse_quote! {
        #[allow(
            dead_code, unstable_name_collisions, clippy::needless_range_loop,
            clippy::too_many_arguments, clippy::manual_memcpy
        )]
    });
    if body.is_some_and(|body| tokens::mentions(quote::quote!(#body), "intrinsic")) {
        attributes.push(parse_quote!(#[allow(unused_variables)]));
    }
}

impl VisitMut for Cleaner {
    /// A nested item has a `#[cube]` of its own, or none.
    fn visit_item_mut(&mut self, _: &mut Item) {}

    fn visit_attributes_mut(&mut self, attributes: &mut Vec<Attribute>) {
        let is_ours = |attribute: &Attribute| {
            ["comptime", "unroll", "define"].iter().any(|name| attribute.path().is_ident(name))
        };
        attributes.retain(|attribute| !is_ours(attribute));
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
