//! What buffers hold besides numbers, and what a launch takes by value or as one item.

use crate::client;
use crate::support::*;
use cubecl::Storable;
use cubecl::prelude::*;
use std::fmt::Debug;

#[derive(Clone, Copy, Debug, PartialEq, CubeType)]
#[repr(u8)]
enum Kind {
    Matte = 5,
    Metal = 9,
}

#[derive(Clone, Copy, Debug, PartialEq, CubeType)]
enum Shape {
    Point,
    Line(u8, u16),
    Far { near: bool, distance: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, CubeType)]
#[repr(C)]
struct Body {
    alive: bool,
    kind: Kind,
    position: Vector<f32, Const<3>>,
    next: Option<usize>,
    tags: (u8, [bool; 2], isize),
    shape: Shape,
}

#[cube]
fn step(body: &mut Body) {
    body.alive = !body.alive;
    body.position *= (body.kind as u32) as f32;
    body.kind = if body.tags.1[1] { Kind::Matte } else { Kind::Metal };
    body.next = body.next.map(|next| next << 33);
    body.tags = (body.tags.0 + 1, [body.tags.1[1], body.tags.1[0]], body.tags.2 - 3);
    body.shape = match body.shape {
        Shape::Point => Shape::Line(1, 2),
        Shape::Line(a, b) => Shape::Far { near: a > 2, distance: b as u64 * 1_000_000_000 },
        Shape::Far { near, distance } => Shape::Line(near as u8, (distance >> 32) as u16),
    };
}

#[cube(launch)]
fn steps(bodies: &mut [Body]) {
    step(&mut bodies[ABSOLUTE_POS]);
}

#[test]
fn a_record_in_a_buffer_holds_any_value() -> Outcome {
    let shapes = [Shape::Point, Shape::Line(3, 500), Shape::Far { near: true, distance: 7 << 32 }];
    let mut bodies = [0, 1, 2].map(|n| Body {
        alive: n == 1,
        kind: if n == 2 { Kind::Metal } else { Kind::Matte },
        position: Vector::from([1.0, 2.0, n as f32]),
        next: (n != 1).then_some(n + 1),
        tags: (n as u8, [n == 0, n == 2], n as isize),
        shape: shapes[n],
    });
    let mut buffer = client().upload(&bodies)?;
    steps::launch(client(), ONE_CUBE, CubeDim::new_1d(2), buffer.slice_mut(1..)?)?;
    steps::launch(client(), ONE_CUBE, CubeDim::new_1d(2), buffer.slice_mut(..2)?)?;
    [1, 2, 0, 1].into_iter().for_each(|at| step(&mut bodies[at]));
    assert_eq!(client().read(&buffer)?, bodies);
    Ok(())
}

#[cube(launch)]
fn plain(
    flags: &mut [bool],
    sizes: &mut [usize],
    pairs: &[(u32, f32)],
    found: &mut [Option<Kind>],
) {
    let own = ABSOLUTE_POS;
    found[own] = if flags[own] { Some(Kind::Metal) } else { None };
    flags[own] = pairs[own].1 > pairs[own].0 as f32;
    sizes[own] *= 1 << 32;
}

#[test]
fn a_buffer_holds_flags_sizes_tuples_and_options() -> Outcome {
    let client = client();
    let (mut flags, mut sizes) =
        (client.upload(&[0u8, 2, 1, 7])?.retype()?, client.upload(&[1, 2, 3])?);
    let (pairs, mut found) = (client.upload(&[(1, 1.5), (2, 1.5), (0, 0.5)])?, client.zeros(3)?);
    plain::launch(
        client,
        ONE_CUBE,
        CubeDim::new_1d(3),
        &mut flags,
        &mut sizes,
        &pairs,
        &mut found,
    )?;
    assert_eq!(client.read(&found)?, [None, Some(Kind::Metal), Some(Kind::Metal)]);
    assert_eq!(client.read(&sizes)?, [1 << 32, 2 << 32, 3 << 32]);
    assert_eq!(client.read(&flags)?, [true, false, true, true]);
    assert_eq!(client.read(&flags.retype::<u8>()?)?, [1, 0, 1, 7]);
    Ok(())
}

