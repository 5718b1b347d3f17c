use super::problem::*;
use crate::client;
use crate::support::{Outcome, assert_invalid};
use cubecl::Error;
use cubecl::prelude::*;
use cubecl::std::{gather, gather_into, scatter_add_into, scatter_into};
use fastrand::Rng;

/// Indices of the shape `own` along the problem's axis, and what they pick.
struct Picks {
    indices: Guarded<i32>,
    shape: Vec<usize>,
    /// For each element of that shape, its row-major index in the problem's tensor.
    places: Vec<usize>,
}

fn picks(problem: &Problem, (own, storage): (&[usize], Storage)) -> Result<Picks, Error> {
    let (mut random, axis) = (seeded(), problem.axis);
    let (mut shape, len) = (problem.shape.clone(), problem.shape[axis]);
    let indices = Guarded::new(own, storage, &mut |_| random.usize(..len) as f64)?;
    shape[axis] = own[axis];
    let inner: usize = shape[axis + 1..].iter().product();
    let place = |(at, index): (usize, usize)| {
        (at / inner / own[axis] * len + indices.values[index] as usize) * inner + at % inner
    };
    let places = broadcast_indices(own, &shape).into_iter().enumerate().map(place).collect();
    Ok(Picks { indices, shape, places })
}

fn check_gather<E: Number>(problem: Problem, indices: (&[usize], Storage)) -> Outcome {
    let Picks { indices, shape, places } = picks(&problem, indices)?;
    let input = Guarded::<E>::new(&problem.shape, problem.input, &mut |at| (at % 251) as f64)?;
    let mut out = Guarded::<E>::output(&shape, problem.output)?;
    gather_into(client(), &input.tensor, problem.axis, &indices.tensor, &mut out.tensor)?;
    let expected = Vec::from_iter(places.iter().map(|&place| input.values[place]));
    let name = format!("a gather of {problem:?} by {:?}", indices.tensor);
    assert_close(&out.read()?, &expected, [0.0; 2], &name);
    Ok(())
}

/// The sums are of small integers, so their order changes nothing.
fn check_scatter<E: Number>(problem: Problem, indices: (&[usize], Storage), adds: bool) -> Outcome {
    let Picks { indices, shape, places } = picks(&problem, indices)?;
    let values = Guarded::<E>::new(&shape, problem.input, &mut |at| (at % 101) as f64)?;
    let mut out = Guarded::<E>::output(&problem.shape, problem.output)?;
    let scatter = if adds { scatter_add_into } else { scatter_into };
    scatter(client(), &values.tensor, problem.axis, &indices.tensor, &mut out.tensor)?;
    let mut expected = out.values.clone();
    for (&place, value) in places.iter().zip(&values.values) {
        expected[place] = if adds { expected[place] + value } else { *value };
    }
    let name = format!("a scatter to {problem:?} by {:?}", indices.tensor);
    assert_close(&out.read()?, &expected, [0.0; 2], &name);
    Ok(())
}

#[test]
fn a_gather_takes_rows_or_elements() -> Outcome {
    check_gather::<bf16>(Problem::new(&[9, 24], 0, DENSE), (&[50, 1], DENSE))?;
    check_gather::<f32>(Problem::new(&[5, 70], 1, PADDED), (&[5, 12], DENSE))
}

#[test]
fn a_scatter_keeps_the_last_of_equal_indices_or_adds_them() -> Outcome {
    check_scatter::<f32>(Problem::new(&[30, 24], 0, DENSE), (&[50, 1], DENSE), false)?;
    check_scatter::<f32>(Problem::new(&[5, 20], 1, DENSE).written(PADDED), (&[5, 33], DENSE), true)
}

fn check_any(problem: Problem, random: &mut Rng) -> Outcome {
    let lens = problem.shape.iter().map(|&len| if random.u8(..3) == 0 { 1 } else { len });
    let mut own = Vec::from_iter(lens);
    own[problem.axis] = random.usize(1..=own[problem.axis] * 2);
    let indices = (&own[..], Storage::random(random));
    match random.u8(..5) {
        0 => check_gather::<f32>(problem, indices),
        1 => check_gather::<u8>(problem, indices),
        2 => check_scatter::<bf16>(problem, indices, false),
        which => check_scatter::<i32>(problem, indices, which == 3),
    }
}

#[test]
fn random_gathers_and_scatters_match_the_host() -> Outcome {
    on_random_problems(24, check_any)
}

/// The tensor is part of a larger one, so that such an index is still within the buffer.
#[test]
fn an_index_that_is_not_on_the_axis_is_a_fault() -> Outcome {
    let client = client();
    let mut x = TensorHandle::<f32>::zeros(client, &[2, 8])?.slice(1, 2..5)?;
    let one = TensorHandle::upload(client, &[1.0f32], &[])?;
    for bad in [3, -1] {
        let indices = TensorHandle::upload(client, &[0, bad], &[1, 2])?;
        for result in [
            gather(client, &x, 1, &indices).and_then(|_| client.sync()),
            scatter_into(client, &one, 1, &indices, &mut x).and_then(|()| client.sync()),
            scatter_add_into(client, &one, 1, &indices, &mut x).and_then(|()| client.sync()),
        ] {
            let Err(Error::Fault { cause, .. }) = result else { panic!("{bad} gave {result:?}") };
            assert!(cause.contains("an index is not on the axis"), "{cause}");
        }
    }
    let wide = TensorHandle::upload(client, &[(1u128 << 64) + 1], &[1, 1])?;
    let result = gather(client, &x, 1, &wide).and_then(|_| client.sync());
    assert!(matches!(result, Err(Error::Fault { .. })), "{result:?}");
    Ok(())
}

#[test]
fn no_indices_are_fine_and_bad_shapes_are_named() -> Outcome {
    let client = client();
    let zeros = |shape: &[usize]| TensorHandle::<u32>::zeros(client, shape);
    let (mut x, none) = (zeros(&[2, 3])?, zeros(&[0, 1])?);
    assert_eq!(gather(client, &x, 0, &none)?.shape(), [0, 3]);
    scatter_into(client, &zeros(&[3])?, 0, &none, &mut x)?;
    assert_invalid(gather(client, &x, 2, &x), "gather: the shape [2, 3] has no axis 2");
    let flat = gather(client, &x, 0, &zeros(&[3])?);
    assert_invalid(flat, "indices of [3] do not fit axis 0 of the shape [2, 3]");
    assert_invalid(gather(client, &none, 0, &x), "[0, 1] has no elements to index");
    let long = scatter_into(client, &zeros(&[4])?, 0, &zeros(&[5, 1])?, &mut x);
    assert_invalid(long, "scatter: values of [4] cannot be broadcast to [5, 3]");
    Ok(())
}
