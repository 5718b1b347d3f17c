//! What a pattern's syntax tells: its variables, and whether it can fail.

use super::analysis::{is_variant, last_name};
use syn::visit::{self, Visit};
use syn::{Member, Pat, PatIdent, Path, Result};

pub(crate) fn is_constant(name: &str) -> bool {
    !name.contains(char::is_lowercase) && name.starts_with(char::is_uppercase)
}

/// Where a pattern stands, which decides what a name in it is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Context {
    /// It cannot fail, so every name is a variable.
    Declaration,
    /// A name with a capital is a constant or a variant.
    Test,
}

impl Context {
    pub(crate) fn binds(self, name: &PatIdent) -> bool {
        let plain = name.by_ref.is_none() && name.mutability.is_none() && name.subpat.is_none();
        let capital = name.ident.to_string().starts_with(char::is_uppercase);
        self == Self::Declaration || !(plain && capital)
    }

    /// The variables of `pattern`, each once.
    pub(crate) fn bindings(self, pattern: &Pat) -> Vec<&PatIdent> {
        let mut found: Vec<&PatIdent> = Vec::new();
        each_pattern(pattern, |pattern| match pattern {
            Pat::Ident(name) if self.binds(name) && found.iter().all(|f| f.ident != name.ident) => {
                found.push(name);
            }
            _ => {}
        });
        found
    }
}

/// Calls `f` on `pattern` and on each pattern inside it.
fn each_pattern<'a>(pattern: &'a Pat, f: impl FnMut(&'a Pat)) {
    struct Each<F>(F);
    impl<'a, F: FnMut(&'a Pat)> Visit<'a> for Each<F> {
        fn visit_pat(&mut self, pattern: &'a Pat) {
            self.0(pattern);
            visit::visit_pat(self, pattern);
        }
    }
    Each(f).visit_pat(pattern);
}

pub(crate) fn has_mut(pattern: &Pat) -> bool {
    Context::Test.bindings(pattern).iter().any(|binding| binding.mutability.is_some())
}

pub(crate) fn has_ref(pattern: &Pat) -> bool {
    Context::Test.bindings(pattern).iter().any(|binding| binding.by_ref.is_some())
}

/// Whether `pattern` surely matches anything.
pub(crate) fn always_matches(pattern: &Pat) -> bool {
    let mut always = true;
    each_pattern(pattern, |pattern| {
        always &= match pattern {
            Pat::Ident(name) => Context::Test.binds(name),
            Pat::Wild(_) | Pat::Rest(_) | Pat::Paren(_) | Pat::Reference(_) | Pat::Tuple(_) => true,
            _ => false,
        }
    });
    always
}

/// An `a | b` in `pattern` that has variables, and whose sides may both match one value.
pub(crate) fn overlapping_alternatives(pattern: &Pat) -> Option<&Pat> {
    let mut found = None;
    each_pattern(pattern, |pattern| {
        let Pat::Or(choices) = pattern else { return };
        let mut variants: Vec<_> = choices.cases.iter().filter_map(head).map(last_name).collect();
        variants.sort();
        variants.dedup();
        if variants.len() < choices.cases.len() && !Context::Test.bindings(pattern).is_empty() {
            found = Some(pattern);
        }
    });
    found
}

/// The struct or the variant whose fields `pattern` lists.
pub(crate) fn head(pattern: &Pat) -> Option<&Path> {
    match pattern {
        Pat::Struct(fields) => Some(&fields.path),
        Pat::TupleStruct(fields) => Some(&fields.path),
        _ => None,
    }
}

/// [`head`], unless that is surely a struct's, whose fields an expansion can name as they are.
pub(crate) fn possible_variant(pattern: &Pat, context: Context) -> Option<&Path> {
    head(pattern).filter(|path| context == Context::Test || is_variant(path))
}

/// The fields that a struct, variant or tuple pattern names, or `None` for any other pattern.
pub(crate) fn fields(pattern: &Pat) -> Result<Option<Vec<(Member, &Pat)>>> {
    let positional = match pattern {
        Pat::Struct(fields) => {
            return Ok(Some(fields.fields.iter().map(|f| (f.member.clone(), &*f.pat)).collect()));
        }
        Pat::Tuple(tuple) => &tuple.elems,
        Pat::TupleStruct(tuple) => &tuple.elems,
        _ => return Ok(None),
    };
    if let Some(rest) = positional.iter().rev().skip(1).find(|part| is_rest(part)) {
        return Err(super::unsupported(
            rest,
            "`..` before a tuple's end",
            "write `_` for each field",
        ));
    }
    let named = positional.iter().filter(|part| !is_rest(part)).enumerate();
    Ok(Some(named.map(|(position, part)| (Member::Unnamed(position.into()), part)).collect()))
}

/// Whether `pattern` is `..` or `name @ ..`.
pub(crate) fn is_rest(pattern: &Pat) -> bool {
    match pattern {
        Pat::Ident(PatIdent { subpat: Some((_, inner)), .. }) => is_rest(inner),
        _ => matches!(pattern, Pat::Rest(_)),
    }
}
