//! Tensors, layouts and views.

use crate::client;
use crate::support::*;
use cubecl::prelude::*;
use cubecl::std::{
    Coords1d, Coords2d, Layout, PlainLayout, StridedLayout, View, ViewLaunch, ViewMut,
};

fn counting_tensor(shape: &[usize]) -> Result<TensorHandle<u32>, cubecl::Error> {
    TensorHandle::upload(
        client(),
        &Vec::from_iter(0..shape.iter().product::<usize>() as u32),
        shape,
    )
}

#[cube]
fn offset(tensor: &Tensor<u32>, position: usize) -> usize {
    let (mut rest, mut offset) = (position, 0);
    for axis in (0..tensor.rank()).rev() {
        offset += rest % tensor.shape(axis) * tensor.stride(axis);
        rest /= tensor.shape(axis);
    }
    offset
}

#[cube(launch)]
fn copy(from: &Tensor<u32>, to: &mut Tensor<u32>) {
    if ABSOLUTE_POS < to.len() {
        let at = offset(to, ABSOLUTE_POS);
        to[at] = from[offset(from, ABSOLUTE_POS)];
    }
}

#[test]
fn kernels_and_reads_agree_on_any_strides() -> Outcome {
    let cases: [(_, &[u32]); 5] = [
        (counting_tensor(&[2, 3])?.transpose(0, 1)?, &[0, 3, 1, 4, 2, 5]),
        (TensorHandle::from_buffer(counting(9)?, &[2, 2], &[0, 8])?, &[0, 8, 0, 8]),
        (TensorHandle::from_buffer(counting(9)?, &[2, 1, 2], &[2, 99, 1])?, &[0, 1, 2, 3]),
        (TensorHandle::upload(client(), &[7], &[])?, &[7]),
        (counting_tensor(&[3, 0])?, &[]),
    ];
    for (tensor, expected) in cases {
        let mut dense = TensorHandle::zeros(client(), tensor.shape())?;
        copy::launch(client(), ONE_CUBE, CubeDim::new_1d(8), &tensor, &mut dense)?;
        assert_eq!(client().read(dense.buffer())?, expected);
        assert_eq!(tensor.read(client())?, expected);
        assert_eq!(pollster::block_on(tensor.read_async(client()))?, expected);
    }
    Ok(())
}

#[test]
fn impossible_tensors_are_refused() -> Outcome {
    let over = |shape, strides| TensorHandle::from_buffer(counting(6)?, shape, strides);
    assert_invalid(TensorHandle::upload(client(), &[1u32; 5], &[2, 3]), "[2, 3] has 6 elements");
    assert_invalid(TensorHandle::<u32>::zeros(client(), &[usize::MAX, 0, 2]), "too many");
    assert_invalid(over(&[2, 3], &[1]), "differ in rank");
    assert_invalid(over(&[2, 3], &[4, 1]), "reach element 6");
    assert_invalid(over(&[3, 3], &[usize::MAX, 1]), "reach element");
    assert_invalid(counting_tensor(&[2, 3])?.transpose(0, 2), "no axis 2");

    let (mut tensor, mut repeating) = (counting_tensor(&[2, 2])?, over(&[2, 2], &[1, 1])?);
    assert_invalid(copy::launch(client(), ONE_CUBE, ONE_UNIT, &tensor, &mut repeating), "overlap");
    let alias = tensor.transpose(0, 1)?;
    assert_invalid(copy::launch(client(), ONE_CUBE, ONE_UNIT, &alias, &mut tensor), "also another");
    Ok(())
}

#[cube(launch)]
fn add(from: &[u32], to: &mut [u32]) {
    for index in 0..to.len() {
        to[index] += from[index % from.len()];
    }
}

#[test]
fn a_slice_is_exactly_a_contiguous_tensor() -> Outcome {
    let (square, tens) = (counting_tensor(&[3, 3])?, TensorHandle::upload(client(), &[10], &[1])?);
    let add = |from: &TensorHandle<u32>, to: &mut TensorHandle<u32>| {
        add::launch(client(), ONE_CUBE, ONE_UNIT, from, to)
    };
    let remedies = "take it as a `View` or a `Tensor`, copy it with `into_contiguous`, or pass its";
    for mut strided in [square.slice(1, 1..2)?, square.transpose(0, 1)?, tens.broadcast(&[2])?] {
        assert_invalid(add(&strided, &mut counting_tensor(&[1])?), remedies);
        assert_invalid(add(&counting_tensor(&[1])?, &mut strided), "is not contiguous");
    }
    add(&tens, &mut square.slice(0, 2..)?)?;
    add(&tens, &mut square.slice(0, ..2)?.slice(1, 1..2)?.storage())?;
    assert_eq!(square.read(client())?, [0, 11, 12, 13, 14, 5, 16, 17, 18]);

    let mut front = TensorHandle::from_buffer(counting(4)?, &[2], &[1])?;
    add(&tens, &mut front)?;
    assert_eq!(client().read(front.buffer())?, [10, 11, 2, 3]);
    Ok(())
}

