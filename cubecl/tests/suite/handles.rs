//! A `TensorHandle`'s rearrangements and copies, against `ndarray` doing the same.

use crate::client;
use crate::layouts::{dot, positions, random_tensor};
use crate::support::*;
use cubecl::Error;
use cubecl::matmul::{Epilogue, Matmul};
use cubecl::prelude::*;
use cubecl::std::{Coords2d, View};
use fastrand::Rng;
use ndarray::{ArrayD, Axis, Ix2, s};

fn counting_array(shape: &[usize]) -> ArrayD<u32> {
    let count = shape.iter().product::<usize>() as u32;
    ArrayD::from_shape_vec(shape, Vec::from_iter(0..count)).expect("the counts agree")
}

fn counting_tensor(shape: &[usize]) -> Result<TensorHandle<u32>, Error> {
    TensorHandle::from_ndarray(client(), &counting_array(shape))
}

/// A shape of up to four axes that has `count` elements.
fn factors(rng: &mut Rng, mut count: usize) -> Vec<usize> {
    let mut shape = Vec::new();
    for _ in 0..rng.usize(..4) {
        let divisors = (1..=count.max(3)).filter(|&len| count.is_multiple_of(len));
        shape.extend(rng.choice(Vec::from_iter(divisors)));
        count /= shape[shape.len() - 1];
    }
    shape.insert(rng.usize(..=shape.len()), count);
    shape
}

/// Whether any strides walk `tensor`'s elements, in order, with the shape `shape`.
fn has_strides_for(tensor: &TensorHandle<u32>, shape: &[usize]) -> bool {
    let places =
        Vec::from_iter(positions(tensor.shape()).iter().map(|at| dot(at, tensor.strides())));
    let next_on = |axis: usize| places.get(shape[axis + 1..].iter().product::<usize>());
    let strides = Vec::from_iter((0..shape.len()).map(|axis| *next_on(axis).unwrap_or(&0)));
    positions(shape).iter().map(|at| dot(at, &strides)).eq(places.iter().copied())
}

/// Makes one random change to both.
fn rearrange(rng: &mut Rng, tensor: &mut TensorHandle<u32>, array: &mut ArrayD<u32>) -> Outcome {
    let (rank, axis) = (array.ndim(), rng.usize(..array.ndim()));
    match rng.u8(..5) {
        0 => {
            let other = rng.usize(..rank);
            *tensor = tensor.transpose(axis, other)?;
            array.swap_axes(axis, other);
        }
        1 => {
            let mut order = Vec::from_iter(0..rank);
            rng.shuffle(&mut order);
            *tensor = tensor.permute(&order)?;
            *array = array.clone().permuted_axes(order);
        }
        2 => {
            let len = array.shape()[axis];
            let range = rng.usize(..=len / 2)..rng.usize(len.div_ceil(2)..=len);
            *tensor = tensor.slice(axis, range.clone())?;
            array.slice_axis_inplace(Axis(axis), range.into());
        }
        3 => {
            let stretch = |&len: &usize| if len == 1 { rng.usize(1..4) } else { len };
            let mut shape = Vec::from_iter(array.shape().iter().map(stretch));
            shape.splice(..0, (rank < 4).then(|| rng.usize(1..3)));
            *tensor = tensor.broadcast(&shape)?;
            *array = array.broadcast(shape).expect("only ones were stretched").to_owned();
        }
        _ => {
            let shape = factors(rng, array.len());
            if !has_strides_for(tensor, &shape) {
                assert_invalid(tensor.reshape(&shape), "without a copy: call `into_contiguous`");
                return Ok(());
            }
            *tensor = tensor.reshape(&shape)?;
            *array = array.to_shape(shape).expect("the counts agree").to_owned();
        }
    }
    Ok(())
}

#[test]
fn rearranging_copies_nothing_and_agrees_with_ndarray() -> Outcome {
    let mut rng = Rng::with_seed(seed());
    for _ in 0..samples(40) {
        let shape = Vec::from_iter((0..rng.usize(1..4)).map(|_| rng.usize(1..7)));
        let (original, mut array) = (counting_tensor(&shape)?, counting_array(&shape));
        let mut tensor = original.clone();
        for _ in 0..6 {
            rearrange(&mut rng, &mut tensor, &mut array)?;
            assert!(std::ptr::eq(tensor.buffer(), original.buffer()));
            assert_eq!(tensor.to_ndarray(client())?, array, "{tensor:?}");
        }
    }
    Ok(())
}

/// Asserts that the contiguous form of `tensor` is a whole buffer of its elements.
#[track_caller]
fn assert_copies(tensor: &TensorHandle<u32>) -> Outcome {
    let dense = tensor.clone().into_contiguous(client())?;
    assert!(dense.is_contiguous() && dense.shape() == tensor.shape(), "{dense:?}");
    assert_eq!(client().read(dense.buffer())?, tensor.read(client())?, "{tensor:?}");
    Ok(())
}

