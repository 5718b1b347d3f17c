//! Where Rust would panic, the launch fails with the kernel, the cause and the line.
//!
//! A line that faults ends in a comment that gives the cause, and the tests read those comments.

use crate::own_client;
use crate::support::*;
use cubecl::Error;
use cubecl::prelude::*;

fn marked(kernel: &str) -> Vec<Error> {
    marked_in(file!(), include_str!("faults.rs"), kernel)
}

type W = Const<2>;

const TABLE: [u32; 4] = [1; 4];

/// `x` is `[4, 0, 0, 0]`. What a fault leaves in place of a value is zero.
#[cube(launch)]
fn each_kind(x: &mut [u32], tensor: &Tensor<u32>, cells: &[Atomic<u32>], which: u32) {
    let (four, zero, one) = (x[0] as usize, x[1], x[2] + 1);
    let mut shared = Shared::<[u32]>::new_slice(4);
    let (mut local, mut vector) = ([one; 4], Vector::<u32, Const<4>>::new(zero));
    let mut list = Sequence::new();
    list.push(one);
    shared[zero as usize] = one;
    match which {
        0 => x[four] = 9,                                       // index out of range
        1 => x[3] = x[four],                                    // index out of range
        2 => x[zero as usize - 1] += 9,                         // index out of range
        3 => x[..2][four / 2] = 9,                              // index out of range
        4 => _ = x[four],                                       // index out of range
        5 => shared[four] = 9,                                  // index out of range
        6 => x[3] = shared[four * 1000],                        // index out of range
        7 => local[four] = 9,                                   // index out of range
        8 => x[3] = TABLE[four],                                // index out of range
        9 => x[3] = list[1],                                    // index out of range
        10 => vector.insert(four, 9),                           // index out of range
        11 => _ = vector.extract(four),                         // index out of range
        12 => _ = tensor.shape(four),                           // index out of range
        13 => x[3] = cells[four].fetch_add(9),                  // index out of range
        14 => x[2..four + 1][0] = 9,                            // range out of bounds, or reversed
        15 => x[four - 1..2][0] = 9,                            // range out of bounds, or reversed
        16 => x[..=four][3] = 9,                                // range out of bounds, or reversed
        17 => x[..=zero as usize - 1][3] = 9,                   // range out of bounds, or reversed
        18 => x[3] = one / zero,                                // division by zero
        19 => x[3] %= zero,                                     // division by zero
        20 => x[3] = (one as i8).rem_euclid(zero as i8) as u32, // division by zero
        21 => _ = Vector::<u32, Const<4>>::new(one) / vector,   // division by zero
        22 => _ = (i32::MIN + zero as i32) / -(one as i32),     // division with overflow
        23 => _ = (i16::MIN + zero as i16) % -(one as i16),     // division with overflow
        24 => _ = one.clamp(1, zero), // clamp's minimum is above its maximum, or one is NaN
        25 => for _ in (0..4).step_by(zero as usize) {}, // a loop's step is zero
        26 => assert!(four < 4),      // assertion failed: four < 4
        27 => assert_eq!(zero, one, "they differ"), // they differ
        28 => panic!("on purpose"),   // on purpose
        29 => unreachable!(),         // entered unreachable code
        30 => x[3] = zero.ilog2(),    // the logarithm of an integer that is not positive
        31 => {
            let odd = &x[1..];
            odd.with_vector_size::<W>(); // a slice does not start at a multiple of its vector width
        }
        99 => x[3] = 7,
        _ => {}
    }
    x[2] = shared[zero as usize] + local[3] + vector.extract(3) - 2;
}

#[test]
fn each_kind_is_named_and_touches_nothing() -> Outcome {
    let (client, around) = (own_client(), [5, 5, 4, 0, 0, 0, 5, 5]);
    let (mut x, cells) = (client.upload(&around)?, client.upload(&[5; 8])?);
    let tensor = TensorHandle::zeros(&client, &[1])?;
    let launch = |x: &mut Buffer<u32>, which| {
        let (x, cells) = (x.slice_mut(2..6)?, cells.slice(..4)?);
        each_kind::launch(&client, ONE_CUBE, ONE_UNIT, x, &tensor, cells, which)
    };
    for (fault, which) in marked("each_kind").into_iter().zip(0..) {
        launch(&mut x, which)?;
        assert_eq!(briefly(client.sync()), Err(fault));
        assert_eq!(client.read(&x)?, around, "after fault {which}");
    }
    assert_eq!(client.read(&cells)?, [5; 8]);
    launch(&mut x, 99)?;
    assert_eq!(client.read(&x)?[5], 7);
    Ok(())
}

