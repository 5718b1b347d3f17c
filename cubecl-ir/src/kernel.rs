//! A kernel and the things that it declares.

use crate::{Assumptions, Const, Elem, Inst, Op, PrintSite, Region, Results, TensorMap};
use rustc_hash::FxHashMap;
use std::fmt;
use std::ops::{Index, IndexMut, Range};
use std::sync::Arc;

macro_rules! entities {
    ($($(#[$doc:meta])* $id:ident $prefix:literal $($table:ident: $entry:ty)?;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $id(pub u32);

        impl $id {
            /// The position in a table of these.
            #[inline]
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl fmt::Display for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, concat!($prefix, "{}"), self.0)
            }
        }

        $(impl Index<$id> for Kernel {
            type Output = $entry;

            #[inline]
            fn index(&self, id: $id) -> &$entry {
                &self.$table[id.index()]
            }
        }

        impl IndexMut<$id> for Kernel {
            fn index_mut(&mut self, id: $id) -> &mut $entry {
                &mut self.$table[id.index()]
            }
        })?
    )*};
}

entities! {
    /// An immutable scalar.
    Value "v" values: Variable;
    /// A unit's mutable scalar.
    Slot "s" slots: Variable;
    /// Names a [`Memory`].
    MemoryId "m" memories: Memory;
    /// Names a [`Matrix`].
    MatrixId "x" matrices: Matrix;
    /// Names a [`FaultSite`].
    FaultId "f" faults: FaultSite;
    /// Names a [`PrintSite`].
    PrintId "p";
    /// Names a block or a loop.
    Label "l";
    /// Names an [`Inst`] wherever it is moved, until a pass replaces or renumbers it.
    InstId "i";
}

/// A whole kernel, with every call traced in its place. Passes may leave unused entries in its tables.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// The Rust function's name.
    pub name: String,
    /// Units in a cube, along each axis.
    pub cube_dim: [u32; 3],
    /// Cubes in a cluster, which are consecutive along X.
    pub cluster: u32,
    /// The type of a position in memory: `u32`, or `u64` if a buffer needs that.
    pub index: Elem,
    /// How many 32-bit words a launch passes, [`Kernel::FAULT_BASE_WORD`] included.
    pub param_words: u32,
    /// How many buffers a launch binds, used or not.
    pub bindings: u32,
    /// Whether the last binding is the word where faults are recorded. Legalising adds it.
    pub reports_faults: bool,
    /// Whether it has a loop that the results of a faulted unit or launch could make endless. That
    /// looks at the fault word now and then, unless the device traps.
    pub polls_faults: bool,
    /// Every value.
    pub values: Vec<Variable>,
    /// Every slot.
    pub slots: Vec<Variable>,
    /// Every memory. There is exactly one for each binding.
    pub memories: Vec<Memory>,
    /// Every matrix.
    pub matrices: Vec<Matrix>,
    /// Every tensor map.
    pub tensor_maps: Vec<TensorMap>,
    /// Every place that can fault.
    pub faults: Vec<FaultSite>,
    /// Every place that prints. If there is one, legalising adds a binding for the prints, before
    /// those for tables and faults, and a parameter word for the launch's number.
    pub prints: Vec<PrintSite>,
    /// What the optimiser may take for granted of a launch, and what it has.
    pub assumptions: Assumptions,
    /// For each call of an `#[inline(never)]` function, the ids of its instructions. What a call alone
    /// writes is undefined as it starts. The text form leaves these out.
    pub calls: Vec<Range<InstId>>,
    /// For each unrolled loop, the id at which each iteration starts, and then that of its end. The same
    /// holds of an iteration as of a call.
    pub unrolled: Vec<Vec<InstId>>,
    /// The instructions.
    pub body: Region,
    pub(crate) labels: u32,
    pub(crate) insts: u32,
    pub(crate) constants: FxHashMap<Const, Value>,
}

/// A value's or a slot's declaration.
#[derive(Clone, Debug)]
pub struct Variable {
    /// The type.
    pub elem: Elem,
    /// The value, if it is a constant. A slot has none.
    pub constant: Option<Const>,
    /// The Rust name.
    pub name: Option<&'static str>,
}

