use super::problem::*;
use crate::client;
use crate::support::{Outcome, assert_invalid};
use cubecl::Error;
use cubecl::prelude::*;
use cubecl::std::{Elementwise, copy_into, map, map_in_place, map_into};
use fastrand::Rng;

#[derive(CubeType, CubeLaunch)]
struct Blend {
    scale: f32,
}

#[cube]
impl Elementwise<3> for Blend {
    type Value = f32;

    fn apply(&self, [x, y, mask]: [f32; 3]) -> f32 {
        if mask == 0.0 { x } else { self.scale * x - y }
    }
}

/// It divides by zero if it is called past a tensor's end, and counts its calls.
#[derive(CubeType, CubeLaunch)]
struct LookUp<'a> {
    table: &'a [u32],
    calls: &'a [Atomic<u32>],
}

#[cube]
impl Elementwise<1> for LookUp<'_> {
    type Value = u32;

    fn apply(&self, [x]: [u32; 1]) -> u32 {
        self.calls[0].fetch_add(1);
        self.table[(6 / x) as usize]
    }
}

#[derive(CubeType, CubeLaunch)]
struct Subtract;

#[cube]
impl Elementwise<2> for Subtract {
    type Value = i32;

    fn apply(&self, [x, y]: [i32; 2]) -> i32 {
        x - y
    }
}

/// A tensor of small integers, and what it is when broadcast to `shape`.
fn operand<E: Number>(
    (own, storage): (&[usize], Storage),
    shape: &[usize],
    random: &mut Rng,
) -> Result<(Guarded<E>, Vec<f64>), Error> {
    let tensor =
        Guarded::<E>::new(own, storage, &mut |_| random.u8(..40).saturating_sub(8).into())?;
    let values = broadcast_indices(own, shape).iter().map(|&at| tensor.values[at]).collect();
    Ok((tensor, values))
}

/// The output has the problem's shape. The first input is that, or else lies as the problem's does.
fn check_blend(problem: Problem, others: [(&[usize], Storage); 2], in_place: bool) -> Outcome {
    let (shape, mut random) = (&problem.shape, seeded());
    let storage = if in_place { problem.output } else { problem.input };
    let (mut x, xs) = operand::<f32>((shape, storage), shape, &mut random)?;
    let (y, ys) = operand::<bf16>(others[0], shape, &mut random)?;
    let (mask, masks) = operand::<u8>(others[1], shape, &mut random)?;
    let blend = Blend { scale: 3.0 };
    let expected =
        Vec::from_iter((0..xs.len()).map(|at| {
            f64::from(blend.apply([xs[at], ys[at], masks[at]].map(|number| number as f32)))
        }));
    let found = if in_place {
        map_in_place(client(), blend, &mut x.tensor, &[&y.tensor, &mask.tensor])?;
        x.read()?
    } else {
        let mut out = Guarded::<i32>::output(shape, problem.output)?;
        map_into(client(), blend, [&x.tensor, &y.tensor, &mask.tensor], &mut out.tensor)?;
        out.read()?
    };
    assert_close(&found, &expected, [0.0; 2], &format!("{problem:?} with {others:?}"));
    Ok(())
}

fn check_copy<E: Number, O: Number>(problem: Problem) -> Outcome {
    let shape = &problem.shape;
    let (input, expected) = operand::<E>((shape, problem.input), shape, &mut seeded())?;
    let mut out = Guarded::<O>::output(shape, problem.output)?;
    copy_into(client(), &input.tensor, &mut out.tensor)?;
    assert_close(&out.read()?, &expected, [0.0; 2], &format!("a copy of {problem:?}"));
    Ok(())
}

