//! Compiles kernels, remembers them, and queues them.

use crate::command::Command;
use crate::files::hash;
use crate::queue::Opaque;
use crate::state::State;
use crate::{Allocation, Client, CompiledKernel, Error, dump, host};
use cubecl_ir::{Kernel, LegalizeError, Space};
use rustc_hash::FxHashMap;
use std::hash::Hash;
use std::ops::Range;
use std::sync::{Arc, Weak};

/// One of the kernels that were compiled for a key, under different assumptions.
struct Variant {
    kernel: Weak<CompiledKernel>,
    /// The words, which include the grid, that the assumptions were last checked against. Launches
    /// often repeat, and the check is a large part of their cost.
    params: Vec<u32>,
    holds: bool,
}

impl Variant {
    fn new(kernel: &Arc<CompiledKernel>, params: &[u32], cube_count: [u32; 3]) -> Self {
        let holds = kernel.assumptions.hold(params, cube_count);
        Self { kernel: Arc::downgrade(kernel), params: params.into(), holds }
    }

    fn is_kept(&self) -> bool {
        self.kernel.strong_count() > 0
    }

    /// The kernel, if it is still kept and its assumptions hold of this launch.
    fn serving(&mut self, params: &[u32], cube_count: [u32; 3]) -> Option<Arc<CompiledKernel>> {
        let kernel = self.kernel.upgrade()?;
        if self.params != params {
            self.holds = kernel.assumptions.hold(params, cube_count);
            params.clone_into(&mut self.params);
        }
        self.holds.then_some(kernel)
    }
}

