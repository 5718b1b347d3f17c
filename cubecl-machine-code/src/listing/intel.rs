//! Intel's Gen12 and Xe2, as ANV writes them. A message's description takes a second line.

use super::{Instruction, Kind, Wait, number_after};

pub fn parse(text: &str) -> Vec<Instruction> {
    let (mut code, mut lines) = (Vec::new(), text.lines().map(str::trim));
    while let Some(line) = lines.next() {
        if let Some(label) = line.strip_suffix(':') {
            code.push(Instruction { kind: Kind::Label(label.into()), ..Default::default() });
            continue;
        }
        let mut words = line.split_whitespace().filter(|word| !word.starts_with('('));
        let Some(opcode) = words.next().and_then(|word| word.split(['(', '.']).next()) else {
            continue;
        };
        let is_float = words.next().is_some_and(|result| result.ends_with('F'));
        let last = if opcode.starts_with("send") { lines.next().unwrap_or("") } else { line };
        let token = number_after(last, "$").unwrap_or(0);
        let kind = match opcode {
            "while" => Kind::Jump(
                line.split_whitespace().find(|word| word.starts_with("LABEL")).unwrap_or("").into(),
            ),
            "mad" if is_float => Kind::Fma,
            "mad" | "mul" if !is_float => Kind::Multiply,
            "dpas" => Kind::Matrix(128 * number_after(line, "(").unwrap_or(8)),
            "send" => message(last, token),
            _ => Kind::Other,
        };
        let waits = match () {
            () if last.contains(".dst") => Wait::Tokens(1 << token),
            () if last.contains("allwr") => Wait::AllBut(0),
            () => Wait::Nothing,
        };
        code.push(Instruction { kind, is_free: opcode == "sync", waits, ..Default::default() });
    }
    code
}

fn message(description: &str, token: u32) -> Kind {
    let has = |words: &[&str]| words.iter().any(|word| description.contains(word));
    if has(&["slm ", "Surface = 254", "bti 254"]) {
        return Kind::Shared;
    }
    // A transposed or block load brings one copy for the whole plane.
    if !has(&["( load", " read"]) || has(&["transpose", "block"]) {
        return Kind::Other;
    }
    let plane_registers = number_after(description, "SIMD").unwrap_or(8) / 8;
    let bytes = match () {
        () if has(&["d8u32"]) => 1,
        () if has(&["d16u32", "byte scattered"]) => 2,
        () => {
            let registers = number_after(description, "rlen ").map(|all| all / plane_registers);
            4 * registers.or(number_after(description, ", V")).unwrap_or(1)
        }
    };
    Kind::Load { bytes, token }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_has_its_width_and_token_on_its_second_line() {
        let code = parse(
            "send(8) g59UD g67UD nullUD 0x62403500 0x01000000
                 ugm MsgDesc: ( load, a32, d32, V4, dst_len = 4 bti ) BTI 1 { align1 1Q $4 };
             send(16) g15UD g14UD nullUD 0x02406002 0x00000000
                 hdc1 MsgDesc: (untyped surface read, Surface = 2, SIMD16) mlen 2 rlen 4 { 1H $5 };
             mad(8) g1<1>F g36<8,8,1>F g59<8,8,1>F g114<1,1,1>F { align1 1Q $4.dst };",
        );
        let loads = [(16, 4), (8, 5)].map(|(bytes, token)| Kind::Load { bytes, token });
        assert_eq!([code[0].kind.clone(), code[1].kind.clone()], loads);
        assert_eq!((&code[2].kind, code[2].waits), (&Kind::Fma, Wait::Tokens(1 << 4)));
    }
}
