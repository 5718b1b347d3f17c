//! What would never finish compiling, or would overflow a stack, is an error that names its limit.

use crate::client;
use crate::support::*;
use cubecl::prelude::*;
use cubecl::{DeviceClass, DeviceKind, Error};

/// Runs `test` with the stack that Rust gives a thread by default.
fn on_small_stack(test: fn() -> Outcome) -> Outcome {
    std::thread::Builder::new().stack_size(2 << 20).spawn(test).unwrap().join().unwrap()
}

/// Nests four branches for each of `calls`.
#[cube(launch)]
fn nest(x: &mut [u32], #[comptime] calls: u32) {
    if calls > 0 && x[0] > calls {
        if x[1] > calls {
            if x[2] > calls {
                if x[3] > calls {
                    nest(x, calls - 1);
                    x[4] += 1;
                }
                x[5] += 1;
            }
            x[6] += 1;
        }
        x[7] += 1;
    }
}

#[test]
fn branches_nest_as_deep_as_the_device_allows_and_no_deeper() -> Outcome {
    on_small_stack(|| {
        let run = |calls| {
            let mut x = client().upload(&[99, 99, 99, 99, 0, 0, 0, 0])?;
            nest::launch(client(), ONE_CUBE, ONE_UNIT, &mut x, calls)?;
            assert_eq!(client().read(&x)?[4..], [calls; 4]);
            Ok(())
        };
        run(6)?;
        // The deepest that tracing allows, which a driver's own limit may refuse.
        match run(31) {
            refusal @ Err(Error::Unsupported { .. }) => assert_unsupported(refusal, file!()),
            outcome => outcome?,
        }
        assert_miswritten(run(50), "branches and loops nest over 128 deep");
        Ok(())
    })
}

/// A function with five branches inside one another for each token.
macro_rules! tower {
    ($holds:ident $floors:ident [] $($body:tt)*) => {
        #[cube(launch)]
        fn tower($holds: bool, #[comptime] $floors: u32) {
            $($body)*
        }
    };
    ($holds:ident $floors:ident [$level:tt $($rest:tt)*] $($body:tt)*) => {
        tower!($holds $floors [$($rest)*]
            if $holds { if $holds { if $holds { if $holds { if $holds { $($body)* } } } } }
        );
    };
}

// That is 125, inside which it calls itself.
tower!(holds floors [. . . . . . . . . . . . . . . . . . . . . . . . .]
    if floors > 1 { tower(holds, floors - 1) }
);

#[test]
fn hundreds_of_nested_branches_are_refused() -> Outcome {
    on_small_stack(|| {
        let launch = tower::launch(client(), ONE_CUBE, ONE_UNIT, true, 2);
        assert_miswritten(launch, "branches and loops nest over 128 deep");
        Ok(())
    })
}

/// Never ends, and needs at least `BYTES` of stack for each call.
#[cube]
#[allow(unconditional_recursion)]
fn descend<const BYTES: usize>(x: u32) -> u32 {
    let ballast = comptime!(std::hint::black_box([0u8; BYTES]));
    descend::<BYTES>(x) + x + comptime!(u32::from(ballast[0]))
}

#[cube]
fn fork(#[comptime] depth: u32) {
    if depth > 0 {
        fork(depth - 1);
        fork(depth - 1);
    }
}

#[cube(launch)]
fn runaway(x: &mut [u32], #[comptime] which: usize) {
    match which {
        0 => x[0] = descend::<1>(x[0]),
        1 => x[0] = descend::<40_000>(x[0]),
        2 =>
        {
            #[unroll]
            for _ in 0..u32::MAX {
                x[0] += 1;
            }
        }
        3 => fork(60),
        4 =>
        {
            #[unroll]
            for _ in 0..1_000_000 {
                #[unroll]
                for _ in 0..1_000_000 {}
            }
        }
        _ => {
            let mut lanes = Vector::<u32, Const<16>>::new(x[0]);
            #[unroll]
            for _ in 0..1_000_000 {
                lanes *= lanes;
            }
        }
    }
}

#[test]
fn a_runaway_recursion_or_unrolling_is_stopped() -> Outcome {
    on_small_stack(|| {
        let reasons = [
            "calls nest over 64 deep",
            "a recursion takes over 1024 KiB of stack",
            "an unrolled loop has over 1048576 iterations",
            "over 1048576 calls and unrolled iterations",
            "over 1048576 calls and unrolled iterations",
            "over 1048576 operations",
        ];
        // Tracing is the same for every device, and the last three take a moment.
        let tried = if client().info().kind == DeviceKind::Cpu { reasons.len() } else { 3 };
        for (which, reason) in reasons.into_iter().enumerate().take(tried) {
            let launch = runaway::launch(client(), ONE_CUBE, ONE_UNIT, &mut counting(1)?, which);
            assert_miswritten(launch, reason);
        }
        Ok(())
    })
}

#[cube(launch)]
fn scratch(x: &mut [u32], #[comptime] len: usize) {
    let mut table = Array::<u32>::new(len);
    table[x[0] as usize] = 5;
    x[0] = table[x[1] as usize];
}

#[test]
fn a_huge_array_is_refused_by_name() -> Outcome {
    let (mut x, limit) = (client().upload(&[1, 1])?, client().capabilities().max_local_bytes);
    let refusal = scratch::launch(client(), ONE_CUBE, ONE_UNIT, &mut x, limit as usize / 4 + 1);
    assert_unsupported(
        refusal,
        &format!("the device's limit is {limit}: keep `table` in a buffer"),
    );
    scratch::launch(client(), ONE_CUBE, ONE_UNIT, &mut x, 100)?;
    assert_eq!(client().read(&x)?, [5, 1]);
    Ok(())
}

#[test]
fn a_long_loop_takes_every_turn_or_names_the_driver() -> Outcome {
    #[cube(launch)]
    fn total(x: &[u32], out: &mut [u32], len: usize) {
        for at in 0..len {
            out[0] += x[at % x.len()];
        }
    }
    let client = crate::own_client();
    let (x, mut out) = (client.upload(&[1; 4])?, client.zeros(1)?);
    // The second is too long to go unchecked, and ends within a strip.
    let lens = if client.info().class == DeviceClass::Interpreter { 1 } else { 2 };
    for len in [70_000, (1 << 20) + 5].into_iter().take(lens) {
        client.write(&mut out, &[0])?;
        total::launch(&client, ONE_CUBE, ONE_UNIT, &x, &mut out, len)?;
        match client.read(&out) {
            Err(error) if client.capabilities().capped_loops => {
                assert!(error.to_string().contains("lavapipe"), "{error}");
            }
            sum => assert_eq!(sum?, [len as u32]),
        }
    }
    Ok(())
}
