//! Code for each target, with no device. The backends' own tests run some of it.

use super::exported_work;
use crate::support::*;
use cubecl::Elem::{F16, F32};
use cubecl::matmul::Matmul;
use cubecl::prelude::*;
use cubecl::{Capabilities, Error, Export, MatrixShape, PlaneWidths};

type Work<'a> = &'a dyn Fn(&Client) -> Outcome;

fn for_each_target(work: Work) -> [Result<Vec<Export>, Error>; 3] {
    let portable = Capabilities::default();
    [
        cubecl::cuda::export(90, work),
        cubecl::vulkan::export(&portable, work),
        cubecl::wgpu::export(&portable, work),
    ]
}

#[test]
fn every_target_has_the_documented_layout() -> Outcome {
    let starts: [&[u8]; 3] = [b"// --gpu-architecture=sm_90a ", &[3, 2, 0x23, 7], b"struct Params"];
    for (exported, start) in for_each_target(&exported_work).into_iter().zip(starts) {
        let [export] = &exported?[..] else { panic!("there is not one launch") };
        assert!(export.code.starts_with(start), "{}", String::from_utf8_lossy(&export.code));
        let buffers = export.buffers.iter().map(|buffer| (buffer.name.as_deref(), buffer.writable));
        assert!(buffers.eq([(Some("x"), false), (Some("total"), true), (Some("faults"), true)]));
        assert_eq!(
            (&*export.name, export.cube_count, export.cube_dim),
            ("accumulate", [2, 1, 1], [2, 1, 1])
        );
        assert_eq!(export.params[..9], [1, 2, 1, 1, 0, 0, 0, 4, 4]);
    }
    Ok(())
}

#[cube(launch)]
fn double(x: &mut [f32]) {
    x[UNIT_POS as usize] *= 2.0;
}

#[test]
fn the_manual_shows_the_code_that_is_generated() -> Outcome {
    let dim = CubeDim::new_1d(64);
    let work = |client: &Client| double::launch(client, ONE_CUBE, dim, &mut client.zeros(64)?);
    let code = String::from_utf8_lossy(&cubecl::cuda::export(86, work)?[0].code).into_owned();
    let manual = include_str!("../../../../docs/architecture.md");
    let (_, block) = manual.split_once("```cuda").expect("it has a block of CUDA");
    for line in block.lines().take_while(|&line| line != "```") {
        let line = line.split("//").next().unwrap_or(line).trim();
        assert!(code.contains(line), "`{line}` is not in:\n{code}");
    }
    Ok(())
}

#[test]
fn the_matmul_is_exported_for_its_target() -> Outcome {
    let product = |client: &Client| {
        let a = TensorHandle::<f16>::zeros(client, &[4096, 4096])?;
        cubecl::matmul::matmul(client, &a, &a).map(drop)
    };
    let [cuda, spirv, wgsl] = for_each_target(&product);
    let hopper = cuda?.remove(0);
    assert!(
        String::from_utf8_lossy(&hopper.code).contains("wgmma") && hopper.shared_bytes > 48 << 10
    );
    assert_eq!(Vec::from_iter(hopper.tensor_maps.iter().map(|map| map.buffer))[..2], [0, 1]);
    let names = hopper.buffers[..3].iter().map(|buffer| buffer.name.as_deref().unwrap_or_default());
    assert_eq!(Vec::from_iter(names), ["lhs", "rhs", "out.tiled.map"]);
    assert_eq!(hopper.cube_count, [128, 1, 1], "an H100 takes the 512 tiles in four rounds");
    assert_eq!((spirv?.len(), wgsl?.len()), (1, 1));

    let mut capabilities = Capabilities::default();
    cubecl::cuda::export(90, |client| {
        capabilities = client.capabilities().clone();
        Ok(())
    })?;
    for misfit in [
        cubecl::vulkan::export(&capabilities, product),
        cubecl::wgpu::export(&capabilities, product),
    ] {
        assert!(matches!(misfit, Err(Error::Unsupported { .. })), "{misfit:?}");
    }
    Ok(())
}

