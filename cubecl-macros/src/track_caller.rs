//! `#[track_caller]`, which gives a function's faults its caller's line, as Rust does its panics.

use crate::tokens;
use syn::{Attribute, Block, ImplItem, Item, TraitItem, parse_quote};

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
    if let Some((_, body)) = tokens::find(attributes, "track_caller").zip(body) {
        body.stmts.insert(0, parse_quote!(__cube::intrinsic!({}, |scope| scope.track_caller());));
    }
}