/// An array of scalars.
#[derive(Clone, Debug)]
pub struct Memory {
    /// Who sees it.
    pub space: Space,
    /// The scalars' type.
    pub elem: Elem,
    /// How many scalars are declared as one item. It is 1 until the kernel is legal.
    pub width: u32,
    /// The bytes in a line whose pieces shared memory permutes: 32, 64, 128, or 0 for none. It moves
    /// the scalars between banks, and changes no position that the kernel sees.
    pub swizzle: u32,
    /// The Rust name.
    pub name: Option<&'static str>,
    /// If that is a field's, the names of what holds it, outermost first.
    pub owners: Vec<&'static str>,
    /// Whether its items are records, whose neighbouring accesses are worth merging.
    pub holds_records: bool,
    /// A constant table's bytes, padded to a multiple of 16. Nothing writes to such a memory. The
    /// runtime binds a global one, and a local one is part of the generated code.
    pub contents: Option<Arc<[u8]>>,
}

impl Memory {
    /// The Rust name after those of its owners, such as `lhs.tensor`.
    pub fn path(&self) -> Option<String> {
        self.name.map(|name| [&self.owners[..], &[name]].concat().join("."))
    }
}

/// Where a memory lives. Shared and global memory start at a multiple of 16 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// A buffer of the launch. It is padded to a multiple of 16 bytes, and is never empty.
    Global {
        /// The buffer's position among the launch's.
        binding: u32,
        /// Whether the kernel may write to it. If so, no other binding is the same buffer.
        writable: bool,
    },
    /// One per cube, of this many scalars: a positive multiple of the width.
    Shared(u32),
    /// One per unit, of this many scalars: a positive multiple of the width.
    Local(u32),
}

/// A matrix that the units of a plane hold between them, as an operand of `m×k · k×n + m×n`.
#[derive(Clone, Debug)]
pub struct Matrix {
    /// Which operand it is.
    pub ident: MatrixIdent,
    /// The elements' type.
    pub elem: Elem,
    /// The product's `[m, n, k]`.
    pub shape: [u32; 3],
    /// The Rust name.
    pub name: Option<&'static str>,
}

impl Matrix {
    /// The matrix's own rows and columns.
    pub fn rows_and_columns(&self) -> (u32, u32) {
        let [m, n, k] = self.shape;
        match self.ident {
            MatrixIdent::A => (m, k),
            MatrixIdent::B => (k, n),
            MatrixIdent::Accumulator => (m, n),
        }
    }
}

/// A matrix's role in `A · B + Accumulator`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MatrixIdent {
    /// The left operand, `m×k`.
    A,
    /// The right operand, `k×n`.
    B,
    /// The accumulator, `m×n`.
    Accumulator,
}

/// How a matrix lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MatrixLayout {
    /// Each row is contiguous.
    RowMajor,
    /// Each column is contiguous.
    ColMajor,
    /// Each load and store names its own layout.
    Undefined,
}

/// A line of Rust.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    /// The file, as `file!()` gives it.
    pub file: &'static str,
    /// The line, from 1.
    pub line: u32,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// A place where Rust would panic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FaultSite {
    /// What went wrong.
    pub cause: &'static str,
    /// Where.
    pub location: Location,
}

impl Kernel {
    /// The parameter word that holds the code of this kernel's fault site 0, which is never zero.
    /// A unit that faults at site `n` stores that code plus `n`, unless a code is already there.
    pub const FAULT_BASE_WORD: u32 = 0;

    /// A kernel that does nothing.
    pub fn new(name: impl Into<String>, cube_dim: [u32; 3], index: Elem) -> Self {
        Self {
            name: name.into(),
            cube_dim,
            cluster: 1,
            index,
            param_words: Self::FAULT_BASE_WORD + 1,
            bindings: 0,
            reports_faults: false,
            polls_faults: false,
            values: Vec::new(),
            slots: Vec::new(),
            memories: Vec::new(),
            matrices: Vec::new(),
            tensor_maps: Vec::new(),
            faults: Vec::new(),
            prints: Vec::new(),
            assumptions: Assumptions::default(),
            calls: Vec::new(),
            unrolled: Vec::new(),
            body: Region::new(),
            labels: 0,
            insts: 0,
            constants: FxHashMap::default(),
        }
    }

