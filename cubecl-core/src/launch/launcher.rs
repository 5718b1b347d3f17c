//! Collects a launch's arguments, finds or compiles its kernel, and queues its grid.

use super::buffers::{Merges, Part, Window, overlap};
use super::dispatch::dispatch;
use super::{ARGUMENTS_WORD, CUBE_COUNT_WORD, CubeCount, CubeDim, Cubes, IndirectCount};
use crate::prelude::Scalar;
use crate::primitive::elem_among;
use crate::stand_in::{LAUNCH_WIDTHS, MAX_DECIDED, Widths};
use crate::trace::Scope;
use crate::vector::MAX_WIDTH;
use cubecl_ir::{Assumptions, Const, Elem, IndirectGrid, Kernel, eval, fit_accesses};
use cubecl_runtime::{Binding, Client, Error};
use smallvec::SmallVec;
use std::hash::Hash;
use std::marker::PhantomData;

/// One launch that is being put together.
pub struct KernelLauncher<'a> {
    name: &'static str,
    cubes: Cubes<'a>,
    settings: Settings,
    /// What this launch's widths replaced, for a launch made while another is traced.
    outer_widths: Widths,
    parts: SmallVec<[Part<'a>; 16]>,
    scalars: SmallVec<[(u64, Words); 48]>,
    error: Option<Error>,
}

/// The data of an argument, which is consumed by registering, kept for any number of launches.
pub(crate) struct Recording<'a> {
    parts: Vec<Part<'a>>,
    scalars: Vec<(u64, Words)>,
    long: Long,
}

/// What every kernel is specialised on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Settings {
    cube_dim: CubeDim,
    widths: Widths,
    chosen: [Elem; MAX_DECIDED],
    long: Long,
    checked: bool,
    /// How many of the grid's axes a buffer counts.
    indirect_axes: u8,
}

/// What does not fit in 32 bits.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Long {
    /// A position in one of the buffers.
    positions: bool,
    /// A `usize` or an `isize` among the arguments.
    sizes: bool,
}

/// How many times a kernel is compiled for the ranges of a launch's arguments, before it is compiled
/// for any.
const MAX_SPECIALIZATIONS: usize = 3;

/// How many parameter words a scalar takes.
#[derive(Clone, Copy, PartialEq)]
enum Words {
    One,
    Two,
    AsSize,
}

impl<'a> KernelLauncher<'a> {
    /// Starts a launch, with what it decides of the kernel's type parameters.
    pub fn new(
        name: &'static str,
        cubes: Cubes<'a>,
        cube_dim: CubeDim,
        widths: &[usize],
        elems: &[Result<Elem, String>],
    ) -> Result<Self, Error> {
        let invalid = |problem| Err(Error::InvalidArgument(format!("kernel `{name}`: {problem}")));
        if !(1..=u32::MAX.into()).contains(&cube_dim.volume()) {
            return invalid(format!("a cube cannot have {:?} units", cube_dim.0));
        }
        if let Some(width) = widths.iter().find(|width| !(1..=MAX_WIDTH).contains(width)) {
            return invalid(format!("a vector has 1 to {MAX_WIDTH} lanes, not {width}"));
        }
        if widths.len().max(elems.len()) > MAX_DECIDED {
            return invalid(format!(
                "a launch decides at most {MAX_DECIDED} widths, and as many types"
            ));
        }
        let widths = std::array::from_fn(|id| widths.get(id).map_or(1, |&width| width as u8));
        let mut chosen = [Elem::F32; MAX_DECIDED];
        for (slot, elem) in chosen.iter_mut().zip(elems) {
            match elem {
                Ok(elem) => *slot = *elem,
                Err(problem) => return invalid(problem.clone()),
            }
        }
        Ok(Self {
            name,
            cubes,
            settings: Settings {
                cube_dim,
                widths,
                chosen,
                long: Long::default(),
                checked: true,
                indirect_axes: 0,
            },
            outer_widths: LAUNCH_WIDTHS.replace(widths),
            parts: SmallVec::new(),
            scalars: SmallVec::new(),
            error: None,
        })
    }

    /// Keeps what `register` adds to a launch of `name`, in types that no launch decides.
    pub(crate) fn record<K>(
        name: &'static str,
        register: impl FnOnce(&mut Self) -> K,
    ) -> Result<(K, Recording<'a>), Error> {
        let mut launcher = Self::new(
            name,
            Cubes::Direct(CubeCount::new_single()),
            CubeDim::new_single(),
            &[],
            &[],
        )?;
        let key = register(&mut launcher);
        launcher.error.take().map_or(Ok(()), Err)?;
        let (parts, scalars) = (launcher.parts.to_vec(), launcher.scalars.to_vec());
        Ok((key, Recording { parts, scalars, long: launcher.settings.long }))
    }

