//! The corners of single instructions. Each case leaves its result in `r0`.

use crate::rig::*;

#[track_caller]
fn check(cases: &[(&str, u32)]) {
    for (body, expected) in cases {
        let words = result(threads(1), &format!("{body}; st.global.u32 [data], r0;"));
        assert_eq!(words[0], *expected, "{body} gives {:#x}", words[0]);
    }
}

#[test]
fn integers() {
    check(&[
        ("rem.s32 r0, -1, 768", u32::MAX),
        ("div.s32 r0, 0x80000000, -1", 0x8000_0000),
        ("mul.hi.s32 r0, -2, 3", u32::MAX),
        ("mul.hi.u32 r0, -2, 3", 2),
        ("mul.wide.s16 r0, -300, 300", -90_000_i32 as u32),
        ("add.sat.s32 r0, 0x7fffffff, 1", 0x7fff_ffff),
        ("add.cc.u32 r1, -1, 1; addc.u32 r0, 4, 5", 10),
        ("sub.cc.u32 r1, 0, 1; subc.u32 r0, 9, 5", 3),
        ("mad.lo.cc.u32 r1, -1, -1, -1; madc.hi.u32 r0, -1, -1, 0", u32::MAX),
        ("dp4a.s32.u32 r0, 0x01ff0203, 0x0a0aff01, 1", 514),
        ("cvt.s32.s8 r0, 0x180", -128_i32 as u32),
        ("cvt.sat.u8.s32 r0, 300", 255),
        ("st.shared.u8 [tile], 0x80; ld.shared.s8 r0, [tile]", -128_i32 as u32),
        ("slct.u32.s32 r0, 1, 2, -5", 2),
        ("set.lt.and.u32.s32 r0, -1, 0, first", u32::MAX),
    ]);
}

#[test]
fn bits() {
    check(&[
        ("shl.b32 r0, 1, 32", 0),
        ("shr.s32 r0, -8, 99", u32::MAX),
        ("bfe.s32 r0, 0xa0, 4, 4", -6_i32 as u32),
        ("bfe.u32 r0, -1, 28, 8", 15),
        ("bfi.b32 r0, 0xabc, 0x1111, 4, 8", 0x1bc1),
        ("prmt.b32 r0, 0x33221180, 0x77665544, 0x7408", 0x7744_80ff),
        ("shf.l.wrap.b32 r0, 0x80000000, 1, 33", 3),
        ("lop3.b32 r0, 0xf0, 0xcc, 0xaa, 0x6a", 0x6a),
        ("bfind.s32 r0, -5", 2),
        ("bfind.shiftamt.u32 r0, 0", u32::MAX),
        ("mov.b32 {h0, h1}, 0x12345678; mov.b32 r0, {h1, h0}", 0x5678_1234),
    ]);
}

#[test]
fn floats() {
    check(&[
        ("add.rp.f32 r0, 1.0, 1.0e-30", 0x3f80_0001),
        ("fma.rz.f32 r0, -1.0e-20, 1.0e-20, 1.0", 0x3f7f_ffff),
        ("sub.rm.f32 r0, 1.0, 1.0", 0x8000_0000),
        ("mul.rz.f32 r0, 1.0e30, 1.0e30", f32::MAX.to_bits()),
        ("add.ftz.f32 r0, 0f00000001, 0f00000001", 0),
        ("div.rp.f64 d0, 1.0, 3.0; cvt.u32.u64 r0, d0", 0x5555_5556),
        ("min.f32 r0, 0f7FC00000, 2.0", 2_f32.to_bits()),
        ("min.f32 r0, 0.0, -0.0", 0x8000_0000),
        ("copysign.f32 r0, -1.0, 2.0", (-2_f32).to_bits()),
        ("set.neu.f32.f32 r0, 0f7FC00000, 0.0", 1_f32.to_bits()),
        ("testp.subnormal.f32 p0, 0f00000001; selp.u32 r0, 1, 0, p0", 1),
        ("fma.rn.f16x2 r0, 0x40003c00, 0x42004200, 0x3c00bc00", 0x4700_4000),
        ("mul.bf16x2 r0, 0x40003fc0, 0x4040c000", 0x40c0_c040),
        (
            "st.shared.f32 [tile], 1.5; red.shared.add.f32 [tile], 2.0; ld.b32 r0, [tile]",
            0x4060_0000,
        ),
    ]);
}

#[test]
fn conversions() {
    check(&[
        ("cvt.rni.s32.f32 r0, 2.5", 2),
        ("cvt.rzi.u32.f32 r0, -3.0", 0),
        ("cvt.rzi.s32.f32 r0, 0f7FC00000", 0),
        ("cvt.rzi.s64.f32 d0, 0f7FC00000; mov.b64 {r1, r0}, d0", 0x8000_0000),
        ("cvt.rz.f32.u64 r0, -1", 0x5f7f_ffff),
        ("cvt.rn.f16x2.f32 r0, 65520.0, 6.0e-8", 0x7c00_0001),
        ("cvt.rz.f16x2.f32 r0, 1.0e9, -1.0e-9", 0x7bff_8000),
        ("cvt.rn.bf16x2.f32 r0, 0f3F808000, 0f3F818000", 0x3f80_3f82),
        ("cvt.rna.tf32.f32 r0, 0f3F801000", 0x3f80_2000),
        ("cvt.rn.satfinite.e4m3x2.f32 h0, 1000.0, -1.5; cvt.u32.u16 r0, h0", 0x7ebc),
        ("cvt.sat.f32.f32 r0, 0f7FC00000", 0),
    ]);
}
