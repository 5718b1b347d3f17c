//! Compiles kernels to compute pipelines.

use super::batch::MAX_INLINE_BYTES;
use super::context::Context;
use super::profile::PlaneControl;
use crate::codegen::{self, Shader};
use ash::vk;
use cubecl_ir::Kernel;
use cubecl_runtime::Error;
use cubecl_runtime::backend::{Compiler, dump};
use std::ffi::CString;
use std::sync::Arc;

pub struct Pipelines(pub Arc<Context>);

/// A kernel that is ready to launch.
pub struct Pipeline {
    context: Arc<Context>,
    pub handle: vk::Pipeline,
    pub layout: vk::PipelineLayout,
    /// Storage buffers numbered from zero, so two layouts of one length are compatible.
    pub set_layout: vk::DescriptorSetLayout,
    pub params_in_buffer: bool,
    pub units: u32,
}

impl Compiler for Pipelines {
    type Program = Pipeline;

    fn compile(&self, kernel: &Kernel) -> Result<Pipeline, Error> {
        let max_words = MAX_INLINE_BYTES / 4;
        if kernel.param_words as usize > max_words {
            let reason =
                format!("it has {} parameter words, and {max_words} fit", kernel.param_words);
            return Err(Error::Unsupported { kernel: kernel.name.clone(), reason });
        }
        let shader = codegen::generate(kernel, &self.0.profile.target)?;
        dump(kernel, "spv", || bytemuck::cast_slice::<u32, u8>(&shader.words))?;
        let mut pipeline = Pipeline {
            context: self.0.clone(),
            handle: vk::Pipeline::null(),
            layout: vk::PipelineLayout::null(),
            set_layout: vk::DescriptorSetLayout::null(),
            params_in_buffer: shader.params_in_buffer,
            units: kernel.units(),
        };
        let _span = tracing::debug_span!("create pipeline", words = shader.words.len()).entered();
        let created = pipeline.create_layouts(kernel).and_then(|()| pipeline.link(kernel, &shader));
        created.map(|()| pipeline).map_err(|code| Error::Compile {
            kernel: kernel.name.clone(),
            reason: format!("the Vulkan driver failed with {code:?}"),
        })
    }
}

impl Pipeline {
    fn create_layouts(&mut self, kernel: &Kernel) -> Result<(), vk::Result> {
        let device = &self.context.device;
        let storage_buffer = vk::DescriptorSetLayoutBinding::default()
            .descriptor_type(vk::DescriptorType::STORAGE_BUFFER)
            .descriptor_count(1)
            .stage_flags(vk::ShaderStageFlags::COMPUTE);
        let count = kernel.bindings + u32::from(self.params_in_buffer);
        let bindings: Vec<_> = (0..count).map(|binding| storage_buffer.binding(binding)).collect();
        let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
        // SAFETY: a legal kernel has no more bindings than the device allows.
        self.set_layout = unsafe { device.create_descriptor_set_layout(&info, None) }?;

        let sets = [self.set_layout];
        let params = [vk::PushConstantRange::default()
            .stage_flags(vk::ShaderStageFlags::COMPUTE)
            .size(kernel.param_words * 4)];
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
        let code = vk::ShaderModuleCreateInfo::default().code(&shader.words);
        // SAFETY: the module was generated for this device, from a kernel within its limits, and
        // matches the layout. A pipeline does not need its module once it is made.
        let created = unsafe {
            let module = device.create_shader_module(&code, None)?;
            let info = vk::ComputePipelineCreateInfo::default()
                .stage(stage.module(module))
                .layout(self.layout);
            let created = device.create_compute_pipelines(vk::PipelineCache::null(), &[info], None);
            device.destroy_shader_module(module, None);
            created
        };
        self.handle = created.map_err(|(_, code)| code)?[0];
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
