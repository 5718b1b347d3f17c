//! Clusters, multicast and the rest of TMA.

use cubecl_ptx_sim::{FaultKind, Launch};

use crate::rig::*;

const SYNC: &str = "barrier.cluster.arrive; barrier.cluster.wait;";

fn pairs(blocks: u32, threads: u32) -> Launch {
    Launch { cluster: Some([2, 1, 1]), ..Launch::new([blocks, 1, 1], [threads, 1, 1]) }
}

/// Where the 128-byte swizzle puts a word of a tile.
fn swizzled(word: u32) -> u32 {
    word ^ (word / 32 % 8) << 2
}

#[test]
fn blocks_read_each_others_shared_memory() {
    let body = format!(
        "st.shared.u32 [slot], id; {SYNC}
        xor.b32 r0, %cluster_ctarank, 1; mapa.shared::cluster.u32 r1, slot, r0;
        ld.shared::cluster.u32 r2, [r1]; st.global.u32 [mine], r2;"
    );
    assert_words(&result(pairs(4, 64), &format!("{body}{SYNC}")), 256, |id| id ^ 64);
    let faults = (0..32).filter_map(|seed| run(seed, pairs(4, 64), &body).err());
    assert!(faults.map(|fault| fault.to_string()).any(|text| text.contains("already exited")));
}

#[test]
fn a_remote_arrival_ends_a_phase() {
    let body = format!(
        "{INIT}{SYNC} xor.b32 r0, %cluster_ctarank, 1;
        mapa.shared::cluster.u32 r1, bar, r0; mapa.shared::cluster.u32 r2, tile, r0;
        @first st.shared::cluster.u32 [r2], id;
        @first mbarrier.arrive.release.cluster.shared::cluster.b64 _, [r1];
        {WAIT} ld.shared.u32 r3, [tile]; st.global.u32 [mine], r3;"
    );
    assert_words(&result(pairs(2, 32), &body), 64, |id| (id ^ 32) & 32);
}

/// Each block loads one of two boxes, for every block in `receivers`.
fn multicast(receivers: u32) -> String {
    let expect = EXPECT.replace("1024", "2048");
    format!(
        "{INIT}{SYNC}{expect}
        mad.lo.u32 r0, %cluster_ctarank, 1024, tile; mad.lo.u32 r1, %cluster_ctarank, 8, 16;
        @first {TMA_LOAD}.multicast::cluster [r0], [map, {{0, r1}}], [bar], {receivers};
        {WAIT} ld.shared.u32 r2, [slot]; ld.shared.u32 r3, [slot+1024];
        mad.lo.u32 r2, r3, 65536, r2; st.global.u32 [mine], r2;"
    )
}

#[test]
fn multicast_fills_every_receiver() {
    let expected = |id| (512 + swizzled(id % 256)) | (768 + swizzled(id % 256)) << 16;
    assert_words(&result(pairs(2, 256), &multicast(0b11)), 512, expected);
}

#[test]
fn multicast_with_a_wrong_mask() {
    assert_fault(pairs(2, 32), &multicast(0b01), FaultKind::Deadlock, "block [1, 0, 0]");
    assert_fault(pairs(2, 32), &multicast(0b111), FaultKind::OutOfRange, "rank 2");
}

#[test]
fn a_box_is_zero_outside_its_tensor() {
    let body = format!(
        "{INIT}{EXPECT} @first {TMA_LOAD} [tile], [map, {{-4, 28}}], [bar]; {WAIT}
        ld.shared.u32 r0, [slot]; st.global.u32 [mine], r0;"
    );
    assert_words(&result(threads(256), &body), 256, |word| {
        let (row, column) = (swizzled(word) / 32, swizzled(word) % 32);
        if row < 4 && column >= 4 { (28 + row) * 32 + column - 4 } else { 0 }
    });
}

#[test]
fn a_reducing_store_drops_what_is_outside() {
    let body = format!(
        "st.shared.u32 [slot], 5000; fence.proxy.async; bar.sync 0;
        @first cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group
            [map, {{16, 30}}], [tile]; {DRAIN}"
    );
    let inside = |word| word / 32 >= 30 && word % 32 >= 16;
    assert_words(&result(threads(256), &body), 1024, |word| word + 5000 * u32::from(inside(word)));
}

#[test]
fn a_plain_bulk_store_lands_only_at_a_full_wait() {
    let body = format!(
        "{INIT}{EXPECT}
        cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes
            [tile], [data+2048], 1024, [bar]; {WAIT}
        cp.async.bulk.global.shared::cta.bulk_group [data+16], [tile], 16; {DRAIN}
        ld.global.u32 r0, [data+16]; cp.async.bulk.wait_group 0; ld.global.u32 r1, [data+16];
        st.global.v2.u32 [data], {{r0, r1}};"
    );
    assert_eq!(result(threads(1), &body)[..9], [4, 512, 2, 3, 512, 513, 514, 515, 8]);
}
