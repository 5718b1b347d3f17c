//! Convolutions, against loops on the host.

use super::epilogue::{BARE, BIAS_FIRST, Expected, Fused, IN_PLACE, check_epilogue};
use super::reference::{ROWS, every_plan, filled, forced, random, small_cmma};
use crate::client;
use crate::support::{Outcome, assert_invalid, assert_unsupported};
use cubecl::matmul::{Conv2d, Matmul, MatmulPrecision, Tile, conv2d};
use cubecl::prelude::*;
use fastrand::Rng;

/// How a tensor lies in its buffer: `n`, `h`, `w` and `c` from the outermost, and a gap after each.
#[derive(Clone, Copy, Debug)]
struct Order([usize; 4], [usize; 4]);

const NHWC: Order = Order([0, 1, 2, 3], [0; 4]);
const NCHW: Order = Order([0, 3, 1, 2], [0; 4]);

impl Order {
    fn random(usual: Self, random: &mut Rng) -> Self {
        let mut axes = usual.0;
        if random.u8(..4) == 0 {
            random.shuffle(&mut axes);
        }
        Self(axes, [(); 4].map(|()| if random.u8(..8) == 0 { 1 << random.u32(..4) } else { 0 }))
    }

    /// With the buffer's length.
    fn strides(self, shape: [usize; 4]) -> ([usize; 4], usize) {
        let (mut strides, mut reach) = ([0; 4], 1);
        for axis in self.0.into_iter().rev() {
            strides[axis] = reach;
            reach = reach * shape[axis] + self.1[axis];
        }
        (strides, reach + 5)
    }
}

/// Every shape is written with its channels last.
#[derive(Clone, Debug)]
struct Case {
    nchw: bool,
    images: [usize; 4],
    filters: [usize; 3],
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
    /// Of the images, the filters and the output.
    orders: [Order; 3],
}

impl Case {
    fn new(nchw: bool, images: [usize; 4], filters: [usize; 3]) -> Self {
        let orders = [if nchw { NCHW } else { NHWC }; 3];
        Self { nchw, images, filters, stride: [1; 2], padding: [0; 2], dilation: [1; 2], orders }
    }

    /// Each of the options differs between the two axes.
    fn uneven(self) -> Self {
        Self { stride: [2, 1], padding: [1, 2], dilation: [1, 3], ..self }
    }

    fn random(random: &mut Rng) -> Self {
        let mut pair =
            |range: std::ops::Range<usize>| [(); 2].map(|()| random.usize(range.clone()));
        let (size, stride, dilation, spare) = (pair(1..4), pair(1..4), pair(1..3), pair(0..9));
        let padding = [pair(0..3), [0; 2]][random.usize(..2)];
        let [h, w] = [0, 1].map(|axis| {
            ((size[axis] - 1) * dilation[axis] + 1).saturating_sub(2 * padding[axis]) + spare[axis]
        });
        let [channels, filters] = [(); 2].map(|()| random.usize(1..6) << random.u32(..4));
        let plain = Self::new(
            random.bool(),
            [random.usize(1..4), h, w, channels],
            [filters, size[0], size[1]],
        );
        let orders = plain.orders.map(|usual| Order::random(usual, random));
        Self { stride, padding, dilation, orders, ..plain }
    }

    fn geometry(&self) -> Conv2d {
        let format = if self.nchw { Conv2d::nchw() } else { Conv2d::nhwc() };
        format.stride(self.stride).padding(self.padding).dilation(self.dilation)
    }

    /// The axes as the library takes them.
    fn given(&self, [n, h, w, c]: [usize; 4]) -> Vec<usize> {
        if self.nchw { vec![n, c, h, w] } else { vec![n, h, w, c] }
    }

    /// For each window along `axis`, its taps that are not padding, each with its line of the image.
    fn windows(&self, axis: usize) -> Vec<Vec<(usize, usize)>> {
        let (len, taps, padding) =
            (self.images[axis + 1], self.filters[axis + 1], self.padding[axis]);
        let line = |first: usize, tap: usize| first + tap * self.dilation[axis];
        let firsts = (0..).step_by(self.stride[axis]);
        let inside = |first| {
            let lines =
                (0..taps).filter_map(|tap| Some((tap, line(first, tap).checked_sub(padding)?)));
            lines.filter(|&(_, line)| line < len).collect()
        };
        firsts.take_while(|&first| line(first, taps - 1) < len + 2 * padding).map(inside).collect()
    }
}

/// A case's operands, and their convolution in the library's row-major order.
struct Convolved<I: Element> {
    tensors: [TensorHandle<I>; 2],
    shape: [usize; 4],
    sums: Vec<f64>,
}