#[test]
fn launches_that_share_a_workspace_say_so() -> Outcome {
    let launches = cubecl::cuda::export(80, |client| {
        let [a, b] = [[16, 64], [64, 32]].map(|shape| TensorHandle::<f32>::zeros(client, &shape));
        let split = Matmul::<f32>::new().tiling("unit:16x16x8:4x4:shared:split2".parse()?);
        split.run(client, &a?, &b?).map(drop)
    })?;
    let buffers = |launch: usize| {
        let buffers = launches[launch].buffers.iter().filter(|buffer| buffer.id != 0);
        Vec::from_iter(buffers.map(|one| (one.name.as_deref().unwrap(), one.id, one.bytes)))
    };
    assert_eq!(
        buffers(0),
        [("lhs.tensor", 1, 4096), ("rhs.plain.tensor", 2, 8192), ("out", 4, 4096)]
    );
    let second = Vec::from_iter(buffers(1).into_iter().map(|(_, id, bytes)| (id, bytes)));
    assert_eq!(second, [(4, 4096), (3, 2048)]);
    Ok(())
}

#[test]
fn fewer_registers_get_fewer_sums_for_each_unit() -> Outcome {
    let sums = |registers| {
        let mut device = Capabilities::default();
        (device.registers, device.multiprocessor_registers) = (registers, 64 << 10);
        device.max_shared_bytes = 64 << 10;
        let launches = cubecl::wgpu::export(&device, |client| {
            let a = TensorHandle::<f32>::zeros(client, &[4096, 4096])?;
            cubecl::matmul::matmul(client, &a, &a).map(drop)
        })?;
        Ok::<_, Error>(4096 * 4096 / (launches[0].cube_count[0] * launches[0].cube_dim[0]))
    };
    assert_eq!([sums(255)?, sums(120)?, sums(72)?], [64, 16, 8]);
    Ok(())
}

#[test]
fn an_export_has_no_results() {
    for exported in for_each_target(&|client| client.read(&client.upload(&[1u8])?).map(drop)) {
        assert_invalid(exported, "an export runs nothing");
    }
    assert_invalid(cubecl::cuda::export(61, exported_work), "75 or more");
}

#[test]
fn impossible_capabilities_are_refused() {
    let refuses = |change: fn(&mut Capabilities), words| {
        let mut device = Capabilities::default();
        change(&mut device);
        assert_invalid(cubecl::vulkan::export(&device, exported_work), words);
        assert_invalid(cubecl::wgpu::export(&device, exported_work), words);
    };
    refuses(|device| device.max_cube_count = [0; 3], "a zero in `max_cube_count`");
    refuses(|device| device.max_cube_dim[2] = 0, "a zero in `max_cube_dim`");
    refuses(|device| device.max_units = 0, "a zero in `max_units`");
    refuses(|device| device.multiprocessors = Some(0), "a zero in `multiprocessors`");
    refuses(|device| device.planes = Some(PlaneWidths::new(0, 32)), "planes of 0 to 32");
    refuses(|device| device.planes = Some(PlaneWidths::new(64, 32)), "planes of 64 to 32");
    refuses(|device| device.planes = Some(PlaneWidths::new(4, 24)), "planes of 4 to 24");
    refuses(|device| device.matrices = vec![MatrixShape::new(F16, F32, [0; 3])], "0x0x0");
}

#[test]
fn the_library_fits_or_refuses_the_smallest_limits() {
    let changes: [fn(&mut Capabilities); _] = [
        |device| device.max_units = 1,
        |device| device.max_cube_dim = [1; 3],
        |device| device.max_cube_count = [1; 3],
        |device| device.max_shared_bytes = 0,
        |device| (device.registers, device.registers_with_planes) = (1, 1),
        |device| device.multiprocessor_registers = 1,
        |device| device.max_bindings = 0,
        |device| device.max_binding_bytes = 0,
        |device| (device.planes, device.max_units) = (Some(PlaneWidths::new(128, 128)), 3),
        |device| device.matrices = vec![MatrixShape::new(F32, F32, [16; 3])],
    ];
    for change in changes {
        let mut device = Capabilities::default();
        change(&mut device);
        let exported = cubecl::vulkan::export(&device, |client| {
            let x = TensorHandle::<f32>::zeros(client, &[64, 64])?;
            let product = cubecl::matmul::matmul(client, &x, &x);
            product.and(cubecl::std::softmax(client, &x, 1)).map(drop)
        });
        assert!(matches!(exported, Ok(_) | Err(Error::Unsupported { .. })), "{exported:?}");
    }
}

#[test]
fn an_export_can_drop_a_capability() -> Outcome {
    let exported = cubecl::cuda::export(90, |client| {
        let a = TensorHandle::<f16>::zeros(client, &[4096, 4096])?;
        cubecl::matmul::matmul(&client.without("tensor_maps, warpgroups")?, &a, &a).map(drop)
    })?;
    assert!(exported[0].tensor_maps.is_empty());
    Ok(())
}
