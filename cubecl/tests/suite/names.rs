//! Users' names that mean something to a target, or to the macro.

#![allow(non_snake_case, clippy::just_underscores_and_digits, clippy::explicit_counter_loop)]

use crate::client;
use crate::support::*;
use cubecl::prelude::*;

#[test]
fn keywords_of_the_targets() -> Outcome {
    #[cube(launch)]
    fn main(int: &[u32], __global__: &mut [u32], r#loop: u32, client: u32, cube_dim: u32) {
        let mut threadIdx = int[1] + r#loop;
        let mut workgroup = Shared::<[u32]>::new_slice(2);
        let mut array = [client, cube_dim];
        for var in 0..int[2] as usize {
            workgroup[var] = threadIdx;
            array[var] += workgroup[var];
            threadIdx += 1;
        }
        let (größe, 长度, _1, fault, v0) = (array[0], array[1], int[3], int[1], int[2]);
        let (__scope, __value, launcher) = (größe * 1000, 长度 * 10, _1 + fault + v0);
        __global__[0] = __scope + __value + launcher;
    }

    #[cube(launch)]
    fn 核(数: &mut [u32]) {
        数[0] += 1;
    }

    let mut out = client().zeros(1)?;
    main::launch(client(), ONE_CUBE, ONE_UNIT, &counting(4)?, &mut out, 2, 10, 20)?;
    核::launch(client(), ONE_CUBE, ONE_UNIT, &mut out)?;
    assert_eq!(client().read(&out)?, [13_247]);
    Ok(())
}

#[cube]
fn capitals(M: u32, Δt: u32) -> u32 {
    let K = 2;
    let K = K + M;
    let mut Sum = 0;
    for N in 0..K {
        Sum += N * Δt;
    }
    Sum
}

mod shadowing {
    use cubecl::prelude::*;

    const UNIT_POS: u32 = 40;

    #[derive(CubeType)]
    struct Option(u32);

    #[derive(CubeType)]
    struct Scope {
        walk: u32,
    }

    #[cube]
    fn select(a: u32) -> u32 {
        a * 1000
    }

    #[cube]
    pub fn shadowed(a: u32, b: u32) -> u32 {
        let (read, pass) = (Option(a), Scope { walk: b });
        select(read.0) + pass.walk + UNIT_POS
    }
}

use shadowing::shadowed;

macro_rules! generated {
    ($sum:expr, $negative:expr, $range:expr) => {
        #[cube]
        fn from_a_macro(a: u32, b: u32) -> u32 {
            let items = [a, b, 7, 9];
            $sum * a + comptime!($sum * 2) + $negative.pow(2) as u32 + items[$range][1]
        }
    };
}

generated!(1 + 2, -3i32, 1..3);

#[test]
fn a_macros_expressions_keep_their_precedence() {
    assert_eq!(from_a_macro(5, 0), 15 + 6 + 9 + 7);
}

agree!(our_own_names: capitals, shadowed, from_a_macro);

#[test]
fn a_renamed_position_is_not_taken_for_a_constant() -> Outcome {
    use cubecl::prelude::UNIT_POS as THREAD;

    #[cube(launch)]
    fn kernel(x: &mut [u32]) {
        x[0] = THREAD;
    }
    let result = kernel::launch(client(), ONE_CUBE, ONE_UNIT, &mut counting(1)?);
    assert_miswritten(result, "`UNIT_POS` must be used by that name");
    Ok(())
}
