//! Packed dot products, and inline PTX.

use crate::client;
use crate::support::*;
use cubecl::prelude::*;
use cubecl::ptx;

#[test]
fn dp4a_multiplies_bytes_and_wraps() -> Outcome {
    #[cube(launch)]
    fn kernel(words: &[u32], out: &mut [u32]) {
        let (a, b) = (words[ABSOLUTE_POS / 8], words[ABSOLUTE_POS % 8]);
        out[2 * ABSOLUTE_POS] = dp4a::<u32>(a, b, a);
        out[2 * ABSOLUTE_POS + 1] = dp4a::<i32>(a as i32, b as i32, a as i32) as u32;
    }
    assert_eq!(dp4a(0x0102_03ff_u32, 0x0a0a_0a02, 1), 10 + 20 + 30 + 510 + 1);
    assert_eq!(dp4a(0x0102_03ff_i32, 0x0a0a_0a02, 1), 10 + 20 + 30 - 2 + 1);
    let words = [0, 1, !0, 0x8080_8080, 0x7f7f_7f7f, 0x7fff_ffff, 0x0102_03ff, 0xc935_8e61];
    let both = |a: u32, b: u32| [dp4a(a, b, a), dp4a(a as i32, b as i32, a as i32) as u32];
    let expected = words.map(|a| words.map(|b| both(a, b)));
    for client in [client(), &client().without("dp4a")?] {
        let (words, mut out) = (client.upload(&words)?, client.zeros(128)?);
        kernel::launch(client, ONE_CUBE, CubeDim::new_1d(64), &words, &mut out)?;
        assert_eq!(client.read(&out)?, expected.as_flattened().as_flattened());
    }
    Ok(())
}

#[test]
fn ptx_takes_each_kind_of_register() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &mut [u32]) {
        let (at, own) = (4 * UNIT_POS as usize, UNIT_POS + 1);
        // SAFETY: each writes only its results.
        unsafe {
            let text = ".reg .u32 a, b; mov.u32 a, %laneid; mov.u32 b, %%laneid; add.u32 %0, a, b;";
            x[at] = ptx::asm::<u32, ()>(text, ()) + ptx::asm::<u32, ()>(text, ());
            let text = ".reg .u64 all;\nmad.wide.u32 all, %2, %3, %4;\nmov.b64 {%0, %1}, all;";
            let halves =
                ptx::asm::<Vector<u32, Const<2>>, (u32, u32, u64)>(text, (own, 1 << 31, 5));
            (x[at + 1], x[at + 2]) = (halves.extract(0), halves.extract(1));
            let text = ".reg .f64 wide; cvt.f64.f32 wide, %1; mul.f64 %0, wide, %2;";
            x[at + 3] = ptx::asm::<f64, (f32, f64)>(text, (own as f32, 2.5)) as u32;
        }
    }
    let mut x = client().zeros(8)?;
    let (launch, device) =
        (kernel::launch(client(), ONE_CUBE, CubeDim::new_1d(2), &mut x), client().capabilities());
    if ran(launch, device.inline_ptx && has_f64_bits(), "the device has no `") {
        assert_eq!(client().read(&x)?, [0, (1 << 31) + 5, 0, 2, 4, 5, 1, 5]);
    }
    Ok(())
}

#[cube(launch)]
fn apply<T: Numeric>(x: &mut [T], #[comptime] text: &'static str) {
    // SAFETY: each of the tests' templates writes only its result.
    x[0] = unsafe { ptx::asm::<T, T>(text, x[0]) };
}

#[test]
fn a_template_stays_text() -> Outcome {
    let text = r#"add.u32 %0, %1, 2; /* " : "=r"(x)); ??/ \" */ // 100% \"#;
    let mut x = client().upload(&[40u32])?;
    let launch = apply::launch::<u32>(client(), ONE_CUBE, ONE_UNIT, &mut x, text);
    if ran(launch, client().capabilities().inline_ptx, "no `inline_ptx`") {
        assert_eq!(client().read(&x)?, [42]);
        let launch = apply::launch::<u32>(client(), ONE_CUBE, ONE_UNIT, &mut x, "unheard %0, %1;");
        assert_miswritten(launch, "unheard");
    }
    for (text, words) in [("mov.b32 %0, %2;", "names `%2`"), ("\0", "printable ASCII")] {
        assert_miswritten(apply::launch::<u32>(client(), ONE_CUBE, ONE_UNIT, &mut x, text), words);
    }
    let launch = apply::launch::<u8>(client(), ONE_CUBE, ONE_UNIT, &mut client().zeros(1)?, "");
    assert_miswritten(launch, "and not `u8`");
    Ok(())
}
