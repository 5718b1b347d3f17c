//! What the tests share.

use cubecl::prelude::*;
use cubecl::{Elem, Error};
use std::fmt::Debug;
use std::io::Write;

pub type Outcome = Result<(), Error>;

pub const ONE_CUBE: CubeCount = CubeCount::new_single();
pub const ONE_UNIT: CubeDim = CubeDim::new_single();

/// A test that each `fn(u32, u32) -> u32` gives on the device what it gives on the host, for every
/// pair of operands below 8. One kernel runs them all.
macro_rules! agree {
    ($test:ident: $($case:ident),* $(,)?) => {
        #[test]
        fn $test() -> $crate::support::Outcome {
            #[cube(launch)]
            fn cases(operands: &[u32], results: &mut [u32]) {
                let (a, b) = (operands[ABSOLUTE_POS / 8], operands[ABSOLUTE_POS % 8]);
                let mut start = 0;
                $(start += 64;
                results[start - 64 + ABSOLUTE_POS] = $case(a, b);)*
            }

            $crate::support::compare_cases(&[$((stringify!($case), $case)),*], |operands, results| {
                let (client, cube) = ($crate::client(), $crate::support::ONE_CUBE);
                cases::launch(client, cube, CubeDim::new_1d(64), operands, results)
            })
        }
    };
}

type Case = (&'static str, fn(u32, u32) -> u32);

pub fn compare_cases(
    cases: &[Case],
    launch: fn(&Buffer<u32>, &mut Buffer<u32>) -> Outcome,
) -> Outcome {
    let client = crate::client();
    let mut results = client.zeros(cases.len() * 64)?;
    launch(&client.upload(&[0, 1, 2, 3, 4, 5, 6, 7])?, &mut results)?;
    let mut wrong = Vec::new();
    for ((name, case), results) in cases.iter().zip(client.read(&results)?.chunks(64)) {
        wrong.extend((0..).zip(results).find_map(|(unit, &found)| {
            let (a, b) = (unit / 8, unit % 8);
            let expected = case(a, b);
            (found != expected).then(|| format!("{name}({a}, {b}) is {found}, not {expected}"))
        }));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    Ok(())
}

/// Fails with each of the complaints that there are, so that one run shows all that a driver gets wrong.
#[track_caller]
pub fn assert_none(complaints: impl IntoIterator<Item = Option<String>>) {
    let complaints = Vec::from_iter(complaints.into_iter().flatten());
    assert!(complaints.is_empty(), "{complaints:#?}");
}

/// Appends `digit` to a record of what ran, in an order-sensitive way.
#[cube]
pub fn note(record: &mut u32, digit: u32) {
    *record = *record * 31 + digit + 1;
}

macro_rules! error_checks {
    ($($(#[$doc:meta])* $name:ident: $variant:pat,)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(result: Result<impl Debug, Error>, words: &str) {
            let error = result.expect_err(words);
            assert!(matches!(error, $variant), "the wrong kind of error: {error:?}");
            assert!(error.to_string().contains(words), "`{error}` does not say `{words}`");
        }
    )*};
}

error_checks! {
    /// Asserts that the device refused, in these words.
    assert_unsupported: Error::Unsupported { .. },
    /// Asserts that an argument was refused, in these words.
    assert_invalid: Error::InvalidArgument(_),
    /// Asserts that a kernel did not compile, in these words.
    assert_miswritten: Error::Compile { .. },
}

/// Whether a launch ran. It must have if the device is `able`, and else be refused in these words.
#[track_caller]
pub fn ran(launch: Outcome, able: bool, words: &str) -> bool {
    match able {
        true => launch.expect("the device has what the kernel needs"),
        false => assert_unsupported(launch, words),
    }
    able
}

/// Ends a test that `needs` what the device lacks. libtest can only call that a pass, so this tells
/// `cargo xtask test`, past the capture of `eprintln!`.
pub fn skip<E>(needs: &str) -> Result<(), E> {
    let line = format!("SKIPPED {}: needs {needs}\n", std::thread::current().name().unwrap_or("?"));
    std::io::stderr().write_all(line.as_bytes()).expect("standard error is open");
    Ok(())
}

/// Whether the device has `T`, or emulates it as it does every type but `f64`.
pub fn has<T: Element>() -> bool {
    T::ELEM != Elem::F64 || crate::client().capabilities().types.contains(Elem::F64)
}

/// Whether the device has `f64`, and a `u64` of its own for the bits of one.
pub fn has_f64_bits() -> bool {
    has::<f64>() && crate::client().capabilities().types.contains(Elem::U64)
}

/// A result, without what the `cpu` device adds to the cause of a fault.
pub fn briefly<T>(result: Result<T, Error>) -> Result<T, Error> {
    result.map_err(|error| match error {
        Error::Fault { kernel, cause, file, line, .. } => {
            let end =
                [": the index is ", ", in unit "].iter().find_map(|detail| cause.find(detail));
            Error::fault(&kernel, &cause[..end.unwrap_or(cause.len())], file, line)
        }
        other => other,
    })
}

/// The faults that `kernel` has marked in `file`, in order, each by a comment with its cause.
pub fn marked_in(file: &'static str, text: &str, kernel: &str) -> Vec<Error> {
    let lines = text.lines().zip(1..);
    let head = format!("fn {kernel}");
    let body = lines.skip_while(|(text, _)| text.split(['(', '<']).next() != Some(&head));
    let faults = body.take_while(|(text, _)| *text != "}").filter_map(|(text, line)| {
        let cause = text.split_once(" // ")?.1;
        Some(Error::fault(kernel, cause, file, line))
    });
    let faults: Vec<_> = faults.collect();
    assert!(!faults.is_empty(), "`{kernel}` has no marks");
    faults
}

/// `0, 1, 2, ..` in a buffer.
pub fn counting(len: u32) -> Result<Buffer<u32>, Error> {
    crate::client().upload(&Vec::from_iter(0..len))
}

fn setting<T: std::str::FromStr>(name: &str, usual: T) -> T {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} is not a number"));
    std::env::var(name).map_or(usual, parse)
}

/// How many random cases to try.
pub fn samples(usual: usize) -> usize {
    setting("CUBECL_TEST_SAMPLES", usual)
}

pub fn seed() -> u64 {
    setting("CUBECL_TEST_SEED", 1)
}

/// What `VK_NV_cooperative_matrix2` adds, as `Client::without` takes it.
pub const MATRIX2: &str = "matrix-conversions,matrix-reductions,matrix-positions";

/// The `client` as other kinds of tensor cores would have it: without its fragments' layouts, and without
/// [`MATRIX2`] too.
pub fn with_opaque_matrices(client: &Client) -> Result<Vec<Client>, Error> {
    let (device, opaque) = (client.capabilities(), client.without("fragment-layouts")?);
    let plainest = device.matrix_reductions.then(|| opaque.without(MATRIX2)).transpose()?;
    Ok(device.fragment_layouts.then_some(opaque).into_iter().chain(plainest).collect())
}