fn convolved<I: Element + Numeric>(case: &Case) -> Result<Convolved<I>, cubecl::Error> {
    let ([n, _, _, channels], [o, kh, kw], mut random) = (case.images, case.filters, random());
    let mut make = |shape, order: Order| {
        let (strides, len) = order.strides(shape);
        filled::<I>(client(), &case.given(shape), (case.given(strides), len), &mut random)
            .map(|(exact, tensor)| (exact, strides, tensor))
    };
    let (a, at_a, images) = make(case.images, case.orders[0])?;
    let (b, at_b, filters) = make([o, kh, kw, channels], case.orders[1])?;
    let (down, across) = (case.windows(0), case.windows(1));
    let shape = [n, down.len(), across.len(), o];
    let (places, _) = if case.nchw { NCHW } else { NHWC }.strides(shape);
    let mut sums = vec![0.0; shape.iter().product()];
    for (index, sum) in sums.iter_mut().enumerate() {
        let [image, y, x, filter] = [0, 1, 2, 3].map(|axis| index / places[axis] % shape[axis]);
        for &(tap_y, y) in &down[y] {
            for &(tap_x, x) in &across[x] {
                let pixel = image * at_a[0] + y * at_a[1] + x * at_a[2];
                let tap = filter * at_b[0] + tap_y * at_b[1] + tap_x * at_b[2];
                for channel in 0..channels {
                    *sum += a[pixel + channel * at_a[3]] * b[tap + channel * at_b[3]];
                }
            }
        }
    }
    Ok(Convolved { tensors: [images, filters], shape, sums })
}

fn check<P: MatmulPrecision<Input: Element, Output: Element>>(
    matmul: Matmul<'static, P>,
    fused: &Fused,
    case: &Case,
    Convolved { tensors: [images, filters], shape, sums }: &Convolved<P::Input>,
) -> Outcome {
    let (matmul, (strides, len)) =
        (matmul.convolution(case.geometry()), case.orders[2].strides(*shape));
    let expected = Expected {
        shape: &case.given(*shape),
        strides: (case.given(strides), len),
        sums,
        size: [shape[0], shape[1] * shape[2], shape[3]],
        rows_last: case.nchw,
    };
    let context = format!("{case:?} by {}", matmul.plan(client(), images, filters)?.tiling());
    let run = |matmul: &Matmul<'_, P>, out: &mut _| matmul.run_into(client(), images, filters, out);
    check_epilogue(client(), (matmul, fused), &expected, &run, &context)
}

fn run<P: MatmulPrecision<Input: Element, Output: Element>>(
    matmul: Matmul<'static, P>,
    fused: &Fused,
    case: &Case,
) -> Outcome {
    check(matmul, fused, case, &convolved(case)?)
}

/// A small kernel, whose tiles most problems cross.
const SMALL: &str = "unit:8x8x8:4x8:shared";

#[test]
fn random_convolutions_are_right() -> Outcome {
    let mut random = random();
    // Only the interpreter compiles a kernel in less time than it takes to run.
    let usual = if client().info().kind == cubecl::DeviceKind::Cpu { 24 } else { 2 };
    for round in 0..if every_plan() { 40 } else { usual } {
        let (case, fused) = (Case::random(&mut random), Fused::random(&mut random));
        match round % 4 {
            2 => run(Matmul::<f16>::new(), &fused, &case)?,
            3 => run(Matmul::<f32>::new(), &BARE, &case)?,
            _ => run(forced::<f32>(SMALL), &fused, &case)?,
        }
    }
    Ok(())
}

#[test]
fn each_kind_of_loading_unfolds_both_formats() -> Outcome {
    let case = |nchw| Case::new(nchw, [3, 7, 6, 8], [12, 3, 2]).uneven();
    run(forced::<f32>("unit:8x8x8:4x8:cyclic2"), &BIAS_FIRST, &case(false))?;
    run(forced::<f32>("unit:8x32x2:4x8:direct"), &IN_PLACE, &case(true))?;
    small_cmma().map_or(Ok(()), |cmma| run(forced::<f16>(&cmma), &BARE, &case(false)))?;
    for nchw in [false, true].into_iter().filter(|_| every_plan()) {
        let case = Case::new(nchw, [2, 17, 19, 24], [72, 3, 3]).uneven();
        let operands = convolved::<f16>(&case)?;
        let [images, filters] = &operands.tensors;
        for plan in
            Matmul::<f16>::new().convolution(case.geometry()).plans(client(), images, filters)?
        {
            check(Matmul::<f16>::new().tiling(plan.tiling()), &BARE, &case, &operands)?;
        }
    }
    Ok(())
}

#[test]
fn strides_that_do_not_merge_are_followed() -> Outcome {
    // Filters of another format, and an output inside wider images.
    let orders = [NHWC, NCHW, Order(NHWC.0, [0, 3, 2, 0])];
    let case = Case { orders, ..Case::new(false, [2, 6, 7, 4], [5, 2, 2]).uneven() };
    run(forced::<f32>(SMALL), &Fused { marked: true, ..BARE }, &case)
}

