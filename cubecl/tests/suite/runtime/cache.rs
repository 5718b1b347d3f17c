//! The disk cache, between processes, as its tracing spans show it.

use crate::client;
use crate::support::*;
use cubecl::DeviceKind;
use cubecl::prelude::*;
use std::path::Path;
use std::process::Command;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata};

/// Prints the name of each of our spans, and `hit` when one is marked so.
struct Spans;

impl tracing::Subscriber for Spans {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_span() && metadata.target().starts_with("cubecl")
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        println!("<{}>", span.metadata().name());
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, values: &Record<'_>) {
        values.record(&mut |field: &tracing::field::Field, _: &dyn std::fmt::Debug| {
            println!("<{field}>")
        });
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event<'_>) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[cube(launch)]
fn scale(x: &mut [u32], #[comptime] factor: u32) {
    x[0] *= factor;
}

/// The factor stands for a constant that was changed before a rebuild.
#[test]
#[ignore = "another test runs it, in a process of its own"]
fn child() -> Outcome {
    let (factor, mut x) = (seed() as u32, client().upload(&[7])?);
    tracing::subscriber::set_global_default(Spans).unwrap();
    for _ in 0..2 {
        scale::launch(client(), ONE_CUBE, ONE_UNIT, &mut x, factor)?;
    }
    assert_eq!(client().read(&x)?, [7 * factor * factor]);
    Ok(())
}

/// Whether the child found its kernel on disk.
fn hits(folder: &Path, factor: &str) -> bool {
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "runtime::cache::child", "--ignored", "--nocapture"]);
    let output =
        child.env("CUBECL_CACHE_DIR", folder).env("CUBECL_TEST_SEED", factor).output().unwrap();
    let [said, complaint] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{said}{complaint}");
    let [compiles, launches, hits, nvrtc] =
        ["<compile>", "<launch>", "<hit>", "<nvrtc>"].map(|span| said.matches(span).count());
    assert_eq!((compiles, launches), (1, 2));
    assert_eq!(nvrtc + hits, if client().info().kind == DeviceKind::Cuda { 1 } else { hits });
    hits > 0
}

#[test]
fn a_later_process_reuses_a_kernel_unless_it_changed_or_was_damaged() -> std::io::Result<()> {
    let (folder, info) = (tempfile::tempdir()?, client().info());
    let caches = match info.kind {
        DeviceKind::Wgpu => info.driver.ends_with("Vulkan"),
        kind => kind != DeviceKind::Cpu,
    };
    let folder = folder.path();
    assert_eq!(["3", "3", "4"].map(|factor| hits(folder, factor)), [false, caches, false]);
    let kept = if info.kind == DeviceKind::Native { "native" } else { "kernels" };
    for file in folder.join(kept).read_dir().into_iter().flatten() {
        std::fs::File::options().write(true).open(file?.path())?.set_len(100)?;
    }
    assert_eq!(
        [hits(folder, "3"), hits(folder, "3"), hits(Path::new(""), "3")],
        [false, caches, false]
    );
    Ok(())
}
