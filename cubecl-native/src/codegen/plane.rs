//! Exchanges between a plane's units, which are shuffles within a register.

use super::text::{self, Type};
use super::{Emitted, FULL, Generator};
use cubecl_ir::{BinaryOp, Const, Elem, PlaneOp, Reduction, Results, Value};

/// The operation, and what stands in for a unit that is not there.
fn combiner(reduction: Reduction, elem: Elem) -> (BinaryOp, Const) {
    let float = |value| elem.is_float().then(|| Const::from_float(elem, value));
    match reduction {
        Reduction::Sum => (BinaryOp::Add, float(-0.0).unwrap_or(Const::zero(elem))),
        Reduction::Product => (BinaryOp::Mul, Const::from_int(elem, 1)),
        Reduction::Min => (BinaryOp::Min, float(f64::NAN).unwrap_or(Const::max_value(elem))),
        Reduction::Max => (BinaryOp::Max, float(f64::NAN).unwrap_or(Const::min_value(elem))),
    }
}

fn splat(constant: Const) -> String {
    format!("splat_{}({})", constant.elem(), text::literal(constant))
}

impl Generator<'_> {
    pub(super) fn plane(&mut self, op: PlaneOp, results: Results, mask: &str) -> Emitted {
        let (result, elem) = (results.first, self.elem(results.first));
        let expression = match op {
            PlaneOp::Reduce(reduction, value) => {
                format!("lane_{elem}({}, 0)", self.combined(reduction, value, false, mask)?)
            }
            PlaneOp::InclusiveScan(reduction, value) => {
                self.combined(reduction, value, true, mask)?
            }
            PlaneOp::ExclusiveScan(reduction, value) => {
                let inclusive = self.combined(reduction, value, true, mask)?;
                let nothing =
                    splat(Const::from_int(elem, (reduction == Reduction::Product).into()));
                let before = self.shuffle(elem, &inclusive, "IOTA - 1");
                format!("select_{elem}(IOTA > FIRST({mask}), {before}, {nothing})")
            }
            PlaneOp::All(test) => format!("({mask} & ~{}) == 0", self.bits(test)),
            PlaneOp::Any(test) => format!("({mask} & {}) != 0", self.bits(test)),
            PlaneOp::Ballot(test) => {
                results.iter().skip(1).for_each(|high| self.define(high, "0"));
                format!("{mask} & {}", self.bits(test))
            }
            PlaneOp::Elect => {
                self.define_mask(result, &format!("{mask} & -{mask}"));
                format!("spread({})", self.bits(result))
            }
            PlaneOp::Shuffle { value, lane } if self.is_uniform(result) => {
                let lane = if self.is_uniform(lane) { self.scalar(lane) } else { "0".into() };
                self.lane(value, &format!("({lane} % LANES)"))
            }
            PlaneOp::Shuffle { value, lane } => {
                self.shuffle(elem, &self.vector(value), &self.vector(lane))
            }
        };
        self.define(result, &expression);
        Ok(())
    }

    fn shuffle(&mut self, elem: Elem, vector: &str, lanes: &str) -> String {
        self.instances
            .insert(format!("{}SHUFFLE({elem})", if elem.bits() == 64 { "WIDE_" } else { "" }));
        format!("shuffle_{elem}({vector}, {lanes})")
    }

    /// A vector of the total, or of the inclusive scan, from rounds that each double the units covered.
    fn combined(
        &mut self,
        reduction: Reduction,
        value: Value,
        is_scan: bool,
        mask: &str,
    ) -> Emitted<String> {
        let (elem, own) = (self.elem(value), self.vector(value));
        let (op, identity) = combiner(reduction, elem);
        let (kind, identity) = (Type::vector(elem), splat(identity));
        let present = format!("select_{elem}(spread({mask}), {own}, {identity})");
        let mut total =
            self.body.temporary(kind, "total", if mask == FULL { &own } else { &present });
        for gap in (0..self.lanes.ilog2()).map(|round| 1 << round) {
            let other = match is_scan {
                true => {
                    let earlier = self.shuffle(elem, &total, &format!("IOTA - {gap}"));
                    format!("select_{elem}(IOTA >= {gap}, {earlier}, {identity})")
                }
                false => self.shuffle(elem, &total, &format!("IOTA ^ {gap}")),
            };
            let other = self.body.temporary(kind, "other", &other);
            let joined = self.binary(op, elem, &other, &total)?;
            total = self.body.temporary(kind, "total", &joined);
        }
        Ok(total)
    }
}