    /// Units in a cube.
    pub fn units(&self) -> u32 {
        self.cube_dim.iter().product()
    }

    /// The one value that stands for `constant`.
    pub fn constant(&mut self, constant: impl Into<Const>) -> Value {
        let constant = constant.into();
        *self.constants.entry(constant).or_insert_with(|| {
            let elem = constant.elem();
            self.values.push(Variable { elem, constant: Some(constant), name: None });
            Value(self.values.len() as u32 - 1)
        })
    }

    /// Declares a value for an instruction to define.
    pub fn new_value(&mut self, elem: Elem) -> Value {
        self.values.push(Variable { elem, constant: None, name: None });
        Value(self.values.len() as u32 - 1)
    }

    /// Declares a slot.
    pub fn new_slot(&mut self, elem: Elem) -> Slot {
        self.slots.push(Variable { elem, constant: None, name: None });
        Slot(self.slots.len() as u32 - 1)
    }

    /// Declares shared or local memory.
    pub fn new_memory(&mut self, space: Space, elem: Elem) -> MemoryId {
        self.memories.push(Memory {
            space,
            elem,
            width: 1,
            swizzle: 0,
            name: None,
            owners: Vec::new(),
            holds_records: false,
            contents: None,
        });
        MemoryId(self.memories.len() as u32 - 1)
    }

    /// Declares the launch's next buffer.
    pub fn new_binding(&mut self, elem: Elem, writable: bool) -> MemoryId {
        self.bindings += 1;
        self.new_memory(Space::Global { binding: self.bindings - 1, writable }, elem)
    }

    /// Declares a matrix, whose elements start undefined.
    pub fn new_matrix(&mut self, ident: MatrixIdent, elem: Elem, shape: [u32; 3]) -> MatrixId {
        self.matrices.push(Matrix { ident, elem, shape, name: None });
        MatrixId(self.matrices.len() as u32 - 1)
    }

    /// Makes a label.
    pub fn new_label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    /// Makes an instruction, with an id of its own, for the caller to place.
    pub fn new_inst(&mut self, op: Op, results: Results, location: Location) -> Inst {
        Inst { id: self.new_inst_id(), op, results, location }
    }

    /// The id that the next instruction will have.
    pub fn next_inst_id(&self) -> InstId {
        InstId(self.insts)
    }

    pub(crate) fn new_inst_id(&mut self) -> InstId {
        self.insts += 1;
        InstId(self.insts - 1)
    }

    /// Where each shared memory starts in one block, in bytes, and the size of that block. Tiles
    /// and swizzles need more alignment than other memory, so they go first.
    pub fn shared_layout(&self) -> (FxHashMap<MemoryId, u64>, u64) {
        let least = if self.tensor_maps.is_empty() { 16 } else { 128 };
        let mut memories: Vec<_> = (0..).map(MemoryId).zip(&self.memories).collect();
        memories.sort_by_key(|(_, memory)| std::cmp::Reverse(memory.swizzle));
        let (mut starts, mut end) = (FxHashMap::default(), 0_u64);
        for (id, memory) in memories {
            if let Space::Shared(len) = memory.space {
                let start = end.next_multiple_of((8 * memory.swizzle).max(least).into());
                starts.insert(id, start);
                end = (start + u64::from(len) * memory.elem.size() as u64).next_multiple_of(16);
            }
        }
        (starts, end)
    }

    /// An identifier for generated code: the ASCII letters and digits of a Rust name, then `id`.
    /// The suffix makes it unique, and keeps it from being any target's keyword.
    pub fn identifier(name: Option<&str>, id: impl fmt::Display) -> String {
        let words = name.unwrap_or_default().split(|c: char| !c.is_ascii_alphanumeric());
        let words = words.skip_while(|word| !word.starts_with(|c: char| c.is_ascii_alphabetic()));
        let prefix: String = words.filter(|word| !word.is_empty()).flat_map(|w| [w, "_"]).collect();
        format!("{prefix}{id}")
    }

    /// The entry point's name in generated code.
    pub fn entry_point(&self) -> String {
        Self::identifier(Some(&self.name), "kernel")
    }
}
