//! Each test plants a fault. Where there is a repair, the repaired kernel must pass.

use cubecl_ptx_sim::FaultKind::*;
use cubecl_ptx_sim::{Chip, Launch, TensorMap};

use crate::rig::*;

const WGMMA: &str = "cvt.u64.u32 d0, tile; shr.u64 d0, d0, 4; or.b64 d0, d0, 0x1000080000;
    wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {r0,r1,r2,r3}, d0, d0, 0, 1, 1, 0, 0;
    wgmma.commit_group.sync.aligned;";
const WGMMA_WAIT: &str = "wgmma.wait_group.sync.aligned 0;";

#[test]
fn a_report_names_the_kernel_the_thread_and_the_instruction() {
    let body = "setp.eq.u32 p0, tid, 37; @p0 st.global.u32 [data+4096], 1;";
    for phrase in ["kernel `test`", "thread [37, 0, 0]", "`@p0 st.global.u32 [data+4096], 1`"] {
        assert_fault(threads(64), body, OutOfRange, phrase);
    }
}

#[test]
fn bad_accesses() {
    for (body, kind, phrase) in [
        ("ld.global.u32 r0, [data+2];", Misaligned, "multiple of 4"),
        ("st.shared.v4.u32 [tile+8], {0,0,0,0};", Misaligned, "multiple of 16"),
        ("cp.async.cg.shared.global [tile], [data+4], 16;", Misaligned, "multiple of 16"),
        ("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r0}, [slot];", Misaligned, "thread [1,"),
        ("ld.global.u8 r0, [data+-1];", OutOfRange, "no live allocation"),
        ("ld.u32 r0, [0];", OutOfRange, "no live allocation"),
        ("ld.shared.u32 r0, [tile+8192];", OutOfRange, "shared memory"),
        (".local .b32 a[2]; st.local.u32 [a+8], 0;", OutOfRange, "local memory"),
        ("ld.param.u32 r0, [tensor+128];", OutOfRange, "parameter"),
        ("trap;", Trap, "trapped"),
    ] {
        assert_fault(threads(32), body, kind, phrase);
    }
}

#[test]
fn unknown_instructions_are_quoted() {
    for body in
        ["frobnicate.u32 r0, r1", "add.wobbly.u32 r0, r1, r2", "add.u32 r0, r1", "mov.u32 r0, r99"]
    {
        assert_fault(threads(1), &format!("{body};"), InvalidPtx, &format!("`{body}`"));
    }
}

#[test]
fn truncated_text_is_refused() {
    let ptx = kernel("sm_90a", &format!("{INIT}{WAIT}{WGMMA}"));
    for length in 0..ptx.len() {
        assert!(run_module(Chip::SM_90, 0, threads(1), &ptx[..length]).is_err());
    }
}

#[test]
fn instructions_newer_than_the_target_or_the_chip() {
    let copy = "cp.async.wait_all;";
    for (chip, target, body, runs) in [
        (Chip::SM_80, "sm_80", copy, true),
        (Chip::SM_90, "sm_75", "", true),
        (Chip::SM_80, "sm_75", copy, false),
        (Chip::SM_80, "sm_90", "", false),
        (Chip::SM_90, "sm_90", "wgmma.fence.sync.aligned;", false),
    ] {
        let outcome = run_module(chip, 0, threads(128), &kernel(target, body));
        assert_eq!(outcome.err().map(|fault| fault.kind()), (!runs).then_some(InvalidPtx));
    }
}

#[test]
fn deadlocks() {
    let load = format!("@first {TMA_LOAD} [tile], [map, {{0,0}}], [bar];");
    let too_many = EXPECT.replace("1024", "2048");
    for (body, phrase) in [
        ("shr.u32 r0, tid, 5; bar.sync r0;".to_owned(), "`bar.sync r0`"),
        (format!("{INIT}{WAIT}"), "1 of 1 arrivals"),
        (format!("{INIT}{too_many}{load}{WAIT}"), "1024 bytes outstanding"),
        ("@first bra out; shfl.sync.idx.b32 r0, tid, 0, 31, -1; out: bar.sync 0;".into(), "shfl"),
        ("@!first ret; spin: ld.volatile.global.u32 r0, [data]; bra spin;".into(), "polling"),
    ] {
        assert_fault(threads(64), &body, Deadlock, phrase);
    }
}

#[test]
fn registers_beyond_the_pool_deadlock() {
    let body = |count| {
        format!(
            "setp.lt.u32 p0, tid, 128; @p0 setmaxnreg.dec.sync.aligned.u32 40;
            @!p0 setmaxnreg.inc.sync.aligned.u32 {count}; st.global.u32 [mine], 7;"
        )
    };
    assert_words(&result(threads(384), &body(232)), 384, |_| 7);
    assert_fault(threads(384), &body(240), Deadlock, "setmaxnreg");
}

