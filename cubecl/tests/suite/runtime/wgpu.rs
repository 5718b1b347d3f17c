//! The program's own wgpu device, buffers and passes. Its errors would be panics.

use super::{accumulate, is_on};
use crate::client;
use crate::support::*;
use cubecl::prelude::*;
use cubecl::wgpu::wgpu::util::DeviceExt;
use cubecl::wgpu::wgpu::{self, BufferUsages};
use cubecl::wgpu::{export, lend, open_on, wrap};
use cubecl::{Capabilities, DeviceKind};

const USAGES: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

/// A device with wgpu's default features and limits, if the suite is on wgpu.
fn device() -> Option<(wgpu::Device, wgpu::Queue)> {
    is_on(DeviceKind::Wgpu).then(|| {
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        descriptor.flags = wgpu::InstanceFlags::empty();
        let adapter = pollster::block_on(
            wgpu::Instance::new(descriptor).request_adapter(&Default::default()),
        );
        pollster::block_on(adapter.unwrap().request_device(&Default::default())).unwrap()
    })
}

fn buffer(device: &wgpu::Device, words: &[u32], usage: BufferUsages) -> wgpu::Buffer {
    let contents = &Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes()));
    device.create_buffer_init(&wgpu::util::BufferInitDescriptor { label: None, contents, usage })
}

#[test]
fn buffers_are_shared_and_show_nothing_old() -> Outcome {
    let Some((device, queue)) = device() else {
        assert_invalid(lend(client(), &counting(1)?), "another backend");
        return skip("wgpu");
    };
    let (shared, theirs) = (open_on(&device, &queue)?, buffer(&device, &[5, 6, 7, 8], USAGES));
    drop(shared.upload(&[9u32; 64])?);
    let (mut wrapped, ours) = (wrap(&shared, &theirs, 3)?, shared.zeros::<u32>(3)?);
    let (lent, mut encoder) =
        (lend(&shared, &ours)?, device.create_command_encoder(&Default::default()));
    encoder.copy_buffer_to_buffer(&theirs, 0, &lent, 0, 12);
    queue.submit([encoder.finish()]);
    accumulate::launch(&shared, ONE_CUBE, CubeDim::new_1d(3), &ours, &mut wrapped)?;
    assert_eq!(shared.read(&wrap::<u32>(&shared, &theirs, 4)?)?, [20, 24, 28, 8]);
    drop(ours);
    drop(shared.upload(&[9u32; 64])?);
    assert_eq!(
        shared.read(&wrap::<u32>(&shared, &lent, 64)?)?,
        [&[5, 6, 7][..], &[0; 61]].concat()
    );

    let twin = wrap(&shared, &theirs, 3)?;
    assert_invalid(shared.copy(&twin, &mut wrapped), "one wgpu buffer");
    assert_invalid(
        accumulate::launch(&shared, ONE_CUBE, ONE_UNIT, &twin, &mut wrapped),
        "one wgpu buffer",
    );
    queue.submit([]);
    queue.on_submitted_work_done(move || drop(twin));
    shared.release_memory()?;

    assert_invalid(wrap::<u32>(&shared, &theirs, 5), "it has 16 bytes, and 5 elements need 32");
    let plain = buffer(&device, &[0; 4], BufferUsages::STORAGE);
    assert_invalid(wrap::<u32>(&shared, &plain, 1), "it lacks the usages");
    assert_invalid(wrap::<u32>(client(), &theirs, 1), "cannot wrap");
    Ok(())
}

#[test]
fn a_destroyed_device_or_buffer_is_an_error_that_lasts() -> Outcome {
    for destroys_device in [false, true] {
        let Some((device, queue)) = device() else { break };
        let (shared, theirs) = (open_on(&device, &queue)?, buffer(&device, &[0; 4], USAGES));
        let (x, mut total) = (wrap(&shared, &theirs, 1)?, shared.zeros(1)?);
        accumulate::launch(&shared, ONE_CUBE, ONE_UNIT, &x, &mut total)?;
        if destroys_device {
            device.destroy()
        } else {
            theirs.destroy()
        }
        super::assert_lost(shared.read(&total).map(drop), &shared, &["accumulate"]);
    }
    Ok(())
}

#[test]
fn exported_wgsl_runs_by_its_layout() -> Outcome {
    let export = export(&Capabilities::default(), super::exported_work)?.remove(0);
    assert_eq!(export.params_binding, Some(3));
    let Some((device, queue)) = device() else { return skip("wgpu") };
    let source = wgpu::ShaderSource::Wgsl(String::from_utf8(export.code).unwrap().into());
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
        entry_point: Some(&export.entry_point),
        compilation_options: Default::default(),
        cache: None,
    });
    let mut buffers = Vec::from(super::EXPORTED_INPUTS.map(|data| buffer(&device, &data, USAGES)));
    buffers.push(buffer(&device, &export.params, BufferUsages::UNIFORM));
    let entries = (0..).zip(&buffers).map(|(binding, buffer)| wgpu::BindGroupEntry {
        binding,
        resource: buffer.as_entire_binding(),
    });
    let (layout, entries) = (&pipeline.get_bind_group_layout(0), &Vec::from_iter(entries));
    let mut encoder = device.create_command_encoder(&Default::default());
    let mut pass = encoder.begin_compute_pass(&Default::default());
    pass.set_pipeline(&pipeline);
    pass.set_bind_group(
        0,
        &device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries }),
        &[],
    );
    let [x, y, z] = export.cube_count;
    pass.dispatch_workgroups(x, y, z);
    drop(pass);
    queue.submit([encoder.finish()]);
    let shared = open_on(&device, &queue)?;
    assert_eq!(shared.read(&wrap::<u32>(&shared, &buffers[1], 4)?)?, super::EXPORTED_RESULT);
    Ok(())
}
