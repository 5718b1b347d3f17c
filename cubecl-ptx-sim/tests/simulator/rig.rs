//! Wraps a few lines of PTX in a kernel, and runs it.

use cubecl_ptx_sim::{Chip, Device, FaultKind, Launch, Result, TensorMap};

pub const SEEDS: u64 = 6;
pub const WORDS: usize = 1024;

/// A kernel around `body`, which may use:
/// - `data`, the address of [`WORDS`] words that start as 0, 1, 2.., and `mine`, that of word `id`;
/// - `map`, which sees `data` as 32 rows of 32 words, in swizzled boxes of 8 rows;
/// - `tile`, 4096 shared bytes, `slot`, the address of its word `tid`, and the mbarrier `bar`;
/// - `tid`, `id` (counted through the grid), `first` (`tid` is 0) and scratch registers.
pub fn kernel(target: &str, body: &str) -> String {
    format!(
        ".version 8.7\n.target {target}\n.address_size 64
        .visible .entry test(.param .u64 pointer, .param .align 64 .b8 tensor[128]) .maxntid 384 {{
        .reg .pred first, p<4>;
        .reg .b16 h<4>;
        .reg .b32 tid, id, slot, r<16>;
        .reg .b64 data, mine, map, d<4>;
        .shared .align 1024 .b8 tile[4096];
        .shared .align 8 .b64 bar;
        ld.param.u64 data, [pointer];
        cvta.param.u64 map, tensor;
        mov.u32 tid, %tid.x;
        mad.lo.u32 id, %ctaid.x, %ntid.x, tid;
        mad.wide.u32 mine, id, 4, data;
        mad.lo.u32 slot, tid, 4, tile;
        setp.eq.u32 first, tid, 0;
        {body}
        }}"
    )
}

pub fn tensor_map(address: u64) -> TensorMap {
    TensorMap {
        data_type: 2,
        address,
        dims: vec![32, 32],
        strides: vec![128],
        box_dims: vec![32, 8],
        element_strides: vec![1, 1],
        swizzle_bytes: 128,
        fills_with_nan: false,
    }
}

pub fn threads(count: u32) -> Launch {
    Launch::new([1; 3], [count, 1, 1])
}

pub fn run_module(chip: Chip, seed: u64, launch: Launch, ptx: &str) -> Result<Vec<u32>> {
    let mut device = Device::new(chip, seed);
    let data = device.allocate(4 * WORDS)?;
    let words: Vec<_> = (0..WORDS as u32).flat_map(u32::to_le_bytes).collect();
    device.bytes(data, 4 * WORDS)?.copy_from_slice(&words);
    let module = device.load(ptx)?;
    let arguments: [&[u8]; 2] = [&data.to_le_bytes(), &tensor_map(data).encode()?];
    device.launch(module.kernel("test")?, &launch, &arguments)?;
    let words = device.bytes(data, 4 * WORDS)?.as_chunks().0;
    Ok(words.iter().map(|&word| u32::from_le_bytes(word)).collect())
}

pub fn run(seed: u64, launch: Launch, body: &str) -> Result<Vec<u32>> {
    run_module(Chip::SM_90, seed, launch, &kernel("sm_90a", body))
}

/// The words of `data` afterwards, which every schedule must agree on.
#[track_caller]
pub fn result(launch: Launch, body: &str) -> Vec<u32> {
    let outcome = |seed| run(seed, launch, body).unwrap_or_else(|fault| panic!("{fault}"));
    let first = outcome(0);
    for seed in 1..SEEDS {
        assert_eq!(outcome(seed), first, "seed {seed} gives another result");
    }
    first
}

/// Checks the first `count` words against a function of their index.
#[track_caller]
pub fn assert_words(words: &[u32], count: u32, expected: impl Fn(u32) -> u32) {
    assert_eq!(words[..count as usize], (0..count).map(expected).collect::<Vec<_>>());
}

/// Every schedule must report `kind`, in words that include `phrase`.
#[track_caller]
pub fn assert_fault(launch: Launch, body: &str, kind: FaultKind, phrase: &str) {
    for seed in 0..SEEDS {
        let fault = run(seed, launch, body).map(drop).expect_err("the fault was not reported");
        assert_eq!(fault.kind(), kind, "{fault}");
        assert!(fault.to_string().contains(phrase), "no `{phrase}` in: {fault}");
    }
}

pub const INIT: &str = "@first mbarrier.init.shared.b64 [bar], 1; bar.sync 0;";
pub const EXPECT: &str = "@first mbarrier.arrive.expect_tx.shared.b64 _, [bar], 1024;";
pub const WAIT: &str =
    "{ again: mbarrier.try_wait.parity.shared.b64 p0, [bar], 0; @!p0 bra again; }";
pub const TMA_LOAD: &str =
    "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes";
pub const TMA_STORE: &str = "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group";
pub const DRAIN: &str = "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;";
