//! The chips that are compiled for. Their rates are their makers' published ones.

use anyhow::{Result, bail};

pub struct Chip {
    pub name: &'static str,
    pub compiler: Compiler,
    /// Of memory, in GB/s.
    pub bandwidth: u32,
    /// The planes that one multiprocessor holds, and its KiB of shared memory.
    pub planes: u32,
    pub shared_kib: u32,
    /// The cycles for which a plane's multiply-add occupies its pipeline.
    pub fma_cycles: u32,
    /// The `f16` multiply-adds, summed in `f32`, that one scheduler's tensor core does in a cycle.
    pub matrix_rate: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Compiler {
    /// For this compute capability.
    Nvrtc(u32),
    /// Mesa's, for the chip that its kernel shim knows by this name or number.
    Radv(&'static str),
    Anv(&'static str),
    Turnip(&'static str),
    Honeykrisp,
}

const fn chip(name: &'static str, compiler: Compiler, figures: [u32; 5]) -> Chip {
    let [bandwidth, planes, shared_kib, fma_cycles, matrix_rate] = figures;
    Chip { name, compiler, bandwidth, planes, shared_kib, fma_cycles, matrix_rate }
}

use Compiler::*;

pub static CHIPS: [Chip; 16] = [
    // A T4, an A100, an RTX 3090, an RTX 4090, an H100, a B200 and an RTX 5090.
    chip("sm_75", Nvrtc(75), [320, 32, 64, 2, 128]),
    chip("sm_80", Nvrtc(80), [2039, 64, 164, 2, 256]),
    chip("sm_86", Nvrtc(86), [936, 48, 100, 1, 64]),
    chip("sm_89", Nvrtc(89), [1008, 48, 100, 1, 128]),
    chip("sm_90", Nvrtc(90), [3350, 64, 228, 1, 512]),
    chip("sm_100", Nvrtc(100), [8000, 64, 228, 1, 1024]),
    chip("sm_120", Nvrtc(120), [1792, 48, 100, 1, 64]),
    // An RX 6900 XT, an RX 7900 XTX, an RX 9070 XT and a Radeon VII.
    chip("rdna2", Radv("navi21"), [512, 32, 64, 1, 1]),
    chip("rdna3", Radv("navi31"), [960, 32, 64, 1, 128]),
    chip("rdna4", Radv("gfx1201"), [640, 32, 64, 1, 256]),
    chip("vega", Radv("vega20"), [1024, 40, 64, 1, 1]),
    // A Tiger Lake GT2, an A770 and an Arc 140V.
    chip("iris-xe", Anv("9a49"), [68, 112, 64, 1, 1]),
    chip("arc", Anv("56a0"), [560, 128, 128, 1, 128]),
    chip("lunar-lake", Anv("64a0"), [136, 64, 128, 1, 256]),
    chip("m1", Honeykrisp, [68, 32, 64, 1, 1]),
    chip("adreno", Turnip("740"), [67, 32, 32, 1, 1]),
];

impl Chip {
    pub fn is_nvidia(&self) -> bool {
        matches!(self.compiler, Nvrtc(_))
    }

    fn answers_to(&self, name: &str) -> bool {
        [self.name, "all", if self.is_nvidia() { "nvidia" } else { "mesa" }].contains(&name)
    }
}

/// The chips with these names, or in the groups `nvidia`, `mesa` and `all`.
pub fn chosen(names: &[String]) -> Result<Vec<&'static Chip>> {
    if let Some(name) = names.iter().find(|name| !CHIPS.iter().any(|chip| chip.answers_to(name))) {
        let known: Vec<_> = CHIPS.iter().map(|chip| chip.name).collect();
        bail!("there is no chip `{name}`; choose from {}, nvidia, mesa and all", known.join(", "));
    }
    Ok(CHIPS.iter().filter(|chip| names.iter().any(|name| chip.answers_to(name))).collect())
}
