//! A user's inline PTX.

use super::Generator;
use super::scalar::constraint;
use super::text::{emit, list};
use cubecl_ir::{Ptx, Results};

/// The inside of a C++ string literal. An octal escape has at most three digits, so it cannot take in
/// the next letter, and a `?` is escaped because two of them may start a trigraph.
fn escaped(text: &str) -> String {
    let letter = |byte: u8| match byte {
        b' '..=b'~' if !b"\"\\?".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    text.bytes().map(letter).collect()
}

impl Generator<'_> {
    pub(super) fn inline_ptx(&mut self, ptx: &Ptx, results: Results) {
        let elem = self.elem(results.first);
        let names = Vec::from_iter(results.iter().map(|result| self.name(result)));
        let outputs = list(names.iter().map(|name| format!("\"={}\"({name})", constraint(elem))));
        let inputs = list(ptx.inputs.iter().map(|&input| {
            let elem = self.elem(input);
            format!("\"{}\"({elem}({}))", constraint(elem), self.operand(input))
        }));
        // Its own scope lets it declare registers, however often it is inlined. It may end in a comment.
        let text = escaped(&format!("{{\n{}\n}}", ptx.template));
        emit!(self.body, "{elem} {};", list(names));
        emit!(self.body, "asm volatile(\"{text}\" : {outputs} : {inputs});");
    }
}
