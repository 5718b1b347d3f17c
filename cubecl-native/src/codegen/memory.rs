//! Loads, stores and atomics. A full plane that takes consecutive items moves whole vectors, and any other
//! access goes unit by unit.

use super::arithmetic::{by_register, compare, convert, scalar_binary};
use super::shape::Step;
use super::text::{Type, emit};
use super::{Emitted, FULL, Generator, unsupported};
use cubecl_ir::*;

/// An array that each unit has one of. The units' scalars at each position lie side by side.
pub(super) struct Local {
    pub name: String,
    pub elem: Elem,
}

/// The vectors that `items`' lanes make when taken in turns, or those that they were made from. Each
/// round deals pairs of vectors.
fn dealt(mut items: Vec<String>, elem: Elem, joins: bool, body: &mut super::Body) -> Vec<String> {
    let (half, positions) = (items.len() / 2, elem.unsigned());
    for _ in 0..items.len().ilog2() {
        let mut pick = |a: usize, b: usize, lanes| {
            let (a, b) = (&items[a], &items[b]);
            body.temporary(
                Type::vector(elem),
                "dealt",
                &format!("PICK({positions}v, {a}, {b}, EACH({lanes}))"),
            )
        };
        items = Vec::from_iter((0..2 * half).map(|at| match joins {
            true => pick(at / 2, at / 2 + half, ["ZIP_LOW", "ZIP_HIGH"][at % 2]),
            false => pick(at % half * 2, at % half * 2 + 1, ["EVEN", "ODD"][at / half]),
        }));
    }
    items
}

