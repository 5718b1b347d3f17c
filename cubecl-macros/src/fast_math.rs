//! `#[cube(fast_math)]`, which becomes the first statement of each function that it covers.

use crate::Options;
use syn::{Attribute, Block, Error, ImplItem, Item, Result, TraitItem, parse_quote};

pub(crate) fn apply(item: &mut Item, allowed: Option<bool>) -> Result<()> {
    match item {
        Item::Fn(function) => begin(Some(&mut function.block), allowed),
        Item::Impl(block) => {
            for member in &mut block.items {
                let ImplItem::Fn(method) = member else { continue };
                let own = take_own(&mut method.attrs, true)?;
                begin(Some(&mut method.block), own.or(allowed));
            }
        }
        Item::Trait(block) => {
            for member in &mut block.items {
                let TraitItem::Fn(method) = member else { continue };
                let own = take_own(&mut method.attrs, method.default.is_some())?;
                begin(method.default.as_mut(), own.or(allowed));
            }
        }
        _ => {}
    }
    Ok(())
}

fn begin(body: Option<&mut Block>, allowed: Option<bool>) {
    if let Some((body, allowed)) = body.zip(allowed) {
        body.stmts.insert(0, parse_quote!(__cube::__fast_math!(#allowed);));
    }
}

/// Removes a method's own `#[cube(fast_math)]`, and returns what it says.
fn take_own(attributes: &mut Vec<Attribute>, has_body: bool) -> Result<Option<bool>> {
    let Some(own) = attributes.extract_if(.., |own| own.path().is_ident("cube")).last() else {
        return Ok(None);
    };
    let options =
        own.meta.require_list().and_then(|list| Options::parse(list.tokens.clone().into()));
    match options {
        Ok(Options {
            fast_math: Some(allowed), launch: false, launch_unchecked: false, ..
        }) if has_body => Ok(Some(allowed)),
        _ => Err(Error::new_spanned(
            own,
            "a method's own `#[cube]` takes only `fast_math`, and needs a body",
        )),
    }
}