impl Client {
    /// A kernel for `key` whose assumptions hold of a launch. If the device has none, one is compiled
    /// from `define`, which is told how many others there are.
    #[doc(hidden)]
    pub fn cached_kernel<K: Hash + Eq + Send + 'static>(
        &self,
        key: K,
        params: &[u32],
        cube_count: [u32; 3],
        define: impl FnOnce(&K, usize) -> Result<Kernel, Error>,
    ) -> Result<Arc<CompiledKernel>, Error> {
        type Table<K> = FxHashMap<K, Vec<Variant>>;
        let cache = &self.target.cache;
        let found = cache.with(|table: &mut Table<K>| {
            let variants = table.get_mut(&key).map_or(&mut [][..], Vec::as_mut_slice);
            let found = variants.iter_mut().find_map(|one| one.serving(params, cube_count));
            found.ok_or_else(|| variants.iter().filter(|one| one.is_kept()).count())
        });
        found.or_else(|others| {
            let kernel = host::with_stack(|| self.compile(define(&key, others)?))?;
            cache.with(|table: &mut Table<K>| {
                table.retain(|_, variants| {
                    variants.retain(Variant::is_kept);
                    !variants.is_empty()
                });
                table.entry(key).or_default().push(Variant::new(&kernel, params, cube_count));
            });
            Ok(kernel)
        })
    }

    /// What `decide` gives for `key`, which the device remembers among about a thousand of its type.
    /// It suits a plan that takes longer to choose than to launch.
    pub fn remembered<K: Hash + Eq + Send + 'static, V: Clone + Send + 'static>(
        &self,
        key: K,
        decide: impl FnOnce(&K) -> Result<V, Error>,
    ) -> Result<V, Error> {
        const CAPACITY: usize = 1024;
        let cache = &self.target.cache;
        if let Some(value) = cache.with(|table: &mut FxHashMap<K, V>| table.get(&key).cloned()) {
            return Ok(value);
        }
        let value = decide(&key)?;
        Ok(cache.with(|table: &mut FxHashMap<K, V>| {
            if table.len() >= CAPACITY {
                table.clear();
            }
            table.entry(key).or_insert(value).clone()
        }))
    }

    /// Optimises, legalises and compiles a kernel.
    #[doc(hidden)]
    pub fn compile(&self, kernel: Kernel) -> Result<Arc<CompiledKernel>, Error> {
        let _span = tracing::debug_span!("compile", kernel = kernel.name).entered();
        let (name, param_words) = (kernel.name.clone(), kernel.param_words as usize);
        let mut writable = vec![false; kernel.bindings as usize];
        for memory in &kernel.memories {
            if let Space::Global { binding, writable: true } = memory.space {
                writable[binding as usize] = true;
            }
        }
        let traced = dump::folder().map(|_| kernel.to_string());
        // Nobody would fill the binding of an exported kernel's table.
        let mut device = self.capabilities().clone();
        device.binds_tables = self.device.state().runs;
        let kernel = cubecl_ir::legalize(kernel, &device).map_err(|error| {
            let (kernel, reason) = (name.clone(), error.to_string());
            match error {
                LegalizeError::Unsupported(_) => Error::Unsupported { kernel, reason },
                LegalizeError::Invalid(_) => Error::Compile { kernel, reason },
            }
        })?;
        dump::dump(&kernel, "traced.ir", || traced.unwrap_or_default())?;
        let text = kernel.to_string();
        dump::dump(&kernel, "ir", || &text)?;
        let compile = || self.device.compiler.compile(&kernel);
        let program = compile().or_else(|error| match error {
            Error::OutOfMemory { .. } => self.on_stream(State::release).and_then(|()| compile()),
            _ => Err(error),
        });
        let program = program.map_err(|error| self.device.state().explain(error))?;
        let code = hash(text.as_bytes());
        self.on_stream(|state| {
            state.bound_kernels()?;
            let compiled = Arc::new(CompiledKernel {
                name,
                program,
                writable,
                tables: state.upload_tables(&kernel)?,
                param_words,
                cluster: kernel.cluster,
                fault_base: kernel.reports_faults.then(|| state.sites.register(&kernel)),
                code,
                prints: (!kernel.prints.is_empty()).then(|| kernel.prints.into()),
                polls_faults: kernel.polls_faults,
                assumptions: kernel.assumptions,
                last_launch: Default::default(),
            });
            state.kernels.0.push(compiled.clone());
            Ok(compiled)
        })
    }

    /// Queues a grid that is within the device's limits. This fills in the fault word of `params`.
    ///
    /// # Safety
    ///
    /// This client compiled `kernel`, which stays within `buffers` when given `params`.
    #[doc(hidden)]
    pub unsafe fn dispatch(
        &self,
        kernel: &Arc<CompiledKernel>,
        cube_count: [u32; 3],
        buffers: &[&Allocation],
        params: &mut [u32],
    ) -> Result<(), Error> {
        // SAFETY: the caller's.
        unsafe { self.dispatch_within(kernel, cube_count, buffers, &[], params) }
    }

    /// [`dispatch`](Self::dispatch), which binds only some bytes of the buffers at some positions.
    ///
    /// # Safety
    ///
    /// The kernel also stays within those, which start at a multiple of
    /// [`WINDOW_ALIGNMENT`](crate::backend::WINDOW_ALIGNMENT) and lie in their buffers.
    #[doc(hidden)]
    pub unsafe fn dispatch_within(
        &self,
        kernel: &Arc<CompiledKernel>,
        cube_count: [u32; 3],
        buffers: &[&Allocation],
        windows: &[(usize, Range<u64>)],
        params: &mut [u32],
    ) -> Result<(), Error> {
        assert_eq!((buffers.len(), params.len()), (kernel.writable.len(), kernel.param_words));
        let windows = self.bind(kernel, buffers, windows)?;
        if cube_count.contains(&0) {
            return Ok(());
        }
        if !cube_count[0].is_multiple_of(kernel.cluster) {
            return Err(Error::InvalidArgument(format!(
                "kernel `{}` has clusters of {} cubes, which do not divide its {} cubes along X",
                kernel.name, kernel.cluster, cube_count[0]
            )));
        }
        if let Some(base) = kernel.fault_base {
            params[Kernel::FAULT_BASE_WORD as usize] = base;
        }
        let (buffers, params) = (buffers.iter().copied().cloned().collect(), params[..].into());
        self.submit(Command::Launch {
            kernel: kernel.clone(),
            cube_count,
            buffers,
            windows,
            params,
        })
    }

    /// Checks a launch's buffers, and makes the windows on those that are too large to bind.
    fn bind(
        &self,
        kernel: &CompiledKernel,
        buffers: &[&Allocation],
        wanted: &[(usize, Range<u64>)],
    ) -> Result<Vec<(usize, Arc<Opaque>)>, Error> {
        let (limit, mut windows) = (self.capabilities().max_binding_bytes, Vec::new());
        for (position, &buffer) in buffers.iter().enumerate() {
            self.check_owner(buffer)?;
            if buffer.bytes() > limit && !self.capabilities().device_addresses {
                let refusal = |what, bytes| {
                    let reason =
                        format!("{what} {bytes} bytes, and the device binds at most {limit}");
                    Error::unsupported(&kernel.name, reason)
                };
                let whole = || refusal("a buffer has", buffer.bytes());
                let (_, bytes) = wanted.iter().find(|(at, _)| *at == position).ok_or_else(whole)?;
                let window = self.device.state().queue.window(buffer.memory(), bytes.clone());
                windows.push((position, Arc::new(window.ok_or_else(whole)?)));
                if bytes.end - bytes.start > limit {
                    return Err(refusal(
                        "what it takes of one buffer spans",
                        bytes.end - bytes.start,
                    ));
                }
            }
            let uses = || buffers.iter().filter(|&&other| std::ptr::eq(other, buffer)).count();
            if kernel.writable[position] && uses() > 1 {
                return Err(Error::InvalidArgument(format!(
                    "kernel `{}` writes to a buffer that is also another of its arguments",
                    kernel.name
                )));
            }
        }
        Ok(windows)
    }
}
