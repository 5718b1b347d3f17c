//! What a view does beyond finding an item: writes, windows, faults, and its launch.

use crate::support::*;
use crate::{client, own_client};
use cubecl::prelude::*;
use cubecl::std::*;
use cubecl::{Elem, Error};

fn counting_tensor(shape: &[usize]) -> Result<TensorHandle<u32>, Error> {
    let count = shape.iter().product::<usize>() as u32;
    TensorHandle::from_buffer(counting(count)?, &[count as usize], &[1])?.reshape(shape)
}

#[cube(launch)]
fn copy<N: Size>(
    from: View<'_, Vector<u32, N>, Coords1d>,
    mut to: ViewMut<'_, Vector<u32, N>, Coords1d>,
) {
    to.write_checked(ABSOLUTE_POS, from.read_checked(ABSOLUTE_POS));
}

/// Copies a window of `from`, transposed, to one of `to`, leaving out multiples of 5.
#[cube]
fn move_window(from: &View<'_, u32, Coords2d>, to: &mut ViewMut<'_, u32, Coords2d>, pos: Coords2d) {
    let window = from.slice((1, 1), (9, 3)).slice((0, 1), (3, 9));
    let value =
        window.view(PermutedLayout::new((3, 9), comptime!(vec![1, 0]))).read_masked(pos, 99);
    to.slice_mut((1, 2), (2, 4)).write_if(pos, value, !value.is_multiple_of(5));
    if pos.0 + pos.1 == 0 {
        let below = to.as_view().read((3, 0)) + to.slice((3, 1), (1, 1)).read(pos);
        to.view_mut(SlicedLayout::new((0, 1), (1, 1))).write(pos, below);
    }
}

#[test]
fn windows_nest_and_hang_over_edges_on_the_device_and_the_host() -> Outcome {
    #[cube(launch)]
    fn kernel(from: &View<'_, u32, Coords2d>, to: &mut ViewMut<'_, u32, Coords2d>) {
        move_window(from, to, (UNIT_POS_Y, UNIT_POS_X));
    }
    let expected = [[0, 31, 2, 3, 4], [5, 6, 6, 8, 99], [10, 11, 7, 11, 99], [15, 16, 17, 18, 19]];
    let (from, mut to) = (counting_tensor(&[3, 4])?, counting_tensor(&[4, 5])?);
    kernel::launch(client(), ONE_CUBE, CubeDim::new_2d(4, 4), &from, &mut to)?;
    assert_eq!(to.read(client())?, expected.as_flattened());

    let (from, mut stored) = (Vec::from_iter(0..12), Vec::from_iter(0..20));
    let from = View::new(&from, TensorLayout::row_major((3, 4)));
    let mut to = ViewMut::new(&mut stored, TensorLayout::new((4, 5), (5, 1)));
    (0..16).for_each(|unit| move_window(&from, &mut to, (unit / 4, unit % 4)));
    assert_eq!(stored, expected.as_flattened());
    Ok(())
}

#[test]
fn a_negative_length_is_empty() -> Outcome {
    #[cube(launch)]
    fn kernel(x: View<'_, u32, (i32, i32)>, len: i32, found: &mut [u32]) {
        let (at, line) = ((0, 1), [5, 6]);
        found[0] = x.slice((0, 0), (1, len)).read_masked(at, 99);
        found[1] = View::new(&line, TensorLayout::row_major(len)).read_masked(1, 99);
        let any_rank = View::new(&line, TensorLayout::row_major(len.into_dyn()));
        found[2] = any_rank.read_masked((1,).into_dyn(), 99);
    }
    let (x, mut found) = (counting_tensor(&[2, 2])?, counting(3)?);
    for (len, expected) in [(2, [1, 6, 6]), (-1, [99; 3])] {
        kernel::launch(client(), ONE_CUBE, ONE_UNIT, &x, len, &mut found)?;
        assert_eq!(client().read(&found)?, expected);
    }
    Ok(())
}

