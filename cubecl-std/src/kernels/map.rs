//! Elementwise work: a copy, and a caller's function of up to three tensors.

use super::lines::{check_output, filled, invalid};
use super::walk::{Grid, Steps, Walk, broadcast, common_shape};
use crate::{RawTensor, TensorHandle};
use cubecl_core::prelude::*;
use cubecl_core::{Elem, Error};
use smallvec::SmallVec;

/// A function of one element from each of `N` tensors, where `N` is 1, 2 or 3.
///
/// Implement it for a struct that derives `CubeLaunch`, whose fields are its other arguments. Give it
/// to [`map`], [`map_into`] or [`map_in_place`].
#[cube]
pub trait Elementwise<const N: usize>: LaunchArg + Sized {
    /// What it computes in. Each element is cast to this, and the result to the output's type.
    type Value: Numeric;

    /// The result for the `elements` at one position.
    ///
    /// It is called once for each position, by any unit and in any order, so it must not use barriers
    /// or planes. Its indices are checked, as under `launch`.
    fn apply(&self, elements: [Self::Value; N]) -> Self::Value;
}

/// A tensor of any element type, so that one list can have several.
pub trait AnyTensor {
    /// The tensor without its Rust type.
    fn as_raw(&self) -> RawTensor<'_>;
}

impl<E: Element> AnyTensor for TensorHandle<E> {
    fn as_raw(&self) -> RawTensor<'_> {
        self.raw()
    }
}

impl AnyTensor for RawTensor<'_> {
    fn as_raw(&self) -> RawTensor<'_> {
        self.clone()
    }
}

/// `function` of the `inputs`, which are broadcast against each other by NumPy's rule.
///
/// The function is a value of its struct `Name`, or `NameLaunch::new(..)` if that holds buffers.
pub fn map<F: Elementwise<N> + 'static, E: Element, const N: usize>(
    client: &Client,
    function: impl Argument<F>,
    inputs: [&TensorHandle<E>; N],
) -> Result<TensorHandle<E>, Error> {
    let shapes = inputs.map(TensorHandle::shape);
    let Some(shape) = common_shape(&shapes) else {
        return invalid("map", format_args!("the shapes {shapes:?} cannot be broadcast together"));
    };
    let inputs = inputs.map(|input| input as &dyn AnyTensor);
    filled(client, &shape, |out| map_into(client, function, inputs, out))
}

/// [`map`] into `out`, to whose shape the inputs are broadcast. Each may have its own type.
pub fn map_into<F: Elementwise<N> + 'static, O: Element, const N: usize>(
    client: &Client,
    function: impl Argument<F>,
    inputs: [&dyn AnyTensor; N],
    out: &mut TensorHandle<O>,
) -> Result<(), Error> {
    queue(client, function, &inputs, out.raw_mut())
}

/// [`map`] of `tensor` and then the `others`, which replaces the elements of `tensor`.
pub fn map_in_place<F: Elementwise<N> + 'static, E: Element, const N: usize>(
    client: &Client,
    function: impl Argument<F>,
    tensor: &mut TensorHandle<E>,
    others: &[&dyn AnyTensor],
) -> Result<(), Error> {
    if others.len() + 1 != N {
        let given = format_args!("is given the tensor and {} more", others.len());
        return invalid("map", format_args!("the function takes {N} elements, and {given}"));
    }
    queue(client, function, others, tensor.raw_mut())
}

/// Copies `input` to `out`, to whose shape it is broadcast. Elements are converted as `as` does.
pub fn copy_into<E: Element, O: Element>(
    client: &Client,
    input: &TensorHandle<E>,
    out: &mut TensorHandle<O>,
) -> Result<(), Error> {
    copy_raw(client, &input.raw(), &out.raw_mut())
}

type Inputs<'a> = SmallVec<[RawTensor<'a>; 3]>;

