//! Code for each target, with no device. The backends' own tests run some of it.

use super::exported_work;
use crate::support::*;
use cubecl::prelude::*;
use cubecl::{Capabilities, Error, Export};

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
fn an_export_has_no_results() {
    for exported in for_each_target(&|client| client.read(&client.upload(&[1u8])?).map(drop)) {
        assert_invalid(exported, "an export runs nothing");
    }
    assert_invalid(cubecl::cuda::export(61, exported_work), "75 or more");
}