    /// Adds a recorded argument's data.
    pub(crate) fn replay(&mut self, recording: &Recording<'a>) {
        let moved = |part: &Part<'a>| Part {
            offset_scalar: part.offset_scalar.map(|scalar| scalar + self.scalars.len()),
            ..*part
        };
        self.parts.extend(recording.parts.iter().map(moved));
        self.scalars.extend_from_slice(&recording.scalars);
        self.settings.long.positions |= recording.long.positions;
        self.settings.long.sizes |= recording.long.sizes;
    }

    /// Fails the launch.
    pub(crate) fn error(&mut self, problem: impl std::fmt::Display) {
        self.error
            .get_or_insert(Error::InvalidArgument(format!("kernel `{}`: {problem}", self.name)));
    }

    /// The element types that the launch has chosen.
    pub(crate) fn chosen(&self) -> &[Elem] {
        &self.settings.chosen
    }

    /// Fails a launch that would write through a shared borrow.
    pub(crate) fn require_writable(&mut self, binding: Binding<'_>) {
        if !binding.is_writable() {
            self.error(
                "an argument that it writes to is only borrowed: use `binding_mut` or `raw_mut`",
            );
        }
    }

    pub(crate) fn push_scalar<T: Scalar>(&mut self, value: T) {
        match T::CHOSEN {
            Some(_) => self.push_scalar_as::<T>(value.lane(0)),
            None => self.push_const::<T>(value.lane(0)),
        }
    }

    pub(super) fn push_scalar_as<T: Scalar>(&mut self, value: Const) {
        self.push_const::<T>(eval::cast(value, elem_among::<T>(self.chosen()).storage()));
    }

    fn push_const<T: Scalar>(&mut self, value: Const) {
        let words = match value.elem().bits() {
            _ if T::IS_SIZE => Words::AsSize,
            64.. => Words::Two,
            _ => Words::One,
        };
        if T::IS_SIZE {
            let word = if value.elem().is_signed() { Elem::I32 } else { Elem::U32 };
            self.settings.long.sizes |= eval::cast(value, word).to_int() != value.to_int();
        }
        self.scalars.push((value.bits(), words));
        if value.elem().bits() == 128 {
            self.scalars.push(((value.to_int() >> 64) as u64, words));
        }
    }

    /// Adds a buffer, its length in items of `width` scalars, and its offset if it has one.
    pub(super) fn push_buffer(
        &mut self,
        binding: Binding<'a>,
        elem: Elem,
        width: usize,
        is_written: bool,
    ) {
        let Binding { offset, len, .. } = binding;
        if binding.elem != elem {
            self.error(format_args!("a buffer of {} is bound to a slice of {elem}", binding.elem));
        } else if !binding.is_within_allocation() {
            return self.error("a range is not within its buffer");
        } else if offset % width != 0 || len % width != 0 {
            self.error(format_args!(
                "{len} elements at offset {offset} do not divide into vectors of {width}"
            ));
        }
        self.push_scalar(len / width);
        self.push_part(binding, width, is_written, offset != 0);
        if offset != 0 {
            self.push_scalar(offset / width);
        }
    }

    /// Adds a part of a buffer, whose offset is the next scalar if it has one.
    fn push_part(
        &mut self,
        binding: Binding<'a>,
        width: usize,
        is_written: bool,
        has_offset: bool,
    ) {
        // The kernel may regroup the items as scalars.
        self.settings.long.positions |= u32::try_from(binding.offset + binding.len).is_err();
        let offset_scalar = has_offset.then_some(self.scalars.len());
        let item_bytes = (width * binding.elem.size()) as u64;
        self.parts.push(Part { binding, is_written, offset_scalar, item_bytes });
    }

    /// The cubes to launch. If a buffer counts the grid's, it becomes the last argument.
    fn push_grid(&mut self, client: &Client) -> [u32; 3] {
        let counts = match self.cubes {
            Cubes::Direct(count) => return count.0,
            Cubes::Indirect(counts) => counts.0,
        };
        if !(1..=3).contains(&counts.len) {
            self.error(format_args!("a buffer counts cubes along 1 to 3 axes, not {}", counts.len));
        }
        self.settings.indirect_axes = counts.len as u8;
        self.push_part(counts, 1, false, true);
        self.push_scalar(counts.offset as u64);
        [IndirectCount::launched(self.settings.cube_dim, client.capabilities()), 1, 1]
    }

    /// Queues the kernel that `define` traces for `key`.
    pub fn launch<K, D>(mut self, client: &Client, key: K, define: D) -> Result<(), Error>
    where
        K: Hash + Eq + Send + 'static,
        D: Fn(&K, &Scope) + 'static,
    {
        let count = self.push_grid(client);
        let (merges, windows) = self.bind(client, &|scope| define(&key, scope))?;
        // The grid is taken whole here. A kernel only ever adds a piece's start to `CubePos`.
        let mut words = self.words(count);
        let key = (key, self.settings, merges.clone(), PhantomData::<fn(D)>);
        let kernel = client.cached_kernel(key, &words, count, |(key, ..), earlier| {
            let mut kernel = merges.apply(self.trace(client, &|scope| define(key, scope))?)?;
            // An unchecked launch vouches only for its own arguments anyway.
            let may_assume = !self.settings.checked || client.guards_assumptions();
            if may_assume && earlier < MAX_SPECIALIZATIONS {
                kernel.assumptions = Assumptions::like(&words, count);
            }
            Ok(kernel)
        })?;
        dispatch(client, &kernel, count, &merges.buffers(&self.parts), &windows, &mut words)
    }

    /// [`launch`](Self::launch), without bounds checks.
    ///
    /// # Safety
    ///
    /// Every index that the kernel uses must be in range.
    pub unsafe fn launch_unchecked<K, D>(
        mut self,
        client: &Client,
        key: K,
        define: D,
    ) -> Result<(), Error>
    where
        K: Hash + Eq + Send + 'static,
        D: Fn(&K, &Scope) + 'static,
    {
        self.settings.checked = false;
        self.launch(client, key, define)
    }

    /// Decides the bindings, once every argument is in.
    fn bind(
        &mut self,
        client: &Client,
        define: &dyn Fn(&Scope),
    ) -> Result<(Merges, Vec<Window>), Error> {
        self.error.take().map_or(Ok(()), Err)?;
        let merges = match Merges::of(&self.parts) {
            Ok(merges) => merges,
            // Only tracing finds the arguments' names.
            Err(positions) => {
                return Err(overlap(&self.trace(client, define)?, &self.parts, positions));
            }
        };
        self.settings.long.positions |= merges.has_long_positions(&self.parts);
        let device = client.capabilities();
        let limit = if device.device_addresses { u64::MAX } else { device.max_binding_bytes };
        let windows =
            merges.windows(&self.parts, limit, |scalar, items| self.scalars[scalar].0 -= items);
        Ok((merges, windows))
    }

    fn trace(&self, client: &Client, define: &dyn Fn(&Scope)) -> Result<Kernel, Error> {
        let Settings { cube_dim, long, checked, indirect_axes, .. } = self.settings;
        let mut kernel =
            Kernel::new(self.name, cube_dim.0, if long.positions { Elem::U64 } else { Elem::U32 });
        kernel.param_words = ARGUMENTS_WORD;
        let device = client.capabilities();
        let kernel = Scope::trace(kernel, checked, long.sizes, device, self.chosen(), define)?;
        let kernel = fit_accesses(kernel).map_err(|at| {
            let reason = "an atomic in a record has 4 or 8 bytes, and no other part of the record is smaller";
            Error::compile(self.name, format!("{at}: {reason}"))
        })?;
        if indirect_axes == 0 {
            return Ok(kernel);
        }
        let (axes, launched) = (indirect_axes.into(), IndirectCount::launched(cube_dim, device));
        IndirectGrid { axes, launched, count_word: CUBE_COUNT_WORD }.apply(kernel).map_err(|what| {
            Error::compile(
                self.name,
                format!("a kernel with {what} cannot take its cube count from a buffer"),
            )
        })
    }

    fn words(&self, count: [u32; 3]) -> SmallVec<[u32; 64]> {
        let mut words = SmallVec::from_elem(0, ARGUMENTS_WORD as usize);
        words[CUBE_COUNT_WORD as usize..][..3].copy_from_slice(&count);
        for &(bits, size) in &self.scalars {
            words.push(bits as u32);
            if size == Words::Two || size == Words::AsSize && self.settings.long.sizes {
                words.push((bits >> 32) as u32);
            }
        }
        words
    }
}

impl Drop for KernelLauncher<'_> {
    fn drop(&mut self) {
        LAUNCH_WIDTHS.set(self.outer_widths);
    }
}