#[test]
fn any_bytes_are_read_as_a_valid_value() -> Outcome {
    fn check<T: Storable + PartialEq + Debug>(words: &[u32], expected: &[T]) -> Outcome {
        assert_eq!(client().read(&client().upload(words)?.retype::<T>()?)?, expected);
        Ok(())
    }
    check(&[0, 1, 5], &[Kind::Matte, Kind::Metal, Kind::Metal])?;
    check(&[0, 3, 9, 1 << 8], &[None, Some(true)])?;
    check(&[0x0200_0300], &[[false, true], [false, true]].map(Vector::<bool, Const<2>>::from))
}

#[derive(CubeType)]
#[repr(C)]
struct Bin {
    count: Atomic<u32>,
    weight: f32,
    sum: Atomic<f32>,
    extremes: [Atomic<i32>; 2],
}

#[cube(launch)]
fn fill_bins(bins: &[Bin]) {
    let (bin, own) = (&bins[ABSOLUTE_POS % 2], ABSOLUTE_POS as i32 - 3);
    bin.count.fetch_add(1);
    bin.sum.fetch_add(bin.weight);
    bin.extremes[0].fetch_min(own);
    bin.extremes[1].fetch_max(own);
}

#[test]
fn units_share_the_atomics_of_a_record() -> Outcome {
    let bins = client().upload(&[0.5, 2.0].map(|weight| Bin {
        count: Atomic::new(10),
        weight,
        sum: Atomic::new(1.0),
        extremes: Default::default(),
    }))?;
    fill_bins::launch(client(), CubeCount::new_1d(2), CubeDim::new_1d(4), &bins)?;
    let numbers = |bin: Bin| {
        (bin.count.into_inner(), bin.sum.into_inner(), bin.extremes.map(Atomic::into_inner))
    };
    let found = Vec::from_iter(client().read(&bins)?.into_iter().map(numbers));
    assert_eq!(found, [(14, 3.0, [-3, 3]), (14, 9.0, [-2, 4])]);
    Ok(())
}

#[test]
fn what_an_atomic_cannot_do_is_refused() -> Outcome {
    #[cube(launch)]
    fn swapped(x: &mut [Atomic<u32>]) {
        x.swap(0, 1);
    }
    #[cube(launch)]
    fn swapped_records(x: &mut [Bin], y: &mut [Bin]) {
        std::mem::swap(&mut x[0], &mut y[0]);
    }
    #[cube(launch)]
    fn split(x: &[(Atomic<u32>, u8)]) {
        x[0].0.store(1);
    }
    let (client, words) = (client(), "an `Atomic` cannot be assigned or swapped");
    assert_miswritten(swapped::launch(client, ONE_CUBE, ONE_UNIT, &mut client.zeros(2)?), words);
    let (mut x, mut y) = (client.zeros(1)?, client.zeros(1)?);
    assert_miswritten(swapped_records::launch(client, ONE_CUBE, ONE_UNIT, &mut x, &mut y), words);
    assert_miswritten(
        split::launch(client, ONE_CUBE, ONE_UNIT, &client.zeros(1)?),
        "no other part of the record is smaller",
    );
    Ok(())
}

#[derive(Clone, Copy, CubeType, CubeLaunch)]
struct Camera {
    matrix: [[f32; 2]; 2],
    nothing: (),
    origin: Vector<f32, Const<2>>,
}

#[cube(launch)]
fn project(
    camera: Camera,
    _nothing: (),
    steps: [usize; 3],
    scale: &f32,
    out: &mut f32,
    runs: &Atomic<u32>,
) {
    let turn = runs.fetch_add(1) as usize;
    *out += camera.matrix[turn][1] * *scale + camera.origin.extract(turn) + steps[turn + 1] as f32;
}

#[test]
fn a_launch_takes_arrays_by_value_and_items_by_reference() -> Outcome {
    let client = client();
    let camera =
        Camera { matrix: [[1.0, 2.0], [3.0, 4.0]], nothing: (), origin: Vector::from([0.5, 0.25]) };
    let (scales, mut out, runs) =
        (client.upload(&[0.0, 10.0])?, client.zeros(1)?, client.zeros(1)?);
    let mut launch = |scale| {
        project::launch(
            client,
            ONE_CUBE,
            ONE_UNIT,
            camera,
            (),
            [1, 100, 200],
            scale,
            &mut out,
            &runs,
        )
    };
    launch(scales.slice(1..)?).and(launch(scales.slice(1..)?))?;
    assert_invalid(launch(scales.slice(..)?), "one item takes a buffer or a range of 1, not of 2");
    assert_invalid(launch(scales.slice(..0)?), "not of 0");
    assert_eq!(client.read(&out)?, [360.75]);
    Ok(())
}
