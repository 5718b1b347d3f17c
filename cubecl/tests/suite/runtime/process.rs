//! What a process reads from its environment, and what it prints as it ends.

use super::threads::{cause, elsewhere, spoilt};
use crate::support::*;
use crate::{client, own_client};
use std::path::Path;
use std::process::Command;

/// Whether the ignored test of this name passes, and its standard error.
fn run(test: &str, variables: &[(&str, &str)], folder: &Path) -> (bool, String) {
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", &format!("runtime::process::{test}"), "--ignored", "--nocapture"]);
    let output = child.envs(variables.iter().copied()).current_dir(folder).output().unwrap();
    (output.status.success(), String::from_utf8_lossy(&output.stderr).into())
}

#[test]
#[ignore = "another test runs it, in a process of its own"]
fn launcher() -> Outcome {
    let client = cubecl::client()?;
    eprintln!("on {}, planes: {}", client.info().id(), client.capabilities().planes.is_some());
    client.read(&spoilt(&client, 0)?).map(|out| assert_eq!(out, [1]))
}

#[test]
fn variables_work_as_they_are_typed() -> std::io::Result<()> {
    let (folder, id) = (tempfile::tempdir()?, client().info().id());
    let device = format!(" {} ", id.to_uppercase().replace(':', " : "));
    let typed = [
        ("CUBECL_DEVICE", &*device),
        ("CUBECL_DUMP", "OFF"),
        ("CUBECL_CACHE_DIR", " Off "),
        ("CUBECL_DISABLE", " F64 Planes, "),
    ];
    let (passed, said) = run("launcher", &typed, folder.path());
    assert!(passed && said.contains(&format!("on {id}, planes: false")), "{said}");
    assert_eq!(folder.path().read_dir()?.count(), 0);

    let typed = [("CUBECL_DEVICE", "\"cpu\""), ("CUBECL_DUMP", "out "), ("CUBECL_DISABLE", "OFF")];
    let (passed, said) = run("launcher", &typed, folder.path());
    assert!(passed && said.contains("on cpu:0, planes: true"), "{said}");
    assert_eq!(folder.path().join("out").read_dir()?.count(), 2);
    Ok(())
}

#[test]
fn a_bad_value_names_its_variable() -> std::io::Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("file"), "")?;
    for bad @ (name, _) in [
        ("CUBECL_DEVICE", "metal"),
        ("CUBECL_DEVICE", "cpu:first"),
        ("CUBECL_DEVICE", "cpu:7"),
        ("CUBECL_DISABLE", "wings"),
        ("CUBECL_DUMP", "file"),
        ("CUBECL_DUMP", "True"),
    ] {
        let (passed, said) = run("launcher", &[("CUBECL_DEVICE", "cpu"), bad], folder.path());
        assert!(!passed && said.contains(name), "{bad:?}: {said}");
    }
    Ok(())
}

#[test]
#[ignore = "another test runs it, in a process of its own"]
fn leaver() -> Outcome {
    let client = own_client();
    assert_eq!(cause(client.read(&spoilt(&client, 1)?)), 1);
    let kept = elsewhere(|| spoilt(&client, 2))?;
    drop(elsewhere(|| spoilt(&client, 3))?);
    client.sync()?;
    drop(client.read_async(&spoilt(&client, 4)?));
    spoilt(&client.new_stream()?, 5)?;
    spoilt(&client, 6)?;
    drop((client, kept));
    eprintln!("dropped");
    Ok(())
}

#[test]
fn a_fault_that_nothing_collected_is_printed_once() {
    let (passed, said) = run("leaver", &[], Path::new("."));
    let printed = said.lines().take_while(|line| *line != "dropped");
    let faults = printed.filter(|line| line.contains("kernel `step` failed at"));
    let mut causes = Vec::from_iter(faults.filter_map(|line| line.chars().next_back()));
    causes.sort();
    assert!(passed && causes == ['2', '3', '4', '5', '6'], "{said}");
}
