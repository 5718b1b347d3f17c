//! Shapes, the ways they lie in a buffer, and the comparison of results.

use crate::client;
use crate::support::{self, Outcome};
use cubecl::prelude::*;
use cubecl::{DeviceKind, Error};
use fastrand::Rng;

pub trait Number: Element + Numeric {}

impl<E: Element + Numeric> Number for E {}

pub fn seeded() -> Rng {
    Rng::with_seed(support::seed())
}

/// How many random problems to run. Each compiles a kernel, which only the interpreter does quickly.
pub fn samples(on_interpreter: usize) -> usize {
    support::samples(match client().info() {
        device if device.kind == DeviceKind::Cpu => on_interpreter,
        device if device.is_gpu() => on_interpreter.div_ceil(8),
        _ => 1,
    })
}

/// Whether there is time for the largest chosen problems, as there is for many random ones.
pub fn is_thorough() -> bool {
    samples(16) > 1
}

/// How a tensor lies in its buffer.
#[derive(Clone, Copy, Debug)]
pub struct Storage {
    /// How many of the last axes are moved to the front, so that an earlier one is the fastest.
    turn: usize,
    /// The fastest axis's stride, and the elements that are skipped after each run along it.
    step: usize,
    gap: usize,
    /// The elements before the first.
    start: usize,
    /// Whether an axis of length 1 has a stride that needs 64 bits.
    far: bool,
    /// The axis with a stride of 0, if it exists.
    repeated: usize,
}

pub const DENSE: Storage =
    Storage { turn: 0, step: 1, gap: 0, start: 0, far: false, repeated: usize::MAX };
pub const TURNED: Storage = Storage { turn: 1, ..DENSE };
pub const PADDED: Storage = Storage { gap: 3, start: 1, ..DENSE };
pub const SPARSE: Storage = Storage { step: 2, ..DENSE };

impl Storage {
    pub fn random(random: &mut Rng) -> Self {
        if random.bool() {
            return DENSE;
        }
        let (step, gap) = (1 + random.usize(..6) / 5, [0, 0, 1, 8][random.usize(..4)]);
        let (start, far) = ([0, 0, 1, 2, 8][random.usize(..5)], random.bool());
        Self { turn: random.usize(..4), step, gap, start, far, ..DENSE }
    }

    /// The same, for a tensor that is written.
    pub fn unrepeated(self) -> Self {
        Self { repeated: usize::MAX, ..self }
    }

    /// The strides, and the length of a buffer.
    fn strides(self, shape: &[usize]) -> (Vec<usize>, usize) {
        let (mut strides, mut reach, rank) = (vec![0; shape.len()], self.step, shape.len());
        for (order, back) in (self.turn..self.turn + rank).enumerate() {
            let axis = rank - 1 - back % rank;
            if axis != self.repeated {
                strides[axis] = if self.far && shape[axis] == 1 { 1 << 40 } else { reach };
                reach = reach * shape[axis] + if order == 0 { self.gap } else { 0 };
            }
        }
        (strides, self.start + reach + self.gap)
    }
}

/// Each position's offset, in row-major order.
fn offsets(shape: &[usize], strides: &[usize]) -> Vec<usize> {
    shape.iter().zip(strides).fold(vec![0], |outer, (&len, &stride)| {
        outer.iter().flat_map(|start| (0..len).map(move |at| start + at * stride)).collect()
    })
}

/// For each position in `shape`, the row-major index in a tensor of `own` that is broadcast to it.
pub fn broadcast_indices(own: &[usize], shape: &[usize]) -> Vec<usize> {
    let strides = DENSE.strides(own).0.into_iter().zip(own);
    let strides = strides.map(|(stride, &len)| if len == 1 { 0 } else { stride });
    offsets(shape, &Vec::from_iter(vec![0; shape.len() - own.len()].into_iter().chain(strides)))
}

/// A tensor among guards, which spoil a result that reads them and show a write that strays.
pub struct Guarded<E: Element> {
    pub tensor: TensorHandle<E>,
    /// The elements, in row-major order.
    pub values: Vec<f64>,
    offsets: Vec<usize>,
}

/// NaN, or an integer that no element is.
fn guard<E: Number>() -> E {
    if E::ELEM.is_float() { E::cast_from(f32::NAN) } else { E::max_value() }
}

