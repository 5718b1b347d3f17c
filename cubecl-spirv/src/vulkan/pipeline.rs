//! Compiles kernels to compute pipelines.

use super::batch::MAX_INLINE_BYTES;
use super::buffer::Buffer;
use super::context::Context;
use super::profile::PlaneControl;
use super::{executable, failed};
use crate::codegen::{self, Shader, Target};
use ash::vk;
use cubecl_ir::{Kernel, Space};
use cubecl_runtime::Error;
use cubecl_runtime::backend::{CacheEntry, Compiler, cube_work, dump};
use smallvec::SmallVec;
use std::ffi::CString;
use std::sync::{Arc, Mutex, PoisonError};

pub(crate) struct Pipelines(pub Arc<Context>);

/// A kernel that is ready to launch.
pub(crate) struct Program {
    usual: Arc<Pipeline>,
    /// For compiling it again, when a launch has a buffer that is too large to bind.
    kernel: Option<Kernel>,
    addressed: Mutex<Vec<Addressed>>,
}

/// A version of a kernel that reaches these bindings by their addresses.
struct Addressed {
    bindings: Vec<u32>,
    pipeline: Arc<Pipeline>,
}

pub(crate) struct Pipeline {
    context: Arc<Context>,
    pub handle: vk::Pipeline,
    pub layout: vk::PipelineLayout,
    /// Storage buffers numbered from zero, so two layouts of one length are compatible.
    pub set_layout: vk::DescriptorSetLayout,
    /// For each of those, whether it must be kept from other launches. The fault word need not be,
    /// since they use it atomically.
    pub writes: Vec<bool>,
    pub params_in_buffer: bool,
    pub cube_work: u64,
}

impl Compiler for Pipelines {
    type Program = Program;

    fn compile(&self, kernel: &Kernel) -> Result<Program, Error> {
        Ok(Program {
            usual: Pipeline::new(&self.0, kernel, &self.0.profile.target)?,
            kernel: self.0.profile.capabilities.device_addresses.then(|| kernel.clone()),
            addressed: Mutex::default(),
        })
    }
}

impl Program {
    /// The pipeline for these buffers. Their addresses, if it needs any, are added to `params`.
    pub(crate) fn pipeline(
        &self,
        buffers: &[&Buffer],
        params: &mut SmallVec<[u32; 64]>,
    ) -> Result<Arc<Pipeline>, Error> {
        let mut bindings = SmallVec::<[u32; 16]>::new();
        for (binding, address) in
            (0..).zip(buffers).filter_map(|(at, one)| Some((at, one.address?)))
        {
            bindings.push(binding);
            params.extend([address as u32, (address >> 32) as u32]);
        }
        let Some(kernel) = self.kernel.as_ref().filter(|_| !bindings.is_empty()) else {
            return Ok(self.usual.clone());
        };
        let mut known = self.addressed.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(found) = known.iter().find(|one| one.bindings[..] == bindings[..]) {
            return Ok(found.pipeline.clone());
        }
        let context = &self.usual.context;
        let target = Target { addressed: bindings.to_vec(), ..context.profile.target.clone() };
        let pipeline = Pipeline::new(context, kernel, &target)?;
        known.push(Addressed { bindings: target.addressed, pipeline: pipeline.clone() });
        Ok(pipeline)
    }
}

impl Pipeline {
    fn new(context: &Arc<Context>, kernel: &Kernel, target: &Target) -> Result<Arc<Self>, Error> {
        let shader = codegen::generate(kernel, target)?;
        let (words, max_words) = (shader.param_words, MAX_INLINE_BYTES / 4);
        if words as usize > max_words {
            let reason = format!("it has {words} parameter words, and {max_words} fit");
            return Err(Error::unsupported(&kernel.name, reason));
        }
        let addressed: String = target.addressed.iter().map(|at| format!("at{at}.")).collect();
        dump(kernel, &format!("{addressed}spv"), || {
            bytemuck::cast_slice::<u32, u8>(&shader.words)
        })?;
        let mut writes =
            vec![false; (kernel.bindings + u32::from(shader.params_in_buffer)) as usize];
        for memory in &kernel.memories {
            if let Space::Global { binding, writable } = memory.space {
                let is_fault_word = kernel.reports_faults && binding + 1 == kernel.bindings;
                writes[binding as usize] = writable && !is_fault_word;
            }
        }
        let mut pipeline = Self {
            context: context.clone(),
            handle: vk::Pipeline::null(),
            layout: vk::PipelineLayout::null(),
            set_layout: vk::DescriptorSetLayout::null(),
            writes,
            params_in_buffer: shader.params_in_buffer,
            cube_work: cube_work(kernel),
        };
        let _span = tracing::debug_span!("create pipeline", words = shader.words.len()).entered();
        let created = pipeline.create_layouts(words).and_then(|()| pipeline.link(kernel, &shader));
        created.map_err(|code| match failed("compiling it")(code) {
            Error::Device(reason) => Error::compile(&kernel.name, reason),
            other => other,
        })?;
        if let Some(extension) = &context.executables {
            let report = executable::describe(extension, pipeline.handle)
                .map_err(failed("describing a pipeline"))?;
            dump(kernel, &format!("{addressed}log"), || report.statistics)?;
            dump(kernel, &format!("{addressed}asm"), || report.assembly)?;
        }
        Ok(Arc::new(pipeline))
    }