#[test]
fn a_position_outside_the_layout_faults_at_the_callers_line() -> Outcome {
    const READS: u32 = line!() + 3;
    #[cube(launch)]
    fn kernel(x: &mut ViewMut<'_, u32, Coords2d>, from: Coords2d, to: Coords2d) {
        let value = x.read(from);
        x.write(to, value + 7);
        x.write_checked((1, 1), x.read_checked((1, 1)));
    }
    let client = own_client();
    let fault = |line| Err(Error::fault("kernel", "index out of range", file!(), line));
    // Column 2 of row 0 is within the buffer, as row 1's first.
    let mut x = TensorHandle::upload(&client, &[1, 2, 3, 4], &[2, 2])?;
    kernel::launch(&client, ONE_CUBE, ONE_UNIT, &mut x, (0, 0), (0, 2))?;
    assert_eq!(briefly(client.sync()), fault(READS + 1));
    assert_eq!(x.read(&client)?, [1, 2, 3, 4]);
    kernel::launch(&client, ONE_CUBE, ONE_UNIT, &mut x, (0, 2), (0, 0))?;
    assert_eq!(briefly(client.sync()), fault(READS));

    // A layout's bounds do not excuse it from its buffer's.
    let (mut short, layout) = (client.zeros::<u32>(3)?, TiledLayout::new((2, 2), (2, 2)));
    let view = ViewLaunch::new(&mut short, layout);
    kernel::launch(&client, ONE_CUBE, ONE_UNIT, view, (0, 0), (0, 0))?;
    assert_eq!(briefly(client.sync()), fault(READS + 2));

    let (x, mut y) = (client.zeros::<u32>(16)?, client.zeros::<u32>(1)?);
    let ragged = ViewLaunch::new(&x, SwizzledLayout::new(6, 2, 0, 2));
    copy::launch(&client, ONE_CUBE, ONE_UNIT, 1, ragged, &mut y)?;
    assert!(client.sync().is_err_and(|error| error.to_string().contains("multiple of its block")));
    Ok(())
}

/// Two layouts whose fields, arguments and keys all have the same types.
macro_rules! twins {
    ($($name:ident($pos:ident, $len:ident) = $source:expr;)*) => {$(
        #[derive(CubeType, CubeLaunch)]
        struct $name {
            len: usize,
            #[cube(comptime)]
            step: usize,
        }

        #[cube]
        impl Layout for $name {
            type Coordinates = Coords1d;
            type SourceCoordinates = Coords1d;

            fn to_source_pos(&self, $pos: usize) -> usize {
                let $len = self.len;
                $source * self.step
            }

            fn to_source_pos_checked(&self, pos: usize) -> (usize, bool) {
                (self.to_source_pos(pos), pos < self.len)
            }

            fn shape(&self) -> usize {
                self.len
            }
        }
    )*};
}

twins! {
    Backwards(pos, len) = len - 1 - pos;
    Rotated(pos, len) = (pos + 1) % len;
}

#[test]
fn different_layouts_never_share_a_kernel() -> Outcome {
    fn copied(
        from: impl Argument<View<'static, Vector<u32, Const<1>>, Coords1d>>,
    ) -> Result<Vec<u32>, Error> {
        #[cube(launch)]
        fn kernel(from: View<'_, Vector<u32, Const<1>>, Coords1d>, to: &mut [u32]) {
            to[ABSOLUTE_POS] = from.read(ABSOLUTE_POS).extract(0);
        }
        let mut to = client().zeros(3)?;
        kernel::launch(client(), ONE_CUBE, CubeDim::new_1d(3), from, &mut to)?;
        client().read(&to)
    }
    let x = counting(6)?;
    // The second time round, every kernel comes from the cache.
    for _ in 0..2 {
        assert_eq!(
            copied(ViewLaunch::new::<Backwards>(&x, BackwardsLaunch::new(3, 1)))?,
            [2, 1, 0]
        );
        assert_eq!(copied(ViewLaunch::new::<Rotated>(&x, RotatedLaunch::new(3, 1)))?, [1, 2, 0]);
        assert_eq!(copied(ViewLaunch::new::<Rotated>(&x, RotatedLaunch::new(3, 2)))?, [2, 4, 0]);
        assert_eq!(copied(&x)?, [0, 1, 2]);
    }
    Ok(())
}

#[test]
fn a_linear_view_holds_vectors() -> Outcome {
    let (from, to) = (counting_tensor(&[2, 6])?.slice(1, 2..)?, counting_tensor(&[4, 4])?);
    let mut corner = to.slice(1, ..2)?;
    copy::launch(client(), ONE_CUBE, CubeDim::new_1d(8), 2, &from, &mut corner)?;
    assert_eq!(to.read(client())?, [2, 3, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 10, 11, 14, 15]);
    Ok(())
}

