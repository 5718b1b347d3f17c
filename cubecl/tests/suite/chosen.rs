//! Element types that a launch chooses.

use crate::client;
use crate::support::{ONE_CUBE, ONE_UNIT, Outcome, assert_invalid};
use cubecl::prelude::*;
use cubecl::std::{Coords1d, ViewMut};
use cubecl::target::elem_of;
use cubecl::{Cast, Elem};

#[derive(CubeType, Clone, Copy)]
struct Both<F: Float, I: Int>(F, I);

/// Each type decides a scalar, a buffer, a record in shared memory, and how arithmetic rounds or wraps.
#[cube(launch)]
fn mix<F: Float, I: Int>(
    (step, start): (F, I),
    floats: &mut [F],
    mut ints: ViewMut<'_, I, Coords1d>,
    #[define(F)] _float: Elem,
    #[define(I)] _int: Elem,
) {
    let (mut shared, float) = (Shared::<[Both<F, I>]>::new_slice(2), elem_of::<F>());
    shared[1] = Both(floats[0] + step, start << 1);
    floats[0] = shared[1].0.max(-F::INFINITY);
    ints.write(0, shared[1].1 | I::from_int(1));
    ints.write(1, I::cast_from(comptime!(float.size() as u32)));
}

fn mixed<F: Element, I: Element>(first: F) -> Result<(F, Vec<I>), cubecl::Error> {
    let (mut floats, mut ints) =
        (client().upload(&[first])?, TensorHandle::<I>::zeros(client(), &[2])?);
    let scalars = (Cast(0.5), Cast(200));
    mix::launch(
        client(),
        ONE_CUBE,
        ONE_UNIT,
        scalars,
        floats.binding_mut(),
        ints.raw_mut(),
        F::ELEM,
        I::ELEM,
    )?;
    Ok((client().read(&floats)?[0], ints.read(client())?))
}

#[test]
fn one_kernel_computes_in_each_type() -> Outcome {
    assert_eq!(mixed::<f32, i32>(2048.0)?, (2048.5, vec![401, 4]));
    assert_eq!(mixed::<f16, u8>(f16::from_f32(2048.0))?, (f16::from_f32(2048.0), vec![145, 2]));
    Ok(())
}

#[test]
fn a_type_must_meet_its_bound_and_its_buffer() -> Outcome {
    assert_invalid(mixed::<i32, i32>(0), "`F` is `Float`, and cannot be i32");
    assert_invalid(mixed::<f32, f32>(0.0), "`I` is `Int`, and cannot be f32");
    let (mut floats, mut ints) =
        (client().zeros::<f32>(1)?, TensorHandle::<u32>::zeros(client(), &[2])?);
    let launch = |floats: cubecl::Binding<'_>, ints: cubecl::std::RawTensor<'_>, float| {
        mix::launch(
            client(),
            ONE_CUBE,
            ONE_UNIT,
            (Cast(0), Cast(0)),
            floats,
            ints,
            float,
            Elem::U32,
        )
    };
    assert_invalid(
        launch(floats.binding_mut(), ints.raw_mut(), Elem::F16),
        "f32 is bound to a slice of f16",
    );
    assert_invalid(launch(floats.binding(), ints.raw_mut(), Elem::F32), "only borrowed");
    assert_invalid(launch(floats.binding_mut(), ints.raw(), Elem::F32), "only borrowed");
    let past = floats.binding_mut().with(Elem::F16, 1, 2);
    assert_invalid(launch(past, ints.raw_mut(), Elem::F16), "not within its buffer");
    launch(floats.binding_mut().with(Elem::F16, 0, 2), ints.raw_mut(), Elem::F16)
}
