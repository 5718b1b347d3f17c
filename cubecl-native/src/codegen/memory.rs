//! Loads and stores. A full plane that takes consecutive items moves whole vectors. Items of 32-bit scalars that
//! lie apart move four scalars at a time, and any other access goes unit by unit.

use super::arithmetic::{by_register, compare, convert};
use super::shape::{Shape, Step};
use super::text::{Body, Type, emit, list};
use super::{FULL, Generator};
use cubecl_ir::{Access, BinaryOp, CompareOp, Elem, Inst, Op, Results, Space, Value};

/// A memory or a matrix, as one access sees it.
pub(super) struct Array {
    pub name: String,
    pub elem: Elem,
    /// A local array has the units' scalars at each position side by side.
    pub space: Space,
    /// Scalars in an item.
    pub width: u32,
}

/// The units' positions, as the prelude's `gather` and `scatter` take them.
struct Positions {
    /// What follows those names.
    suffix: String,
    arguments: String,
}

/// The vectors that `items`' lanes make when taken in turns, or those that they were made from. Each
/// round deals pairs of vectors.
fn dealt(mut items: Vec<String>, elem: Elem, joins: bool, body: &mut Body) -> Vec<String> {
    let (half, positions) = (items.len() / 2, elem.unsigned());
    for _ in 0..items.len().ilog2() {
        let mut pick = |a: usize, b: usize, lanes| {
            let (a, b) = (&items[a], &items[b]);
            let picked = match elem.bits() {
                64 => format!("WIDE_{lanes}({elem}, {a}, {b})"),
                _ => format!("PICK({positions}v, {a}, {b}, EACH({lanes}))"),
            };
            body.temporary(Type::vector(elem), "dealt", &picked)
        };
        items = Vec::from_iter((0..2 * half).map(|at| match joins {
            true => pick(at / 2, at / 2 + half, ["ZIP_LOW", "ZIP_HIGH"][at % 2]),
            false => pick(at % half * 2, at % half * 2 + 1, ["EVEN", "ODD"][at / half]),
        }));
    }
    items
}

/// Four vectors of 32-bit lanes, transposed within each block of four lanes.
fn transposed(mut rows: [String; 4], body: &mut Body) -> [String; 4] {
    for _ in 0..2 {
        rows = std::array::from_fn(|at| {
            let (a, b, lanes) =
                (&rows[at / 2], &rows[at / 2 + 2], ["BLOCK_LOW", "BLOCK_HIGH"][at % 2]);
            body.temporary(
                Type::vector(Elem::U32),
                "zipped",
                &format!("PICK(u32v, {a}, {b}, EACH({lanes}))"),
            )
        });
    }
    rows
}

/// `pointer`, moved by a constant.
fn moved(pointer: &str, distance: u32) -> String {
    if distance == 0 { pointer.into() } else { format!("{pointer} + {distance}") }
}