#[test]
fn warpgroups_take_windows_by_strides_by_copies_or_repacked() -> Outcome {
    const TMA: &str = "warpgroup:64x16x16:1x1:tma2";
    let pixel = Case::new(true, [2, 4, 6, 16], [24, 1, 1]);
    if !client().capabilities().warpgroups {
        assert_unsupported(
            run(Matmul::<f16>::new().tile(Tile::Warpgroup), &BARE, &pixel),
            "no warpgroups",
        );
        return crate::support::skip("warpgroups");
    }
    let workspace = |case: &Case| {
        let [images, filters] = convolved::<f16>(case)?.tensors;
        let plan =
            forced::<f16>(TMA).convolution(case.geometry()).plan(client(), &images, &filters);
        plan.map(|plan| plan.workspace_bytes())
    };
    run(forced::<f16>(TMA), &Fused { addend: Some((ROWS, 0b11)), ..BIAS_FIRST }, &pixel)?;
    let case = |nchw| Case::new(nchw, [3, 13, 9, 24], [40, 3, 2]).uneven();
    assert!(workspace(&pixel)? == 0 && workspace(&case(true))? > 0);
    run(forced::<f16>("warpgroup:128x32x16:2x1:cyclic4"), &BIAS_FIRST, &case(false))?;
    run(forced::<f16>(TMA), &BARE, &case(true))?;
    if client().capabilities().is_checker {
        run(forced::<f16>(TMA), &IN_PLACE, &case(false))?;
        run(forced::<tf32>("warpgroup:64x32x16:1x1:cyclic2"), &BARE, &case(false))?;
        run(forced::<f16>("warpgroup:64x32x16:1x1:shared"), &BARE, &case(true))?;
    }
    Ok(())
}

#[test]
fn empty_axes_and_windows_of_only_padding_are_right() -> Outcome {
    for (images, filters) in
        [([0, 3, 3, 3], 3), ([2, 3, 3, 3], 0), ([2, 3, 3, 0], 3), ([2, 0, 1, 3], 3)]
    {
        let case = Case { padding: [2; 2], ..Case::new(false, images, [filters, 2, 2]) };
        run(forced::<f32>(SMALL), &Fused { bias: Some(1), ..BARE }, &case)?;
    }
    Ok(())
}

#[test]
fn padding_is_found_with_64_bit_indices() -> Outcome {
    let pixels = client().upload(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0])?;
    // The stride that is never taken makes each `usize` argument two words.
    let image = TensorHandle::from_buffer(pixels, &[1, 3, 3, 1], &[1 << 33, 3, 1, 1])?;
    let filter = TensorHandle::upload(client(), &[1.0; 4], &[1, 2, 2, 1])?;
    let matmul = forced::<f32>("dot:1x32x1:1x32:direct")
        .convolution(Conv2d::nhwc().stride([2, 2]).padding([1, 1]));
    assert_eq!(matmul.run(client(), &image, &filter)?.read(client())?, [1.0, 5.0, 11.0, 28.0]);
    Ok(())
}

#[test]
fn tuning_checks_a_convolution() -> Outcome {
    // The other plans take lavapipe seconds to compile.
    if client().info().kind != cubecl::DeviceKind::Cpu {
        return crate::support::skip("the interpreter");
    }
    for nchw in [false, true] {
        let case = Case::new(nchw, [2, 6, 5, 4], [3, 3, 2]).uneven();
        run(Matmul::<f32>::new().autotune(true), &BARE, &case)?;
    }
    Ok(())
}

#[test]
fn shapes_that_do_not_convolve_are_shown() -> Outcome {
    let (nhwc, images, filters) = (Conv2d::nhwc(), [1, 5, 6, 3], [8, 3, 2, 3]);
    assert_eq!(nhwc.stride([2, 1]).padding([1, 0]).output_shape(&images, &filters)?, [1, 3, 5, 8]);
    let refuses = |conv: Conv2d, images: &[usize], filters: &[usize], words| {
        assert_invalid(conv.output_shape(images, filters), words);
    };
    refuses(
        nhwc,
        &images[1..],
        &filters,
        "the convolution of [5, 6, 3] with [8, 3, 2, 3] needs four axes",
    );
    refuses(Conv2d::nchw(), &images, &filters, "has images of 5 channels and filters of 3");
    refuses(nhwc.stride([1, 0]), &images, &filters, "has the stride [1, 0]");
    refuses(nhwc.dilation([usize::MAX, 1]), &images, &filters, "has the dilation");
    refuses(nhwc, &images, &[8, 3, 0, 3], "has filters of no columns");
    refuses(
        nhwc.dilation([3, 1]),
        &images,
        &filters,
        "has windows of 7 rows, and padded images of 5",
    );
    refuses(nhwc.padding([0, usize::MAX]), &images, &filters, "pads images to");
    refuses(nhwc.padding([1 << 15; 2]), &images, &filters, "has 4295491599 windows");

    let zeros = |shape: &[usize]| TensorHandle::<f32>::zeros(client(), shape);
    let (images, filters) = (zeros(&images)?, zeros(&filters)?);
    assert_invalid(conv2d(client(), &filters, &images, nhwc), "has windows of 5 rows");
    let matmul = Matmul::<f32>::new().convolution(nhwc);
    let into = matmul.run_into(client(), &images, &filters, &mut zeros(&[1, 8, 3, 5])?);
    assert_invalid(into, "has the shape [1, 3, 5, 8], and the output has [1, 8, 3, 5]");
    assert_invalid(
        matmul.bias(&zeros(&[3])?).run(client(), &images, &filters),
        "takes a bias of [8]",
    );
    Ok(())
}
