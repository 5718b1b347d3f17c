//! Chains of adapters over `u32`s, and the methods of slices.
//!
//! The closures of one chain cannot share the record, so only one has an effect, on a trace of its own.

use super::function::Generator;
use super::types::{Type, WORD};

/// An iterator so far, and what may still be done to it.
struct Chain {
    text: String,
    is_exact: bool,
    is_reversible: bool,
    has_closure: bool,
    is_flat: bool,
    has_effect: bool,
}

impl Generator {
    /// A small `usize`, or a `u32`, from the block's own variables.
    fn small(&mut self, ty: &str) -> String {
        match self.random.below(3) {
            0 => format!("{}{ty}", self.random.below(5)),
            nth => format!("((k{nth} % 6) as {ty})"),
        }
    }

    fn source(&mut self) -> Chain {
        let (start, end, size) = (self.small("u32"), self.small("u32"), self.small("usize"));
        let kind = self.random.below(8);
        let text = match kind {
            0 => format!("({start}..{end} + 3)"),
            1 => format!("({start}..={end})"),
            2 => "items.into_iter()".into(),
            3 => format!("items[{size}..].iter().copied()"),
            4 => format!("multiples({start}, 1..{end} + 4)"),
            _ => {
                let parts = self.random.pick(&["chunks", "chunks_exact", "windows"]);
                format!("items.{parts}({size} + 1).map(|part| part[0] ^ part[part.len() - 1] << 1)")
            }
        };
        let (is_exact, is_reversible) = (kind != 1 && kind != 4, kind != 4);
        Chain {
            text,
            is_exact,
            is_reversible,
            has_closure: kind > 3,
            is_flat: false,
            has_effect: false,
        }
    }

    fn chain(&mut self, may_trace: bool) -> Chain {
        let mut chain = self.source();
        for _ in 0..self.random.below(if may_trace { 6 } else { 2 }) {
            self.adapt(&mut chain, may_trace);
        }
        chain
    }

    fn adapt(&mut self, chain: &mut Chain, may_trace: bool) {
        let (count, word) = (self.small("usize"), self.small("u32"));
        let counts_back = chain.is_reversible && chain.is_exact && !chain.has_closure;
        let (adapter, is_exact, is_reversible) = match self.random.below(17) {
            0..2 if chain.is_reversible => ("rev()".into(), true, true),
            2 => (format!("skip({count})"), true, counts_back),
            3 => (format!("take({count} + 1)"), true, counts_back),
            4 => (format!("step_by({count} + 1)"), true, counts_back),
            5 => (
                "enumerate().map(|(at, x)| x + at as u32 * 9)".into(),
                true,
                chain.is_exact && !chain.has_closure,
            ),
            6 => (format!("filter(|x| x % 3 != {word})"), false, true),
            7 => (format!("filter_map(|x| x.checked_sub({word}))"), false, true),
            8 => (format!("take_while(|&x| x % 7 != {word})"), false, false),
            9 => (format!("skip_while(|&x| x % 2 == {word} % 2)"), false, false),
            10 => (
                format!("scan({word}, |sum, x| {{ *sum += x; (*sum % 11 != 0).then_some(*sum) }})"),
                false,
                false,
            ),
            11 => {
                chain.is_flat = true;
                (format!("flat_map(|x| (0..x % 3).map(move |y| x + y * {word}))"), false, true)
            }
            12 if may_trace => {
                let other = self.chain(false);
                chain.is_flat |= other.is_flat;
                chain.has_closure |= other.has_closure;
                (format!("chain({})", other.text), false, other.is_reversible)
            }
            // Rust does not say whether `zip` makes one more item of its first side.
            13 if !chain.has_effect => {
                let other = self.source();
                (format!("zip({}).map(|(x, y)| x * 5 + y)", other.text), other.is_exact, false)
            }
            14..16 if may_trace && !chain.has_effect => {
                chain.has_effect = true;
                ("map(|x| { note(x, &mut trace); x ^ trace })".into(), true, true)
            }
            _ => (format!("map(|x| x * 3 + {word})"), true, true),
        };
        chain.has_closure |= adapter.contains('|');
        chain.is_exact &= is_exact;
        chain.is_reversible &= is_reversible;
        chain.text += &format!(".{adapter}");
    }

