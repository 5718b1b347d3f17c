//! Each layout, at every coordinate in its bounds and just outside, against a model on the host.
//!
//! Shapes are random, by `CUBECL_TEST_SEED`. They are launch arguments, so one kernel takes many.

use crate::client;
use crate::support::*;
use cubecl::Error;
use cubecl::prelude::*;
use cubecl::std::*;
use fastrand::Rng;

/// What [`probe`] gives out of bounds.
const OUTSIDE: u32 = u32::MAX;

/// Every position in a box of `shape`, in row-major order.
pub fn positions(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![vec![]], |outer, &len| {
        outer.iter().flat_map(|outer| (0..len).map(|at| [outer, &[at][..]].concat())).collect()
    })
}

pub fn dot(position: &[usize], strides: &[usize]) -> usize {
    position.iter().zip(strides).map(|(at, stride)| at * stride).sum()
}

/// Reads each position of a list in every way, and appends the view's shape.
#[cube(launch)]
fn probe<C: Coordinates>(view: &View<'_, u32, C>, list: &[i32], found: &mut [u32], count: usize) {
    let shape = view.shape().axes();
    let mut axes = Sequence::<usize>::new();
    #[unroll]
    for axis in 0..shape.len() {
        axes.push(list[ABSOLUTE_POS % count * shape.len() + axis] as usize);
        if ABSOLUTE_POS == 0 {
            found[3 * count + axis] = shape[axis] as u32;
        }
    }
    let pos = C::from_axes(axes);
    if ABSOLUTE_POS < count {
        let found = &mut found[3 * ABSOLUTE_POS..];
        found[0] = view.read_masked(pos.clone(), OUTSIDE);
        found[1] = view.read_checked(pos.clone());
        found[2] = if view.is_in_bounds(pos.clone()) { view.read(pos) } else { OUTSIDE };
    }
}

/// Asserts that a view has `shape`, and at each position in it the element that `model` gives.
#[track_caller]
fn check<C: Coordinates>(
    view: impl Argument<&'static View<'static, u32, C>>,
    shape: &[usize],
    model: impl Fn(&[usize]) -> Option<usize>,
) -> Outcome {
    let margined = positions(&Vec::from_iter(shape.iter().map(|len| len + 3)));
    let list = Vec::from_iter(margined.iter().flatten().map(|&at| at as i32 - 1));
    let (count, dim) = (margined.len(), CubeDim::new_1d(64));
    let mut found = client().zeros(3 * count + shape.len())?;
    let (grid, list) = (CubeCount::covering(count, dim), client().upload(&list)?);
    probe::launch::<C>(client(), grid, dim, view, &list, &mut found, count)?;
    let found = client().read(&found)?;
    assert!(found[3 * count..].iter().map(|&len| len as usize).eq(shape.iter().copied()));
    for (position, found) in margined.iter().zip(found.chunks(3)) {
        let position = Vec::from_iter(position.iter().map(|at| at.wrapping_sub(1)));
        let inside = position.iter().zip(shape).all(|(at, len)| at < len);
        let expected = inside.then(|| model(&position)).flatten().map(|index| index as u32);
        let masked = expected.unwrap_or(OUTSIDE);
        assert_eq!(found, [masked, expected.unwrap_or(0), masked], "at {position:?} of {shape:?}");
    }
    Ok(())
}

fn each_sample(mut case: impl FnMut(&mut Rng) -> Outcome) -> Outcome {
    let mut rng = Rng::with_seed(seed());
    (0..samples(8)).try_for_each(|_| case(&mut rng))
}

/// Short axes, of which a few are empty.
fn random_shape<const RANK: usize>(rng: &mut Rng) -> [usize; RANK] {
    [(); RANK].map(|()| if rng.u8(..24) == 0 { 0 } else { rng.usize(1..6) })
}

/// A tensor whose axes are in any order, padded, adjacent or repeated, over `0, 1, 2, ..`.
pub fn random_tensor(rng: &mut Rng, shape: &[usize]) -> Result<TensorHandle<u32>, Error> {
    let mut order = Vec::from_iter((0..shape.len()).rev());
    if rng.bool() {
        rng.shuffle(&mut order);
    }
    let (mut strides, mut next) = (vec![0; shape.len()], 1);
    for axis in order {
        if rng.u8(..6) > 0 {
            strides[axis] = next + rng.usize(..4).saturating_sub(2);
            next = strides[axis] * shape[axis].max(1);
        }
    }
    TensorHandle::from_buffer(counting(next as u32)?, shape, &strides)
}

fn pair([rows, columns]: [usize; 2]) -> Coords2d {
    (rows as u32, columns as u32)
}