#[test]
fn an_accumulator_touched_in_flight() {
    let touch = "mov.b32 r4, r2; add.f32 r5, r4, r4;";
    assert_fault(threads(128), &format!("{WGMMA}{touch}{WGMMA_WAIT}"), InFlight, "mov.b32");
    let one_pending = format!("{WGMMA} wgmma.wait_group.sync.aligned 1; {touch}");
    assert_fault(threads(128), &one_pending, InFlight, "accumulator");
    result(threads(128), &format!("{WGMMA}{WGMMA_WAIT}{touch}"));
}

#[test]
fn a_stage_written_while_wgmma_reads_it() {
    let store = "bar.sync 0; st.shared.u32 [slot], 0;";
    let refill =
        format!("bar.sync 0; {EXPECT} @first {TMA_LOAD} [tile], [map, {{0,0}}], [bar]; {WAIT}");
    for write in [store, &refill] {
        let early = format!("{INIT}{WGMMA}{write} bar.sync 0; {WGMMA_WAIT}");
        assert_fault(threads(128), &early, InFlight, "is written while");
        result(threads(128), &format!("{INIT}{WGMMA}{WGMMA_WAIT}{write}"));
    }
}

#[test]
fn a_stage_read_before_its_copy_lands() {
    let copy = "cp.async.ca.shared.global [slot], [mine+512], 4; cp.async.commit_group;";
    let load = format!("{INIT}{EXPECT} @first {TMA_LOAD} [tile], [map, {{0,4}}], [bar];");
    let read = "bar.sync 0; ld.shared.u32 r0, [slot]; st.global.u32 [mine], r0;";
    let noted = "@first mbarrier.init.shared.b64 [bar], 32; bar.sync 0;
        cp.async.mbarrier.arrive.noinc.shared.b64 [bar];";
    for (start, too_little, enough) in [
        (copy, "cp.async.wait_group 1;", "cp.async.wait_group 0;"),
        (&format!("{copy}{noted}"), "", WAIT),
        (&load, "", WAIT),
    ] {
        assert_fault(threads(32), &format!("{start}{too_little}{read}"), InFlight, "ld.shared");
        assert_words(&result(threads(32), &format!("{start}{enough}{read}")), 32, |i| 128 + i);
    }
}

#[test]
fn work_left_in_flight_at_the_exit() {
    let load = format!("{INIT}{EXPECT} @first {TMA_LOAD} [tile], [map, {{0,0}}], [bar];");
    assert_fault(threads(32), &load, InFlight, "bulk load");
    let store = format!("@first {TMA_STORE} [map, {{0,0}}], [tile];");
    assert_fault(threads(32), &store, InFlight, "bulk store");
    assert_fault(threads(128), WGMMA, InFlight, "wgmma");
}

#[test]
fn a_missing_proxy_fence() {
    let (write, fence) = ("st.shared.u32 [slot], 9;", "fence.proxy.async.shared::cta;");
    let store = format!("@first {TMA_STORE} [map, {{0,0}}], [tile]; {DRAIN}");
    for read in [&store, &format!("{WGMMA}{WGMMA_WAIT}")] {
        let body = |before: &str, after: &str| format!("{before}{write}{after} bar.sync 0; {read}");
        assert_fault(threads(256), &body("", ""), MissingFence, "fence.proxy.async");
        assert_fault(threads(256), &body(fence, ""), MissingFence, "fence.proxy.async");
        assert_fault(threads(256), &body("", &format!("@first {fence}")), MissingFence, "thread");
        result(threads(256), &body("", fence));
    }
    let fenced_by_the_issuer = format!("{write} bar.sync 0; @first {fence} {store}");
    assert_words(&result(threads(256), &fenced_by_the_issuer), 256, |_| 9);
}

#[test]
fn a_missing_wgmma_fence() {
    let body = WGMMA.replace("wgmma.fence.sync.aligned;", "");
    assert_fault(threads(128), &body, MissingFence, "wgmma.fence");
}

#[test]
fn misused_mbarriers() {
    let arrive = "mbarrier.arrive.shared.b64 _, [bar];";
    assert_fault(threads(1), arrive, IllegalInstruction, "uninitialised");
    let overwritten = format!("{INIT} st.shared.u32 [bar], 0; {arrive}");
    assert_fault(threads(1), &overwritten, IllegalInstruction, "overwritten");
    assert_fault(
        threads(1),
        &format!("{INIT}{EXPECT}{arrive}"),
        IllegalInstruction,
        "more arrivals",
    );
}