/// `x` is `[0, 1, 2, 3]`, and no loop here would end without its fault.
#[cube(launch)]
fn endless(x: &mut [u32], #[comptime] which: usize) {
    let (zero, mut i) = (x[0], 0);
    if which == 0 {
        loop {
            i += 1;
            if i == 3 {
                panic!("far enough"); // far enough
            }
        }
    } else if which == 1 {
        while i != 7 {
            assert!(i < 20, "missed it"); // missed it
            i += 2;
        }
    } else if which == 2 {
        assert!(zero > 0, "no step"); // no step
        while i < 10 {
            i += zero;
        }
    } else if which == 3 {
        let step = x[zero as usize + 4]; // index out of range
        while i < 10 {
            i += step;
        }
    } else if which == 4 {
        let mut item = 0;
        while item != 9 {
            item = x[i as usize]; // index out of range
            i += 1;
        }
    } else if which == 5 {
        while x[1] != 99 {
            x[i as usize] = i.min(1); // index out of range
            i += 1;
        }
    } else {
        for turn in 0..u32::MAX {
            for _ in zero..u32::MAX {
                assert!(turn + i < 5, "too long"); // too long
                i += 1;
            }
        }
    }
    x[1] = i.min(1).max(x[1]);
}

#[test]
fn a_fault_ends_a_loop_that_nothing_else_would() -> Outcome {
    let client = own_client();
    for (which, fault) in marked("endless").into_iter().enumerate() {
        endless::launch(&client, ONE_CUBE, ONE_UNIT, &mut client.upload(&[0, 1, 2, 3])?, which)?;
        assert_eq!(briefly(client.sync()), Err(fault));
    }
    Ok(())
}

/// `x` has 64 ones, and then a zero. No loop here would end, but one unit faults. In 4, the endless
/// loop has no barrier but decides how many follow. In the last, the faulted unit would have raised the flag.
#[cube(launch)]
fn together(x: &[u32], out: &mut [u32], #[comptime] which: usize) {
    let (own, zero, mut done) = (UNIT_POS as usize, x[64], 0u32);
    if which == 0 {
        let step = 100 / zero; // division by zero
        while done < 100 {
            done += step;
            sync_cube();
        }
    } else if which == 1 {
        while plane_max(done) < 1 {
            done = zero;
            out[own] += 1;
            assert!(out[own] < 3 || UNIT_POS_PLANE != 1, "does not converge"); // does not converge
        }
    } else if which == 2 {
        for at in 0..(zero as usize).wrapping_sub(1) {
            done += x[at]; // index out of range
        }
    } else if which == 3 {
        assert!(zero > 0 || own != 63, "no turns"); // no turns
        for _ in 0..(zero as u64).wrapping_sub(1) {
            for _ in 0..(zero as u64).wrapping_sub(1) {
                sync_cube();
                done += 1;
            }
        }
    } else if which == 4 {
        assert!(zero > 0 || own != 9, "no step"); // no step
        let mut turns = 0u32;
        while done < 10 {
            (done, turns) = (done + zero, turns + 1);
        }
        for _ in 0..turns {
            sync_cube();
        }
    } else if which == 5 {
        let mut step = Shared::<u32>::new();
        if own == 63 {
            *step = x[100]; // index out of range
        }
        sync_cube();
        while done < 100 {
            done += *step;
        }
    } else if which == 6 {
        let flag = Shared::<Atomic<u32>>::new();
        if own == 0 {
            flag.store(x[100]); // index out of range
        }
        sync_cube();
        while flag.load() == 0 {}
    } else if which == 7 {
        for _ in 0..1_000_000u32 {
            for _ in 0..1_000_000u32 {
                done += x[done as usize + own + 100]; // index out of range
            }
        }
    } else {
        let mut flag = Shared::<u32>::new();
        if own == 0 {
            *flag = 0;
        }
        loop {
            sync_cube();
            if *flag != 0 {
                break;
            }
            sync_cube();
            if own == 40 {
                *flag = x[own + 100]; // index out of range
            }
        }
    }
    out[own] = done;
}

#[test]
fn a_fault_ends_loops_in_which_units_wait_for_each_other() -> Outcome {
    let (client, dim) = (own_client(), CubeDim::new_1d(64));
    let x = client.upload(&Vec::from_iter((0..65).map(|at| u32::from(at < 64))))?;
    for (which, fault) in marked("together").into_iter().enumerate() {
        if which != 1 || client.capabilities().planes.is_some() {
            together::launch(&client, ONE_CUBE, dim, &x, &mut client.zeros(64)?, which)?;
            assert_eq!(briefly(client.sync()), Err(fault));
        }
    }
    Ok(())
}