#[test]
fn plain() -> Outcome {
    each_sample(|rng| {
        let (buffer, start, len) = (counting(20)?, rng.usize(..10), rng.usize(..10));
        let part = buffer.slice(start..start + len)?;
        check::<Coords1d>(part, &[len], |at| Some(start + at[0]))?;
        check(ViewLaunch::fitted::<PlainLayout>(part, ()), &[len], |at| Some(start + at[0]))?;
        let first = ViewLaunch::new(&buffer, PlainLayout::new(len));
        check(first, &[len], |at| Some(at[0]))
    })
}

#[test]
fn linear() -> Outcome {
    let flat = |tensor: TensorHandle<u32>| {
        let all = positions(tensor.shape());
        let model = |at: &[usize]| Some(dot(&all[at[0]], tensor.strides()));
        check::<Coords1d>(&tensor, &[all.len()], model)
    };
    flat(TensorHandle::from_buffer(counting(1)?, &[], &[])?)?;
    flat(TensorHandle::from_buffer(counting(40)?, &[2, 1, 3, 4], &[18, 7, 6, 1])?)?;
    each_sample(|rng| {
        let shape = random_shape::<4>(rng);
        flat(random_tensor(rng, &shape)?)
    })
}

#[test]
fn strided() -> Outcome {
    each_sample(|rng| {
        let shape = random_shape::<3>(rng);
        let (tensor, matrix) = (random_tensor(rng, &shape)?, random_tensor(rng, &shape[1..])?);
        check::<CoordsDyn>(&tensor, &shape, |at| Some(dot(at, tensor.strides())))?;
        let view = ViewLaunch::fitted::<StridedLayout>(&matrix, ());
        check(view, &shape[1..], |at| Some(dot(at, matrix.strides())))?;
        let given = TensorLayout::new(signed(&shape), signed(tensor.strides()));
        let view = ViewLaunch::new(tensor.buffer(), given);
        check(view, &shape, |at| Some(dot(at, tensor.strides())))
    })
}

/// A view of a tensor through one more layout.
fn through<L, C, A>(
    tensor: &TensorHandle<u32>,
    layout: A,
) -> impl Argument<&'static View<'static, u32, L::Coordinates>>
where
    L: Layout<Coordinates: 'static, SourceCoordinates = C> + LaunchArg + 'static,
    C: Coordinates,
    A: Argument<L>,
{
    let chained = ChainedLayoutLaunch::new(layout, ());
    ViewLaunch::fitted::<ChainedLayout<L, TensorLayout<C>>>(tensor, chained)
}

/// A tensor with a gap after every element, so that each sample has the same kernel.
fn sparse(shape: &[usize]) -> Result<TensorHandle<u32>, Error> {
    let strides = Vec::from_iter((0..shape.len() as u32).map(|axis| 2 * 7usize.pow(axis)));
    TensorHandle::from_buffer(counting(700)?, shape, &strides)
}

/// The element at a position that may be outside the tensor.
fn element(tensor: &TensorHandle<u32>, position: &[i32]) -> Option<usize> {
    let position = Vec::from_iter(position.iter().map(|&at| at as usize));
    let inside = position.iter().zip(tensor.shape()).all(|(at, len)| at < len);
    inside.then(|| dot(&position, tensor.strides()))
}

fn signed(numbers: &[usize]) -> CoordsDyn {
    numbers.iter().map(|&number| number as i32).collect()
}

#[test]
fn sliced() -> Outcome {
    each_sample(|rng| {
        let (tensor, shape) = (sparse(&random_shape::<2>(rng))?, random_shape::<2>(rng));
        let origin = (rng.i32(-2..4), rng.i32(-2..4)).into_dyn();
        let window = SlicedLayout::new(origin.clone(), signed(&shape));
        check(through::<SlicedLayout<CoordsDyn>, _, _>(&tensor, window), &shape, |at| {
            element(&tensor, &[origin[0] + at[0] as i32, origin[1] + at[1] as i32])
        })
    })
}

#[test]
fn permuted() -> Outcome {
    each_sample(|rng| {
        // Neither order is its own inverse.
        let ([a, b, c], axes) = (random_shape(rng), [[1, 2, 0], [2, 0, 1]][rng.usize(..2)]);
        let tensor = sparse(&[a, b, c])?;
        let layout = PermutedLayout::new((a as u32, b as u32, c as u32), axes.to_vec());
        let [shape, strides] = [tensor.shape(), tensor.strides()].map(|of| axes.map(|at| of[at]));
        let view = through::<PermutedLayout<Coords3d>, _, _>(&tensor, layout);
        check(view, &shape, |at| Some(dot(at, &strides)))
    })
}

