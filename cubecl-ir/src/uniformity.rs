//! Uniformity analysis: which values and which control flow are the same in every unit of a cube,
//! or in every active unit of a plane.
//!
//! For a cube it follows WGSL's rules, since a browser accepts a barrier only where those prove it
//! uniform. They distrust what is read from shared memory except by `workgroupUniformLoad`, so this
//! also finds the loads that decide whether a barrier is reached.

use crate::dependence::reachable;
use crate::walk::final_break;
use crate::*;
use std::collections::HashSet;

/// The units that are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UniformityScope {
    /// All those of a cube.
    Cube,
    /// The active ones of a plane, which holds this many consecutive units.
    Plane(u32),
}

/// What may differ between the units of a scope. It errs towards "may".
pub struct Uniformity {
    varying: HashSet<Node>,
    /// The barriers that are surely uniform, and the shared loads that their being so rests on.
    proved: HashSet<InstId>,
}

/// Something that may differ between units.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    /// The source of all variation.
    Varying,
    /// Control at the kernel's start, to which no edge leads.
    Entry,
    Value(Value),
    Slot(Slot),
    /// Whether a unit reaches a branch, a block or a loop.
    Before(InstId),
    /// Whether it starts an arm or an iteration.
    Inside(InstId),
    /// Whether it goes on to the next instruction.
    After(InstId),
    /// Where a unit that has entered a block or a loop leaves it.
    Exit(Label),
}

/// A `Break` on its way out to its target.
#[derive(Clone, Copy)]
struct Jump {
    target: Label,
    /// Whether a unit takes it.
    control: Node,
}

struct ReachedBarrier {
    id: InstId,
    /// Whether a unit reaches it.
    control: Node,
}

/// What an instruction's results vary with.
enum Source {
    Nothing,
    Only(Node),
    Operands,
    OperandsAnd(Node),
}

struct Graph<'a> {
    kernel: &'a Kernel,
    scope: UniformityScope,
    /// The second node varies if the first does.
    edges: Vec<(Node, Node)>,
    barriers: Vec<ReachedBarrier>,
    shared_loads: Vec<&'a Inst>,
}

impl Uniformity {
    /// Analyses `kernel`, which need not be in legal form.
    pub fn of(kernel: &Kernel, scope: UniformityScope) -> Self {
        let (edges, barriers, shared_loads) = Default::default();
        let mut graph = Graph { kernel, scope, edges, barriers, shared_loads };
        graph.add(&kernel.body, Node::Entry);
        let Graph { edges, mut barriers, mut shared_loads, .. } = graph;
        let varying = reachable(vec![Node::Varying], edges.iter().copied());
        barriers.retain(|barrier| !varying.contains(&barrier.control));
        if !shared_loads.is_empty() {
            let controls = barriers.iter().map(|barrier| barrier.control).collect();
            let needed = reachable(controls, edges.iter().map(|&(from, to)| (to, from)));
            let is_needed = |value| needed.contains(&Node::Value(value));
            shared_loads.retain(|load| load.results.iter().any(is_needed));
        }
        let barriers = barriers.into_iter().map(|barrier| barrier.id);
        Self { varying, proved: barriers.chain(shared_loads.iter().map(|load| load.id)).collect() }
    }

    /// Whether the units that compute `value` together may get different results.
    pub fn varies(&self, value: Value) -> bool {
        self.varying.contains(&Node::Value(value))
    }

    /// Whether units that enter a loop or a block together may leave it apart.
    pub fn splits(&self, label: Label) -> bool {
        self.varying.contains(&Node::Exit(label))
    }

    /// Whether `inst` is a barrier that the whole scope reaches, or a shared load that decides that.
    pub fn is_uniform(&self, inst: &Inst) -> bool {
        self.proved.contains(&inst.id)
    }

    /// Whether the whole scope reaches a branch, a block or a loop together.
    pub fn is_uniform_before(&self, inst: &Inst) -> bool {
        !self.varying.contains(&Node::Before(inst.id))
    }

    /// Whether it also starts each arm or each iteration together.
    pub(crate) fn is_uniform_inside(&self, inst: &Inst) -> bool {
        !self.varying.contains(&Node::Inside(inst.id))
    }
}

impl<'a> Graph<'a> {
    fn depends(&mut self, node: Node, causes: impl IntoIterator<Item = Node>) {
        self.edges.extend(causes.into_iter().map(|cause| (cause, node)));
    }

