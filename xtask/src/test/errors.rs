//! Compiles the files in `cubecl/tests/errors`, and compares rustc's errors with their comments.
//!
//! Blank lines part the items. The line of an item's first error ends in `// error: WORDS | MORE`.
//! Rustc's own phrasing changes from release to release, so only those words are pinned. After
//! `then:`, they are those of a later error on the line, where rustc has one of its own first.

use crate::workspace::{Workspace, files, items, rustc};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::path::Path;

const MARK: &str = "// error: ";

/// What an error's message and labels may not name.
const GENERATED: [&str; 4] = ["__", "Expand", "Runtime<", "Comptime<"];

struct Diagnostic {
    line: u64,
    /// The message and the labels.
    headline: String,
    rendered: String,
}

/// `library` is the `cubecl` crate's metadata.
pub fn check(workspace: &Workspace, library: &Path) -> Result<String> {
    let (mut problems, mut count) = (Vec::new(), 0);
    for file in files(&workspace.root.join("cubecl/tests/errors"), "rs") {
        let (source, errors) =
            (std::fs::read_to_string(&file)?, compile(&file, library, workspace)?);
        let lines: Vec<_> = source.lines().zip(1..).collect();
        for item in lines.split(|(text, _)| text.is_empty()) {
            let mark = item.iter().find_map(|&(text, line)| Some((line, text.split_once(MARK)?.1)));
            let later = mark.and_then(|(line, words)| Some((line, words.strip_prefix("then: ")?)));
            let mut own =
                errors.iter().filter(|error| item.iter().any(|&(_, line)| line == error.line));
            let first =
                own.find(|error| later.is_none_or(|(_, words)| error.headline.contains(words)));
            count += usize::from(mark.is_some());
            problems.extend(
                problem(later.or(mark), first)
                    .map(|problem| format!("{}: {problem}", file.display())),
            );
        }
    }
    ensure!(count > 0, "no line is marked");
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    Ok(format!("{count} mistakes"))
}

fn problem(mark: Option<(u64, &str)>, first: Option<&Diagnostic>) -> Option<String> {
    let Some(Diagnostic { line, headline, rendered }) = first else {
        return mark.map(|(line, _)| format!("line {line} compiles"));
    };
    let says = |words: &str| words.split(" | ").all(|part| rendered.contains(part));
    if !mark.is_some_and(|(marked, words)| marked == *line && says(words)) {
        return Some(format!("no mark foretells this error:\n{rendered}"));
    }
    let names_generated = GENERATED.iter().any(|name| headline.contains(name));
    names_generated.then(|| format!("this error names a generated item:\n{rendered}"))
}

fn compile(file: &Path, library: &Path, workspace: &Workspace) -> Result<Vec<Diagnostic>> {
    let dependencies = library.parent().context("the library has no folder")?;
    let mut rustc = rustc();
    rustc.args(["--edition=2024", "--crate-type=lib", "--emit=metadata", "--error-format=json"]);
    rustc.arg(format!("--extern=cubecl={}", library.display())).arg("-L").arg(dependencies);
    let output = rustc.arg("--out-dir").arg(&workspace.scratch).arg(file).output();
    let output = output.context("cannot run rustc")?;
    let error = |line: &str| {
        let message = serde_json::from_str(line).ok().filter(|m: &Value| m["level"] == "error")?;
        let primary = items(&message["spans"]).find(|span| span["is_primary"] == true)?;
        let labels = items(&message["spans"]).filter_map(|span| span["label"].as_str());
        let headline =
            Vec::from_iter(message["message"].as_str().into_iter().chain(labels)).join("\n");
        let rendered = without_source(message["rendered"].as_str()?);
        Some(Diagnostic { line: primary["line_start"].as_u64()?, headline, rendered })
    };
    Ok(String::from_utf8_lossy(&output.stderr).lines().filter_map(error).collect())
}

/// Rustc quotes the line that fails, whose mark would match itself.
fn without_source(rendered: &str) -> String {
    let lines = rendered.lines().map(|line| line.split_once(MARK).map_or(line, |(code, _)| code));
    Vec::from_iter(lines).join("\n")
}