#[test]
fn any_tensor_becomes_contiguous() -> Outcome {
    let mut rng = Rng::with_seed(seed());
    for _ in 0..samples(4) {
        let shape = [(); 3].map(|()| rng.usize(2..6));
        assert_copies(&random_tensor(&mut rng, &shape)?.slice(1, 1..)?)?;
    }
    let (matrix, cube) = (counting_tensor(&[6, 16])?, counting_tensor(&[3, 35, 2, 18])?);
    let (aligned, askew) = (matrix.slice(1, 4..12)?, matrix.slice(1, 2..10)?);
    assert_eq!([&matrix, &aligned, &askew].map(TensorHandle::max_vector_size), [4, 4, 2]);
    [aligned, askew, matrix.slice(0, 2..4)?, matrix.slice(0, 3..3)?]
        .iter()
        .try_for_each(assert_copies)?;
    // These go through tiles, with edges on both axes.
    assert_copies(&cube.permute(&[3, 2, 0, 1])?.slice(0, 1..)?)?;
    assert_copies(&cube.permute(&[0, 3, 2, 1])?)?;

    let same = matrix.reshape(&[96, 1])?.transpose(0, 1)?.into_contiguous(client())?;
    assert!(std::ptr::eq(same.buffer(), matrix.buffer()) && same.strides() == [96, 1]);
    Ok(())
}

#[test]
fn a_cast_converts_as_rust_does() -> Outcome {
    let numbers = [-1.5, 300.7, f32::NAN, 2.9, 65.0, -0.0, 1e10, 255.0];
    let tensor = TensorHandle::upload(client(), &numbers, &[2, 4])?;
    assert_eq!(tensor.cast::<u8>(client())?.read(client())?, numbers.map(|x| x as u8));

    let integers = counting_tensor(&[17, 20])?.transpose(0, 1)?;
    let expected = integers.read(client())?.into_iter().map(|x| bf16::from_f32(x as f32));
    assert_eq!(integers.cast::<bf16>(client())?.read(client())?, Vec::from_iter(expected));
    Ok(())
}

#[test]
fn a_kernel_sees_only_a_slices_own_part() -> Outcome {
    #[cube(launch)]
    fn fill(x: &mut [u32]) {
        for item in x.iter_mut() {
            *item = 9;
        }
    }
    let whole = counting_tensor(&[3, 2])?;
    fill::launch(client(), ONE_CUBE, ONE_UNIT, &mut whole.slice(0, 1..=1)?)?;
    assert_eq!(whole.read(client())?, [0, 1, 9, 9, 4, 5]);
    Ok(())
}

#[derive(CubeType, CubeLaunch)]
struct Residual<'a> {
    addend: View<'a, f32, Coords2d>,
}

#[cube]
impl Epilogue for Residual<'_> {
    type Value = f32;

    fn apply(self, value: f32, _: usize, row: usize, column: usize) -> f32 {
        value + self.addend.read((row as u32, column as u32))
    }
}

#[test]
fn a_product_takes_slices_and_its_epilogue_a_view() -> Outcome {
    let numbers = Vec::from_iter((0..72).map(|x| x as f32));
    let whole = TensorHandle::upload(client(), &numbers, &[6, 12])?;
    let part = whole.slice(0, 1..5)?.slice(1, 3..7)?;
    let array = part.to_ndarray(client())?.into_dimensionality::<Ix2>().expect("it is a matrix");
    let transposed = part.transpose(0, 1)?;
    let matmul = Matmul::<f32>::new().epilogue::<Residual>(ResidualLaunch::new(&transposed));
    let result = matmul.run(client(), &part, &part)?.to_ndarray(client())?;
    assert_eq!(result, (array.dot(&array) + array.t()).into_dyn());
    Ok(())
}

#[test]
fn impossible_rearrangements_are_refused() -> Outcome {
    let tensor = counting_tensor(&[2, 3])?;
    assert_invalid(tensor.permute(&[0, 0]), "[2, 3] cannot have its axes in the order [0, 0]");
    assert_invalid(tensor.permute(&[1, 0, 2]), "in the order [1, 0, 2]");
    assert_invalid(tensor.slice(2, ..), "has no axis 2");
    assert_invalid(tensor.slice(1, 2..4), "has no range 2..4 on axis 1");
    assert_invalid(tensor.slice(1, ..=usize::MAX), "has no range");
    assert_invalid(tensor.slice(0, tensor.shape()[0]..1), "has no range 2..1");
    assert_invalid(tensor.broadcast(&[3]), "cannot be broadcast to [3]");
    assert_invalid(tensor.broadcast(&[4, 3]), "cannot be broadcast to [4, 3]");
    assert_invalid(tensor.broadcast(&[usize::MAX, 2, 3]), "too many elements");
    assert_invalid(tensor.reshape(&[7]), "has 6 elements, and [7] has 7");
    let huge = tensor.broadcast(&[1 << 58, 2, 3])?;
    assert!(matches!(huge.read(client()), Err(Error::OutOfMemory { .. })));
    assert!(matches!(huge.into_contiguous(client()), Err(Error::OutOfMemory { .. })));
    Ok(())
}

#[test]
fn debug_output_is_one_line() -> Outcome {
    let (tensor, device) = (counting_tensor(&[3, 4])?, client().info().id());
    let buffer = format!("in Buffer<u32>[12] on {device}");
    assert_eq!(
        format!("{tensor:?}"),
        format!("TensorHandle<u32>[3, 4] with strides [4, 1] {buffer}")
    );
    assert_eq!(
        format!("{:#?}", tensor.slice(0, 1..)?.transpose(0, 1)?),
        format!("TensorHandle<u32>[4, 2] with strides [1, 4] from 4 {buffer}")
    );
    Ok(())
}

#[test]
fn an_array_may_have_any_strides() -> Outcome {
    let array = ndarray::array![[1.0f32, 2.0, 3.0], [4.0, 5.0, 6.0]];
    for view in [array.view(), array.t(), array.slice(s![..;-1, ..;2]), array.slice(s![..0, ..])] {
        let tensor = TensorHandle::from_ndarray(client(), &view)?;
        assert_eq!(tensor.to_ndarray(client())?, view.into_dyn());
    }
    Ok(())
}
