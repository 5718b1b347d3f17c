//! Divergence, warp collectives, barriers and calls.

use cubecl_ptx_sim::Chip;

use crate::rig::*;

/// Runs `body` in 40 threads, which leaves the second warp partly filled, and checks each `r0`.
#[track_caller]
fn check(body: &str, expected: impl Fn(u32) -> u32) {
    let words = result(threads(40), &format!("{body} st.global.u32 [mine], r0;"));
    assert_words(&words, 40, expected);
}

fn warp_of(tid: u32) -> u32 {
    if tid < 32 { u32::MAX } else { 0xff }
}

#[test]
fn lanes_reconverge_after_a_block_that_is_placed_last() {
    let body = "@first bra cold; join: activemask.b32 r0; bra end; cold: bra join; end:";
    check(body, warp_of);
}

#[test]
fn lanes_reconverge_at_each_iteration_and_after_a_loop() {
    let body = "mov.u32 r0, -1; mov.u32 r1, 0;
        top: activemask.b32 r2; and.b32 r0, r0, r2; add.u32 r1, r1, 1;
        setp.gt.u32 p0, r1, 3; @p0 bra end; @first bra top; bra top; end:";
    check(body, warp_of);
    let body = "mov.u32 r1, 0; top: add.u32 r1, r1, 1; setp.lt.u32 p0, r1, tid; @p0 bra top;
        activemask.b32 r0;";
    check(body, warp_of);
}

#[test]
fn an_indexed_branch_splits_a_warp() {
    let body =
        "table: .branchtargets a, b, c; rem.u32 r1, tid, 3; mov.u32 r0, 0; brx.idx r1, table;
        a: add.u32 r0, r0, 1; b: add.u32 r0, r0, 1; c:";
    check(body, |tid| 2 - tid % 3);
}

#[test]
fn shuffles() {
    check("shfl.sync.bfly.b32 r0, tid, 5, 31, -1;", |tid| tid ^ 5);
    check("shfl.sync.idx.b32 r0, tid, 9, 0x181f, -1;", |tid| tid & !7 | 1);
    check("shfl.sync.up.b32 r0, tid, 3, 0, -1;", |tid| if tid % 32 < 3 { tid } else { tid - 3 });
    check("shfl.sync.down.b32 r1|p0, tid, 1, 0x1c1f, -1; selp.u32 r0, r1, 99, p0;", |tid| {
        if tid % 4 == 3 { 99 } else { tid + 1 }
    });
    check("shfl.sync.idx.b32 r0, tid, 20, 31, -1;", |tid| if tid < 32 { 20 } else { u32::MAX });
}

#[test]
fn votes_and_reductions() {
    check("vote.sync.ballot.b32 r0, !first, -1;", |tid| warp_of(tid) ^ u32::from(tid < 32));
    check("vote.sync.any.pred p0, first, -1; selp.u32 r0, 1, 0, p0;", |tid| (tid < 32).into());
    check("redux.sync.add.u32 r0, tid, -1;", |tid| if tid < 32 { 0..32 } else { 32..40 }.sum());
    check("shr.u32 r1, tid, 2; match.any.sync.b32 r0, r1, -1;", |tid| 15 << (tid & 28));
}

#[test]
fn barriers_do_not_wait_for_threads_that_have_exited() {
    let body = "setp.ge.u32 p0, tid, 40; @p0 ret;
        bar.red.popc.u32 r0, 0, !first; st.global.u32 [mine], r0;";
    assert_words(&result(threads(128), body), 128, |tid| if tid < 40 { 39 } else { tid });
}

#[test]
fn a_named_barrier_hands_data_between_two_of_three_warps() {
    let body = "shr.u32 r1, tid, 5; setp.eq.u32 p1, r1, 1; setp.eq.u32 p0, r1, 0;
        @p1 st.shared.u32 [slot], tid; @p1 bar.arrive 3, 64; @p0 bar.sync 3, 64;
        @p0 ld.shared.u32 r0, [slot+128]; @p0 st.global.u32 [mine], r0; bar.sync 0;";
    assert_words(&result(threads(96), body), 32, |tid| tid + 32);
}

#[test]
fn lanes_meet_at_different_warp_barriers() {
    let body = "setp.eq.u32 p0, %laneid, 0; and.b32 r1, slot, -128; @p0 bra lead;
        bar.warp.sync -1; ld.shared.u32 r0, [r1]; bra end;
        lead: mov.u32 r0, 7; st.shared.u32 [r1], r0; bar.warp.sync -1; end:";
    check(body, |_| 7);
}

#[test]
fn a_spin_lock_works_within_a_warp() {
    let body = "spin: atom.global.cas.b32 r0, [data], 0, 1; setp.ne.u32 p0, r0, 0; @p0 bra spin;
        ld.global.u32 r1, [data+4]; add.u32 r1, r1, 1; st.global.u32 [data+4], r1;
        atom.global.exch.b32 r0, [data], 0;";
    assert_eq!(result(threads(40), body)[..2], [0, 41]);
}

#[test]
fn calls_read_initialised_tables() {
    let body = "{ .param .b32 x; .param .b32 y; st.param.b32 [x], tid;
        call.uni (y), look_up, (x); ld.param.b32 r0, [y]; } st.global.u32 [mine], r0;";
    let function = ".const .u32 table[4] = {10, 20, 30};
        .func (.param .b32 value) look_up(.param .b32 index) {
            .reg .b32 r; .reg .b64 d; .reg .pred p;
            ld.param.b32 r, [index]; st.param.b32 [value], 99; setp.gt.u32 p, r, 3; @p ret;
            mad.wide.u32 d, r, 4, table; ld.const.u32 r, [d]; st.param.b32 [value], r; ret;
        }";
    let words = run_module(Chip::SM_75, 0, threads(5), &(kernel("sm_75", body) + function));
    assert_eq!(words.unwrap()[..5], [10, 20, 30, 0, 99]);
}
