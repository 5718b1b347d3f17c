//! GCN and RDNA, as RADV writes them.

use super::{Instruction, Kind, Wait, number_after};

pub fn parse(text: &str) -> Vec<Instruction> {
    let lines = text.lines().filter_map(|line| line.split(';').next());
    lines.map(str::trim).filter(|line| !line.is_empty()).map(instruction).collect()
}

fn instruction(line: &str) -> Instruction {
    let opcode = line.split(' ').next().unwrap_or(line);
    let is = |starts: &[&str]| starts.iter().any(|start| opcode.starts_with(start));
    let kind = match () {
        () if opcode.ends_with(':') => Kind::Label(opcode.trim_end_matches(':').into()),
        () if is(&["s_branch", "s_cbranch"]) => Kind::Jump(line[opcode.len()..].trim().into()),
        () if is(&["v_wmma_i32"]) => Kind::Matrix(2048),
        () if is(&["v_wmma"]) => Kind::Matrix(4096),
        () if is(&["v_fma", "v_dual_fma", "v_mac_f", "v_mad_f", "v_mad_mix"]) => Kind::Fma,
        () if is(&["v_mul_f", "v_mul_lo", "v_mul_i", "v_mad_i", "v_mad_u", "v_mad_co"]) => {
            Kind::Multiply
        }
        () if is(&["ds_"]) => Kind::Shared,
        () if is(&["buffer_load", "global_load"]) => Kind::Load { bytes: bytes(opcode), token: 0 },
        () => Kind::Other,
    };
    let counters = ["vmcnt(", "s_wait_loadcnt "];
    let left = counters.iter().find_map(|counter| number_after(line, counter));
    let waits = left.map_or(Wait::Nothing, |left| Wait::AllBut(left as usize));
    let paired_fmas = line.contains(":: v_dual_fma").into();
    Instruction { kind, is_free: !is(&["v_"]), paired_fmas, waits, ..Default::default() }
}

fn bytes(opcode: &str) -> u32 {
    let widths = [
        ("128", 16),
        ("x4", 16),
        ("96", 12),
        ("x3", 12),
        ("64", 8),
        ("x2", 8),
        ("8", 1),
        ("byte", 1),
        ("16", 2),
        ("short", 2),
    ];
    widths.iter().find(|width| opcode.contains(width.0)).map_or(4, |width| width.1)
}