/// The walk over `out` and then the `inputs`, unless there is nothing to write.
fn walk(
    client: &Client,
    name: &str,
    inputs: &[RawTensor<'_>],
    out: &RawTensor<'_>,
) -> Result<Option<Walk>, Error> {
    let shape = out.shape();
    check_output(name, out, &shape)?;
    let inputs = inputs.iter().map(|input| broadcast((name, "an input"), input, &shape));
    let inputs = inputs.collect::<Result<Inputs<'_>, _>>()?;
    let tensors: SmallVec<[_; 4]> = [out].into_iter().chain(&inputs).collect();
    Ok((!shape.contains(&0)).then(|| Walk::new(client, &tensors, 8)))
}

pub(crate) fn copy_raw(
    client: &Client,
    input: &RawTensor<'_>,
    out: &RawTensor<'_>,
) -> Result<(), Error> {
    let Some(walk) = walk(client, "copy", std::slice::from_ref(input), out)? else { return Ok(()) };
    copy::launch(
        client,
        walk.cube_count(),
        walk.cube_dim(),
        walk.pattern.width,
        walk.grid(),
        (input.binding, walk.steps(1)),
        (out.binding, walk.steps(0)),
        input.binding.elem,
        out.binding.elem,
    )
}

#[cube(launch)]
fn copy<E: Numeric, O: Numeric, N: Size>(
    grid: &Grid,
    input: (&[E], &Steps),
    output: (&mut [O], &Steps),
    #[define(E)] _input_type: Elem,
    #[define(O)] _output_type: Elem,
) {
    if grid.is_past_end() {
        return;
    }
    let items = grid.read::<E, N>(input.0, input.1);
    #[unroll]
    for item in 0..grid.pattern.items {
        grid.spot(item).write::<O, N>(output.0, output.1, Vector::cast_from(items[item]));
    }
}

/// If the `inputs` are one too few, `out` is the first.
fn queue<F: Elementwise<N> + 'static, const N: usize>(
    client: &Client,
    function: impl Argument<F>,
    inputs: &[&dyn AnyTensor],
    out: RawTensor<'_>,
) -> Result<(), Error> {
    const { assert!(N >= 1 && N <= 3, "a map takes 1 to 3 tensors") };
    let inputs: Inputs<'_> = inputs.iter().map(|input| input.as_raw()).collect();
    let Some(walk) = walk(client, "map", &inputs, &out)? else { return Ok(()) };
    let operand = |nth: usize| inputs.get(nth).map(|input| (input.binding, walk.steps(nth + 1)));
    let elem = |nth: usize| inputs.get(nth).unwrap_or(&out).binding.elem;
    elementwise::launch::<F, N>(
        client,
        walk.cube_count(),
        walk.cube_dim(),
        walk.pattern.width,
        function,
        walk.grid(),
        operand(0),
        operand(1),
        operand(2),
        (out.binding, walk.steps(0)),
        inputs.len() < N,
        elem(0),
        elem(1),
        elem(2),
        out.binding.elem,
    )
}

/// Adds the unit's items of `tensor` to `all`.
#[cube]
fn fetch<E: Numeric, A: Numeric, N: Size>(
    all: &mut Sequence<Vector<A, N>>,
    grid: &Grid,
    tensor: Option<(&[E], &Steps)>,
) {
    if let Some((tensor, at)) = tensor {
        let items = grid.read::<E, N>(tensor, at);
        #[unroll]
        for item in 0..grid.pattern.items {
            all.push(Vector::cast_from(items[item]));
        }
    }
}

#[cube(launch)]
fn elementwise<
    F: Elementwise<M>,
    const M: usize,
    X: Numeric,
    Y: Numeric,
    Z: Numeric,
    O: Numeric,
    N: Size,
>(
    function: F,
    grid: &Grid,
    first: Option<(&[X], &Steps)>,
    second: Option<(&[Y], &Steps)>,
    third: Option<(&[Z], &Steps)>,
    output: (&mut [O], &Steps),
    #[comptime] in_place: bool,
    #[define(X)] _first_type: Elem,
    #[define(Y)] _second_type: Elem,
    #[define(Z)] _third_type: Elem,
    #[define(O)] _output_type: Elem,
) {
    if grid.is_past_end() {
        return;
    }
    let (output, at) = output;
    let (mut all, items) = (Sequence::<Vector<F::Value, N>>::new(), grid.pattern.items);
    if in_place {
        fetch::<O, F::Value, N>(&mut all, grid, Some((&*output, at)));
    }
    fetch::<X, F::Value, N>(&mut all, grid, first);
    fetch::<Y, F::Value, N>(&mut all, grid, second);
    fetch::<Z, F::Value, N>(&mut all, grid, third);
    #[unroll]
    for item in 0..items {
        let (spot, mut results) = (grid.spot(item), Vector::<O, N>::default());
        #[unroll]
        for lane in 0..N::value() {
            let mut elements = [F::Value::from_int(0); M];
            #[unroll]
            for nth in 0..M {
                elements[nth] = all[nth * items + item].extract(lane);
            }
            // The function might fault on the zeros past the end.
            if spot.holds(lane) {
                results.insert(lane, O::cast_from(function.apply(elements)));
            }
        }
        spot.write::<O, N>(output, at, results);
    }
}