    fn depends_on_operands(&mut self, node: Node, op: &Op) {
        op.for_each_operand(|operand| self.edges.push((Node::Value(operand), node)));
    }

    /// Adds a region, and returns the breaks that leave it.
    fn add(&mut self, region: &'a [Inst], mut control: Node) -> Vec<Jump> {
        let mut leaving = Vec::new();
        for inst in region {
            match inst.op {
                Op::If(..) | Op::Loop(..) | Op::For(..) | Op::Block(..) => {
                    let jumps = self.add_nested(inst, control);
                    if !jumps.is_empty() {
                        let causes = jumps.iter().map(|jump| jump.control).chain([control]);
                        control = Node::After(inst.id);
                        self.depends(control, causes);
                    }
                    leaving.extend(jumps);
                }
                Op::Break(target) => leaving.push(Jump { target, control }),
                Op::Barrier(_) => self.barriers.push(ReachedBarrier { id: inst.id, control }),
                Op::Set(slot, value) => {
                    self.depends(Node::Slot(slot), [control, Node::Value(value)]);
                }
                _ => self.add_results(inst, control),
            }
        }
        leaving
    }

    fn add_nested(&mut self, inst: &'a Inst, control: Node) -> Vec<Jump> {
        let inside = Node::Inside(inst.id);
        self.edges.extend([(control, Node::Before(inst.id)), (control, inside)]);
        self.depends_on_operands(inside, &inst.op);
        let mut jumps = Vec::from_iter(inst.op.regions().flat_map(|arm| self.add(arm, inside)));
        // A unit that breaks is missing from the next iteration, if there can be one.
        if inst.op.is_loop() && inst.op.regions().all(|body| final_break(body).is_none()) {
            self.depends(inside, jumps.iter().map(|jump| jump.control));
        }
        inst.results.iter().for_each(|counter| self.depends(Node::Value(counter), [inside]));
        if let Some(own) = inst.op.label() {
            self.depends_on_operands(Node::Exit(own), &inst.op);
            jumps.retain(|jump| jump.target != own);
            // A break to an outer label leaves this one too, and only the units still here take it.
            for outer in jumps.iter().map(|jump| Node::Exit(jump.target)) {
                self.edges.extend([(outer, Node::Exit(own)), (Node::Exit(own), outer)]);
            }
        } else {
            for jump in &jumps {
                self.depends_on_operands(Node::Exit(jump.target), &inst.op);
            }
        }
        jumps
    }

    fn add_results(&mut self, inst: &'a Inst, control: Node) {
        let source = self.source(inst, control);
        for result in inst.results.iter().map(Node::Value) {
            if let Source::Only(cause) | Source::OperandsAnd(cause) = source {
                self.depends(result, [cause]);
            }
            if let Source::Operands | Source::OperandsAnd(_) = source {
                self.depends_on_operands(result, &inst.op);
            }
        }
    }

    fn source(&mut self, inst: &'a Inst, control: Node) -> Source {
        use PlaneOp::{All, Any, Ballot, Reduce, Shuffle};
        use UniformityScope::{Cube, Plane};
        const VARYING: Source = Source::Only(Node::Varying);
        match (&inst.op, self.scope) {
            (Op::Builtin(Builtin::CubePos(_) | Builtin::PlaneDim), _) => Source::Nothing,
            (Op::Builtin(Builtin::PlanePos), Plane(_)) => Source::Nothing,
            (&Op::Builtin(Builtin::UnitPos(axis)), Plane(width)) => {
                let stride: u32 = self.kernel.cube_dim[..axis as usize].iter().product();
                if stride.is_multiple_of(width) { Source::Nothing } else { VARYING }
            }
            (Op::Builtin(_), _) => VARYING,
            (Op::Plane(All(_) | Any(_) | Ballot(_) | Reduce(..)), Plane(_)) => Source::Nothing,
            (&Op::Plane(Shuffle { lane, .. }), Plane(_)) => Source::Only(Node::Value(lane)),
            (&Op::Get(slot), _) => Source::Only(Node::Slot(slot)),
            (Op::Load(access), scope) => match (self.kernel[access.memory].space, scope) {
                (Space::Global { writable: false, .. }, _) => Source::Operands,
                // `workgroupUniformLoad` is itself a barrier.
                (Space::Shared(_), Cube) => {
                    self.shared_loads.push(inst);
                    Source::OperandsAnd(control)
                }
                _ => VARYING,
            },
            (op, _) if op.is_pure() => Source::Operands,
            _ => VARYING,
        }
    }
}