#[test]
fn coordinates_of_axes_count_scalars() -> Outcome {
    #[cube(launch)]
    fn kernel<N: Size>(
        rows: View<'_, Vector<u32, N>, Coords3d>,
        columns: View<'_, Vector<u32, N>, Coords2d>,
        out: &mut [Vector<u32, N>],
    ) {
        (out[0], out[1]) = (rows.read((1, 1, 2)), rows.read_checked((1, 1, 4)));
        out[2] = columns.read((2, 1));
    }
    let (rows, columns) =
        (counting_tensor(&[2, 2, 4])?, counting_tensor(&[3, 4])?.transpose(0, 1)?);
    let (columns, mut out) = (ViewLaunch::fitted::<StridedLayout>(&columns, ()), counting(6)?);
    kernel::launch(client(), ONE_CUBE, ONE_UNIT, 2, &rows, columns, &mut out)?;
    assert_eq!(client().read(&out)?, [14, 15, 0, 0, 6, 7]);
    Ok(())
}

/// Tells what it was fitted to.
#[derive(CubeType, CubeLaunch)]
struct Described {
    row_bytes: usize,
    #[cube(comptime)]
    vector_size: usize,
}

#[cube]
impl Described {
    fn summary(&self) -> u32 {
        (self.row_bytes * 10 + self.vector_size) as u32
    }
}

#[cube]
impl Layout for Described {
    type Coordinates = Coords1d;
    type SourceCoordinates = Coords1d;

    fn to_source_pos(&self, pos: usize) -> usize {
        pos
    }

    fn to_source_pos_checked(&self, pos: usize) -> (usize, bool) {
        (pos, true)
    }

    fn shape(&self) -> usize {
        self.summary() as usize
    }
}

impl ViewLayoutLaunchArg<usize> for Described {
    fn fit(axis: usize, buffer: BufferDescription) -> Result<impl Argument<Self>, Error> {
        let stride = buffer.strides().get(axis);
        let stride = stride.ok_or(Error::InvalidArgument(format!("no axis {axis}")))?;
        Ok(DescribedLaunch::new(stride * buffer.elem().size(), buffer.vector_size()))
    }
}

#[test]
fn a_layout_is_fitted_to_a_buffer_or_to_a_description() -> Outcome {
    #[cube]
    fn row_bytes(layout: &Described) -> u32 {
        layout.row_bytes as u32
    }

    #[cube(launch)]
    fn kernel(
        view: View<'_, Vector<u32, Const<2>>, Coords1d>,
        described: &ConcreteLayout<Described>,
        linear: ConcreteLayout<LinearLayout>,
        out: &mut [u32],
    ) {
        (out[0], out[1]) = (view.shape() as u32, described.shape() as u32);
        (out[2], out[3]) = (described.summary(), row_bytes(described));
        out[4] = (linear.to_source_pos(4) >> 4) as u32;
        out[5] = described.row_bytes as u32 + (*linear).shape() as u32;
    }
    let (tensor, mut out) = (counting_tensor(&[2, 6])?, counting(6)?);
    let mut launch = |axis: usize, stride: usize| {
        let halves = BufferDescription::new(&[3, 8], &[16, 1], Elem::F16)?.with_vector_size(4)?;
        let linear = BufferDescription::new(&[3, 2], &[stride, 1], Elem::U8)?;
        let view = ViewLaunch::fitted::<Described>(&tensor, axis);
        let layouts =
            (ConcreteLayoutLaunch::new(halves, 0usize), ConcreteLayoutLaunch::new(linear, ()));
        kernel::launch(client(), ONE_CUBE, ONE_UNIT, view, layouts.0, layouts.1, &mut out)
    };
    assert_invalid(launch(2, 32), "kernel `kernel`: no axis 2");
    launch(0, 32)?;
    // The stride and the jump fit in 32 bits, and the position does not.
    launch(0, (1 << 31) + 1)?;
    assert_eq!(client().read(&out)?, [242, 324, 324, 32, 1 << 28, 38]);
    Ok(())
}

