//! Walks rustdoc's pages, and lists each item once, under the crate that defines it.
//!
//! Any other path to an item is a single `pub use` line, so that losing a re-export shows too.

use super::page::{self, Origin, between};
use anyhow::{Context, Result, ensure};
use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::Path;

/// An item's page, as one module shows it.
struct Item {
    module: String,
    /// Such as `struct.Client.html`.
    file: String,
    html: String,
}

impl Item {
    fn name(&self) -> &str {
        self.file.split('.').nth(1).unwrap_or_default()
    }

    fn is_defined_here(&self) -> bool {
        let own = self.module.split("::").next();
        matches!(page::origin(&self.html), Origin::Crate { name, .. } if Some(name) == own)
    }
}

/// The API of these `crates`, from their folders under `docs`.
///
/// Rustdoc also shows the `impl`s of traits that it has no page for, such as those that the derives
/// use. These are left out if the trait is among the workspace's own `traits`.
pub fn of(docs: &Path, crates: &[String], traits: &BTreeSet<String>) -> Result<BTreeSet<String>> {
    let (mut lines, mut items) = (BTreeSet::new(), Vec::new());
    for name in crates {
        let earlier = items.len();
        walk(&docs.join(name), name, &mut lines, &mut items)?;
        ensure!(items.len() > earlier, "rustdoc's pages show no item of `{name}`");
    }
    // A type's page goes before a trait's, so that an `impl` that both show is listed with the type.
    items.sort_by_key(|item| (item.file.starts_with("trait."), item.module.clone()));
    let defined = items.iter().filter(|item| item.is_defined_here());
    let defined: HashSet<_> = defined.map(|item| &item.file).collect();
    let is_shown =
        |name: &str| !traits.contains(name) || defined.contains(&format!("trait.{name}.html"));
    let (mut described, mut impls) = (HashSet::new(), HashSet::new());
    for item in &items {
        let identity = match page::origin(&item.html) {
            Origin::Crate { place, .. } if item.is_defined_here() => Some(place),
            Origin::ThirdParty => None,
            // An internal crate's item is described where it is first re-exported.
            _ => (!defined.contains(&item.file)).then_some(""),
        };
        if !identity.is_some_and(|place| described.insert((place, &item.file))) {
            lines.insert(format!("{}: pub use {}", item.module, item.name()));
            continue;
        }
        let path = format!("{}::{}", item.module, item.name());
        let declared = page::declaration(&item.html);
        let declared =
            declared.with_context(|| format!("the page of {path} has no declaration"))?;
        let mut implemented = page::impls(&item.html, is_shown);
        // Two types of one name have the same lines, so only a trait's page drops known ones.
        implemented.retain(|line| impls.insert(line.clone()) || !item.file.starts_with("trait."));
        lines.extend(declared.iter().chain(&implemented).map(|line| format!("{path}: {line}")));
    }
    Ok(lines)
}

/// Collects the items of a module and of those inside it, and lists what has no page of its own.
fn walk(
    folder: &Path,
    module: &str,
    lines: &mut BTreeSet<String>,
    items: &mut Vec<Item>,
) -> Result<()> {
    let read = |file: &str| {
        let path = folder.join(file);
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    };
    for entry in read("index.html")?.split("<dt").skip(1) {
        let entry = between(entry, ">", "</dt>").unwrap_or_default();
        let link = between(entry, "href=\"", "\"").unwrap_or_default();
        if let Some(path) = page::text(entry).strip_prefix("pub use ") {
            // The rest of the path may name private modules, which are free to change.
            let name = path.trim_end_matches(';').rsplit([':', ' ']).next().unwrap_or_default();
            lines.insert(format!("{module}: pub use {}", if name == "*" { path } else { name }));
        } else if let Some(name) = link.strip_suffix("/index.html") {
            lines.insert(format!("{module}: pub mod {name}"));
            walk(&folder.join(name), &format!("{module}::{name}"), lines, items)?;
        } else {
            items.push(Item { module: module.into(), file: link.into(), html: read(link)? });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process;
    use std::process::Command;

    const LOWER: &str = "
        #[derive(Clone)]
        #[non_exhaustive]
        pub struct Pair<T> { pub both: std::collections::BTreeMap<T, u8>, hidden: T }
        impl<T> Pair<T> {
            pub fn map<F>(self, f: F) -> [u8; 2] where F: Fn(T) -> u8 { [0; 2] }
            #[doc(hidden)]
            pub fn secret() {}
        }
        pub enum Shape { Dot, Line { len: u32, width: u32 } }
        pub trait Area { type Unit; fn area(&self) -> u32 { 0 } }
        impl Area for Shape { type Unit = u8; }
        impl Area for u8 { type Unit = (); }
        mod glue { pub trait Glue<T> {} }
        #[doc(hidden)]
        pub mod __macros { pub use crate::glue::Glue; }
        impl<T: Into<u8>> glue::Glue<T> for Shape {}
    ";

    /// It runs the real rustdoc, so that a change in its pages fails here.
    #[test]
    fn each_item_is_listed_once_with_its_members_and_impls() {
        let folder = tempfile::tempdir().unwrap();
        let run = |mut tool: Command, name: &str, source: &str, arguments: &[&str]| {
            fs::write(folder.path().join(name), source).unwrap();
            tool.current_dir(&folder).args(["--edition=2024", "--crate-type=lib", "-Awarnings"]);
            process::stdout(tool.arg(name).args(arguments)).unwrap();
        };
        let rustdoc = || Command::new(std::env::var_os("RUSTDOC").unwrap_or("rustdoc".into()));
        run(crate::workspace::rustc(), "lower.rs", LOWER, &["--emit=metadata"]);
        run(rustdoc(), "lower.rs", LOWER, &[]);
        let upper = "pub mod prelude { pub use lower::Shape; #[doc(inline)] pub use lower::Area; }";
        run(rustdoc(), "upper.rs", upper, &["--extern=lower=liblower.rmeta"]);
        let (crates, traits) = (["upper", "lower"], ["Area", "Glue"]);
        let (crates, traits) = (crates.map(String::from), traits.map(String::from).into());
        let lines = of(&folder.path().join("doc"), &crates, &traits).unwrap();
        let expected = [
            "lower::Area: impl Area for u8",
            "lower::Area: impl Area for u8 { type Unit = () }",
            "lower::Area: pub trait Area",
            "lower::Area: { fn area(&self) -> u32 { ... } }",
            "lower::Area: { type Unit }",
            "lower::Pair: #[non_exhaustive] pub struct Pair<T>",
            "lower::Pair: impl<T: Clone> Clone for Pair<T>",
            "lower::Pair: impl<T> Pair<T> { pub fn map<F>(self, f: F) -> [u8; 2] where F: Fn(T) -> u8 }",
            "lower::Pair: { /* private fields */ }",
            "lower::Pair: { pub both: BTreeMap<T, u8> }",
            "lower::Shape: impl Area for Shape",
            "lower::Shape: impl Area for Shape { type Unit = u8 }",
            "lower::Shape: pub enum Shape",
            "lower::Shape: { Dot }",
            "lower::Shape: { Line { len: u32, width: u32 } }",
            "upper: pub mod prelude",
            "upper::prelude: pub use Area",
            "upper::prelude: pub use Shape",
        ];
        assert_eq!(Vec::from_iter(lines), expected);
    }
}
