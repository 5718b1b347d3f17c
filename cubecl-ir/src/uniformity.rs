//! Finds the branches and loops that a whole cube goes through together.
//!
//! It follows a browser's rules, which accept a barrier only where they prove that. They distrust
//! what is read from shared memory except by `workgroupUniformLoad`, so this also finds the loads
//! that decide whether a barrier is reached.

use crate::walk::final_break;
use crate::*;
use std::collections::HashSet;

/// What may differ between the units of a cube. It errs towards "may".
pub struct Uniformity {
    varying: HashSet<Node>,
    /// The barriers that are surely uniform, and the shared loads that their being so rests on.
    proved: HashSet<InstId>,
}

/// Something that may differ.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    /// It does.
    Varying,
    /// It does not.
    Uniform,
    Value(Value),
    Slot(Slot),
    /// Which units reach a branch, a block or a loop; which are inside it; and which go on after it.
    Before(InstId),
    Inside(InstId),
    After(InstId),
}

struct Graph<'a> {
    kernel: &'a Kernel,
    /// The second node varies if the first does.
    edges: Vec<(Node, Node)>,
    barriers: Vec<(&'a Inst, Node)>,
    shared_loads: Vec<&'a Inst>,
}

impl Uniformity {
    /// Analyses `kernel`.
    pub fn of(kernel: &Kernel) -> Self {
        let (edges, barriers, shared_loads) = Default::default();
        let mut graph = Graph { kernel, edges, barriers, shared_loads };
        graph.add(&kernel.body, Node::Uniform);
        let Graph { edges, mut barriers, mut shared_loads, .. } = graph;
        let varying = reachable(vec![Node::Varying], edges.iter().copied());
        barriers.retain(|(_, control)| !varying.contains(control));
        let controls = barriers.iter().map(|&(_, control)| control).collect();
        let needed = reachable(controls, edges.iter().map(|&(from, to)| (to, from)));
        shared_loads.retain(|load| load.results.iter().any(|v| needed.contains(&Node::Value(v))));
        let barriers = barriers.into_iter().map(|(barrier, _)| barrier);
        Self { varying, proved: barriers.chain(shared_loads).map(|inst| inst.id).collect() }
    }

    /// Whether `inst` is a barrier that the whole cube reaches, or a shared load that decides that.
    pub fn is_uniform(&self, inst: &Inst) -> bool {
        self.proved.contains(&inst.id)
    }

    /// Whether the whole cube reaches a branch, a block or a loop together.
    pub(crate) fn is_uniform_before(&self, inst: &Inst) -> bool {
        !self.varying.contains(&Node::Before(inst.id))
    }

    /// Whether it also starts each arm or each turn together.
    pub(crate) fn is_uniform_inside(&self, inst: &Inst) -> bool {
        !self.varying.contains(&Node::Inside(inst.id))
    }
}

impl<'a> Graph<'a> {
    /// Adds a region, and returns the breaks that leave it, each with the units that take it.
    fn add(&mut self, region: &'a [Inst], mut control: Node) -> Vec<(Label, Node)> {
        let mut leaving = Vec::new();
        for inst in region {
            match &inst.op {
                Op::If(..) | Op::Loop(..) | Op::Block(..) => {
                    let breaks = self.add_nested(inst, control);
                    if !breaks.is_empty() {
                        let causes = breaks.iter().map(|&(_, units)| units).chain([control]);
                        self.edges.extend(causes.map(|cause| (cause, Node::After(inst.id))));
                        control = Node::After(inst.id);
                    }
                    leaving.extend(breaks);
                }
                Op::Break(label) => leaving.push((*label, control)),
                Op::Barrier(_) => self.barriers.push((inst, control)),
                Op::Set(slot, value) => {
                    let slot = Node::Slot(*slot);
                    self.edges.extend([(control, slot), (Node::Value(*value), slot)]);
                }
                op => {
                    let source = self.source(inst, control);
                    for result in inst.results.iter().map(Node::Value) {
                        self.edges.extend(source.map(|source| (source, result)));
                        op.for_each_operand(|value| self.edges.push((Node::Value(value), result)));
                    }
                }
            }
        }
        leaving
    }

    fn add_nested(&mut self, inst: &'a Inst, control: Node) -> Vec<(Label, Node)> {
        let inside = Node::Inside(inst.id);
        self.edges.extend([(control, Node::Before(inst.id)), (control, inside)]);
        inst.op.for_each_operand(|condition| self.edges.push((Node::Value(condition), inside)));
        let mut breaks = Vec::from_iter(inst.op.regions().flat_map(|arm| self.add(arm, inside)));
        if matches!(&inst.op, Op::Loop(_, body) if final_break(body).is_none()) {
            self.edges.extend(breaks.iter().map(|&(_, units)| (units, inside)));
        }
        if let Op::Loop(own, _) | Op::Block(own, _) = inst.op {
            breaks.retain(|&(label, _)| label != own);
        }
        breaks
    }

    /// What an instruction's results depend on, besides its operands.
    fn source(&mut self, inst: &'a Inst, control: Node) -> Option<Node> {
        match inst.op {
            Op::Builtin(Builtin::CubePos(_) | Builtin::PlaneDim) => None,
            Op::Builtin(_) | Op::Atomic(..) | Op::Plane(_) | Op::Matrix(_) | Op::Pipeline(_) => {
                Some(Node::Varying)
            }
            Op::Get(slot) => Some(Node::Slot(slot)),
            Op::Load(access) => match self.kernel[access.memory].space {
                Space::Global { writable: false, .. } => None,
                // `workgroupUniformLoad` is itself a barrier.
                Space::Shared(_) => {
                    self.shared_loads.push(inst);
                    Some(control)
                }
                _ => Some(Node::Varying),
            },
            _ => None,
        }
    }
}
