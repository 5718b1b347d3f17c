//! Finds the branches and loops that may split a plane.

use crate::arch::PLANE_WIDTH;
use cubecl_ir::{Builtin, Inst, InstId, Kernel, Label, Op, PlaneOp, Slot, Space, Value, reachable};
use std::collections::HashSet;

/// What may differ between the active units of one plane. It errs towards "may".
pub struct Uniformity(HashSet<Node>);

/// Something that may differ.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    /// It does.
    Varying,
    /// It does not.
    Uniform,
    Value(Value),
    Slot(Slot),
    /// When units leave a loop.
    Exit(Label),
    /// Which of the units that began the kernel are inside a branch or a loop.
    InKernel(InstId),
    /// Which of those that began the innermost loop's turn are inside a branch.
    InLoop(InstId),
}

struct Graph<'k> {
    kernel: &'k Kernel,
    /// The second node varies if the first does.
    edges: Vec<(Node, Node)>,
}

impl Uniformity {
    pub fn of(kernel: &Kernel) -> Self {
        let mut graph = Graph { kernel, edges: Vec::new() };
        graph.add(&kernel.body, Node::Uniform, Node::Uniform);
        Self(reachable(vec![Node::Varying], graph.edges.into_iter()))
    }

    pub fn varies(&self, value: Value) -> bool {
        self.0.contains(&Node::Value(value))
    }

    /// Whether some units may leave the loop before others.
    pub fn splits(&self, label: Label) -> bool {
        self.0.contains(&Node::Exit(label))
    }
}

impl Graph<'_> {
    fn depends(&mut self, node: Node, causes: impl IntoIterator<Item = Node>) {
        self.edges.extend(causes.into_iter().map(|cause| (cause, node)));
    }

    fn add(&mut self, region: &[Inst], in_kernel: Node, in_loop: Node) {
        for inst in region {
            let (inside, inside_loop) = (Node::InKernel(inst.id), Node::InLoop(inst.id));
            match inst.op {
                Op::If(condition, ..) => {
                    self.depends(inside, [in_kernel, Node::Value(condition)]);
                    self.depends(inside_loop, [in_loop, Node::Value(condition)]);
                    inst.op.regions().for_each(|branch| self.add(branch, inside, inside_loop));
                }
                Op::Loop(label, ref body) => {
                    self.depends(inside, [in_kernel, Node::Exit(label)]);
                    self.add(body, inside, Node::Uniform);
                }
                Op::Break(label) => self.depends(Node::Exit(label), [in_loop]),
                Op::Set(slot, value) => {
                    self.depends(Node::Slot(slot), [in_kernel, Node::Value(value)]);
                }
                ref op => {
                    for result in inst.results.iter().map(Node::Value) {
                        match self.only_cause(op) {
                            Some(cause) => self.depends(result, [cause]),
                            None => op.for_each_operand(|v| self.depends(result, [Node::Value(v)])),
                        }
                    }
                }
            }
        }
    }

    /// What decides whether an operation's results vary, unless its operands do.
    fn only_cause(&self, op: &Op) -> Option<Node> {
        use PlaneOp::{All, Any, Ballot, Reduce};
        let varying_if = |varies| if varies { Node::Varying } else { Node::Uniform };
        Some(match *op {
            Op::Builtin(Builtin::UnitPos(axis)) => {
                let step: u32 = self.kernel.cube_dim[..axis as usize].iter().product();
                varying_if(!step.is_multiple_of(PLANE_WIDTH))
            }
            Op::Builtin(builtin) => varying_if(builtin == Builtin::UnitPosPlane),
            Op::Get(slot) => Node::Slot(slot),
            Op::Load(access) => match self.kernel[access.memory].space {
                Space::Global { writable: false, .. } => Node::Value(access.index),
                _ => Node::Varying,
            },
            Op::Plane(All(_) | Any(_) | Ballot(_) | Reduce(..)) => Node::Uniform,
            Op::Plane(PlaneOp::Shuffle { lane, .. }) => Node::Value(lane),
            _ if op.is_pure() => return None,
            _ => Node::Varying,
        })
    }
}