#[test]
fn broadcast() -> Outcome {
    each_sample(|rng| {
        let shape = random_shape::<3>(rng);
        let source = [shape[1], shape[2]].map(|len| [1, 1, len, 2][rng.usize(..4)]);
        let tensor = sparse(&source)?;
        let layout = BroadcastLayout::new(signed(&source), signed(&shape));
        check(through::<BroadcastLayout<CoordsDyn>, _, _>(&tensor, layout), &shape, |at| {
            let at = [0, 1].map(|axis| if source[axis] == 1 { 0 } else { at[axis + 1] as i32 });
            element(&tensor, &at)
        })
    })
}

#[test]
fn tiled() -> Outcome {
    each_sample(|rng| {
        let (shape, tile) = ([rng.usize(..10), rng.usize(..10)], [[2, 4], [3, 1]][rng.usize(..2)]);
        let (mut stored, buffer) = (Vec::new(), counting(144)?);
        for corner in positions(&[shape[0].div_ceil(tile[0]), shape[1].div_ceil(tile[1])]) {
            let place = |at: Vec<usize>| [0, 1].map(|axis| corner[axis] * tile[axis] + at[axis]);
            stored.extend(positions(&tile).into_iter().map(place));
        }
        let layout = TiledLayout::new(pair(shape), pair(tile));
        let view = ViewLaunch::new(&buffer, layout);
        check(view, &shape, |at| stored.iter().position(|place| place == at))
    })
}

#[test]
fn swizzled() -> Outcome {
    each_sample(|rng| {
        let [bits, base, shift] = [[3, 0, 3], [2, 1, 4]][rng.usize(..2)];
        let (len, buffer) = (rng.usize(..20) << (base + bits), counting(160)?);
        let layout = SwizzledLayout::new(len, bits, base, shift);
        check(ViewLaunch::new(&buffer, layout), &[len], |at| {
            let flip = |index, bit| index ^ ((at[0] >> (bit + shift) & 1) << bit);
            Some((base..base + bits).fold(at[0], flip))
        })
    })
}

#[test]
fn a_swizzle_spreads_each_column_over_every_bank() {
    let tile = TensorLayout::<Coords2d>::row_major((32, 32));
    let tile = ChainedLayout::new(tile, SwizzledLayout::new(1024, 5, 0, 5));
    for column in 0..32 {
        let bank = |row| 1u32 << (tile.to_source_pos((row, column)) % 32);
        assert_eq!((0..32).map(bank).fold(0, |all, bank| all | bank), u32::MAX);
    }
}

/// A row of a convolution's input, as a matrix of its windows and their taps.
#[derive(CubeType, CubeLaunch)]
struct Windows {
    shape: Coords2d,
    per_line: FastDivisor<u32>,
}

#[cube]
impl Layout for Windows {
    type Coordinates = Coords2d;
    type SourceCoordinates = (Coords2d, (usize, Sequence<i32>));

    fn to_source_pos(&self, (window, tap): Coords2d) -> Self::SourceCoordinates {
        let mut along = Sequence::new();
        along.push(tap as i32 - 1);
        (self.per_line.div_rem(window), (0, along))
    }

    fn to_source_pos_checked(&self, pos: Coords2d) -> (Self::SourceCoordinates, bool) {
        (self.to_source_pos(pos), pos.0 < self.shape.0 && pos.1 < self.shape.1)
    }

    fn shape(&self) -> Coords2d {
        self.shape
    }
}

/// A tensor that is read at a position plus offsets.
#[derive(CubeType, CubeLaunch)]
struct Displaced {
    tensor: TensorLayout<CoordsDyn>,
}

#[cube]
impl Layout for Displaced {
    type Coordinates = (CoordsDyn, CoordsDyn);
    type SourceCoordinates = Coords1d;

    fn to_source_pos(&self, pos: Self::Coordinates) -> usize {
        self.to_source_pos_checked(pos).0
    }

    fn to_source_pos_checked(&self, (mut position, offsets): Self::Coordinates) -> (usize, bool) {
        for (at, offset) in position.iter_mut().zip(offsets) {
            *at += offset;
        }
        self.tensor.to_source_pos_checked(position)
    }

    fn shape(&self) -> Self::Coordinates {
        (self.tensor.shape(), self.tensor.shape())
    }
}

impl ViewLayoutLaunchArg for Displaced {
    fn fit((): (), buffer: BufferDescription) -> Result<impl Argument<Self>, Error> {
        TensorLayout::<CoordsDyn>::fit((), buffer).map(DisplacedLaunch::new)
    }
}

#[test]
fn a_pair_of_dynamic_coordinates() -> Outcome {
    type Unfolded = IntoDyn2Layout<Windows, Coords2d, (usize, Sequence<i32>)>;
    each_sample(|rng| {
        let [lines, len, taps] = [(); 3].map(|()| rng.usize(1..6));
        let (tensor, shape) = (sparse(&[lines, len])?, [lines * len, taps]);
        let windows = IntoDyn2LayoutLaunch::new(WindowsLaunch::new(pair(shape), len as u32));
        let layout = ChainedLayoutLaunch::new(windows, ());
        check(
            ViewLaunch::fitted::<ChainedLayout<Unfolded, Displaced>>(&tensor, layout),
            &shape,
            |at| element(&tensor, &[(at[0] / len) as i32, (at[0] % len + at[1]) as i32 - 1]),
        )
    })
}