    fn create_layouts(&mut self, param_words: u32) -> Result<(), vk::Result> {
        let device = &self.context.device;
        let storage_buffer = vk::DescriptorSetLayoutBinding::default()
            .descriptor_type(vk::DescriptorType::STORAGE_BUFFER)
            .descriptor_count(1)
            .stage_flags(vk::ShaderStageFlags::COMPUTE);
        let count = self.writes.len() as u32;
        let bindings: Vec<_> = (0..count).map(|binding| storage_buffer.binding(binding)).collect();
        let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
        // SAFETY: a legal kernel has no more bindings than the device allows.
        self.set_layout = unsafe { device.create_descriptor_set_layout(&info, None) }?;

        let sets = [self.set_layout];
        let params = [vk::PushConstantRange::default()
            .stage_flags(vk::ShaderStageFlags::COMPUTE)
            .size(param_words * 4)];
        let info = vk::PipelineLayoutCreateInfo::default()
            .set_layouts(&sets)
            .push_constant_ranges(if self.params_in_buffer { &[] } else { &params });
        // SAFETY: there is always a parameter word, and the words are pushed only if they fit.
        self.layout = unsafe { device.create_pipeline_layout(&info, None) }?;
        Ok(())
    }

    fn link(&mut self, kernel: &Kernel, shader: &Shader) -> Result<(), vk::Result> {
        use vk::PipelineShaderStageCreateFlags as Flags;
        let device = &self.context.device;
        let name = CString::new(kernel.entry_point()).expect("an identifier has no NUL");
        let mut width = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default();
        let mut stage = vk::PipelineShaderStageCreateInfo::default()
            .stage(vk::ShaderStageFlags::COMPUTE)
            .name(&name);
        if shader.full_planes {
            stage.flags |= Flags::REQUIRE_FULL_SUBGROUPS;
        }
        // A kernel that cannot tell the width leaves the choice to the driver.
        match self.context.profile.plane_control {
            PlaneControl::Pin(pinned) if shader.uses_planes => {
                width.required_subgroup_size = pinned;
                stage = stage.push_next(&mut width);
            }
            PlaneControl::Varying => stage.flags |= Flags::ALLOW_VARYING_SUBGROUP_SIZE,
            _ => {}
        }
        let (id, code) = (&self.context.profile.cache_id, bytemuck::cast_slice(&shader.words));
        let entry = CacheEntry::new(&[b"vulkan", id, code]);
        let cached = entry.as_ref().and_then(CacheEntry::read);
        let cache = vk::PipelineCacheCreateInfo::default();
        let cache = cached.as_ref().map_or(cache, |data| cache.initial_data(data));
        let flags = match self.context.executables {
            Some(_) => executable::CAPTURE,
            None => vk::PipelineCreateFlags::empty(),
        };
        let code = vk::ShaderModuleCreateInfo::default().code(&shader.words);
        // SAFETY: the module was generated for this device, from a kernel within its limits, and
        // matches the layout. The cache's data is whole, and came from such a driver. A pipeline
        // needs neither once it is made.
        unsafe {
            let cache = device.create_pipeline_cache(&cache, None)?;
            let created = device.create_shader_module(&code, None).and_then(|module| {
                let info = vk::ComputePipelineCreateInfo::default()
                    .flags(flags)
                    .stage(stage.module(module))
                    .layout(self.layout);
                let created = device.create_compute_pipelines(cache, &[info], None);
                device.destroy_shader_module(module, None);
                created.map_err(|(_, code)| code)
            });
            if let (Some(entry), None, Ok(_)) = (entry, cached, &created)
                && let Ok(data) = device.get_pipeline_cache_data(cache)
            {
                entry.write(&data);
            }
            device.destroy_pipeline_cache(cache, None);
            self.handle = created?[0];
        }
        Ok(())
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        let device = &self.context.device;
        // SAFETY: a program that was launched is dropped after the queue. A handle may be null.
        unsafe {
            device.destroy_pipeline(self.handle, None);
            device.destroy_pipeline_layout(self.layout, None);
            device.destroy_descriptor_set_layout(self.set_layout, None);
        }
    }
}
