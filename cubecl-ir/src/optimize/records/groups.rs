//! Finds the accesses that can be made as one: loads where the first is, and stores where the last is.

use crate::optimize::alignment::trailing_zeros_in;
use crate::*;
use rustc_hash::FxHashMap;

/// Bytes in the widest access.
const MAX_BYTES: usize = 16;
/// The most accesses in a group, which keeps the search linear.
const MAX_GROUP: usize = 256;

/// One aligned access, of `width` scalars from `base + offset`.
pub(super) struct Chunk {
    pub memory: MemoryId,
    pub base: Option<Value>,
    /// A power of two that divides `base`.
    pub alignment: u32,
    pub offset: u64,
    pub width: u32,
    pub guard: Option<Value>,
    pub is_store: bool,
    /// The accesses that it stands for, in order, each with its lane.
    pub members: Vec<(InstId, u32)>,
}

/// Loads, or stores, that differ only in a constant offset, and that nothing keeps apart.
struct Group {
    memory: MemoryId,
    base: Option<Value>,
    guard: Option<Value>,
    is_store: bool,
    members: Vec<(InstId, u64)>,
    /// The offsets that may be written after it begins, and so cannot be loaded that early.
    written: Vec<u64>,
}

struct Finder<'a> {
    kernel: &'a Kernel,
    is_eligible: Vec<bool>,
    sums: FxHashMap<Value, (Value, u64)>,
    open: Vec<Group>,
    closed: Vec<Group>,
}

/// Every access to a buffer or a shared array that holds records is in one of these.
pub(super) fn chunks(kernel: &Kernel) -> Vec<Chunk> {
    let holds_records =
        |memory: &Memory| memory.holds_records && !matches!(memory.space, Space::Local(_));
    let mut is_eligible = Vec::from_iter(kernel.memories.iter().map(holds_records));
    Inst::visit(&kernel.body, &mut |inst| {
        let is_plain = matches!(inst.op, Op::Load(_) | Op::Store(..)) && inst.width() == 1;
        inst.op.memories().for_each(|memory| is_eligible[memory.index()] &= is_plain);
    });
    let (sums, open, closed) = Default::default();
    let mut finder = Finder { kernel, is_eligible, sums, open, closed };
    finder.region(&kernel.body);
    let (zeros, mut chunks) = (trailing_zeros_in(kernel), Vec::new());
    for group in finder.closed {
        let widest = (MAX_BYTES / kernel[group.memory].elem.size()) as u32;
        let alignment =
            group.base.map_or(widest, |base| 1 << zeros[base.index()].min(widest.ilog2()));
        group.divide(group.members.clone(), alignment, alignment, &mut chunks);
    }
    chunks
}

impl Finder<'_> {
    fn region(&mut self, region: &[Inst]) {
        for inst in region {
            match inst.op {
                Op::Binary(BinaryOp::Add, base, offset)
                    if let Some(offset) = self.kernel[offset].constant =>
                {
                    self.sums.insert(inst.results.first, (base, offset.bits()));
                }
                Op::Load(access) | Op::Store(access, _)
                    if self.is_eligible[access.memory.index()] =>
                {
                    self.add(inst, access);
                }
                // A buffer is padded, so a load that moves above a check stays inside it.
                Op::Load(_) | Op::Store(..) | Op::Get(_) | Op::Set(..) | Op::Assert(..) => {}
                ref op if op.is_pure() => {}
                ref op => {
                    self.closed.append(&mut self.open);
                    op.regions().for_each(|nested| self.region(nested));
                }
            }
        }
        self.closed.append(&mut self.open);
    }

    fn add(&mut self, inst: &Inst, Access { memory, index, guard }: Access) {
        let (base, offset) = match (self.kernel[index].constant, self.sums.get(&index)) {
            (Some(index), _) => (None, index.bits()),
            (None, sum) => sum.map_or((Some(index), 0), |&(base, offset)| (Some(base), offset)),
        };
        let is_store = matches!(inst.op, Op::Store(..));
        let is_own = |group: &Group| {
            (group.memory, group.base, group.guard, group.is_store)
                == (memory, base, guard, is_store)
        };
        let crowd = self.open.len().saturating_sub(MAX_GROUP);
        self.closed.extend(self.open.drain(..crowd));
        self.closed.extend(self.open.extract_if(.., |group| match group.is_store {
            _ if group.memory != memory => false,
            _ if group.members.len() + group.written.len() >= MAX_GROUP => true,
            _ if group.base != base => group.is_store || is_store,
            true => group.members.iter().any(|member| member.1 == offset),
            false if is_store => {
                group.written.push(offset);
                false
            }
            false => is_own(group) && group.written.contains(&offset),
        }));
        match self.open.iter_mut().find(|group| is_own(group)) {
            Some(group) => group.members.push((inst.id, offset)),
            None => {
                // These stores may yet move below this access.
                let stores =
                    self.open.iter().filter(|group| group.is_store && group.memory == memory);
                let written =
                    stores.flat_map(|group| &group.members).map(|member| member.1).collect();
                let members = vec![(inst.id, offset)];
                self.open.push(Group { memory, base, guard, is_store, members, written });
            }
        }
    }
}

impl Group {
    /// Covers `members` with chunks of at most `width`. Stores must fill theirs, and loads over half.
    fn divide(
        &self,
        mut members: Vec<(InstId, u64)>,
        width: u32,
        alignment: u32,
        chunks: &mut Vec<Chunk>,
    ) {
        let start = |member: &(InstId, u64)| member.1 - member.1 % u64::from(width);
        members.sort_by_key(start);
        for part in members.chunk_by(|a, b| start(a) == start(b)) {
            let offset = start(&part[0]);
            let members = Vec::from_iter(part.iter().map(|&(id, at)| (id, (at - offset) as u32)));
            let lanes =
                members.iter().fold(0_u32, |lanes, member| lanes | 1 << member.1).count_ones();
            if lanes == width || !self.is_store && lanes > width / 2 {
                let Self { memory, base, guard, is_store, .. } = *self;
                chunks.push(Chunk {
                    memory,
                    base,
                    alignment,
                    offset,
                    width,
                    guard,
                    is_store,
                    members,
                });
            } else {
                self.divide(part.to_vec(), width / 2, alignment, chunks);
            }
        }
    }
}
