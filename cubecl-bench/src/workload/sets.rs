//! The workloads that suit each kind of device.

use super::{Dtype, Workload};
use crate::devices::{Device, backend, is_native};
use anyhow::Result;

/// The most telling come first, in case time runs out.
const CUDA_SHAPES: &str = "4096x4096x4096 8192x8192x8192 2048x2048x2048 1024x1024x1024 512x512x512 \
    4096x11008x4096 8192x768x3072 3072x3072x3072 1x8192x8192 16x8192x8192 128x8192x8192 4095x4097x4093 \
    64x512x512x512";
const GPU_OVERHEADS: &str = "copy:256 checks:256 launches:10000 queue:1000 replay:1000 round-trip \
    compile:f16:4096x4096x4096";
/// Decoding, whose weights are too large for the cache, and a prompt: on any GPU, and on a processor.
const GPU_QUANTIZED: &str = "Q4_0:f16:1x16384x8192 Q8_0:f16:1x16384x8192 Q4_K:f16:1x16384x8192 \
    Q4_0:f16:2048x4096x4096 Q4_K:f16:2048x4096x4096";
const HOST_QUANTIZED: &str = "Q8_0:f32:1x16384x4096 Q4_0:f32:1x32768x4096 Q4_K:f32:1x32768x4096 \
    Q6_K:f32:1x24576x4096 MXFP4:f32:1x32768x4096 Q4_0:f32:128x4096x4096 Q4_K:f32:128x4096x4096";
const CUDA_LIBRARY: &str = "e4m3:bf16:4096x4096x4096 e4m3:bf16:1x16384x8192 UINT4:f16:16x16384x8192 \
    MXFP4:bf16:1x16384x8192 Q6_K:f16:1x16384x8192 \
    gelu:bf16:4096x4096x4096 gelu:bf16:8192x3072x768 \
    bf16:4096x50257x768 bf16:4096x50257x768:col grouped:bf16:8x1024x4096x4096:col \
    grouped:bf16:64x256x1536x2048:col grouped:bf16:64x4x1536x2048:col \
    attention:bf16:32x4096x4096x128 attention:bf16:32x4096x4096x64 attention:bf16:256x1x4096x128 \
    attention:bf16:32x1x32768x128 attention:bf16:256x1x8192x128:grouped:lengths \
    attention:bf16:256x1x8192x128:grouped:paged attention:bf16:32x4096x4096x128:window \
    attention:bf16:32x4096x4096x128:bias attention:bf16:64x2048x2048x128:backward \
    conv:bf16:32x56x128x256 \
    sum:f32:8192x4096 softmax:f32:8192x4096 layer-norm:f32:8192x4096 \
    sum:bf16:16384x4096 softmax:bf16:16384x4096 layer-norm:bf16:16384x4096 \
    sum:f32:81920x4096 softmax:f32:81920x4096 layer-norm:f32:81920x4096 \
    rms-norm:bf16:16384x4096 map:bf16:16384x4096 transpose:bf16:16384x4096 top-k:bf16:512x131072";
/// The other common kernels: on a GPU, and on a processor by any backend.
const GPU_STREAMS: &str = "rms-norm:f32:8192x4096 map:f32:8192x4096 transpose:f32:8192x4096 \
    gather:f32:8192x4096 scatter:f32:8192x4096 top-k:f32:256x131072 sort:f32:1x33554432 \
    sort:f32:32768x1024 sort-pairs:f32:1x16777216 fft:f32:16384x1024 fft:f32:16x1048576";
const HOST_STREAMS: &str = "rms-norm:f32:3072x1024 map:f32:3072x1024 transpose:f32:3072x1024 \
    gather:f32:3072x1024 scatter:f32:3072x1024 top-k:f32:32x32768 sort:f32:1x1048576 \
    sort-pairs:f32:1x1048576 fft:f32:1536x1024";
const PORTABLE_GPU: &str = "f16:4096x4096x4096 f16:4096x4096x4096:col f16:1024x1024x1024 \
    f16:1x8192x8192 f32:4096x4096x4096 gelu:f16:4096x4096x4096 \
    attention:f16:32x2048x2048x128 attention:f16:256x1x4096x128 \
    sum:f32:8192x4096 softmax:f32:8192x4096 layer-norm:f32:8192x4096";
const AGAINST_PEER: &str = "f32:512x512x512 f32:1024x1024x1024 f32:500x300x700 f32:1x4096x4096 \
    f16:512x512x512 softmax:1024x1000 copy:16 launches:10000 queue:1000 round-trip";
/// What the peer is not compared on. The larger matrices nearly fill the 128 MiB that lavapipe can bind.
const SOFTWARE: &str = "queue:1000 replay:1000 compile:f32:1024x1024x1024 checks:16 \
    gelu:f32:512x512x512 gelu:f32:2048x1024x64 attention:f32:4x512x512x64 attention:f32:12x1x1024x64 \
    sum:f32:3072x1024 sum:f32:30720x1024 softmax:f32:3072x1024 softmax:f32:30720x1024 \
    layer-norm:f32:3072x1024 layer-norm:f32:30720x1024";