/// Its units agree on the loop's condition, until the last faults: before the loop, or in the last turn,
/// so that it alone comes to one more barrier. A browser demands proof that they agree.
#[cube(launch)]
fn unprovable(x: &[u32], out: &mut [u32], #[comptime] is_late: bool) {
    let (own, mut done) = (ABSOLUTE_POS + 1, 0);
    let step = if is_late { 1 } else { 1 / x[own] }; // division by zero
    while done < 4 {
        sync_cube();
        done += if is_late && done == 3 { x[own + own / 64] } else { step }; // index out of range
    }
    out[ABSOLUTE_POS] = done;
}

#[test]
fn a_fault_ends_a_loop_on_which_it_makes_units_disagree() -> Outcome {
    let (client, dim) = (own_client(), CubeDim::new_1d(64));
    let x = client.upload(&Vec::from_iter((0..65).map(|at| u32::from(at < 64))))?;
    for (is_late, fault) in [false, true].into_iter().zip(marked("unprovable")) {
        unprovable::launch(&client, ONE_CUBE, dim, &x, &mut client.zeros(64)?, is_late)?;
        assert_eq!(briefly(client.sync()), Err(fault));
    }
    Ok(())
}

/// The first cube to start raises a flag to 5, for which the others wait.
#[cube(launch)]
fn relay(flag: &[Atomic<u32>], fives: &[u32], out: &mut [u32]) {
    let ticket = flag[1].fetch_add(1) as usize;
    if ticket == 0 {
        flag[0].store(fives[0]); // index out of range
    } else {
        let mut seen = 0;
        while seen < 5 {
            seen = flag[0].load();
        }
        for _ in 0..seen {
            out[ticket] += flag[0].load();
        }
    }
}

#[test]
fn a_fault_ends_a_wait_in_another_cube_and_in_no_launch_after_it_is_returned() -> Outcome {
    let (client, count) = (own_client(), CubeCount::new_1d(3));
    let run = |fives: &[u32]| {
        let (flag, mut out) = (client.zeros(2)?, client.zeros(3)?);
        relay::launch(&client, count, ONE_UNIT, &flag, &client.upload(fives)?, &mut out)?;
        client.read(&out)
    };
    assert_eq!(briefly(run(&[])), Err(marked("relay").remove(0)));
    assert_eq!(run(&[5])?, [0, 25, 25]);
    Ok(())
}

#[cube(launch)]
fn first_step(x: &[u32], steps: &mut [u32], at: usize) {
    steps[0] = x[at]; // index out of range
}

#[test]
fn a_fault_ends_a_later_launch_that_loops_on_its_results() -> Outcome {
    #[cube(launch)]
    fn walk(steps: &[u32], turns: &mut [u32]) {
        let mut place = 0;
        while place < 3000 {
            place += steps[0];
            turns[0] += 1;
        }
    }
    let client = own_client();
    let run = |at| {
        let (mut steps, mut turns) = (client.zeros(1)?, client.zeros(1)?);
        first_step::launch(&client, ONE_CUBE, ONE_UNIT, &client.upload(&[1])?, &mut steps, at)?;
        walk::launch(&client, ONE_CUBE, ONE_UNIT, &steps, &mut turns)?;
        client.read(&turns)
    };
    assert_eq!(briefly(run(9)), Err(marked("first_step").remove(0)));
    assert_eq!(run(0)?, [3000]);
    Ok(())
}

/// It has no assertion of its own.
#[cube(launch)]
fn count_steps(steps: &[u32], turns: &mut [u32]) {
    let (mut place, mut count) = (0u32, 0u32);
    while place < 3000 {
        place += steps.first().copied().unwrap_or(1);
        count += 1;
    }
    if let Some(turns) = turns.first_mut() {
        *turns = count;
    }
}

#[test]
fn a_fault_ends_a_loop_on_its_results_whoever_launches_that() -> Outcome {
    let client = own_client();
    let (stream, x) = (client.new_stream()?, client.upload(&[1])?);
    for way in ["stream", "replay", "thread", "after a pending wait", "plain"] {
        let run = |at| {
            let (mut steps, mut turns) = (client.zeros(1)?, client.zeros(1)?);
            let mut count = |on: &Client, steps: &Buffer<u32>| {
                count_steps::launch(on, ONE_CUBE, ONE_UNIT, steps, &mut turns)
            };
            first_step::launch(&client, ONE_CUBE, ONE_UNIT, &x, &mut steps, at)?;
            match way {
                "stream" => count(&stream, &steps)?,
                "replay" => stream.record(|on| count(on, &steps))?.0.replay()?,
                "thread" => {
                    std::thread::scope(|s| s.spawn(|| count(&client, &steps)).join().unwrap())?
                }
                "after a pending wait" => {
                    let _pending = client.read_async(&x);
                    count(&client, &steps)?;
                }
                _ => count(&client, &steps)?,
            }
            client.read(&turns)
        };
        assert_eq!(briefly(run(9)), Err(marked("first_step").remove(0)), "{way}");
        assert_eq!(run(0)?, [3000], "{way}");
    }
    Ok(())
}

