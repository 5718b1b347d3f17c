//! `println!` and its kin. What they write is read from a second process, which runs [`child`].

use crate::own_client;
use crate::support::*;
use cubecl::Error;
use cubecl::prelude::*;
use std::process::Command;

/// Ends each part of the child's output.
const CUT: &str = "<cut>\n";
const TEXT: &str = "text";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Mode {
    Loud,
}

#[cube]
fn describe<F: Float>(n: u32, x: F, #[comptime] mode: Mode, #[comptime] width: usize) {
    let (signed, r#type, borrowed) = (3 - n as i32 * 100, n > 1, &x);
    print!("<{}> {n:?} {{{signed:+06}}} {type}", n + 1);
    println!(" {x} {borrowed:?} {x:>width$.2} {:.*} {mode:?} {}", 3, x * x, TEXT);
    println!(
        "{0:#x} {0:b} {1:}>5} {byte:#04X} {2:e}",
        signed as i8,
        n as u16,
        1.5e-9 * n as f32,
        byte = n as u8
    );
    let mut lanes = Vector::<bf16, Const<3>>::cast_from(x);
    lanes.insert(1, bf16::cast_from(n));
    for turn in 0..n % 3 {
        print!("{} ", turn * 2);
    }
    println!("{lanes:.1} {lanes:?} {:?}", lanes.less_than(Vector::cast_from(2)));
    println!("{} {:?} {:e}", e4m3::cast_from(x), e5m2::cast_from(x), e4m3::cast_from(n));
    if n == 2 {
        println!();
    }
}

#[cube(launch)]
fn describe_each(x: &[f16], #[comptime] mode: Mode) {
    let n = CUBE_POS as u32 * 6 + UNIT_POS;
    describe(n, x[n as usize], mode, 9);
}

#[cube(launch)]
fn wide(x: i64, y: f64) {
    println!("{x} {:x} {y} {}", x as u64, y as f32);
}

#[cube(launch)]
fn then_misuse(x: &mut [u32], #[comptime] races: bool) {
    eprintln!("unit {UNIT_POS} of {}", x.len());
    x[if races { 0 } else { ABSOLUTE_POS }] = UNIT_POS;
}

#[cube(launch)]
fn flood(turns: u32) {
    for turn in 0..turns {
        println!("{turn}");
    }
}

#[test]
#[ignore = "another test runs it, and reads what it prints"]
fn child() -> Outcome {
    let cut = || {
        print!("{CUT}");
        eprint!("{CUT}");
    };
    let client = own_client();
    let specials = [f16::NAN, f16::NEG_INFINITY, f16::NEG_ZERO, f16::MAX];
    let x = Vec::from_iter((0..20).map(|n| f16::from_f32(n as f32 / 3.0)).chain(specials));
    cut();
    (0..).zip(&x).for_each(|(n, &x)| describe(n, x, Mode::Loud, 9));
    let (count, dim) = (CubeCount::new_2d(2, 2), CubeDim::new_3d(3, 1, 2));
    describe_each::launch(&client, count, dim, &client.upload(&x)?, Mode::Loud)?;
    cut();
    client.sync()?;
    cut();

    let launch = wide::launch(&client, ONE_CUBE, ONE_UNIT, -5 << 40, 0.1);
    if !ran(launch, has_f64_bits(), "64`") {
        wide(-5 << 40, 0.1);
    }
    flood::launch(&client, ONE_CUBE, ONE_UNIT, 2)?;
    flood::launch(&client, ONE_CUBE, ONE_UNIT, 1)?;
    assert_eq!(pollster::block_on(client.read_async(&client.upload(&[7])?))?, [7]);
    cut();

    flood::launch(&client, CubeCount::new_1d(10), CubeDim::new_1d(50), 100)?;
    client.sync()?;
    cut();

    for (client, races) in [(client, false), (cubecl::open("cpu")?, true)] {
        then_misuse::launch(&client, ONE_CUBE, CubeDim::new_1d(2), &mut client.zeros(1)?, races)?;
        assert!(matches!(client.sync(), Err(Error::Fault { .. })));
    }
    cut();
    Ok(())
}

#[test]
fn a_kernel_prints_what_rust_prints() -> std::io::Result<()> {
    let arguments = ["--exact", "prints::child", "--ignored", "--nocapture"];
    let output = Command::new(std::env::current_exe()?).args(arguments).output()?;
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{stderr}");
    let [out, err] = [&stdout, &stderr].map(|text| Vec::from_iter(text.split(CUT).skip(1)));

    assert!(out[0].starts_with("<1> 0 {+00003} false 0 0.0      0.00 0.000 Loud text\n"));
    assert_eq!(out[1], out[0], "the device's text is not the host's");
    assert_eq!(out[2], "-5497558138880 fffffb0000000000 0.1 0.1\n0\n1\n0\n");
    assert_eq!(err[..3], [""; 3]);

    let kept = out[3].lines().inspect(|line| assert!(line.parse::<u32>().unwrap() < 100)).count();
    let notice = format!("cubecl: {} prints were dropped", 50_000 - kept);
    assert!(kept > 30_000 && err[3].starts_with(&notice), "{kept} were kept: {}", err[3]);

    assert_eq!((out[4], err[4]), ("", &*"unit 0 of 1\nunit 1 of 1\n".repeat(2)));
    Ok(())
}
