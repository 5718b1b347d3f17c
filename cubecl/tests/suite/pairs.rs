//! Vectors of 16-bit floats, whose lanes CUDA computes two at a time.

use crate::client;
use crate::support::Outcome;
use cubecl::prelude::*;

type Eight<F> = Vector<F, Const<8>>;

#[cube(launch)]
fn blend(x: &[Eight<f16>], wide: &[Eight<f32>], y: &mut [Eight<f16>]) {
    let (a, b) = (x[ABSOLUTE_POS], Eight::<f16>::cast_from(wide[ABSOLUTE_POS]));
    y[ABSOLUTE_POS] = fma(a, b, y[ABSOLUTE_POS]) * (a - b) + a;
}

/// Launches a short kernel on zeros, for a look at its code.
pub fn launch_blend(client: &Client) -> Outcome {
    let (x, wide, mut y) =
        (client.zeros::<f16>(8)?, client.zeros::<f32>(8)?, client.zeros::<f16>(8)?);
    blend::launch(client, CubeCount::new_single(), CubeDim::new_1d(32), &x, &wide, &mut y)
}

const RESULTS: usize = 9;

/// Each operation of three vectors, and then ways for their lanes to part and to meet.
#[cube]
fn results<F: Float>(
    a: Eight<F>,
    b: Eight<F>,
    wide: Eight<f32>,
    rounds: u32,
) -> [Eight<F>; RESULTS] {
    let (c, mut sum, mut mixed) = (Eight::<F>::cast_from(wide), a, a * b);
    for _ in 0..rounds {
        sum = -(sum * b) + c;
    }
    // The first lane is used before the second is made, and the next two cross over.
    let first = a.extract(0) + b.extract(3);
    mixed.insert(0, first);
    mixed.insert(1, first + b.extract(2));
    let (third, fourth) = (a.extract(5) - c.extract(0), a.extract(2) - c.extract(0));
    mixed.insert(2, fourth);
    mixed.insert(3, third);
    mixed.insert(4, third);
    let chosen = select(rounds > 2, a - c, b * c);
    [a + b, a - b, a * b, c, a * b.extract(1), c * F::new(0.75), sum, mixed, chosen]
}

#[cube(launch)]
fn each<F: Float>(a: &[Eight<F>], b: &[Eight<F>], wide: &[Eight<f32>], out: &mut [Eight<F>]) {
    let at = ABSOLUTE_POS;
    let all = results::<F>(a[at], b[at], wide[at], UNIT_POS % 4);
    #[unroll]
    for nth in 0..RESULTS {
        out[at * RESULTS + nth] = all[nth];
    }
}

fn check<F: Element + Float>() -> Outcome {
    const UNITS: usize = 32;
    // Ties, the edges of each type's range, and signed zeros.
    const EDGES: [f32; 10] = [
        0.0,
        -0.0,
        1.000_488_3,
        1.003_906_3,
        65_520.0,
        -65_504.0,
        6e-5,
        3e38,
        f32::INFINITY,
        f32::NAN,
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut number = || match EDGES.get(random.usize(..60)) {
        Some(&edge) => edge,
        None => 8.0 * random.f32() - 4.0,
    };
    let [a, b, wide] = [(); 3].map(|()| Vec::from_iter((0..8 * UNITS).map(|_| number())));
    let [a, b] = [a, b].map(|numbers| Vec::from_iter(numbers.into_iter().map(F::cast_from)));
    let run = |client: &Client| {
        let (dim, mut out) =
            (CubeDim::new_1d(UNITS as u32), client.zeros::<F>(8 * UNITS * RESULTS)?);
        let (a, b, wide) = (client.upload(&a)?, client.upload(&b)?, client.upload(&wide)?);
        each::launch::<F>(client, CubeCount::new_single(), dim, &a, &b, &wide, &mut out)?;
        client.read(&out)
    };
    let bits = |x: F| Some(f32::cast_from(x)).filter(|x| !x.is_nan()).map(f32::to_bits);
    for (at, (found, expected)) in
        run(client())?.into_iter().zip(run(&cubecl::open("cpu")?)?).enumerate()
    {
        let (result, lane) = (at / 8 % RESULTS, at % 8);
        assert_eq!(
            bits(found),
            bits(expected),
            "{found:?} for {expected:?} in lane {lane} of result {result}"
        );
    }
    Ok(())
}

#[test]
fn paired_lanes_have_the_interpreters_bits() -> Outcome {
    if client().info().kind != cubecl::DeviceKind::Cuda {
        return crate::support::skip("CUDA");
    }
    check::<f16>().and_then(|()| check::<bf16>())
}