    /// A statement that notes what becomes of a chain.
    fn consume(&mut self, Chain { text, is_flat, is_reversible, .. }: Chain) -> String {
        let (count, word) = (self.small("usize"), self.small("u32"));
        let order = "|x, y| (x % 4).cmp(&(y % 4))";
        let result = match self.random.below(15) {
            0 => "sum::<u32>()".into(),
            1 => "count()".into(),
            2 => "last()".into(),
            3 => format!("{}()", self.random.pick(&["min", "max"])),
            4 => format!("{}_by({order})", self.random.pick(&["min", "max"])),
            5 => format!("{}_by_key(|x| x % 5)", self.random.pick(&["min", "max"])),
            6 => "reduce(|x, y| x * 7 + y)".into(),
            7 => format!("nth({count})"),
            8 => format!("position(|x| x % 6 == {word})"),
            9 => return format!("note(digest({text}), record);"),
            // Rust does not say what a `scan` and its adapters give after their first `None`.
            10..13 if !is_flat && text.contains("scan(") => {
                return format!(
                    "let mut rest = {text}; if let Some(x) = rest.next() && let Some(y) = rest.nth(1) \
                     && let Some(z) = rest.find(|x| x % 6 > {word}) {{ note([x, y, z, digest(rest)], record); }}"
                );
            }
            10..13 if !is_flat => {
                let back = if is_reversible { "next_back()" } else { "nth(1)" };
                return format!(
                    "let mut rest = {text}; note(rest.next(), record); note(rest.{back}, record); \
                     note(rest.find(|x| x % 6 > {word}), record); note(digest(rest), record);"
                );
            }
            _ => {
                return format!(
                    "for x in {text} {{ if x % 13 == {word} {{ break; }} note(x, record); }}"
                );
            }
        };
        format!("note({text}.{result}, record);")
    }

    fn on_slice(&mut self) -> String {
        let (count, word) = (self.small("usize"), self.small("u32"));
        let change = match self.random.below(6) {
            0 => "items.sort_by_key(|x| x % 4);".into(),
            1 => format!("items[{count}..].sort_by(|x, y| y.cmp(x));"),
            2 => format!("items.sort(); note(items.partition_point(|&x| x < {word}), record);"),
            3 => format!(
                "items.sort_unstable(); note(items.binary_search(&{word}).map(|at| items[at] as usize).unwrap_or_else(|at| at + 9), record);"
            ),
            4 => {
                format!("note(<[u32; 2]>::try_from(&items[{count}..]).unwrap_or([1, 2]), record);")
            }
            _ => format!(
                "let mut other = [k1; 5]; let (mut from, mut to) = (&mut items, &mut other); \
                 for at in 0..{count} {{ to[at] += from[4 - at]; std::mem::swap(&mut from, &mut to); }}"
            ),
        };
        format!("{change} note(items, record);")
    }

    /// A block that walks or changes an array.
    pub fn iteration(&mut self) -> String {
        let [first, second] = [(); 2].map(|()| self.expression(WORD));
        let items = self.expression(Type::Array(cubecl_ir::Elem::U32, 3));
        let work = match self.random.one_in(4) {
            true => self.on_slice(),
            false => {
                let chain = self.chain(true);
                self.consume(chain)
            }
        };
        format!(
            "{{ let (k1, k2): (u32, u32) = ({first}, {second}); let [a, b, c]: [u32; 3] = {items}; \
             let (mut items, mut trace) = ([a % 9, k1 % 4, b, 3, c % 5], 0u32); {{ {work} }} note(trace, record); }}"
        )
    }
}
