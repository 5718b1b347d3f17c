//! Rust's own attributes that an expansion follows. `#[track_caller]` gives a function's faults its
//! caller's line, and `#[inline(never)]` lets its calls share their code.

use crate::tokens;
use syn::{Attribute, Block, Ident, ImplItem, Item, TraitItem, parse_quote};

pub(crate) fn apply(item: &mut Item) {
    match item {
        Item::Fn(function) => begin(&function.attrs, Some(&mut function.block)),
        Item::Impl(block) => block.items.iter_mut().for_each(|member| {
            if let ImplItem::Fn(method) = member {
                begin(&method.attrs, Some(&mut method.block));
            }
        }),
        Item::Trait(block) => block.items.iter_mut().for_each(|member| {
            if let TraitItem::Fn(method) = member {
                begin(&method.attrs, method.default.as_mut());
            }
        }),
        _ => {}
    }
}

fn begin(attributes: &[Attribute], body: Option<&mut Block>) {
    let Some(body) = body else { return };
    if tokens::find(attributes, "track_caller").is_some() {
        body.stmts.insert(0, parse_quote!(__cube::intrinsic!({}, |scope| scope.track_caller());));
    }
    let hint =
        tokens::find(attributes, "inline").and_then(|inline| inline.parse_args::<Ident>().ok());
    if hint.is_some_and(|hint| hint == "never") {
        body.stmts.insert(0, parse_quote!(__cube::intrinsic!({}, |scope| scope.never_inline());));
    }
}
