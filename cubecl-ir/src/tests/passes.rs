//! Runs the files of `tests/passes`, each of which is a kernel and what some passes make of it.
//!
//! | Comment | Says |
//! |---|---|
//! | `// passes: simplify, dce` | What runs, in order. `legalize` is the whole pipeline. |
//! | `// without: int64, planes` | What the device lacks, by [`Capabilities::OPTIONAL`]'s names |
//! | `// with: capped-loops` | What it has besides [`rich`]'s, by the names in [`add`] |
//! | `// sample: 0, 100` | The parameter words of a launch of one cube, which passes may assume |
//! | `// calls: 2..10, 10..18` | The ids of the instructions of each `#[inline(never)]` call |
//!
//! After [`SEPARATOR`] comes the result, renumbered, or the error. `CUBECL_BLESS=1` rewrites that.

use super::{parse, rich};
use crate::legalize::passes;
use crate::optimize::COMPACT;
use crate::verify::verify;
use crate::*;
use std::collections::BTreeSet;
use std::path::Path;

const SEPARATOR: &str = "// ---- becomes ----\n";

fn setting<'a>(input: &'a str, key: &str) -> impl Iterator<Item = &'a str> {
    let prefix = format!("// {key}: ");
    let list = input.lines().find_map(|line| line.strip_prefix(&prefix));
    list.into_iter().flat_map(|list| list.split(", "))
}

fn add(device: &mut Capabilities, name: &str) {
    match name {
        "bf16-matrices" => device.matrices.push(MatrixShape::new(Elem::BF16, Elem::F32, [16; 3])),
        "capped-loops" => device.capped_loops = true,
        "bounds-nans" => device.bounds_nans = true,
        "bound-tables" => device.binds_tables = true,
        "embedded-tables" => device.embeds_tables = true,
        "fragile-idioms" => (device.bounds_nans, device.fragile_idioms) = (true, true),
        "fragile-loops" => device.fragile_loops = true,
        "folds-zeros" => device.folds_zeros = &[BinaryOp::Div],
        "masked-accesses" => device.masked_accesses = true,
        "mbarriers" => (device.barriers, device.barrier_votes) = (true, true),
        "packed-halves" => device.packs_halves = true,
        "shallow-nesting" => device.max_nesting = 4,
        "traps" => device.traps = true,
        _ => panic!("`{name}` is not something to add to a device"),
    }
}

/// The text of `kernel`, with numbers that do not depend on how many values a pass has discarded.
fn renumbered(kernel: &Kernel) -> String {
    COMPACT.1(kernel.clone(), &rich()).to_string()
}

/// What a file's passes make of its kernel. Those that change it are added to `effective`.
fn run(input: &str, effective: &mut BTreeSet<&'static str>) -> Result<String, LegalizeError> {
    let (mut kernel, mut device) = (parse(input), rich());
    setting(input, "without").for_each(|name| device.remove(name).unwrap());
    setting(input, "with").for_each(|name| add(&mut device, name));
    let sample = Vec::from_iter(setting(input, "sample").map(|word| word.parse().unwrap()));
    if !sample.is_empty() {
        kernel.assumptions = Assumptions::like(&sample, [1; 3]);
    }
    let id = |digits: &str| InstId(digits.parse().unwrap());
    let calls = setting(input, "calls").map(|ids| ids.split_once("..").unwrap());
    kernel.calls = calls.map(|(start, end)| id(start)..id(end)).collect();
    verify(&kernel)?;
    let mut text = None;
    for wanted in setting(input, "passes") {
        if wanted == "legalize" {
            return legalize(kernel, &device).map(|legal| legal.to_string());
        }
        let found = passes().find(|&(name, _)| name == wanted);
        let (name, pass) = found.unwrap_or_else(|| panic!("there is no pass `{wanted}`"));
        let show = if name == COMPACT.0 { Kernel::to_string } else { renumbered };
        let before = show(&kernel);
        kernel = pass(kernel, &device);
        verify(&kernel)?;
        if *text.insert(show(&kernel)) != before {
            effective.insert(name);
        }
    }
    Ok(text.expect("the file names no pass"))
}

/// Says how a file's result differs from what it expects.
fn check(path: &Path, effective: &mut BTreeSet<&'static str>) -> Option<String> {
    println!("{}", path.display());
    let text = std::fs::read_to_string(path).unwrap().replace('\r', "");
    let (input, expected) = text.split_once(SEPARATOR).unwrap_or((&text, ""));
    let found = match run(input, effective) {
        Ok(found) => {
            assert_eq!(parse(&found).to_string(), found, "the result does not read back");
            found
        }
        Err(error) => format!("error: {error}\n"),
    };
    if std::env::var_os("CUBECL_BLESS").is_some() {
        std::fs::write(path, [input, SEPARATOR, &found].concat()).unwrap();
        return None;
    }
    (found != expected).then(|| format!("{} becomes\n{found}", path.display()))
}

#[test]
fn every_file_becomes_what_it_expects_and_every_pass_changes_one() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/passes");
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut effective = BTreeSet::new();
    let wrong = Vec::from_iter(paths.filter_map(|path| check(&path, &mut effective)));
    assert!(wrong.is_empty(), "{}\nIf that is right, run with CUBECL_BLESS=1", wrong.join("\n"));
    let names = BTreeSet::from_iter(passes().map(|(name, _)| name));
    let untested = Vec::from_iter(names.difference(&effective));
    assert!(untested.is_empty(), "no file in {} is changed by {untested:?}", folder.display());
}