#[test]
fn a_view_that_cannot_be_is_refused() -> Outcome {
    #[cube(launch)]
    fn matrix(_x: View<'_, Vector<u32, Const<2>>, Coords2d>) {}

    let (x, mut out) = (counting_tensor(&[2, 4])?, counting_tensor(&[2, 4])?);
    let mut repeated = out.slice(0, ..1)?.broadcast(&[2, 4])?;
    assert_invalid(
        copy::launch(client(), ONE_CUBE, ONE_UNIT, 1, &x, &mut repeated),
        "overlap itself",
    );
    let mut in_pairs =
        |from: TensorHandle<u32>| copy::launch(client(), ONE_CUBE, ONE_UNIT, 2, &from, &mut out);
    assert_invalid(
        in_pairs(x.transpose(0, 1)?),
        "strides [1, 4] does not divide into vectors of 2",
    );
    assert_invalid(in_pairs(x.slice(1, 1..3)?), "at offset 1 do not divide into vectors of 2");
    let gaps = x.slice(1, ..2)?;
    let plain = ViewLaunch::fitted::<PlainLayout>(&gaps, ());
    assert_invalid(
        copy::launch(client(), ONE_CUBE, ONE_UNIT, 1, plain, &mut out),
        "not contiguous",
    );

    let as_matrix = |x: TensorHandle<u32>| matrix::launch(client(), ONE_CUBE, ONE_UNIT, &x);
    assert_invalid(as_matrix(x.reshape(&[8])?), "does not have the 2 axes of a `(u32, u32)`");
    assert_invalid(as_matrix(x.slice(0, ..1)?.broadcast(&[1 << 32, 4])?), "too long");
    assert_invalid(as_matrix(x.transpose(0, 1)?), "does not divide into vectors of 2");
    assert_invalid(BufferDescription::new(&[2, 2], &[1], Elem::U8), "differ in rank");
    assert_invalid(BufferDescription::new(&[3], &[usize::MAX], Elem::U8), "reach");
    assert_invalid(x.description().with_vector_size(0), "only 1 to 16");
    Ok(())
}

#[test]
fn given_strides_that_overlap_are_read_and_not_written() -> Outcome {
    #[cube(launch)]
    fn kernel(from: View<'_, u32, Coords2d>, mut to: ViewMut<'_, u32, Coords2d>) {
        to.write((UNIT_POS_Y, UNIT_POS_X), from.read((UNIT_POS_Y, UNIT_POS_X)));
    }
    let (x, mut y, dim) = (counting(3)?, counting(4)?, CubeDim::new_2d(2, 2));
    let from = || ViewLaunch::new(&x, TensorLayout::new((2u32, 2u32), (1, 1)));
    let to = ViewLaunch::new(&mut y, TensorLayout::new((2u32, 2u32), (0, 1)));
    assert_miswritten(kernel::launch(client(), ONE_CUBE, dim, from(), to), "may overlap itself");
    let mut strided = |strides| {
        let to = ViewLaunch::new(&mut y, StridedLayout::new(0, (2, 2), strides));
        kernel::launch(client(), ONE_CUBE, dim, from(), to)
    };
    strided((2, 1))?;
    assert_miswritten(strided((1, 1)), "may overlap itself");
    assert_eq!(client().read(&y)?, [0, 1, 1, 2]);
    Ok(())
}

#[test]
fn a_miswritten_layout_does_not_compile() -> Outcome {
    #[cube(launch)]
    fn kernel(
        x: &mut ViewMut<'_, u32, CoordsDyn>,
        own: ConcreteLayout<LinearLayout>,
        y: &mut [u32],
        #[comptime] case: u32,
    ) {
        let pos = (0, 0).into_dyn();
        match case {
            0 => x.write((0, 0, 0).into_dyn(), 1),
            1 => x.view_mut(BroadcastLayout::new(x.shape(), pos.clone())).write_checked(pos, 1),
            2 => y[0] = x.view(PermutedLayout::new(x.shape(), comptime!(vec![0, 2]))).read(pos),
            3 => {
                y[0] =
                    x.view(BroadcastLayout::new(x.shape(), (4,).into_dyn())).read((0,).into_dyn())
            }
            4 => y[0] = View::new(y, TiledLayout::new((1, 1), comptime!((0, 4)))).read((0, 0)),
            5 => y[0] = View::new(y, SwizzledLayout::new(8, 3, 0, 2)).read(0),
            6 => {
                y[0] = View::new(y, StridedLayout::new(0, (1, 1), (1, 1)).vectorized(2, 1))
                    .read((0, 0))
            }
            _ => ViewMut::new(y, own).write(0, 1),
        }
    }
    let problems = [
        "a layout of 2 axes is given 3 coordinates",
        "a view that is written may overlap itself",
        "[0, 2] is not an order of 2 axes",
        "2 axes cannot be broadcast to 1",
        "a tile of 0×4 is empty",
        "a swizzle's bits 3 exceed its shift 2",
        "a matrix has no vectors of 1 along axis 2",
        "a view that is written may overlap itself",
    ];
    let (mut x, mut y) = (counting_tensor(&[2, 2])?, counting(4)?);
    let own = ConcreteLayoutLaunch::new(BufferDescription::new(&[2], &[0], Elem::U32)?, ());
    for (case, problem) in (0..).zip(problems) {
        let launch =
            kernel::launch(client(), ONE_CUBE, ONE_UNIT, &mut x, own.clone(), &mut y, case);
        assert_miswritten(launch, problem);
    }
    Ok(())
}