#[test]
fn dynamic_coordinates() -> Outcome {
    each_sample(|rng| {
        let [rows, columns] = random_shape(rng);
        let tensor = sparse(&[rows, columns])?;
        let swapped = PermutedLayout::new(pair([rows, columns]), vec![1, 0]);
        let layout = IntoDynLayoutLaunch::new(swapped);
        let view = through::<IntoDynLayout<PermutedLayout<Coords2d>>, _, _>(&tensor, layout);
        check(view, &[columns, rows], |at| element(&tensor, &[at[1] as i32, at[0] as i32]))?;

        let linear = IntoDynLayout::new(PlainLayout::new(rows));
        assert!(linear.to_source_pos(columns).iter().eq(&[columns as i32]));
        assert!((1u32, (-2, 3usize), linear.to_source_pos(4)).into_dyn().iter().eq(&[1, -2, 3, 4]));
        Ok(())
    })
}

#[cube(launch)]
fn divide(x: &[u32], out: &mut [u32], narrow: FastDivisor<u32>, index: FastDivisor<usize>) {
    let (x, out) = (x[ABSOLUTE_POS], &mut out[4 * ABSOLUTE_POS..]);
    (out[0], out[1]) = narrow.div_rem(x);
    (out[2], out[3]) = (index.quotient(x as usize) as u32, index.remainder(x as usize) as u32);
}

#[cube(launch)]
fn divide_wide(x: &[u64], out: &mut [u64], wide: FastDivisor<u64>, index: FastDivisor<usize>) {
    let (x, out) = (x[ABSOLUTE_POS], &mut out[4 * ABSOLUTE_POS..]);
    (out[0], out[1]) = wide.div_rem(x);
    (out[2], out[3]) = (index.quotient(x as usize) as u64, index.remainder(x as usize) as u64);
}

/// Divisors of up to `bits`, each with dividends on both sides of its multiples and of the limits.
fn divisions(bits: u32) -> impl Iterator<Item = (u64, Vec<u64>)> {
    let (mut rng, max) = (Rng::with_seed(seed()), u64::MAX >> (64 - bits));
    let mut divisors = vec![1, 2, 3, 7, 641, max / 2, max / 2 + 1, max / 2 + 2, max - 1, max];
    divisors.extend((0..samples(16)).map(|_| (rng.u64(..=max) >> rng.u32(..bits)).max(1)));
    divisors.into_iter().map(move |divisor| {
        let multiples = [0, 1, rng.u64(..=max / divisor), max / divisor].map(|n| n * divisor);
        let near = |n: u64| [n.wrapping_sub(1) & max, n, n.wrapping_add(1) & max, rng.u64(..=max)];
        (divisor, multiples.into_iter().flat_map(near).collect())
    })
}

#[test]
fn a_fast_divisor_is_exact() -> Outcome {
    let dim = CubeDim::new_1d(16);
    for (by, dividends) in divisions(32) {
        let (by, x) = (by as u32, Vec::from_iter(dividends.iter().map(|&x| x as u32)));
        let mut out = client().zeros(64)?;
        divide::launch(client(), ONE_CUBE, dim, &client().upload(&x)?, &mut out, by, by as usize)?;
        let expected = Vec::from_iter(x.iter().flat_map(|x| [x / by, x % by, x / by, x % by]));
        assert_eq!(client().read(&out)?, expected, "{x:?} by {by}");
    }
    for (by, x) in divisions(64) {
        let on_host = FastDivisor::new(by)?;
        assert!(x.iter().all(|&x| on_host.div_rem(x) == (x / by, x % by)), "{x:?} by {by}");
        // A divisor past 32 bits widens `usize`.
        let (index, mut out) = (by | 1 << 32, client().zeros(64)?);
        let input = client().upload(&x)?;
        divide_wide::launch(client(), ONE_CUBE, dim, &input, &mut out, by, index as usize)?;
        let expected = x.iter().flat_map(|x| [x / by, x % by, x / index, x % index]);
        assert_eq!(client().read(&out)?, Vec::from_iter(expected), "{x:?} by {by}");
    }
    let (x, mut out) = (counting(1)?, counting(4)?);
    let by_zero = divide::launch(client(), ONE_CUBE, ONE_UNIT, &x, &mut out, 1, 0);
    assert_invalid(by_zero, "kernel `divide`: a divisor is zero");
    Ok(())
}
