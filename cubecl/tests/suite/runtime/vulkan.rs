//! The program's own Vulkan device, some of whose functions fail on request.

use super::{accumulate, is_on};
use crate::client;
use crate::support::*;
use cubecl::prelude::*;
use cubecl::vulkan::ash::{self, vk};
use cubecl::vulkan::{lend, open_on, wrap};
use cubecl::{DeviceKind, Error};
use std::cell::{Cell, RefCell};

thread_local! {
    /// The function that is to fail, and how many more times.
    static FAILING: Cell<(&'static str, u32)> = const { Cell::new(("", 0)) };
    static BARRIERS: Cell<u32> = const { Cell::new(0) };
    static REAL: RefCell<Option<ash::DeviceFnV1_0>> = const { RefCell::new(None) };
}

fn fails(name: &str) -> bool {
    let (failing, times) = FAILING.get();
    (failing == name && times > 0).then(|| FAILING.set((failing, times - 1))).is_some()
}

/// Stands in for a function of the driver. It may return early, and else calls the real one.
macro_rules! stand_in {
    ($name:ident($($argument:ident: $ty:ty),*) -> $result:ty $first:block) => {{
        unsafe extern "system" fn stand_in($($argument: $ty),*) -> $result {
            $first
            let real = REAL.with_borrow(|real| real.as_ref().unwrap().$name);
            // SAFETY: the contract is the same.
            unsafe { real($($argument),*) }
        }
        stand_in
    }};
}

fn with_stand_ins(device: &ash::Device) -> ash::Device {
    type Callbacks<'a> = *const vk::AllocationCallbacks<'a>;
    let mut table = device.fp_v1_0().clone();
    REAL.set(Some(table.clone()));
    table.queue_submit = stand_in!(queue_submit(queue: vk::Queue, count: u32, infos: *const vk::SubmitInfo, fence: vk::Fence) -> vk::Result {
        if fails("submit") { return vk::Result::ERROR_DEVICE_LOST }
    });
    table.allocate_memory = stand_in!(allocate_memory(device: vk::Device, info: *const vk::MemoryAllocateInfo, host: Callbacks, out: *mut vk::DeviceMemory) -> vk::Result {
        if fails("allocate") { return vk::Result::ERROR_OUT_OF_DEVICE_MEMORY }
    });
    table.create_shader_module = stand_in!(create_shader_module(device: vk::Device, info: *const vk::ShaderModuleCreateInfo, host: Callbacks, out: *mut vk::ShaderModule) -> vk::Result {
        if fails("compile") { return vk::Result::ERROR_INVALID_SHADER_NV }
        if fails("compile in memory") { return vk::Result::ERROR_OUT_OF_DEVICE_MEMORY }
    });
    table.cmd_pipeline_barrier = stand_in!(cmd_pipeline_barrier(
        commands: vk::CommandBuffer, before: vk::PipelineStageFlags, after: vk::PipelineStageFlags,
        flags: vk::DependencyFlags, count: u32, global: *const vk::MemoryBarrier,
        buffers: u32, of_buffers: *const vk::BufferMemoryBarrier, images: u32, of_images: *const vk::ImageMemoryBarrier
    ) -> () { BARRIERS.set(BARRIERS.get() + 1) });
    let (v11, v12, v13) =
        (device.fp_v1_1().clone(), device.fp_v1_2().clone(), device.fp_v1_3().clone());
    ash::Device::from_parts_1_3(device.handle(), table, v11, v12, v13)
}

struct Own {
    device: ash::Device,
    queue: vk::Queue,
}

/// Runs `test` on a device that has only what a client needs, if the suite is on Vulkan.
fn on_own_device(test: fn(&Client, &Own) -> Outcome) -> Outcome {
    if !is_on(DeviceKind::Vulkan) {
        assert_invalid(lend(client(), &counting(1)?), "another backend");
        return skip("Vulkan");
    }
    // SAFETY: each handle comes from the one before, and is destroyed after all that uses it.
    unsafe {
        let entry = ash::Entry::load().unwrap();
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
        let info = vk::InstanceCreateInfo::default().application_info(&application);
        let instance = entry.create_instance(&info, None).unwrap();
        let physical = instance.enumerate_physical_devices().unwrap()[0];
        let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
        let bare = vk::DeviceCreateInfo::default().queue_create_infos(&queues);
        let mut features = vk::PhysicalDeviceVulkan12Features::default().timeline_semaphore(true);
        let info = bare.push_next(&mut features);
        let device = with_stand_ins(&instance.create_device(physical, &info, None).unwrap());
        let queue = device.get_device_queue(0, 0);
        let open =
            |info, family| open_on(&entry, &instance, physical, &device, info, family, queue);
        assert_invalid(open(&bare, 0), "timeline_semaphore");
        assert!(matches!(open(&info, 99), Err(Error::NoDevice(_))));
        let outcome = test(&open(&info, 0)?, &Own { device: device.clone(), queue });
        device.destroy_device(None);
        instance.destroy_instance(None);
        outcome
    }
}

#[test]
fn buffers_are_shared_in_the_queues_order() -> Outcome {
    on_own_device(|shared, Own { device, queue }| {
        assert!(!shared.capabilities().types.contains(cubecl::Elem::U64), "it was not enabled");
        let (x, total) = (shared.upload(&[1u32; 8])?, shared.upload(&[2u32; 8])?);
        // SAFETY: the buffers are whole and alive, and the commands finish before their pool goes.
        unsafe {
            let pool = device.create_command_pool(&Default::default(), None).unwrap();
            let info = vk::CommandBufferAllocateInfo::default().command_pool(pool);
            let commands = device.allocate_command_buffers(&info.command_buffer_count(1)).unwrap();
            device.begin_command_buffer(commands[0], &Default::default()).unwrap();
            device.cmd_fill_buffer(commands[0], lend(shared, &x)?, 4, 4, 10);
            device.end_command_buffer(commands[0]).unwrap();
            let submit = [vk::SubmitInfo::default().command_buffers(&commands)];
            device.queue_submit(*queue, &submit, vk::Fence::null()).unwrap();
            let (handle, dim) = (lend(shared, &total)?, CubeDim::new_1d(3));
            // The same buffer with another length.
            for len in [3, 6] {
                let count = CubeCount::covering(len, dim);
                accumulate::launch(shared, count, dim, &x, &mut wrap(shared, handle, len)?)?;
            }
            assert_eq!(shared.read(&total)?, [22, 58, 22, 7, 7, 7, 2, 2]);
            device.destroy_command_pool(pool, None);
        }
        Ok(())
    })
}

#[test]
fn only_launches_that_conflict_have_a_barrier_between_them() -> Outcome {
    on_own_device(|shared, _| {
        let (x, mut totals) =
            (shared.upload(&[1])?, [shared.zeros(1)?, shared.zeros(1)?, shared.zeros(1)?]);
        let mut barriers = Vec::new();
        for at in [0, 1, 2, 0, 1, 1] {
            BARRIERS.set(0);
            accumulate::launch(shared, ONE_CUBE, ONE_UNIT, &x, &mut totals[at])?;
            barriers.push(BARRIERS.get());
        }
        assert_eq!((barriers, shared.read(&totals[1])?), (vec![1, 0, 0, 1, 0, 1], vec![13]));
        Ok(())
    })
}

#[test]
fn the_drivers_failures_are_typed_errors() -> Outcome {
    on_own_device(|shared, _| {
        const LARGE: usize = 300 << 20;
        drop(shared.zeros::<u8>(1 << 20)?);
        FAILING.set(("allocate", u32::MAX));
        assert_eq!(shared.zeros::<u8>(LARGE).unwrap_err(), Error::out_of_memory(LARGE as u64));
        assert_eq!(shared.memory_usage().cached, 0);
        FAILING.set(("allocate", 1));
        // SAFETY: it is never read.
        drop(unsafe { shared.uninit::<u8>(LARGE) }?);

        let (x, mut total) = (shared.upload(&[4])?, shared.zeros(1)?);
        let mut launch = || accumulate::launch(shared, ONE_CUBE, ONE_UNIT, &x, &mut total);
        FAILING.set(("compile", 1));
        assert_miswritten(launch(), "kernel `accumulate` did not compile");
        FAILING.set(("compile in memory", 1));
        launch().and(shared.sync())?;
        FAILING.set(("submit", 1));
        super::assert_lost(launch().and(shared.sync()), shared, &["accumulate"]);
        Ok(())
    })
}