impl Generator<'_> {
    /// The units that make the access, of which there may be none.
    fn guarded(&mut self, access: Access, mask: &str) -> String {
        let Some(guard) = access.guard else { return mask.into() };
        self.body.temporary(Type::MASK, "mask", &format!("{mask} & {}", self.bits(guard)))
    }

    fn local(&self, access: Access) -> Option<Local> {
        let Memory { space, elem, .. } = self.kernel[access.memory];
        matches!(space, Space::Local(_))
            .then(|| Local { name: self.memory_name(access.memory), elem })
    }

    /// An index as an expression and a constant, whose sum it is when both wrap.
    fn split(&self, index: Value, depth: u32) -> (String, u32) {
        let constant = |value: Value| self.kernel[value].constant.map(|one| one.bits() as u32);
        let scaled = |a, factor: u32| {
            let (rest, offset) = self.split(a, depth - 1);
            (format!("{rest} * {factor}u"), offset.wrapping_mul(factor))
        };
        match (constant(index), self.definitions.get(&index).filter(|_| depth > 0)) {
            (Some(constant), _) => ("0u".into(), constant),
            (_, Some(&&Op::Binary(BinaryOp::Add, a, b))) => {
                let [a, b] = [a, b].map(|x| self.split(x, depth - 1));
                (format!("({} + {})", a.0, b.0), a.1.wrapping_add(b.1))
            }
            (_, Some(&&Op::Binary(BinaryOp::Mul, a, b))) if let Some(by) = constant(b) => {
                scaled(a, by)
            }
            (_, Some(&&Op::Binary(BinaryOp::Shl, a, b))) if let Some(by) = constant(b) => {
                scaled(a, 1 << by)
            }
            _ => (self.scalar(index), 0),
        }
    }

    /// The address of the first unit's item, where items are `stride` scalars apart.
    fn address(&self, array: &str, index: Value, stride: u32, is_short: bool) -> String {
        const NEAR: u32 = 1 << 24;
        // An index into a short array is far from wrapping, so a constant can be the instruction's
        // displacement, and neighbouring accesses share one register.
        let parts = (is_short && self.elem(index) == Elem::U32).then(|| self.split(index, 4));
        match parts {
            Some((rest, offset @ 1..NEAR)) => {
                format!("({array} + (i64)(i32)({rest}) * {stride} + {offset}ll * {stride})")
            }
            _ if is_short => format!("({array} + (i64)(i32){} * {stride})", self.scalar(index)),
            _ => format!("({array} + (u64){} * {stride})", self.scalar(index)),
        }
    }

    /// When a full plane takes consecutive items, and where the first is, if that can be.
    fn consecutive(&self, access: Access, width: u32, mask: &str) -> Option<(String, String)> {
        let Memory { space, elem, .. } = self.kernel[access.memory];
        let (array, index, kind) =
            (self.memory_name(access.memory), access.index, self.elem(access.index));
        let test = match self.shapes.value(index).step() {
            _ if width > 1 && elem.bits() == 64 => return None,
            Some(Step::Constant(1)) => String::new(),
            Some(Step::Constant(_)) => return None,
            Some(Step::Variable) => format!(" && {} == 1", self.step(index)),
            None => {
                let first = self.lane(index, "0");
                let expected = format!("ramp_{kind}({first}, 1)");
                let matches = compare(CompareOp::Eq, kind, &self.vector(index), &expected);
                let test = format!("{mask} == {FULL} && bits({matches}) == {FULL}");
                return Some((test, format!("({array} + (u64){first} * {width})")));
            }
        };
        let first = self.address(&array, index, width, matches!(space, Space::Shared(_)));
        Some((format!("LIKELY({mask} == {FULL}{test})"), first))
    }

    fn gather(&mut self, elem: Elem, array: &str, index: &str, stride: u32, mask: &str) -> String {
        let lanes =
            if elem.bits() == 64 { "{LOW(SCALAR)}, {HIGH(SCALAR)}" } else { "EACH(SCALAR)" };
        self.instances.insert(format!("GATHER({elem}, {lanes})"));
        format!("gather_{elem}({array}, {index}, {stride}, {mask})")
    }

    fn scatter(
        &mut self,
        elem: Elem,
        array: &str,
        index: &str,
        stride: u32,
        mask: &str,
        value: &str,
    ) {
        self.instances.insert(format!("SCATTER({elem})"));
        emit!(self.body, "scatter_{elem}({array}, {index}, {stride}, {mask}, {value});");
    }

    pub(super) fn load(&mut self, access: Access, results: Results, mask: &str) {
        let Memory { space, elem, .. } = self.kernel[access.memory];
        let (array, width) = (self.memory_name(access.memory), results.count);
        let (mask, local) = (self.guarded(access, mask), self.local(access));
        if local.is_some() || self.is_uniform(access.index) {
            for (at, result) in (0..).zip(results.iter()) {
                let is_vector = !self.is_uniform(result);
                let mut loaded = match &local {
                    Some(local) => self.load_local(local, access.index, [width, at], &mask),
                    None => {
                        let first = self.address(
                            &array,
                            access.index,
                            width,
                            matches!(space, Space::Shared(_)),
                        );
                        if is_vector {
                            format!("splat_{elem}({first}[{at}])")
                        } else {
                            format!("{first}[{at}]")
                        }
                    }
                };
                if let Some(guard) = access.guard {
                    let (zero, guard) = (format!("splat_{elem}(0)"), self.vector(guard));
                    loaded = match is_vector {
                        true => {
                            format!("{mask} ? select_{elem}({guard}, {loaded}, {zero}) : {zero}")
                        }
                        false => format!("{mask} ? {loaded} : 0"),
                    };
                }
                self.define(result, &loaded);
            }
            return;
        }
        results.iter().for_each(|result| self.define(result, "{0}"));
        let consecutive = self.consecutive(access, width, &mask);
        if let Some((test, first)) = &consecutive {
            emit!(self.body, "if ({test}) {{");
            let load = |at| format!("load_{elem}({first} + {at} * LANES)");
            let loads = Vec::from_iter((0..width).map(load));
            for (result, lanes) in results.iter().zip(dealt(loads, elem, false, &mut self.body)) {
                emit!(self.body, "{} = {lanes};", self.name(result));
            }
            // What is sure to be consecutive needs no other code.
            if test == "LIKELY(FULL == FULL)" {
                return emit!(self.body, "}}");
            }
            emit!(self.body, "}} else {{");
        }
        for (at, result) in results.iter().enumerate() {
            let gathered = self.gather(
                elem,
                &format!("{array} + {at}"),
                &self.vector(access.index),
                width,
                &mask,
            );
            emit!(self.body, "{} = {gathered};", self.name(result));
        }
        consecutive.into_iter().for_each(|_| emit!(self.body, "}}"));
    }

    pub(super) fn store(&mut self, access: Access, values: &[Value], mask: &str) {
        let Memory { space, elem, .. } = self.kernel[access.memory];
        let (array, width) = (self.memory_name(access.memory), values.len() as u32);
        let (mask, local) = (self.guarded(access, mask), self.local(access));
        if local.is_some() || self.is_uniform(access.index) {
            emit!(self.body, "if ({}) {{", if access.guard.is_some() { &mask } else { "1" });
            for (at, &value) in (0..).zip(values) {
                if let Some(local) = &local {
                    self.store_local(local, access.index, [width, at], &mask, &self.vector(value));
                } else {
                    let first = self.address(
                        &array,
                        access.index,
                        width,
                        matches!(space, Space::Shared(_)),
                    );
                    emit!(
                        self.body,
                        "{first}[{at}] = {};",
                        self.lane(value, &format!("LAST({mask})"))
                    );
                }
            }
            return emit!(self.body, "}}");
        }
        let vectors = Vec::from_iter(values.iter().map(|&value| self.vector(value)));
        let consecutive = self.consecutive(access, width, &mask);
        if let Some((test, first)) = &consecutive {
            emit!(self.body, "if ({test}) {{");
            for (at, lanes) in dealt(vectors.clone(), elem, true, &mut self.body).iter().enumerate()
            {
                emit!(self.body, "store_{elem}({first} + {at} * LANES, {lanes});");
            }
            if test == "LIKELY(FULL == FULL)" {
                return emit!(self.body, "}}");
            }
            emit!(self.body, "}} else {{");
        }
        for (at, value) in vectors.iter().enumerate() {
            self.scatter(
                elem,
                &format!("{array} + {at}"),
                &self.vector(access.index),
                width,
                &mask,
                value,
            );
        }
        consecutive.into_iter().for_each(|_| emit!(self.body, "}}"));
    }

    /// Each unit's position in a local array, of the first scalar of its item.
    fn local_positions(&self, index: Value, width: u32) -> String {
        let kind = self.kernel.index;
        let (index, lanes) =
            (convert(self.elem(index), kind, &self.vector(index)), format!("ramp_{kind}(0, 1)"));
        by_register(kind, |part| format!("{index}{part} * ({width} * LANES) + {lanes}{part}"))
    }

    /// The scalar `at` of each unit's item of `width`.
    pub(super) fn load_local(
        &mut self,
        local: &Local,
        index: Value,
        [width, at]: [u32; 2],
        mask: &str,
    ) -> String {
        let Local { name, elem } = local;
        if self.is_uniform(index) {
            return format!(
                "load_{elem}({} + {at} * LANES)",
                self.address(name, index, width * self.lanes, true)
            );
        }
        self.gather(
            *elem,
            &format!("{name} + {at} * LANES"),
            &self.local_positions(index, width),
            1,
            mask,
        )
    }

    pub(super) fn store_local(
        &mut self,
        local: &Local,
        index: Value,
        [width, at]: [u32; 2],
        mask: &str,
        value: &str,
    ) {
        let Local { name, elem } = local;
        if self.is_uniform(index) {
            let first = self.address(name, index, width * self.lanes, true);
            return self.store_lanes(*elem, &format!("{first} + {at} * LANES"), mask, value);
        }
        self.scatter(
            *elem,
            &format!("{name} + {at} * LANES"),
            &self.local_positions(index, width),
            1,
            mask,
            value,
        );
    }

    /// Stores the lanes of `mask` to memory that is the plane's own, and so may be read first.
    pub(super) fn store_lanes(&mut self, elem: Elem, place: &str, mask: &str, value: &str) {
        let blended = format!(
            "{mask} == {FULL} ? {value} : select_{elem}(spread({mask}), {value}, load_{elem}({place}))"
        );
        emit!(self.body, "store_{elem}({place}, {});", if mask == FULL { value } else { &blended });
    }

    /// The units take their turns. One thread has all of a cube, so shared memory needs no atomic instruction.
    pub(super) fn atomic(
        &mut self,
        op: AtomicOp,
        access: Access,
        results: Results,
        mask: &str,
    ) -> Emitted {
        use BinaryOp::{Add, And, Or, Xor};
        const RELAXED: &str = "__ATOMIC_RELAXED";
        let Memory { space, elem, .. } = self.kernel[access.memory];
        let mask = self.guarded(access, mask);
        let own = |value| self.lane(value, "lane");
        let bits = elem.unsigned();
        let new = match op {
            AtomicOp::Load => "old".into(),
            AtomicOp::Store(value) | AtomicOp::Swap(value) => own(value),
            AtomicOp::Update(op, value) => match scalar_binary(op, elem, "old", &own(value)) {
                Some(new) => new,
                None => return unsupported(format_args!("an atomic {op:?} on {elem}")),
            },
            AtomicOp::CompareSwap { expected, new } => {
                let (expected, new) = (own(expected), own(new));
                format!(
                    "BITCAST({elem}, {bits}, old) == BITCAST({elem}, {bits}, {expected}) ? {new} : old"
                )
            }
        };
        let update = match op {
            _ if matches!(space, Space::Shared(_)) => format!("old = *place;\n*place = {new};"),
            AtomicOp::Load => format!("__atomic_load(place, &old, {RELAXED});"),
            AtomicOp::Store(_) => format!("new = {new};\n__atomic_store(place, &new, {RELAXED});"),
            AtomicOp::Swap(_) => {
                format!("new = {new};\n__atomic_exchange(place, &new, &old, {RELAXED});")
            }
            AtomicOp::Update(op @ (Add | And | Or | Xor), value) if elem.is_int() => {
                let name = format!("{op:?}").to_lowercase();
                format!("old = __atomic_fetch_{name}(place, {}, {RELAXED});", own(value))
            }
            // Leaving an unchanged scalar alone lets other cores keep its cache line.
            _ => format!(
                "__atomic_load(place, &old, {RELAXED});\ndo new = {new};\n\
                 while (BITCAST({elem}, {bits}, new) != BITCAST({elem}, {bits}, old) && \
                 !__atomic_compare_exchange(place, &old, &new, 1, {RELAXED}, {RELAXED}));"
            ),
        };
        let (array, index) = (self.memory_name(access.memory), own(access.index));
        results.iter().for_each(|result| self.define(result, "{0}"));
        emit!(self.body, "for (u32 left = {mask}; left; left &= left - 1) {{");
        emit!(
            self.body,
            "u32 lane = FIRST(left);\n{elem} *place = {array} + {index}, old, new;\n{update}"
        );
        results
            .iter()
            .for_each(|result| emit!(self.body, "(({elem}*)&{})[lane] = old;", self.name(result)));
        emit!(self.body, "}}");
        Ok(())
    }
}