impl Generator<'_> {
    /// The units that make the access, of which there may be none.
    pub(super) fn guarded(&mut self, access: Access, mask: &str) -> String {
        let Some(guard) = access.guard else { return mask.into() };
        self.body.temporary(Type::MASK, "mask", &format!("{mask} & {}", self.bits(guard)))
    }

    fn array(&self, access: Access, width: u32) -> Array {
        let memory = &self.kernel[access.memory];
        Array {
            name: self.memory_name(access.memory),
            elem: memory.elem,
            space: memory.space,
            width,
        }
    }

    /// An index as an expression and a constant, whose sum it is when both wrap.
    fn split(&self, index: Value, depth: u32) -> (String, u32) {
        use BinaryOp::{Add, Mul, Shl};
        let constant = |value: Value| self.kernel[value].constant.map(|one| one.bits() as u32);
        let scaled = |a, factor: u32| {
            let (rest, offset) = self.split(a, depth - 1);
            (format!("{rest} * {factor}u"), offset.wrapping_mul(factor))
        };
        match (constant(index), self.definitions.get(&index).filter(|_| depth > 0)) {
            (Some(constant), _) => ("0u".into(), constant),
            (_, Some(&&Op::Binary(Add, a, b))) => {
                let [a, b] = [a, b].map(|x| self.split(x, depth - 1));
                (format!("({} + {})", a.0, b.0), a.1.wrapping_add(b.1))
            }
            (_, Some(&&Op::Binary(Mul, a, b))) if let Some(by) = constant(b) => scaled(a, by),
            (_, Some(&&Op::Binary(Shl, a, b))) if let Some(by) = constant(b) => scaled(a, 1 << by),
            _ => (self.scalar(index), 0),
        }
    }

    /// The address of the first unit's item.
    fn address(&self, array: &Array, index: Value) -> String {
        const NEAR: u32 = 1 << 24;
        let (name, first) = (&array.name, self.scalar(index));
        let stride =
            array.width * if matches!(array.space, Space::Local(_)) { self.lanes } else { 1 };
        let times = if stride == 1 { String::new() } else { format!(" * {stride}") };
        if matches!(array.space, Space::Global { .. }) || self.elem(index) != Elem::U32 {
            return format!("({name} + (u64){first}{times})");
        }
        // An index into so short an array is far from wrapping, so a constant can be the instruction's
        // displacement, and neighbouring accesses share one register.
        match self.split(index, 4) {
            (rest, offset @ 1..NEAR) => {
                format!("({name} + (i64)(i32)({rest}){times} + {offset}ll{times})")
            }
            _ => format!("({name} + (i64)(i32){first}{times})"),
        }
    }

    /// The tests by which a full plane takes consecutive items, and where the first is, if that can be.
    fn consecutive(
        &self,
        array: &Array,
        index: Value,
        mask: &str,
    ) -> Option<(Vec<String>, String)> {
        let mut tests = Vec::from_iter((mask != FULL).then(|| format!("{mask} == {FULL}")));
        match self.shapes.value(index).step() {
            Some(Step::Constant(1)) => {}
            Some(Step::Constant(_)) => return None,
            Some(Step::Variable) => tests.push(format!("{} == 1", self.step(index))),
            None => {
                let (kind, first) = (self.elem(index), self.lane(index, "0"));
                let expected = format!("ramp_{kind}({first}, 1)");
                let matches = compare(CompareOp::Eq, kind, &self.vector(index), &expected);
                tests.push(format!("bits({matches}) == {FULL}"));
                return Some((tests, format!("{} + (u64){first} * {}", array.name, array.width)));
            }
        }
        Some((tests, self.address(array, index)))
    }

    /// Emits `whole` for a plane that takes consecutive items from an address, and `apart` for any other.
    fn either(
        &mut self,
        (array, index, mask): (&Array, Value, &str),
        whole: impl FnOnce(&mut Self, &str),
        apart: impl FnOnce(&mut Self),
    ) {
        match self.consecutive(array, index, mask) {
            None => apart(self),
            Some((tests, first)) if tests.is_empty() => whole(self, &first),
            Some(_)
                if self.is_compact
                    && array.width == 1
                    && self.shapes.value(index) != Shape::Varying =>
            {
                apart(self)
            }
            Some((tests, first)) => {
                emit!(self.body, "if (LIKELY({})) {{", tests.join(" && "));
                whole(self, &first);
                emit!(self.body, "}} else {{");
                apart(self);
                emit!(self.body, "}}");
            }
        }
    }

    /// Emits `by_blocks` for a full plane, if its items suit that, and `by_scalars` for any other. The first
    /// is given each fourth scalar's position in an item, and where the four units of each block have it.
    fn apart(
        &mut self,
        (array, index, mask): (&Array, Value, &str),
        mut by_blocks: impl FnMut(&mut Self, usize, [String; 4]),
        by_scalars: impl FnOnce(&mut Self),
    ) {
        let Array { name, elem, width, .. } = array;
        if elem.bits() != 32 || !width.is_multiple_of(4) || self.is_compact {
            return by_scalars(self);
        }
        emit!(self.body, "if (LIKELY({mask} == {FULL})) {{");
        for at in (0..*width).step_by(4) {
            let address = |unit: u32| {
                format!(
                    "{} + (u64){} * {width}",
                    moved(name, at),
                    self.lane(index, &unit.to_string())
                )
            };
            let blocks = |first| {
                format!("(void*[]){{{}}}", list((first..self.lanes).step_by(4).map(address)))
            };
            let addresses = [0, 1, 2, 3].map(blocks);
            by_blocks(self, at as usize, addresses);
        }
        emit!(self.body, "}} else {{");
        by_scalars(self);
        emit!(self.body, "}}");
    }

    /// Where each unit has the scalar `at` of its item.
    fn positions(&self, array: &Array, index: Value, at: u32) -> Positions {
        let (Array { name, elem, width, .. }, kind) = (array, self.kernel.index);
        let (form, arguments) = if let Space::Local(_) = array.space {
            let index = convert(self.elem(index), kind, &self.vector(index));
            let own =
                |part: &str| format!("{index}{part} * ({width} * LANES) + ramp_{kind}(0, 1){part}");
            ("", format!("{}, {}, 1", moved(name, at * self.lanes), by_register(kind, own)))
        } else if self.shapes.value(index) == Shape::Varying {
            ("", format!("{}, {}, {width}", moved(name, at), self.vector(index)))
        } else {
            (
                "_ramp",
                format!(
                    "{}, {}, {}, {width}",
                    moved(name, at),
                    self.scalar(index),
                    self.step(index)
                ),
            )
        };
        Positions { suffix: format!("{form}_{elem}"), arguments }
    }

    fn gather(&mut self, array: &Array, index: Value, at: u32, mask: &str) -> String {
        let lanes =
            if array.elem.bits() == 64 { "{LOW(SCALAR)}, {HIGH(SCALAR)}" } else { "EACH(SCALAR)" };
        self.instances.insert(format!("GATHER({}, {lanes})", array.elem));
        let Positions { suffix, arguments } = self.positions(array, index, at);
        format!("gather{suffix}({arguments}, {mask})")
    }

    fn scatter(&mut self, array: &Array, index: Value, at: u32, mask: &str, value: Value) {
        self.instances.insert(format!("SCATTER({})", array.elem));
        let Positions { suffix, arguments } = self.positions(array, index, at);
        emit!(self.body, "scatter{suffix}({arguments}, {mask}, {});", self.vector(value));
    }

    pub(super) fn load(&mut self, access: Access, results: Results, mask: &str) {
        let (array, mask) = (&self.array(access, results.count), &self.guarded(access, mask));
        let (elem, index, is_local) =
            (array.elem, access.index, matches!(array.space, Space::Local(_)));
        if is_local || self.is_uniform(index) {
            for (at, result) in (0..).zip(results.iter()) {
                let scalar = |this: &Self| format!("{}[{at}]", this.address(array, index));
                let (loaded, zero) = match self.is_uniform(result) {
                    true => (scalar(self), "0".into()),
                    false if is_local => {
                        (self.load_local(array, index, at, mask), format!("splat_{elem}(0)"))
                    }
                    false => {
                        (format!("splat_{elem}({})", scalar(self)), format!("splat_{elem}(0)"))
                    }
                };
                let guarded = access.guard.map(|guard| match self.is_uniform(guard) {
                    true => format!("{mask} ? {loaded} : {zero}"),
                    false => format!(
                        "{mask} ? select_{elem}({}, {loaded}, {zero}) : {zero}",
                        self.vector(guard)
                    ),
                });
                self.define(result, &guarded.unwrap_or(loaded));
            }
            return;
        }
        results.iter().for_each(|result| self.define(result, "{0}"));
        let whole = |this: &mut Self, first: &str| {
            let load = |at| format!("load_{elem}({})", moved(first, at * this.lanes));
            let loads = Vec::from_iter((0..array.width).map(load));
            for (result, lanes) in results.iter().zip(dealt(loads, elem, false, &mut this.body)) {
                emit!(this.body, "{} = {lanes};", this.name(result));
            }
        };
        let by_blocks = |this: &mut Self, at, addresses: [String; 4]| {
            let rows = addresses.map(|all| {
                this.body.temporary(Type::vector(Elem::U32), "row", &format!("load_blocks({all})"))
            });
            for (result, lanes) in results.iter().skip(at).zip(transposed(rows, &mut this.body)) {
                emit!(this.body, "{} = ({elem}v){lanes};", this.name(result));
            }
        };
        let by_scalars = |this: &mut Self| {
            for (at, result) in (0..).zip(results.iter()) {
                let gathered = this.gather(array, index, at, mask);
                emit!(this.body, "{} = {gathered};", this.name(result));
            }
        };
        let place = (array, index, &**mask);
        self.either(place, whole, |this| this.apart(place, by_blocks, by_scalars));
    }

    pub(super) fn store(&mut self, access: Access, values: &[Value], mask: &str) {
        let (array, mask) = (&self.array(access, values.len() as u32), &self.guarded(access, mask));
        let (elem, index, is_local) =
            (array.elem, access.index, matches!(array.space, Space::Local(_)));
        if is_local || self.is_uniform(index) {
            access.guard.inspect(|_| emit!(self.body, "if ({mask}) {{"));
            for (at, &value) in (0..).zip(values) {
                if is_local {
                    self.store_local(array, index, at, mask, value);
                } else {
                    let last = self.lane(value, &format!("LAST({mask})"));
                    emit!(self.body, "{}[{at}] = {last};", self.address(array, index));
                }
            }
            access.guard.inspect(|_| emit!(self.body, "}}"));
            return;
        }
        let whole = |this: &mut Self, first: &str| {
            let vectors = Vec::from_iter(values.iter().map(|&value| this.vector(value)));
            for (at, lanes) in (0..).zip(dealt(vectors, elem, true, &mut this.body)) {
                this.store_vector(access, &moved(first, at * this.lanes), &lanes);
            }
        };
        let by_blocks = |this: &mut Self, at: usize, addresses: [String; 4]| {
            let columns =
                std::array::from_fn(|nth| format!("(u32v){}", this.vector(values[at + nth])));
            for (all, lanes) in addresses.iter().zip(transposed(columns, &mut this.body)) {
                emit!(this.body, "store_blocks({all}, {lanes});");
            }
        };
        let by_scalars = |this: &mut Self| {
            (0..).zip(values).for_each(|(at, &value)| this.scatter(array, index, at, mask, value));
        };
        let place = (array, index, &**mask);
        self.either(place, whole, |this| this.apart(place, by_blocks, by_scalars));
    }

    fn store_vector(&mut self, access: Access, place: &str, vector: &str) {
        let Array { name, elem, .. } = self.array(access, 1);
        match self.streamed.contains(&access.memory) {
            true => emit!(self.body, "STREAM({elem}, {name}_streams, {place}, {vector});"),
            false => emit!(self.body, "store_{elem}({place}, {vector});"),
        }
    }

    /// A wide load or store whose vectors hold the units' items one after another.
    pub(super) fn move_unshuffled(&mut self, inst: &Inst, access: Access, mask: &str) {
        let (values, is_load) = match &inst.op {
            Op::Store(_, values) => (values.clone(), false),
            _ => (Vec::from_iter(inst.results.iter()), true),
        };
        let (array, mask) = (&self.array(access, values.len() as u32), &self.guarded(access, mask));
        let Array { name, elem, width, .. } = array;
        inst.results.iter().for_each(|result| self.define(result, "{0}"));
        self.instances.insert(format!("ITEMS({elem})"));
        let whole = |this: &mut Self, first: &str| {
            for (at, &value) in (0..).zip(&values) {
                let (place, vector) = (moved(first, at * this.lanes), this.vector(value));
                match is_load {
                    true => emit!(this.body, "{vector} = load_{elem}({place});"),
                    false => this.store_vector(access, &place, &vector),
                }
            }
        };
        self.either((array, access.index, mask), whole, |this| {
            for (at, &value) in values.iter().enumerate() {
                let (index, vector) = (this.vector(access.index), this.vector(value));
                let place = format!("{name}, {index}, {width}, {at}, {mask}");
                match is_load {
                    true => emit!(this.body, "{vector} = gather_items_{elem}({place});"),
                    false => emit!(this.body, "scatter_items_{elem}({place}, {vector});"),
                }
            }
        });
    }

    /// The scalar `at` of each unit's item.
    pub(super) fn load_local(
        &mut self,
        array: &Array,
        index: Value,
        at: u32,
        mask: &str,
    ) -> String {
        match self.is_uniform(index) {
            true => format!(
                "load_{}({})",
                array.elem,
                moved(&self.address(array, index), at * self.lanes)
            ),
            false => self.gather(array, index, at, mask),
        }
    }

    pub(super) fn store_local(
        &mut self,
        array: &Array,
        index: Value,
        at: u32,
        mask: &str,
        value: Value,
    ) {
        if !self.is_uniform(index) {
            return self.scatter(array, index, at, mask, value);
        }
        let place = moved(&self.address(array, index), at * self.lanes);
        self.store_lanes(array.elem, &place, mask, &self.vector(value));
    }

    /// Stores the lanes of `mask` to memory that is the plane's own, and so may be read first.
    pub(super) fn store_lanes(&mut self, elem: Elem, place: &str, mask: &str, value: &str) {
        let blended = self.blend(elem, mask, value, &format!("load_{elem}({place})"));
        emit!(self.body, "store_{elem}({place}, {blended});");
    }

    /// The vector of `new` in the units of `mask`, and of `old` in the others.
    pub(super) fn blend(&self, elem: Elem, mask: &str, new: &str, old: &str) -> String {
        let mixed = format!("select_{elem}(spread({mask}), {new}, {old})");
        match mask {
            FULL => new.into(),
            _ if self.is_compact => mixed,
            _ => format!("{mask} == {FULL} ? {new} : {mixed}"),
        }
    }
}