#[test]
fn a_map_broadcasts_tensors_of_any_types_and_strides() -> Outcome {
    let turned = Problem::new(&[2, 20, 44], 0, TURNED);
    check_blend(turned, [(&[44], DENSE), (&[20, 1], SPARSE)], false)?;
    check_blend(Problem::new(&[1003], 0, DENSE), [(&[1003], PADDED), (&[], DENSE)], true)?;

    let column = TensorHandle::upload(client(), &[10, 20], &[2, 1])?;
    let difference =
        map(client(), Subtract, [&column, &TensorHandle::upload(client(), &[1, 2, 3], &[3])?])?;
    assert_eq!(difference.shape(), [2, 3]);
    assert_eq!(difference.read(client())?, [9, 8, 7, 19, 18, 17]);
    Ok(())
}

#[test]
fn a_function_is_called_once_for_each_element_and_its_indices_are_checked() -> Outcome {
    let (client, x) = (client(), TensorHandle::upload(client(), &[1u32, 2, 3, 6, 7], &[5])?);
    let (table, calls) = (client.upload(&[10, 11, 12, 13, 14, 15, 16])?, &mut client.zeros(1)?);
    let found = map::<LookUp, _, 1>(client, LookUpLaunch::new(&table, &mut *calls), [&x])?;
    assert_eq!((found.read(client)?, client.read(&*calls)?), (vec![16, 13, 12, 11, 10], vec![5]));
    let found = map::<LookUp, _, 1>(client, LookUpLaunch::new(table.slice(..6)?, calls), [&x])?;
    let fault = found.read(client).unwrap_err();
    assert!(matches!(fault, Error::Fault { file, .. } if file == file!()), "{fault}");
    Ok(())
}

#[test]
fn a_copy_goes_between_any_strides() -> Outcome {
    check_copy::<bf16, bf16>(Problem::new(&[72, 40], 0, DENSE).written(TURNED))?;
    check_copy::<u8, f32>(Problem::new(&[3, 9, 35], 0, TURNED).written(PADDED))
}

#[test]
fn a_copy_goes_between_parts_of_one_buffer() -> Outcome {
    let x = TensorHandle::upload(client(), &[1, 2, 3, 4, 5, 6], &[2, 3])?;
    copy_into(client(), &x.slice(0, 1..)?, &mut x.slice(0, ..1)?)?;
    assert_eq!(x.read(client())?, [4, 5, 6, 4, 5, 6]);
    Ok(())
}

fn check_any(problem: Problem, random: &mut Rng) -> Outcome {
    let [y, mask] = [(); 2].map(|()| {
        let lens = problem.shape[random.usize(..=problem.shape.len()) / 2..].iter();
        Vec::from_iter(lens.map(|&len| if random.u8(..4) == 0 { 1 } else { len }))
    });
    let others = [(&y[..], Storage::random(random)), (&mask[..], Storage::random(random))];
    match random.u8(..4) {
        0 => check_copy::<f32, f32>(problem),
        1 => check_copy::<u8, bf16>(problem),
        which => check_blend(problem, others, which == 2),
    }
}

#[test]
fn random_maps_match_the_host() -> Outcome {
    on_random_problems(24, check_any)
}

#[test]
fn empty_tensors_are_fine_and_bad_shapes_are_named() -> Outcome {
    let client = client();
    let zeros = |shape: &[usize]| TensorHandle::<i32>::zeros(client, shape);
    let (mut x, row) = (zeros(&[2, 3])?, zeros(&[3])?);
    assert_eq!(map(client, Subtract, [&zeros(&[0, 1])?, &row])?.shape(), [0, 3]);
    let clash = map(client, Subtract, [&x, &zeros(&[2])?]);
    assert_invalid(clash, "map: the shapes [[2, 3], [2]] cannot be broadcast together");
    assert_invalid(copy_into(client, &x, &mut zeros(&[3])?), "[2, 3] cannot be broadcast to [3]");
    assert_invalid(copy_into(client, &x, &mut row.broadcast(&[2, 3])?), "may overlap itself");
    assert_invalid(map_in_place(client, Subtract, &mut x, &[]), "the function takes 2 elements");
    assert!(copy_into(client, &x.clone(), &mut x).is_err());
    Ok(())
}