#[test]
fn invalid_tensor_maps() {
    let changes: [fn(&mut TensorMap); 7] = [
        |map| map.address += 8,
        |map| map.strides[0] = 136,
        |map| map.dims[1] = 0,
        |map| map.box_dims[1] = 257,
        |map| map.box_dims[0] = 64,
        |map| (map.box_dims[0], map.swizzle_bytes) = (3, 0),
        |map| map.fills_with_nan = true,
    ];
    for change in changes {
        let mut map = tensor_map(256);
        change(&mut map);
        assert_eq!(map.encode().unwrap_err().kind(), InvalidTensorMap, "{map:?}");
    }
    for (operands, kind, phrase) in [
        ("[tile], [data, {0,0}]", IllegalInstruction, "valid tensor map"),
        ("[tile], [map, {1,0}]", IllegalInstruction, "multiple of 16"),
        ("[tile+16], [map, {0,0}]", Misaligned, "multiple of 128"),
    ] {
        assert_fault(threads(1), &format!("{INIT}{TMA_LOAD} {operands}, [bar];"), kind, phrase);
    }
}

#[test]
fn launches_past_the_limits() {
    let shared = |dynamic_shared, max_dynamic_shared| Launch {
        dynamic_shared,
        max_dynamic_shared,
        ..threads(1)
    };
    let cluster =
        |blocks, size| Launch { grid: [blocks, 1, 1], cluster: Some([size, 1, 1]), ..threads(1) };
    for (launch, kind, phrase) in [
        (threads(0), LaunchLimit, "empty"),
        (threads(1025), LaunchLimit, "exceeds"),
        (threads(385), LaunchLimit, "limit of 384"),
        (Launch::new([1, 65536, 1], [1; 3]), LaunchLimit, "grid"),
        (shared(48 << 10, None), LaunchLimit, "opt in"),
        (shared(227 << 10, Some(227 << 10)), LaunchLimit, "shared memory"),
        (cluster(3, 2), ClusterSize, "divide"),
        (cluster(16, 16), ClusterSize, "8 blocks"),
    ] {
        assert_fault(launch, "ld.shared.u32 r0, [slot];", kind, phrase);
    }
    let large = shared(200 << 10, Some(200 << 10));
    assert!(run(0, large, "").is_ok());
    assert!(run_module(Chip::SM_80, 0, large, &kernel("sm_80", "")).is_err());
}

#[test]
fn a_dependent_launch_waits_before_it_reaches_global_memory_or_ends() {
    const FOLLOW: &str = "griddepcontrol.wait; griddepcontrol.launch_dependents;";
    let launch = Launch { is_dependent: true, ..threads(64) };
    let body = format!("prefetch.tensormap [map]; {INIT} {FOLLOW} st.global.u32 [mine], 7;");
    assert_words(&result(launch, &body), 64, |_| 7);
    for (body, phrase) in [
        (format!("ld.global.u32 r0, [mine]; {FOLLOW}"), "reaches global memory"),
        ("@first griddepcontrol.wait; st.u32 [mine], 7;".into(), "reaches global memory"),
        (format!("{INIT} @first {TMA_LOAD} [tile], [map, {{0, 0}}], [bar];"), "reaches global"),
        (format!("{FOLLOW} ld.global.nc.u32 r0, [mine];"), "non-coherent load"),
        ("griddepcontrol.launch_dependents;".into(), "ends without"),
    ] {
        assert_fault(launch, &body, MissingFence, phrase);
    }
}

#[test]
fn fresh_memory_is_poisoned() {
    for read in ["ld.shared.u32 r0, [slot];", ".local .b32 a; ld.local.u32 r0, [a];"] {
        let words = result(threads(32), &format!("{read} st.global.u32 [mine], r0;"));
        assert_words(&words, 32, |_| u32::MAX);
    }
}

#[test]
fn a_missing_barrier_shows_under_some_seed_and_replays() {
    let racy = "st.shared.u32 [slot], 1; xor.b32 r0, slot, 128;
        ld.shared.u32 r0, [r0]; st.global.u32 [mine], r0;";
    let outcomes: Vec<_> = (0..SEEDS).map(|seed| run(seed, threads(256), racy).unwrap()).collect();
    assert!(outcomes.iter().any(|words| words.contains(&u32::MAX)));
    assert!(outcomes.iter().any(|words| *words != outcomes[0]));
    assert_eq!(run(3, threads(256), racy).unwrap(), outcomes[3]);
}
