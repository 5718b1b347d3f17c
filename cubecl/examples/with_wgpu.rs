//! Runs a plain wgpu pass between two of our kernels, on one device and one buffer, with no copy.

use cubecl::prelude::*;
use cubecl::wgpu::wgpu;

#[cube(launch)]
fn double(x: &mut [u32]) {
    x[ABSOLUTE_POS] *= 2;
}

const INCREMENT: &str = "
@group(0) @binding(0) var<storage, read_write> x: array<u32>;

@compute @workgroup_size(4)
fn main(@builtin(local_invocation_index) unit: u32) {
    x[unit] += 1;
}";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let adapter =
        pollster::block_on(wgpu::Instance::default().request_adapter(&Default::default()))?;
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;

    let client = cubecl::wgpu::open_on(&device, &queue)?;
    let mut x = client.upload(&[1, 2, 3, 4])?;
    let (count, dim) = (CubeCount::new_single(), CubeDim::new_1d(4));
    double::launch(&client, count, dim, &mut x)?;
    queue.submit([increment(&device, &cubecl::wgpu::lend(&client, &x)?)]);
    double::launch(&client, count, dim, &mut x)?;

    let x = client.read(&x)?;
    println!("{x:?} on {}", client.info());
    assert_eq!(x, [6, 10, 14, 18]);
    Ok(())
}

fn increment(device: &wgpu::Device, x: &wgpu::Buffer) -> wgpu::CommandBuffer {
    let source = wgpu::ShaderSource::Wgsl(INCREMENT.into());
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &[wgpu::BindGroupEntry { binding: 0, resource: x.as_entire_binding() }],
    });
    let mut encoder = device.create_command_encoder(&Default::default());
    let mut pass = encoder.begin_compute_pass(&Default::default());
    pass.set_pipeline(&pipeline);
    pass.set_bind_group(0, &group, &[]);
    pass.dispatch_workgroups(1, 1, 1);
    drop(pass);
    encoder.finish()
}
