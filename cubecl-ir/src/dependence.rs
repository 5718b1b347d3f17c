//! What each instruction's effect depends on, whatever the order in which things run.

use crate::*;
use rustc_hash::FxHashMap;
use std::collections::HashSet;
use std::hash::Hash;

/// The nodes that `edges` lead to from those that are `pending`, which are included.
pub(crate) fn reachable<Node: Copy + Eq + Hash>(
    mut pending: Vec<Node>,
    edges: impl Iterator<Item = (Node, Node)>,
) -> HashSet<Node> {
    let mut successors = FxHashMap::<_, Vec<_>>::default();
    edges.for_each(|(from, to)| successors.entry(from).or_default().push(to));
    let mut reached = HashSet::new();
    while let Some(node) = pending.pop() {
        reached.insert(node);
        pending.extend(successors.remove(&node).unwrap_or_default());
    }
    reached
}

struct Edge {
    node: u32,
    needs: u32,
}

/// A graph with a node for each slot, memory, matrix and instruction.
pub(crate) struct Dependence<'a> {
    /// In the order of [`Inst::visit`].
    insts: Vec<&'a Inst>,
    edges: Vec<Edge>,
    first_memory: u32,
    first_matrix: u32,
    first_inst: u32,
    definitions: Vec<Option<u32>>,
    targets: Vec<u32>,
}

impl<'a> Dependence<'a> {
    pub(crate) fn new(kernel: &'a Kernel) -> Self {
        let first_memory = kernel.slots.len() as u32;
        let first_matrix = first_memory + kernel.memories.len() as u32;
        let mut graph = Self {
            insts: Vec::new(),
            edges: Vec::new(),
            first_memory,
            first_matrix,
            first_inst: first_matrix + kernel.matrices.len() as u32,
            definitions: vec![None; kernel.values.len()],
            targets: vec![0; kernel.labels as usize],
        };
        graph.add_region(&kernel.body, None);
        graph
    }

    fn add_region(&mut self, region: &'a [Inst], parent: Option<u32>) {
        for inst in region {
            let node = self.first_inst + self.insts.len() as u32;
            self.insts.push(inst);
            self.edges.extend(parent.map(|needs| Edge { node, needs }));
            self.add_edges(inst, node);
            inst.op.regions().for_each(|nested| self.add_region(nested, Some(node)));
        }
    }

    fn add_edges(&mut self, inst: &Inst, node: u32) {
        let edges = &mut self.edges;
        let (reads, writes) =
            (|needs| Edge { node, needs }, |place| Edge { node: place, needs: node });
        inst.op.for_each_operand(|value| edges.extend(self.definitions[value.index()].map(reads)));
        inst.results.iter().for_each(|value| self.definitions[value.index()] = Some(node));
        let memory = |id: MemoryId| self.first_memory + id.0;
        let matrix = |id: MatrixId| self.first_matrix + id.0;
        match inst.op {
            Op::Get(slot) => edges.push(reads(slot.0)),
            Op::Set(slot, _) => edges.push(writes(slot.0)),
            Op::Load(at) => edges.push(reads(memory(at.memory))),
            Op::Store(at, _) => edges.push(writes(memory(at.memory))),
            Op::Atomic(_, at) => {
                edges.extend([reads(memory(at.memory)), writes(memory(at.memory))])
            }
            Op::Matrix(
                MatrixOp::Fill(id, _) | MatrixOp::Set(id, ..) | MatrixOp::Positions { to: id, .. },
            ) => {
                edges.push(writes(matrix(id)));
            }
            Op::Matrix(MatrixOp::Get(id, _)) => edges.push(reads(matrix(id))),
            Op::Matrix(MatrixOp::Load(id, at)) => {
                edges.extend([reads(memory(at.memory)), writes(matrix(id))]);
            }
            Op::Matrix(MatrixOp::Store(id, at)) => {
                edges.extend([reads(matrix(id)), writes(memory(at.memory))]);
            }
            Op::Matrix(
                MatrixOp::Cast { from, to }
                | MatrixOp::Copy { from, to }
                | MatrixOp::ReduceRows { from, to, .. },
            ) => {
                edges.extend([reads(matrix(from)), writes(matrix(to))]);
            }
            Op::Matrix(MatrixOp::MulAdd { a, b, c, d }) => {
                edges.extend([a, b, c].map(matrix).map(reads));
                edges.push(writes(matrix(d)));
            }
            Op::Pipeline(ref op) => {
                let named =
                    op.places.iter().map(|place| memory(place.0)).chain(op.accumulator.map(matrix));
                edges.extend(named.flat_map(|place| [reads(place), writes(place)]));
                edges.extend(op.lhs.map(matrix).map(reads));
            }
            Op::Loop(label, _) | Op::For(label, ..) | Op::Block(label, _) => {
                self.targets[label.index()] = node;
            }
            Op::Break(label) => edges.push(writes(self.targets[label.index()])),
            _ => {}
        }
    }

    /// For each instruction in order, whether it is a root or a root depends on it.
    pub(crate) fn needed_by(&self, is_root: impl Fn(&Inst) -> bool) -> Vec<bool> {
        self.reach(is_root, self.edges.iter().map(|edge| (edge.node, edge.needs)))
    }

    /// For each instruction in order, whether it is a source or depends on one.
    pub(crate) fn affected_by(&self, is_source: impl Fn(&Inst) -> bool) -> Vec<bool> {
        self.reach(is_source, self.edges.iter().map(|edge| (edge.needs, edge.node)))
    }

    fn reach(
        &self,
        is_start: impl Fn(&Inst) -> bool,
        edges: impl Iterator<Item = (u32, u32)>,
    ) -> Vec<bool> {
        // Each node's edges form a linked list.
        let mut heads = vec![None; self.first_inst as usize + self.insts.len()];
        let links: Vec<(u32, Option<u32>)> = edges
            .zip(0..)
            .map(|((from, to), link)| (to, heads[from as usize].replace(link)))
            .collect();
        let starts = self.insts.iter().zip(self.first_inst..).filter(|(inst, _)| is_start(inst));
        let mut pending: Vec<u32> = starts.map(|(_, node)| node).collect();
        let mut reached = vec![false; heads.len()];
        while let Some(node) = pending.pop() {
            reached[node as usize] = true;
            let mut next = heads[node as usize].take();
            while let Some(link) = next {
                let to;
                (to, next) = links[link as usize];
                pending.push(to);
            }
        }
        reached.split_off(self.first_inst as usize)
    }
}