#[test]
fn a_given_layout_takes_no_strided_tensor() -> Outcome {
    #[cube(launch)]
    fn second(x: View<'_, u32, Coords1d>, out: &mut [u32]) {
        out[0] = x.read(1);
    }
    let (column, mut out) = (counting_tensor(&[3, 3])?.slice(1, 1..2)?, counting(1)?);
    let mut run = |tensor: &TensorHandle<u32>| {
        let view = ViewLaunch::new(tensor, PlainLayout::new(3));
        second::launch(client(), ONE_CUBE, ONE_UNIT, view, &mut out)
    };
    assert_invalid(run(&column), "the layout of `ViewLaunch::new` ignores strides");
    run(&column.storage())?;
    assert_eq!(client().read(&out)?, [2]);
    Ok(())
}

#[test]
fn a_tensor_of_vectors_is_a_slice_whose_shape_counts_scalars() -> Outcome {
    #[cube(launch)]
    fn kernel<N: Size>(x: &Tensor<Vector<u32, N>>, out: &mut [u32]) {
        (out[0], out[1], out[2]) = (x.len() as u32, x.shape(1) as u32, x.stride(0) as u32);
        for item in x[1..].iter() {
            out[3] += item.extract(1);
        }
        out[4] = x.as_scalars()[7];
    }
    let mut out = TensorHandle::zeros(client(), &[5])?;
    kernel::launch(client(), ONE_CUBE, ONE_UNIT, 2, &counting_tensor(&[2, 4])?, &mut out)?;
    assert_eq!(out.read(client())?, [4, 4, 4, 3 + 5 + 7, 7]);
    Ok(())
}

/// A lower triangle, packed row after row.
#[derive(CubeType)]
struct Triangle {
    rows: u32,
}

#[cube]
impl Layout for Triangle {
    type Coordinates = Coords2d;
    type SourceCoordinates = Coords1d;

    fn to_source_pos(&self, (row, column): Coords2d) -> usize {
        (row * (row + 1) / 2 + column) as usize
    }

    fn to_source_pos_checked(&self, pos: Coords2d) -> (usize, bool) {
        if pos.0 >= self.rows {
            return (0, false);
        }
        (self.to_source_pos(pos), pos.1 <= pos.0)
    }

    fn shape(&self) -> Coords2d {
        (self.rows, self.rows)
    }
}

#[cube]
fn transfer<E: CubePrimitive>(from: &View<'_, E, Coords2d>, to: &mut ViewMut<'_, E, Coords2d>) {
    let pos = (UNIT_POS_Y, UNIT_POS_X);
    to.write_checked(pos, from.read_checked(pos));
}

#[test]
fn views_go_through_a_users_layout() -> Outcome {
    #[cube(launch)]
    fn kernel(packed: &[u32], dense: &mut [u32], doubled: &mut [u32], rows: u32) {
        let triangle = View::new(packed, Triangle { rows });
        let transposed = StridedLayout::new(1, triangle.shape(), (1, rows as usize));
        transfer(&triangle, &mut ViewMut::new(dense, transposed));
        let (mut doubled, pos) =
            (ViewMut::new(doubled, Triangle { rows }), (UNIT_POS_Y, UNIT_POS_X));
        if doubled.is_in_bounds(pos) {
            doubled.write(pos, doubled.read(pos) + triangle.read(pos));
        }
    }
    let (packed, dim) = (client().upload(&[1, 2, 3, 4, 5, 6])?, CubeDim::new_2d(4, 4));
    let (mut dense, mut doubled) = (client().upload(&[9; 11])?, counting(7)?);
    kernel::launch(client(), ONE_CUBE, dim, &packed, &mut dense, &mut doubled, 3)?;
    assert_eq!(client().read(&dense)?, [9, 1, 2, 4, 0, 3, 5, 0, 0, 6, 9]);
    assert_eq!(client().read(&doubled)?, [1, 3, 5, 7, 9, 11, 6]);
    Ok(())
}

#[test]
fn a_strided_layout_finds_vectors() -> Outcome {
    #[cube(launch)]
    fn kernel<N: Size>(x: &[Vector<u32, N>], out: &mut [Vector<u32, N>]) {
        let rows = StridedLayout::new(2, (2, 4), (6, 1)).vectorized(1, N::value());
        let columns = StridedLayout::new(0, (4, 2), (1, 6)).vectorized(0, N::value());
        out[0] = View::new(x, rows).read((1, 2));
        let columns = View::new(x, columns.checking(true, false));
        (out[1], out[2]) = (columns.read_checked((2, 2)), columns.read_checked((4, 0)));
    }
    let mut out = counting(6)?;
    kernel::launch(client(), ONE_CUBE, ONE_UNIT, 2, &counting(16)?, &mut out)?;
    assert_eq!(client().read(&out)?, [10, 11, 14, 15, 0, 0]);
    Ok(())
}
