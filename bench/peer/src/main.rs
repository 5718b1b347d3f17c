//! Runs one workload on the published CubeCL, as `cubecl-bench` asks.
//!
//! `peer-bench spirv|wgsl FOLDER KIND SIZES..` uploads the files `0`, `1` and `output` in FOLDER,
//! and replies `ok`. Each line of its input then gets one reply:
//!
//! - `time N` makes N calls and waits for them: `ok SECONDS`. For `queue`, the waits do not count.
//! - `save` overwrites the file `output` with the result: `ok`.

#[path = "../../../cubecl-bench/src/kernels.rs"]
mod kernels;

use cubecl::__private::Runtime;
use cubecl::client::Client;
use cubecl::future::block_on;
use cubecl::ir::ElemType;
use cubecl::prelude::*;
use cubecl::server::Handle;
use cubecl::std::tensor::TensorHandle;
use cubecl::wgpu::{AutoCompiler, WgpuDevice, WgpuRuntime, WgslCompiler};
use cubek_matmul::definition::{MatmulElems, MatmulGlobalElems};
use cubek_matmul::{launch::launch_ref, multi_level, strategy::Strategy};
use cubek_std::InputBinding;
use kernels::{UNITS, WIDTH};
use std::path::Path;
use std::time::{Duration, Instant};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

struct Peer {
    client: Client,
    strategy: Strategy,
    inputs: Vec<Handle>,
    output: Handle,
}

impl Peer {
    fn open(target: &str, folder: &Path) -> Outcome<Self> {
        let device = WgpuDevice::default();
        let (client, strategy) = match target {
            "spirv" => (WgpuRuntime::<AutoCompiler>::client(&device), Strategy::Auto),
            // This build advertises SPIR-V's matrices to every compiler. A build without them
            // falls back from `Auto` to this strategy.
            "wgsl" => (
                WgpuRuntime::<WgslCompiler>::client(&device),
                Strategy::MultiLevel(multi_level::Strategy::SimpleUnit(Default::default())),
            ),
            _ => return Err(format!("`{target}` is not spirv or wgsl").into()),
        };
        if target == "spirv" && client.name() != "wgpu<spirv>" {
            return Err(format!("the peer fell back to {}", client.name()).into());
        }
        let upload = |name: &str| Ok(client.create_from_slice(&std::fs::read(folder.join(name))?));
        let inputs = ["0", "1"].into_iter().filter(|name| folder.join(name).exists());
        let inputs = inputs.map(upload).collect::<Outcome<_>>()?;
        Ok(Self { output: upload("output")?, client, strategy, inputs })
    }

    fn call(&self, kind: &str, sizes: &[usize]) -> Outcome {
        match (kind, sizes) {
            ("f32", &[m, n, k]) => self.matmul(f32::elem_type_native(), m, n, k)?,
            ("f16", &[m, n, k]) => self.matmul(half::f16::elem_type_native(), m, n, k)?,
            ("copy" | "queue", &[len, launches]) => (0..launches).for_each(|_| self.copy(len)),
            ("round-trip", &[len]) => {
                self.copy(len);
                self.client.read_one(self.output.clone())?;
            }
            ("softmax", &[rows, columns]) => {
                let ([input, output], (cubes, units)) = (self.slices(rows * columns), grid(rows));
                kernels::softmax::launch(&self.client, cubes, units, input, output, columns);
            }
            _ => return Err(format!("the peer has no workload {kind} {sizes:?}").into()),
        }
        Ok(())
    }

    fn matmul(&self, elem: ElemType, m: usize, n: usize, k: usize) -> Outcome {
        let tensor = |handle: &Handle, shape: [usize; 2]| {
            TensorHandle::new_contiguous(shape, handle.clone(), elem).binding()
        };
        let lhs = InputBinding::new(tensor(&self.inputs[0], [m, k]), elem);
        let rhs = InputBinding::new(tensor(&self.inputs[1], [k, n]), elem);
        let globals = MatmulGlobalElems { lhs: elem, rhs: elem, out: elem };
        let (out, mut elems) = (tensor(&self.output, [m, n]), MatmulElems::from_globals(&globals));
        launch_ref(&self.strategy, &self.client, lhs, rhs, out, &mut elems)
            .map_err(|error| format!("{error:?}").into())
    }

    fn copy(&self, len: usize) {
        let ([input, output], (cubes, units)) = (self.slices(len), grid(len / WIDTH));
        kernels::copy::launch(&self.client, cubes, units, WIDTH, input, output);
    }

    fn slices(&self, len: usize) -> [BufferArg; 2] {
        // SAFETY: the caller wrote `len` elements to each file.
        [&self.inputs[0], &self.output]
            .map(|h| unsafe { BufferArg::from_raw_parts(h.clone(), len) })
    }

    fn sync(&self) -> Outcome {
        Ok(block_on(self.client.sync())?)
    }
}

fn grid(units: usize) -> (CubeCount, CubeDim) {
    (CubeCount::new_1d((units as u32).div_ceil(UNITS)), CubeDim::new_1d(UNITS))
}

fn main() -> Outcome {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [target, folder, kind, sizes @ ..] = &arguments[..] else {
        return Err("usage: peer-bench spirv|wgsl FOLDER KIND SIZES..".into());
    };
    let sizes = sizes.iter().map(|size| size.parse()).collect::<Result<Vec<_>, _>>()?;
    let peer = Peer::open(target, Path::new(folder))?;
    peer.sync()?;
    println!("ok");
    for request in std::io::stdin().lines() {
        let request = request?;
        if let Some(calls) = request.strip_prefix("time ") {
            let (calls, start): (u32, _) = (calls.parse()?, Instant::now());
            let mut waited = Duration::ZERO;
            for _ in 0..calls {
                peer.call(kind, &sizes)?;
                if kind == "queue" {
                    let start = Instant::now();
                    peer.sync()?;
                    waited += start.elapsed();
                }
            }
            if kind != "queue" {
                peer.sync()?;
            }
            println!("ok {}", (start.elapsed() - waited).as_secs_f64());
        } else if request == "save" {
            let result = peer.client.read_one(peer.output.clone())?;
            std::fs::write(Path::new(folder).join("output"), &*result)?;
            println!("ok");
        } else {
            return Err(format!("`{request}` is not `time N` or `save`").into());
        }
    }
    Ok(())
}
