//! Matrix instructions against products computed on the host.

use half::f16;

use crate::rig::*;

fn a(row: u32, k: u32) -> i32 {
    ((row * 5 + k * 3) % 7) as i32 - 3
}

fn b(k: u32, column: u32) -> i32 {
    ((k * k + column * 2) % 5) as i32 - 2
}

fn product(row: u32, column: u32, depth: u32) -> i32 {
    (0..depth).map(|k| a(row, k) * b(k, column)).sum()
}

fn halves(value: impl Fn(u32) -> i32) -> u32 {
    let half = |at| u32::from(f16::from_f32(value(at) as f32).to_bits());
    half(0) | half(1) << 16
}

fn bytes(value: impl Fn(u32) -> i32) -> u32 {
    u32::from_le_bytes([0, 1, 2, 3].map(|at| value(at) as u8))
}

/// PTX that sets `register` in each thread to `value(warp, group, place in the group)`.
fn set(register: &str, threads: u32, value: impl Fn(u32, u32, u32) -> u32) -> String {
    let line = |tid: u32| {
        let value = value(tid / 32, tid % 32 / 4, tid % 4);
        format!("setp.eq.u32 p0, tid, {tid}; @p0 mov.b32 {register}, {value};\n")
    };
    (0..threads).map(line).collect()
}

#[test]
fn turing_f16_with_f16_sums() {
    let body = [
        set("r0", 32, |_, g, t| halves(|j| a(g, 2 * t + j))),
        set("r1", 32, |_, g, t| halves(|j| a(g + 8, 2 * t + j))),
        set("r2", 32, |_, g, t| halves(|j| b(2 * t + j, g))),
        "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {r4,r5}, {r0,r1}, {r2}, {0x3c003c00,0};
        st.global.u32 [mine], r4; st.global.u32 [mine+128], r5;"
            .into(),
    ];
    assert_words(&result(threads(32), &body.concat()), 64, |word| {
        halves(|j| product(word / 4, word % 4 * 2 + j, 8) + i32::from(word < 32))
    });
}

#[test]
fn turing_bytes() {
    let body = [
        set("r0", 32, |_, g, t| bytes(|j| a(g, 4 * t + j))),
        set("r1", 32, |_, g, t| bytes(|j| b(4 * t + j, g))),
        "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {r2,r3}, {r0}, {r1}, {100,100};
        mad.wide.u32 d0, tid, 8, data; st.global.v2.u32 [d0], {r2,r3};"
            .into(),
    ];
    let expected = |word| (100 + product(word / 8, word % 8, 16)) as u32;
    assert_words(&result(threads(32), &body.concat()), 64, expected);
}

#[test]
fn wgmma_with_a_in_registers_and_b_unswizzled() {
    let fragment = |r: u32| {
        set(&format!("r{r}"), 128, |w, g, t| {
            halves(|j| a(16 * w + g + r % 2 * 8, r / 2 * 8 + 2 * t + j))
        })
    };
    let body = [
        (0..4).map(fragment).collect(),
        // Warp `w` writes the 8×8 core matrix of k from `8 * w`; the second lies 128 bytes on.
        set("r4", 128, |w, g, t| halves(|j| b(8 * w + 2 * t + j, g))),
        "st.shared.u32 [slot], r4; fence.proxy.async; bar.sync 0;
        cvt.u64.u32 d0, tile; shr.u64 d0, d0, 4; or.b64 d0, d0, 0x80000;
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16
            {r8,r9,r10,r11}, {r0,r1,r2,r3}, d0, 0, -1, 1, 0;
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
        mad.wide.u32 d1, tid, 16, data; st.global.v4.u32 [d1], {r8,r9,r10,r11};"
            .to_owned(),
    ];
    let words = result(threads(128), &body.concat());
    let values: Vec<_> = words.iter().map(|&word| f32::from_bits(word) as i32 as u32).collect();
    assert_words(&values, 512, |word| {
        let (tid, i) = (word / 4, word % 4);
        -product(tid / 32 * 16 + tid % 32 / 4 + i / 2 * 8, tid % 4 * 2 + i % 2, 16) as u32
    });
}
