//! Runs the program on the interpreter, which needs no driver.

use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::process::Command;

fn folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// Whether the run succeeded, and its record of the device.
fn run(folder: &Path, arguments: &str) -> (bool, Value) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cubecl-bench"));
    command.current_dir(folder).args(["run", "--device", "cpu"]).args(arguments.split(' '));
    let succeeded = command.output().unwrap().status.success();
    let json = std::fs::read(folder.join("results.json")).unwrap();
    (succeeded, serde_json::from_slice::<Value>(&json).unwrap()["devices"][0].take())
}

fn outcomes(device: &Value) -> Vec<&Value> {
    device["measurements"].as_array().unwrap().iter().map(|case| &case["ours"]).collect()
}

#[test]
fn a_simulated_device_is_checked_and_never_timed() {
    let cases = "bf16:9x16x24:col f32:2x5x6x7 softmax:3x10 launches:2 round-trip \
        attention:f32:2x3x5x8 attention:bf16:2x16x16x32 grouped:f16:5x7x16x24:col grouped:f32:3x4x5 \
        attention:f32:16x2x37x8:grouped:lengths:paged attention:f32:8x5x9x8:grouped:window:bias:backward \
        conv:f32:2x4x3x5";
    let arguments = cases.split(' ').map(|case| format!("--case={case}")).collect::<Vec<_>>();
    let (succeeded, device) = run(&folder("checked"), &arguments.join(" "));
    assert_eq!(outcomes(&device), [&json!("right"); 12]);
    assert!(succeeded && device["device"]["is_gpu"] == false);
}

#[test]
fn the_librarys_kernels_are_checked_with_their_baselines() {
    let cases = "sum:f32:64x1024 softmax:f16:3x10 layer-norm:bf16:3x64 gelu:f16:9x16x24:col \
        rms-norm:f16:3x64 map:bf16:3x10 transpose:f32:9x12 gather:f32:5x8 scatter:f16:5x7 top-k:f32:2x200 \
        sort:f32:3x50 sort-pairs:bf16:2x300 fft:f32:3x24";
    let arguments = cases.split(' ').map(|case| format!("--case={case}")).collect::<Vec<_>>();
    let (succeeded, device) = run(&folder("library"), &arguments.join(" "));
    assert_eq!(outcomes(&device), [&json!("right"); 13]);
    let (sum, gelu) = (&device["measurements"][0], &device["measurements"][3]);
    assert_eq!(sum["baselines"], json!({"copy": "right"}));
    // The input and a padded result, and then a plain and a scaled sum for each of eight splits.
    assert_eq!(sum["memory"], json!({"operands": 4 * 64 * 1024 + 16, "workspace": 64}));
    assert_eq!(gelu["baselines"], json!({"bare": "right", "two_launches": "right"}));
    assert!(succeeded);
}

#[test]
fn the_plain_kernels_and_a_first_call_are_checked() {
    let cases = "axpy:1000 mandelbrot:50x33 stencil:35x18 stencil:1x3 first-call:f32:5x6x7";
    let arguments = cases.split(' ').map(|case| format!("--case={case}")).collect::<Vec<_>>();
    let (succeeded, device) = run(&folder("plain"), &arguments.join(" "));
    assert_eq!(outcomes(&device), [&json!("right"); 5]);
    assert_eq!(device["measurements"][4]["baselines"], json!({"warm_cache": "right"}));
    assert!(succeeded);
}

#[cfg(unix)]
#[test]
fn a_library_that_is_missing_or_wrong_does_not_fail_the_run() {
    use std::os::unix::fs::PermissionsExt;
    // It copies whatever it is asked for.
    let script = r#"#!/bin/sh
        case "$1 $#" in
            "openblas 2") echo 'ok missing it is not installed' ;;
            *" 2") echo "ok $1 1.0" ;;
            *) cp 0 output; echo ok; while read -r _; do echo ok 0.001; done ;;
        esac"#;
    let folder = folder("libraries");
    std::fs::write(folder.join("host"), script).unwrap();
    std::fs::set_permissions(folder.join("host"), PermissionsExt::from_mode(0o755)).unwrap();
    let (succeeded, device) = run(&folder, "--host host --case copy:1 --case f32:4x4x4");
    assert_eq!(device["libraries"], json!({"faer": "faer 1.0", "rayon": "rayon 1.0"}));
    assert_eq!(device["measurements"][0]["libraries"], json!({"rayon": "right"}));
    let product = device["measurements"][1]["libraries"].to_string();
    assert!(product.starts_with(r#"{"faer":{"failed":"wrong result"#), "{product}");
    let record = std::fs::read_to_string(folder.join("results.json")).unwrap();
    assert!(record.contains("cpu:0 ran without OpenBLAS: it is not installed."));
    assert!(succeeded);
}

#[test]
fn a_case_that_overruns_does_not_end_the_rest() {
    let arguments = "--limit 3 --case launches:100000000000 --case round-trip";
    let (succeeded, device) = run(&folder("overrun"), arguments);
    assert_eq!(outcomes(&device), [&json!({"failed": "it timed out after 3s"}), &json!("right")]);
    assert!(!succeeded);
}

#[cfg(unix)]
#[test]
fn a_test_that_crashes_does_not_end_the_suite() {
    use std::os::unix::fs::PermissionsExt;
    let script = r#"#!/bin/sh
        case "$*" in
            "--list") printf 'crashes: test\nignored: test\npasses: test\n' ;;
            "--list --ignored") echo 'ignored: test' ;;
            *"--exact passes") test "$CUBECL_DEVICE" = cpu:0 ;;
            *) kill -KILL $$ ;;
        esac"#;
    let folder = folder("suite");
    std::fs::write(folder.join("suite"), script).unwrap();
    std::fs::set_permissions(folder.join("suite"), PermissionsExt::from_mode(0o755)).unwrap();
    let (succeeded, device) = run(&folder, "--only suite --suite ./suite");
    let failed = json!({"crashes": "it ended with signal: 9 (SIGKILL)"});
    assert_eq!(device["suite"], json!({"passed": 1, "failed": failed, "not_run": 0}));
    assert!(!succeeded);
}