/// The products whose geometric mean stands for a processor.
pub const IN_MEAN: [&str; 5] = [
    "f32:512x512x512",
    "f32:1024x1024x1024",
    "f32:500x300x700",
    "f32:2048x1024x64",
    "f32:1x4096x4096",
];
/// What a processor runs after those.
const PROCESSOR: &str = "f32:1x4096x4096:col \
    copy:128 sum:f32:8192x4096 softmax:f32:8192x4096 layer-norm:f32:8192x4096 \
    axpy:16777216 mandelbrot:1024x1024 stencil:4096x4096 \
    attention:f32:12x1024x1024x64 attention:f32:32x1x4096x128 attention:f32:32x1x4096x128:grouped:paged \
    attention:f32:12x1024x1024x64:window attention:f32:12x512x512x64:backward conv:f32:4x56x64x64 \
    launches:10000 round-trip first-call:f32:64x64x64 first-call:f32:1024x1024x1024";
const SIMULATED: &str = "bf16:128x128x128 f16:128x128x128:col tf32:63x65x61 f32:2x32x32x32:col \
    f16:1x256x256 copy:1 checks:1 launches:10 replay:10 round-trip \
    Q4_K:f16:1x32x256 UINT4:f16:20x32x128 e4m3:bf16:20x32x256 \
    gelu:bf16:128x128x64 grouped:bf16:4x40x64x64:col attention:f16:2x16x32x64 conv:f16:1x5x8x8 \
    sum:f32:64x1024 softmax:bf16:4x4096 layer-norm:f32:4x4096 \
    rms-norm:f16:4x256 map:bf16:4x256 transpose:f32:16x24 gather:f32:9x64 scatter:f32:9x64 top-k:f32:2x600 \
    sort:f16:3x100 sort-pairs:f16:1x2100 fft:f32:2x64";

fn listed(text: &str) -> Result<Vec<Workload>> {
    text.split_whitespace().map(str::parse).collect()
}

pub fn is_in_mean(workload: Workload) -> bool {
    IN_MEAN.contains(&workload.to_string().as_str())
}

/// What a device runs unless told otherwise.
pub fn standard(device: &Device, against_peer: bool) -> Result<Vec<Workload>> {
    if device.is_simulated {
        return listed(SIMULATED);
    } else if against_peer {
        return listed(AGAINST_PEER);
    } else if is_native(&device.id) {
        return listed(&format!(
            "{} {PROCESSOR} {HOST_QUANTIZED} {HOST_STREAMS}",
            IN_MEAN.join(" ")
        ));
    } else if !device.is_gpu {
        return listed(&format!("{SOFTWARE} {HOST_STREAMS}"));
    }
    let mut workloads = listed(GPU_OVERHEADS)?;
    if backend(&device.id) != "cuda" {
        workloads.extend(listed(&format!("{PORTABLE_GPU} {GPU_QUANTIZED} {GPU_STREAMS}"))?);
        return Ok(workloads);
    }
    for dtype in Dtype::ALL.map(Dtype::name) {
        for shape in CUDA_SHAPES.split_whitespace() {
            workloads.extend(listed(&format!("{dtype}:{shape} {dtype}:{shape}:col"))?);
        }
        if dtype == Dtype::Bf16.name() {
            workloads.extend(listed(&format!("{GPU_QUANTIZED} {CUDA_LIBRARY} {GPU_STREAMS}"))?);
        }
    }
    Ok(workloads)
}

/// What a sweep of plans runs unless told otherwise.
pub fn swept(device: &Device) -> Result<Vec<Workload>> {
    listed(match (device.is_gpu, device.is_simulated) {
        (true, _) if backend(&device.id) == "cuda" => {
            "bf16:4096x4096x4096 bf16:8192x8192x8192 bf16:1024x1024x1024 bf16:1x8192x8192 \
             bf16:16x8192x8192 f32:4096x4096x4096 Q4_0:f16:1x16384x8192"
        }
        (true, _) => "f16:4096x4096x4096 f32:4096x4096x4096",
        (_, false) => "f32:1024x1024x1024",
        (_, true) => "f16:128x128x128",
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_workload_prints_as_it_was_written() {
        let sets = [GPU_OVERHEADS, CUDA_LIBRARY, PORTABLE_GPU, AGAINST_PEER, SOFTWARE, SIMULATED];
        for text in sets
            .into_iter()
            .chain([PROCESSOR, GPU_STREAMS, HOST_STREAMS, GPU_QUANTIZED, HOST_QUANTIZED])
            .chain(IN_MEAN)
        {
            let printed: Vec<_> = listed(text).unwrap().into_iter().map(String::from).collect();
            assert_eq!(printed.join(" "), text);
        }
    }

    #[test]
    fn a_cuda_gpu_runs_each_shape_in_each_type_and_layout() {
        let workloads = standard(&Device::example("cuda:0"), false).unwrap();
        let products = workloads.iter().filter(|workload| matches!(workload, Workload::Matmul(_)));
        assert_eq!(products.count(), 13 * 4 * 2 + 2);
    }
}
