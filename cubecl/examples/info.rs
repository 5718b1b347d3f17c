//! Prints what each device can do, and why a backend has none.

fn main() {
    let devices = cubecl::devices();
    for device in &devices {
        println!("{device}\n  driver: {}", device.driver);
        match cubecl::open(&device.id()) {
            Ok(client) => describe(client.capabilities()),
            Err(error) => println!("  it does not open: {error}"),
        }
    }
    for backend in ["cuda", "vulkan", "wgpu", "native"] {
        if !devices.iter().any(|device| device.kind.to_string() == backend)
            && let Err(reason) = cubecl::open(backend)
        {
            println!("{backend}\n  {reason}");
        }
    }
}

fn describe(device: &cubecl::Capabilities) {
    fn list(label: &str, items: impl IntoIterator<Item = impl ToString>) {
        let items = Vec::from_iter(items.into_iter().map(|item| item.to_string()));
        println!("  {label}: {}", if items.is_empty() { "none".into() } else { items.join(", ") });
    }
    list("native types", device.types.iter());
    list(
        "native atomics",
        device.atomics.iter().chain(device.float_atomics.then_some(cubecl::Elem::F32)),
    );
    let widths = device.planes.map_or(0..0, |widths| widths.min.ilog2()..widths.max.ilog2() + 1);
    list("plane widths", widths.map(|log| 1 << log));
    list("matrices", &device.matrices);
    let extras = [
        ("asynchronous copies", device.async_copies),
        ("barriers", device.barriers),
        ("tensor maps", device.tensor_maps),
        ("warpgroups", device.warpgroups),
        ("clusters", device.max_cluster > 1),
    ];
    list("pipelining", extras.into_iter().filter_map(|(name, offered)| offered.then_some(name)));
    let others =
        [("fences", device.fences), ("dp4a", device.dp4a), ("inline PTX", device.inline_ptx)];
    list("operations", others.into_iter().filter_map(|(name, offered)| offered.then_some(name)));
    println!(
        "  a cube: {} units, {} KiB of shared memory",
        device.max_units,
        device.max_shared_bytes >> 10
    );
    if let Some(count) = device.multiprocessors {
        println!("  {count} multiprocessors, and up to {} registers for a unit", device.registers);
    }
    let reach = if device.device_addresses { u64::MAX } else { device.max_binding_bytes };
    match reach.min(device.max_buffer_bytes) {
        u64::MAX => println!("  a launch: {} buffers of any size", device.max_bindings),
        bytes => println!("  a launch: {} buffers of {} MiB", device.max_bindings, bytes >> 20),
    }
}
