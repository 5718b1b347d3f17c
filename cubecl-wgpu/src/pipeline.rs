//! Compiles a kernel's WGSL into a compute pipeline.

use crate::gpu::Gpu;
use crate::platform::{self, IS_BROWSER};
use crate::wgsl::{self, Interface, Target};
use cubecl_ir::Kernel;
use cubecl_runtime::backend::CacheEntry;
use cubecl_runtime::{Error, backend};
use std::num::NonZeroU64;
use std::sync::{Arc, OnceLock};
use wgpu::BufferBindingType;

/// The most that one launch's parameters may take in a uniform buffer.
pub(crate) const MAX_UNIFORM_BYTES: u64 = 16 << 10;

pub(crate) struct Compiler {
    gpu: Arc<Gpu>,
    target: Target,
}

pub(crate) struct Program {
    pub pipeline: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    pub interface: Interface,
    pub cube_work: u64,
}

impl Compiler {
    pub(crate) fn new(gpu: Arc<Gpu>) -> Self {
        let (features, info) = (gpu.device.features(), gpu.device.adapter_info());
        let has_immediates = features.contains(wgpu::Features::IMMEDIATES);
        let target = Target {
            immediate_bytes: if has_immediates { gpu.limits.max_immediate_size } else { 0 },
            // naga's SPIR-V for it names no memory to order, which Vulkan forbids.
            plane_barrier: features.contains(wgpu::Features::SUBGROUP_BARRIER)
                && info.backend != wgpu::Backend::Vulkan,
            proves_barriers: IS_BROWSER,
            ..Target::default()
        };
        Self { gpu, target }
    }

    fn build(&self, kernel: &Kernel) -> Result<Program, Error> {
        let shader = wgsl::generate(kernel, self.target)?;
        backend::dump(kernel, "wgsl", || shader.for_browsers())?;
        let bytes = u64::from(shader.interface.param_bytes());
        if bytes > MAX_UNIFORM_BYTES {
            let reason =
                format!("its arguments take {bytes} bytes, of at most {MAX_UNIFORM_BYTES}");
            return Err(Error::unsupported(&kernel.name, reason));
        }
        let source = if IS_BROWSER { shader.for_browsers() } else { shader.source };
        let (name, details) = (&kernel.name, Arc::new(OnceLock::<String>::new()));
        let entry = self.cache_entry(&source);
        let create = |device: &wgpu::Device| {
            let module = create_module(device, name, source);
            // wgpu's error says only that the text was rejected, and the module says why. A browser's says both.
            if !IS_BROWSER {
                let notes = pollster::block_on(module.get_compilation_info()).messages;
                details.get_or_init(|| notes.into_iter().map(|note| note.message).collect());
            }
            with_cache(device, entry, |cache| {
                create_program(device, kernel, &module, shader.interface, cache)
            })
        };
        self.gpu.check()?;
        let (own_name, details) = (name.clone(), details.clone());
        let program = self.gpu.catch(create, move |error| {
            Error::compile(&own_name, error.to_string() + details.get().map_or("", String::as_str))
        });
        // wgpu gives the device up when a Vulkan driver rejects a shader.
        program.map_err(|mut error| {
            if let Error::DeviceLost { kernels, .. } = &mut error {
                *kernels = vec![name.clone()];
            }
            error
        })
    }

    fn cache_entry(&self, source: &str) -> Option<CacheEntry> {
        let (device, info) = (&self.gpu.device, self.gpu.device.adapter_info());
        let adapter = wgpu::util::pipeline_cache_key(&info)?;
        let key = [&*adapter, &info.driver, &info.driver_info, source].map(str::as_bytes);
        CacheEntry::new(&key).filter(|_| device.features().contains(wgpu::Features::PIPELINE_CACHE))
    }
}

/// Runs `create` with what `entry` holds, and fills it if it was empty.
fn with_cache<T>(
    device: &wgpu::Device,
    entry: Option<CacheEntry>,
    create: impl FnOnce(Option<&wgpu::PipelineCache>) -> T,
) -> T {
    let Some(entry) = entry else { return create(None) };
    let data = entry.read();
    let descriptor =
        wgpu::PipelineCacheDescriptor { label: None, data: data.as_deref(), fallback: true };
    // SAFETY: the data is whole, and came from `get_data` on such an adapter.
    let cache = unsafe { device.create_pipeline_cache(&descriptor) };
    let created = create(Some(&cache));
    if let (None, Some(fresh)) = (data, cache.get_data()) {
        entry.write(&fresh);
    }
    created
}

impl backend::Compiler for Compiler {
    type Program = Program;

    fn compile(&self, kernel: &Kernel) -> Result<Program, Error> {
        let span = tracing::debug_span!("wgsl");
        let compiled = platform::compiling(|| span.in_scope(|| self.build(kernel)));
        compiled.map_err(|reason| Error::compile(&kernel.name, reason))?
    }
}

fn create_module(device: &wgpu::Device, name: &str, source: String) -> wgpu::ShaderModule {
    let source = wgpu::ShaderSource::Wgsl(source.into());
    let descriptor = wgpu::ShaderModuleDescriptor { label: Some(name), source };
    // SAFETY: legal form guards every division, and every index unless the launch is `unsafe`.
    // Loops are taken to end, as on the other backends: one that does not hangs the device.
    unsafe {
        device.create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::unchecked())
    }
}

fn create_program(
    device: &wgpu::Device,
    kernel: &Kernel,
    module: &wgpu::ShaderModule,
    interface: Interface,
    cache: Option<&wgpu::PipelineCache>,
) -> Program {
    let label = Some(&*kernel.name);
    let entry = |binding, ty, min_binding_size| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty,
            has_dynamic_offset: ty == BufferBindingType::Uniform,
            min_binding_size: NonZeroU64::new(min_binding_size),
        },
        count: None,
    };
    let buffers = interface.buffers.iter().map(|buffer| {
        let ty = BufferBindingType::Storage { read_only: !buffer.writable };
        entry(buffer.binding, ty, backend::ALLOCATION_GRAIN)
    });
    let bytes = interface.param_bytes();
    let uniform = interface
        .uniform_binding
        .map(|binding| entry(binding, BufferBindingType::Uniform, bytes.into()));
    let entries: Vec<_> = buffers.chain(uniform).collect();
    let layout = device
        .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
    let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
        label,
        bind_group_layouts: &[Some(&layout)],
        immediate_size: if uniform.is_some() { 0 } else { bytes },
    });
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: Some(&pipeline_layout),
        module,
        entry_point: None,
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: false,
        },
        cache,
    });
    Program { pipeline, layout, interface, cube_work: backend::cube_work(kernel) }
}
