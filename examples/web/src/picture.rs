//! Draws a kernel's buffer on a canvas, with plain wgpu.

use cubecl::wgpu::wgpu::{self, CurrentSurfaceTexture};
use wasm_bindgen::JsError;

const SHADER: &str = "
struct Exposure { width: u32, paths: u32 }

@group(0) @binding(0) var<storage> light: array<f32>;
@group(0) @binding(1) var<uniform> exposure: Exposure;

// One triangle covers the canvas.
@vertex fn corner(@builtin(vertex_index) nth: u32) -> @builtin(position) vec4f {
    return vec4f(f32(nth / 2) * 4 - 1, f32(nth % 2) * 4 - 1, 0, 1);
}

@fragment fn shade(@builtin(position) pixel: vec4f) -> @location(0) vec4f {
    let at = 3 * (u32(pixel.y) * exposure.width + u32(pixel.x));
    let mean = vec3f(light[at], light[at + 1], light[at + 2]) / f32(exposure.paths);
    return vec4f(pow(mean, vec3f(1 / 2.2)), 1);
}";

pub struct Picture {
    device: wgpu::Device,
    surface: wgpu::Surface<'static>,
    pipeline: wgpu::RenderPipeline,
    group: wgpu::BindGroup,
    exposure: wgpu::Buffer,
    width: u32,
}

impl Picture {
    /// `light` has three sums for each pixel.
    pub fn new(
        surface: wgpu::Surface<'static>,
        adapter: &wgpu::Adapter,
        device: &wgpu::Device,
        [width, height]: [u32; 2],
        light: &wgpu::Buffer,
    ) -> Result<Self, JsError> {
        let config = surface.get_default_config(adapter, width, height);
        let config = config.ok_or_else(|| JsError::new("the adapter cannot draw on a canvas"))?;
        surface.configure(device, &config);
        let source = wgpu::ShaderSource::Wgsl(SHADER.into());
        let module =
            &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
        let pipeline = device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
            label: None,
            layout: None,
            vertex: wgpu::VertexState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                buffers: &[],
            },
            fragment: Some(wgpu::FragmentState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                targets: &[Some(config.format.into())],
            }),
            primitive: Default::default(),
            depth_stencil: None,
            multisample: Default::default(),
            multiview_mask: None,
            cache: None,
        });
        let exposure = device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: 8,
            usage: wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST,
            mapped_at_creation: false,
        });
        let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &[
                wgpu::BindGroupEntry { binding: 0, resource: light.as_entire_binding() },
                wgpu::BindGroupEntry { binding: 1, resource: exposure.as_entire_binding() },
            ],
        });
        Ok(Self { device: device.clone(), surface, pipeline, group, exposure, width })
    }

    /// Shows the mean of so many `paths`, unless the canvas has no frame to give.
    pub fn draw(&self, paths: u32) {
        let (CurrentSurfaceTexture::Success(frame) | CurrentSurfaceTexture::Suboptimal(frame)) =
            self.surface.get_current_texture()
        else {
            return;
        };
        let (queue, view) = (self.device.queue(), frame.texture.create_view(&Default::default()));
        queue.write_buffer(
            &self.exposure,
            0,
            [self.width, paths].map(u32::to_le_bytes).as_flattened(),
        );
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let target = wgpu::RenderPassColorAttachment {
            view: &view,
            depth_slice: None,
            resolve_target: None,
            ops: Default::default(),
        };
        let descriptor =
            wgpu::RenderPassDescriptor { color_attachments: &[Some(target)], ..Default::default() };
        let mut pass = encoder.begin_render_pass(&descriptor);
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.group, &[]);
        pass.draw(0..3, 0..1);
        drop(pass);
        queue.submit([encoder.finish()]);
        queue.present(frame);
    }
}