impl<E: Number> Guarded<E> {
    /// A tensor that holds about `value(index)` at each row-major index.
    pub fn new(
        shape: &[usize],
        storage: Storage,
        value: &mut dyn FnMut(usize) -> f64,
    ) -> Result<Self, Error> {
        let (strides, len) = storage.strides(shape);
        let offsets = Vec::from_iter(offsets(shape, &strides).iter().map(|at| storage.start + at));
        let mut stored = vec![guard::<E>(); len];
        for (index, &offset) in offsets.iter().enumerate() {
            stored[offset] = E::cast_from(value(index));
        }
        let values = offsets.iter().map(|&offset| f64::cast_from(stored[offset])).collect();
        let buffer = client().upload(&stored)?;
        let tensor = if storage.start == 0 {
            TensorHandle::from_buffer(buffer, shape, &strides)?
        } else {
            let (twice, strides) =
                ([&[2], shape].concat(), [vec![storage.start], strides].concat());
            TensorHandle::from_buffer(buffer, &twice, &strides)?.slice(0, 1..)?.reshape(shape)?
        };
        Ok(Self { tensor, values, offsets })
    }

    /// An output, which holds a number that no test expects.
    pub fn output(shape: &[usize], storage: Storage) -> Result<Self, Error> {
        Self::new(shape, storage, &mut |_| 123.0)
    }

    /// The elements as they are now. The guards must be as they were.
    pub fn read(&self) -> Result<Vec<f64>, Error> {
        let (mut stored, guard) = (client().read(self.tensor.buffer())?, guard::<E>());
        let take = |&offset: &usize| f64::cast_from(std::mem::replace(&mut stored[offset], guard));
        let found = self.offsets.iter().map(take).collect();
        let is_guard = |&x: &E| x == guard || f64::cast_from(x).is_nan();
        assert!(stored.iter().all(is_guard), "{:?} was written outside", self.tensor.shape());
        Ok(found)
    }
}

#[derive(Clone, Debug)]
pub struct Problem {
    pub shape: Vec<usize>,
    pub axis: usize,
    pub input: Storage,
    pub output: Storage,
}

impl Problem {
    pub fn new(shape: &[usize], axis: usize, input: Storage) -> Self {
        Self { shape: shape.into(), axis, input, output: DENSE }
    }

    pub fn written(self, output: Storage) -> Self {
        Self { output, ..self }
    }

    /// One with up to four axes, of which none is empty, and one may be long.
    pub fn random(random: &mut Rng) -> Self {
        let mut room = [50, 600, 600, 6000, 6000, 50_000][random.usize(..6)];
        let mut shape: Vec<_> = (0..random.usize(1..=4))
            .map(|_| {
                let len = (room as f64).powf(random.f64().sqrt()) as usize;
                let len = len.next_multiple_of([1, 1, 2, 4, 8][random.usize(..5)]);
                room = (room / len).max(1);
                len
            })
            .collect();
        random.shuffle(&mut shape);
        let input = Storage { repeated: random.usize(..24), ..Storage::random(random) };
        Self { axis: random.usize(..shape.len()), shape, input, output: Storage::random(random) }
    }

    /// The row-major indices of each line along the axis, in the order of a reduction's results.
    pub fn lines(&self) -> Vec<Vec<usize>> {
        let (mut shape, mut strides) = (self.shape.clone(), DENSE.strides(&self.shape).0);
        let (len, stride) = (shape.remove(self.axis), strides.remove(self.axis));
        let line = |start| (0..len).map(|at| start + at * stride).collect();
        offsets(&shape, &strides).into_iter().map(line).collect()
    }

    /// What `of_line` makes of each line of `values`, in the same places.
    pub fn map_lines(&self, values: &[f64], of_line: &dyn Fn(&[f64]) -> Vec<f64>) -> Vec<f64> {
        let mut mapped = vec![0.0; values.len()];
        for line in self.lines() {
            let results = of_line(&Vec::from_iter(line.iter().map(|&index| values[index])));
            line.into_iter().zip(results).for_each(|(index, result)| mapped[index] = result);
        }
        mapped
    }
}

/// Runs `check` on random problems.
pub fn on_random_problems(
    on_interpreter: usize,
    check: fn(Problem, &mut Rng) -> Outcome,
) -> Outcome {
    let mut random = seeded();
    (0..samples(on_interpreter)).try_for_each(|_| check(Problem::random(&mut random), &mut random))
}

/// Asserts that each number is within `absolute`, and `relative` of its size, of the one expected.
#[track_caller]
pub fn assert_close(found: &[f64], expected: &[f64], [absolute, relative]: [f64; 2], of: &str) {
    assert_eq!(found.len(), expected.len(), "{of}");
    for (index, (&found, &expected)) in found.iter().zip(expected).enumerate() {
        let close = (found - expected).abs() <= absolute + relative * expected.abs();
        let same = found == expected || found.is_nan() && expected.is_nan();
        assert!(
            same || close && expected.is_finite(),
            "{of}: [{index}] is {found}, not {expected}"
        );
    }
}

/// The relative error of rounding to `E`, and of a few steps in `f32`.
pub fn rounding<E: Element>() -> f64 {
    match E::ELEM {
        cubecl::Elem::BF16 => 2f64.powi(-8) + 1e-5,
        cubecl::Elem::F16 => 2f64.powi(-11) + 1e-5,
        _ => 1e-5,
    }
}
