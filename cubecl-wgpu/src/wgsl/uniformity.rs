//! Finds the barriers that a whole cube reaches together.
//!
//! A browser accepts a barrier only if it can prove that, and it distrusts whatever is read from
//! shared memory except by `workgroupUniformLoad`. So this also finds the loads that decide whether
//! such a barrier is reached.

use cubecl_ir::{Builtin, Inst, Kernel, MemoryId, Op, Slot, Space, Value, reachable};
use std::collections::HashSet;

/// The barriers that are surely uniform, and the shared loads that their being so rests on.
#[derive(Default)]
pub struct Uniformity(HashSet<*const Inst>);

/// Something that may differ between the units of a cube.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    /// It does differ.
    Varying,
    Value(Value),
    Slot(Slot),
    /// Which units are inside a branch or a loop; for `None`, inside the kernel.
    Control(Option<*const Inst>),
}

struct Graph<'a> {
    kernel: &'a Kernel,
    atomic_memories: &'a HashSet<MemoryId>,
    /// The second node varies if the first does.
    edges: Vec<(Node, Node)>,
    barriers: Vec<(&'a Inst, Node)>,
    shared_loads: Vec<&'a Inst>,
}

impl Uniformity {
    pub fn of(kernel: &Kernel, atomic_memories: &HashSet<MemoryId>) -> Self {
        let (edges, barriers, shared_loads) = Default::default();
        let mut graph = Graph { kernel, atomic_memories, edges, barriers, shared_loads };
        graph.add(&kernel.body, Node::Control(None), Node::Control(None));
        let Graph { edges, mut barriers, mut shared_loads, .. } = graph;
        if barriers.iter().any(|&(_, control)| control != Node::Control(None)) {
            let varying = reachable(vec![Node::Varying], edges.iter().copied());
            barriers.retain(|(_, control)| !varying.contains(control));
            let controls = barriers.iter().map(|&(_, control)| control).collect();
            let needed = reachable(controls, edges.iter().map(|&(from, to)| (to, from)));
            shared_loads
                .retain(|load| load.results.iter().any(|lane| needed.contains(&Node::Value(lane))));
        } else {
            shared_loads.clear();
        }
        let barriers = barriers.into_iter().map(|(barrier, _)| barrier);
        Self(barriers.chain(shared_loads).map(std::ptr::from_ref).collect())
    }

    /// Whether `inst` is one of those barriers or loads.
    pub fn is_uniform(&self, inst: &Inst) -> bool {
        self.0.contains(&std::ptr::from_ref(inst))
    }
}

impl<'a> Graph<'a> {
    fn add(&mut self, region: &'a [Inst], control: Node, innermost_loop: Node) {
        for inst in region {
            let inside = Node::Control(Some(inst));
            match &inst.op {
                Op::If(condition, ..) => {
                    self.edges.extend([(control, inside), (Node::Value(*condition), inside)]);
                    inst.op.regions().for_each(|arm| self.add(arm, inside, innermost_loop));
                }
                Op::Loop(_, body) => {
                    self.edges.push((control, inside));
                    self.add(body, inside, inside);
                }
                Op::Break(_) => self.edges.push((control, innermost_loop)),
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
    }

    /// What an instruction's results depend on, besides its operands.
    fn source(&mut self, inst: &'a Inst, control: Node) -> Option<Node> {
        match inst.op {
            Op::Builtin(Builtin::CubePos(_) | Builtin::PlaneDim) => None,
            Op::Builtin(_) | Op::Atomic(..) | Op::Plane(_) => Some(Node::Varying),
            Op::Get(slot) => Some(Node::Slot(slot)),
            Op::Load(access) => match self.kernel[access.memory].space {
                Space::Global { writable: false, .. } => None,
                // `workgroupUniformLoad` is itself a barrier.
                Space::Shared(_) if !self.atomic_memories.contains(&access.memory) => {
                    self.shared_loads.push(inst);
                    Some(control)
                }
                _ => Some(Node::Varying),
            },
            _ => None,
        }
    }
}
