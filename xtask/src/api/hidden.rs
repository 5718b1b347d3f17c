//! Checks that the library's kernels use no hidden item of another crate, so that a user can write
//! whatever they can.
//!
//! It knows names and not types. So a hidden method that shares its name with a visible one is found
//! only where it is written as `Owner::name`.

use super::sources::{File, dependencies, files_of};
use super::tokens::{Definition, Mention, Position};
use crate::workspace::Workspace;
use anyhow::Result;
use std::path::Path;

const LIBRARIES: [&str; 4] = ["cubecl-std", "cubecl-tile", "cubecl-quant", "cubecl-matmul"];

/// Rust's own library has these too, so they count as shared with a visible item.
const STANDARD_NAMES: [&str; 5] = ["name", "new", "remove", "size_of", "to_bytes"];

/// Each use of a hidden item, with its file and line.
pub fn uses(workspace: &Workspace) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for name in workspace.published_names().filter(|name| LIBRARIES.contains(name)) {
        let (own, mut below) = (files_of(workspace, name)?, Vec::new());
        for dependency in dependencies(workspace, name) {
            below.extend(files_of(workspace, dependency)?);
        }
        for (file, Mention { name, line, .. }) in hidden_mentions(&own, &below) {
            let path = file.strip_prefix(&workspace.root).unwrap_or(file).display();
            found.push(format!("{path}:{line}: `{name}` is hidden"));
        }
    }
    Ok(found)
}

fn hidden_mentions<'a>(own: &'a [File], below: &[File]) -> Vec<(&'a Path, &'a Mention)> {
    fn definitions(files: &[File]) -> impl Iterator<Item = &Definition> {
        files.iter().flat_map(|file| &file.source.definitions)
    }
    let hidden = Vec::from_iter(definitions(below).filter(|one| one.is_hidden));
    let visible = definitions(below).filter(|one| one.is_public && !one.is_hidden);
    let (members, free): (Vec<_>, Vec<_>) =
        visible.chain(definitions(own)).partition(|one| one.owner.is_some());
    let is_own = |name: &str| definitions(own).any(|one| one.name == name && one.owner.is_none());
    let is_enum = |name: &str| free.iter().any(|one| one.name == name && one.keyword == "enum");
    let is_shared =
        |name: &str| STANDARD_NAMES.contains(&name) || members.iter().any(|one| one.name == name);
    let is_use = |mention: &Mention, item: &Definition| match (&item.owner, &mention.position) {
        (None, Position::Method | Position::Field) => false,
        // A module is reached by a path, and a bare word of that name is a variable.
        (None, Position::Bare) if item.keyword == "mod" => false,
        (None, _) => !is_own(&item.name) && !STANDARD_NAMES.contains(&&*item.name),
        (Some(owner), Position::Path { qualifier }) if owner == qualifier => true,
        (Some(_), Position::Path { qualifier }) if is_enum(qualifier) => false,
        (Some(_), Position::Path { .. } | Position::Method) => !is_shared(&item.name),
        (Some(_), Position::Bare | Position::Field) => false,
    };
    let is_hidden = |mention: &&Mention| {
        mention.name.starts_with("__")
            || hidden.iter().any(|item| item.name == mention.name && is_use(mention, item))
    };
    let in_file = |file: &'a File| {
        file.source.mentions.iter().filter(is_hidden).map(|mention| (&*file.path, mention))
    };
    own.iter().flat_map(in_file).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::tokens::Source;
    use std::path::PathBuf;

    const BELOW: &str = "
        #[doc(hidden)] #[macro_export] macro_rules! intrinsic { () => {} }
        #[doc(hidden)] pub use { a::{Allocation, ends}, b::Kernel };
        pub struct Layout { #[doc(hidden)] pub first: u8, pub second: u8 }
        impl<T: Fn() -> u8> Export<T> {
            #[doc(hidden)] pub fn new() {}
            #[doc(hidden)] pub const unsafe fn raw(&self) {}
            #[doc(hidden)] pub fn len(&self) {}
        }
        impl Buffer { pub fn len(&self) {} pub(crate) fn raw(&self) {} }
        #[doc(hidden)] pub mod backend;
        pub trait CubeType { #[doc(hidden)] type ExpandType; }
        impl CubeType for u8 { type ExpandType = (); }
    ";

    fn found(own: &str) -> Vec<String> {
        let file = |text| [File { path: PathBuf::new(), source: Source::parse(text).unwrap() }];
        let own = file(own);
        hidden_mentions(&own, &file(BELOW)).iter().map(|(_, one)| one.name.clone()).collect()
    }

    #[test]
    fn each_kind_of_hidden_item_is_found() {
        for (source, name) in [
            ("fn f(#[__define(E)] e: Elem) {}", "__define"),
            ("fn f() { intrinsic!(|scope| 1) }", "intrinsic"),
            ("use lower::{Allocation, Buffer};", "Allocation"),
            ("fn f() { for _ in 0..ends() {} }", "ends"),
            ("use lower::backend::lost;", "backend"),
            ("fn f() { Export::new(); }", "new"),
            ("fn f() { println!(\"{}\", x.raw()); }", "raw"),
            ("fn f<T>(x: <T as CubeType>::ExpandType) {}", "ExpandType"),
            ("struct S { #[cfg(test)] a: u8, b: Kernel }", "Kernel"),
            ("#[cfg(test)] mod tests {} fn f(_: Kernel) {}", "Kernel"),
        ] {
            assert_eq!(found(source), [name], "in {source}");
        }
    }

    #[test]
    fn tests_comments_and_visible_names_are_left_alone() {
        for source in [
            "#[cfg(test)] mod tests { use lower::__cube; }",
            "/// Not `intrinsic!`.\nfn f() { \"__cube\"; }",
            "fn f() { Vec::new(); x.len(); x.raw; x.ends(); x.first(); }",
            "enum Mode { ExpandType } fn f(backend: u8) { Mode::ExpandType; }",
            "struct Kernel; fn f(_: Kernel) {}",
        ] {
            assert_eq!(found(source), [""; 0], "in {source}");
        }
    }
}