#[test]
fn a_candidate_that_faults_on_another_stream_is_dropped() -> Outcome {
    let client = own_client();
    let (stream, x) = (client.new_stream()?, client.upload(&[1])?);
    let run = |&at: &usize, steps: &mut Buffer<u32>| {
        first_step::launch(&stream, ONE_CUBE, ONE_UNIT, &x, steps, at)
    };
    let winner = client.tune("elsewhere", "", &[9, 0], || client.zeros(1), run, |_, _| Ok(true));
    assert_eq!(winner, Ok(&0));
    stream.sync()
}

#[test]
fn the_interpreter_names_the_index_the_length_and_the_unit() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &[u32], out: &mut [u32], end: usize) {
        out[0] = x[..end][CUBE_POS * 2 - (UNIT_POS / 3) as usize];
    }
    let client = own_client();
    if !client.capabilities().traps {
        return skip("traps");
    }
    let cause = |end| {
        let (x, mut out, dim) = (client.zeros(4)?, client.zeros(1)?, CubeDim::new_1d(4));
        kernel::launch(&client, ONE_CUBE, dim, &x, &mut out, end).and_then(|()| client.sync())
    };
    let wrapped =
        format!("the index is {} and the length is 2, in unit 3 of cube 0, 0, 0", usize::MAX);
    assert!(cause(2).unwrap_err().to_string().ends_with(&wrapped));
    let range = "range out of bounds, or reversed: the index is 9 and the length is 4, in unit 0 of cube 0, 0, 0";
    assert!(cause(9).unwrap_err().to_string().ends_with(range));
    Ok(())
}

/// Only the last unit faults, before and between barriers that a loop's result decides.
#[cube(launch)]
fn rotate(x: &[u32], out: &mut [u32]) {
    let (mut shared, own) = (Shared::<[u32]>::new_slice(64), UNIT_POS as usize);
    let mut value = x[own]; // index out of range
    let (mut turns, mut rest) = (0, out.len());
    while rest > 16 {
        (turns, rest) = (turns + 1, rest / 2);
    }
    for _ in 0..turns {
        shared[own] = value;
        sync_cube();
        value = shared[(own + 1) % 64];
        assert!(own != 63);
        sync_cube();
    }
    out[own] = value;
}

#[test]
fn a_faulted_unit_reaches_barriers_and_its_fault_is_delivered_once() -> Outcome {
    let (client, dim) = (own_client(), CubeDim::new_1d(64));
    let (x, mut out) = (client.upload(&[8; 63])?, client.zeros(64)?);
    let fault = marked("rotate").remove(0);
    rotate::launch(&client, ONE_CUBE, dim, &x, &mut out)?;
    assert_eq!(briefly(client.read(&x)), Err(fault.clone()));
    let expected = if client.capabilities().traps { [0; 5] } else { [8, 8, 0, 8, 8] };
    assert_eq!(client.read(&out)?[59..], expected);

    rotate::launch(&client, ONE_CUBE, dim, &x, &mut out)?;
    // Of two launches that fault, the first is reported.
    endless::launch(&client, ONE_CUBE, ONE_UNIT, &mut client.zeros(0)?, 0)?;
    assert_eq!(briefly(pollster::block_on(client.read_async(&out))), Err(fault.clone()));
    client.sync()?;

    rotate::launch(&client, ONE_CUBE, dim, &x, &mut out)?;
    assert_eq!(briefly(pollster::block_on(client.sync_async())), Err(fault));
    client.sync()
}

#[cube]
fn halve(x: u32) -> u32 {
    assert!(x.is_multiple_of(2), "odd"); // odd
    x / 2
}

#[test]
fn an_unchecked_launch_drops_only_the_bounds_checks() -> Outcome {
    #[cube(launch, launch_unchecked)]
    fn kernel(x: &mut [u32]) {
        x[0] = halve(x[0]) / x[1];
    }
    let client = own_client();
    let run = |data: [u32; 2]| {
        let mut x = client.upload(&data)?;
        // SAFETY: the buffer has both elements.
        unsafe { kernel::launch_unchecked(&client, ONE_CUBE, ONE_UNIT, &mut x)? };
        client.read(&x)
    };
    let Error::Fault { line, .. } = marked("halve")[0] else { unreachable!() };
    let message = format!("kernel `kernel` failed at {}:{line}: odd", file!());
    assert_eq!(run([12, 3])?, [2, 3]);
    assert_eq!(run([3, 1]).unwrap_err().to_string(), message);
    assert!(run([2, 0]).unwrap_err().to_string().ends_with("division by zero"));
    kernel::launch(&client, ONE_CUBE, ONE_UNIT, &mut client.zeros(0)?)?;
    assert!(client.sync().unwrap_err().to_string().contains("index out of range"));
    Ok(())
}
