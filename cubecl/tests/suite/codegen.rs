//! What the library's machine code holds. Each module needs its own device, a `CUBECL_DUMP` folder
//! to itself, one thread, and the disassemblers on the path, as `cargo xtask test` arranges.

mod views;

use crate::support::Outcome;
use cubecl::Error;
use cubecl::matmul::{Activation, Attention, Conv2d, Matmul, MatmulPrecision, Tile};
use cubecl::prelude::*;
use std::path::PathBuf;
use std::process::Command;

/// One compiled kernel's files.
struct Dumped(PathBuf);

impl Dumped {
    /// Compiles the kernel that `matmul` picks for 4096³, by running it on a corner of that.
    fn of<P>(matmul: Matmul<P>, transposed: [bool; 2]) -> Result<Self, Error>
    where
        P: MatmulPrecision<Input: Element, Output: Element>,
    {
        Self::with(matmul, transposed, None)
    }

    /// The same, with a bias before any `activation`.
    fn with<P>(
        matmul: Matmul<P>,
        transposed: [bool; 2],
        activation: Option<Activation>,
    ) -> Result<Self, Error>
    where
        P: MatmulPrecision<Input: Element, Output: Element>,
    {
        let client = crate::own_client();
        let operands = |len: usize| {
            let zeros = TensorHandle::zeros(&client, &[len, len])?;
            let [lhs, rhs] = transposed.map(|swap| zeros.transpose(0, swap.into()));
            Ok::<_, Error>((lhs?, rhs?))
        };
        let (lhs, rhs) = operands(4096)?;
        let tiling = matmul.plan(&client, &lhs, &rhs)?.tiling();
        let ((lhs, rhs), bias) = (operands(256)?, TensorHandle::zeros(&client, &[256])?);
        let matmul = match activation {
            Some(activation) => matmul.bias(&bias).activation(activation),
            None => matmul,
        };
        Self::by(|| matmul.tiling(tiling).run(&client, &lhs, &rhs))
    }

    /// The one kernel that `work` compiles.
    fn by<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<Self, Error> {
        let folder = PathBuf::from(std::env::var_os("CUBECL_DUMP").expect("CUBECL_DUMP is set"));
        let files =
            || std::fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let before: Vec<_> = files().collect();
        work()?;
        let is_new = |path: &PathBuf| {
            !before.contains(path) && path.to_string_lossy().ends_with(".traced.ir")
        };
        let traced = files().find(is_new).expect("the kernel is new, and was dumped");
        Ok(Self(traced.with_extension("")))
    }

    /// What `program`, which may have options, prints of one file.
    fn disassembly(&self, program: &str, extension: &str) -> String {
        let words = Vec::from_iter(program.split(' '));
        let file = self.0.with_extension(extension);
        let output = Command::new(words[0]).args(&words[1..]).arg(file).output();
        let output = output.unwrap_or_else(|error| panic!("{program} did not run: {error}"));
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into()
    }

    /// Asserts that the machine code has each instruction, and that ptxas had no complaint.
    #[track_caller]
    fn assert_sass(&self, instructions: &[&str]) {
        let sass = self.disassembly("nvdisasm", "cubin");
        for instruction in instructions {
            assert!(sass.contains(instruction), "{} has no {instruction}", self.0.display());
        }
        let log =
            std::fs::read_to_string(self.0.with_extension("log")).expect("the log was dumped");
        assert!(
            log.contains(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"),
            "{log}"
        );
        assert!(!log.contains("Performance Loss") && !log.contains("ignored"), "{log}");
    }

    /// Asserts that a bias and GELU add at most 11 instructions to this bare `f16` kernel for each
    /// of a unit's 128 results.
    fn assert_cheap_steps(&self, transposed: [bool; 2]) -> Outcome {
        let fused = Self::with(Matmul::<f16>::new(), transposed, Some(Activation::Gelu))?;
        fused.assert_sass(&["MUFU.EX2"]);
        let [bare, fused] = [self, &fused]
            .map(|kernel| kernel.disassembly("nvdisasm", "cubin").matches(" ;\n").count());
        assert!((bare + 128..=bare + 11 * 128).contains(&fused), "{fused} against {bare}");
        Ok(())
    }
}

const LAYOUTS: [[bool; 2]; 4] = [[false, false], [false, true], [true, false], [true, true]];

mod sm_80 {
    use super::*;

    #[test]
    #[ignore = "needs an sm_80 device and nvdisasm"]
    fn the_default_copies_asynchronously_to_tensor_cores() -> Outcome {
        for layout in LAYOUTS {
            let kernel = Dumped::of(Matmul::<f16>::new(), layout)?;
            kernel.assert_sass(&[
                "HMMA.16816.F32",
                "LDSM.16.M",
                "LDGSTS.E.BYPASS.LTC128B.128",
                "STG.E.128",
            ]);
            if layout == LAYOUTS[0] {
                kernel.assert_cheap_steps(layout)?;
            }
        }
        Ok(())
    }

    #[test]
    #[ignore = "needs an sm_80 device and nvdisasm"]
    fn loads_through_registers_are_128_bits() -> Outcome {
        let matmul = Matmul::<f16>::new().tiling("cmma:128x128x32:2x4:shared".parse()?);
        Dumped::of(matmul, LAYOUTS[0])?.assert_sass(&[
            "HMMA.16816.F32",
            "LDSM.16.M",
            "LDG.E.128",
            "STS.128",
        ]);
        Ok(())
    }

    #[test]
    #[ignore = "needs an sm_80 device and nvdisasm"]
    fn a_convolution_copies_whole_vectors_of_channels() -> Outcome {
        let client = crate::own_client();
        let zeros = |shape: &[usize]| TensorHandle::<f16>::zeros(&client, shape);
        let matmul = Matmul::<f16>::new().convolution(Conv2d::nhwc().padding([1, 1]));
        let filters = zeros(&[256, 3, 3, 128])?;
        let tiling = matmul.plan(&client, &zeros(&[32, 56, 56, 128])?, &filters)?.tiling();
        let kernel =
            Dumped::by(|| matmul.tiling(tiling).run(&client, &zeros(&[1, 3, 3, 128])?, &filters))?;
        kernel.assert_sass(&["HMMA.16816.F32", "LDGSTS.E.BYPASS.LTC128B.128", "STG.E.128"]);
        Ok(())
    }

    #[test]
    #[ignore = "needs an sm_80 device and nvdisasm"]
    fn attention_stays_in_registers() -> Outcome {
        let client = crate::own_client();
        let prompt = ["HMMA.16816.F32", "LDGSTS", "MUFU.EX2", "STG.E.128"];
        for (queries, depth, instructions) in
            [(16, 64, &prompt[..]), (16, 128, &prompt), (1, 128, &["LDG.E.128", "SHFL"])]
        {
            let x = TensorHandle::<f16>::zeros(&client, &[queries, depth])?;
            let attention = Attention::new().causal(true);
            Dumped::by(|| attention.run(&client, &x, &x, &x))?.assert_sass(instructions);
        }
        Ok(())
    }

    #[test]
    #[ignore = "needs an sm_80 device and nvdisasm"]
    fn f32_stays_in_registers() -> Outcome {
        Dumped::of(Matmul::<f32>::new(), LAYOUTS[0])?.assert_sass(&["FFMA", "LDGSTS", "LDS.128"]);
        Ok(())
    }
}

mod sm_90 {
    use super::*;

    #[test]
    #[ignore = "needs an sm_90 device and nvdisasm"]
    fn views_cost_nothing() -> Outcome {
        views::assert_free(&views::SASS)
    }

    #[test]
    #[ignore = "needs an sm_90 device and nvdisasm"]
    fn the_default_feeds_warpgroups_by_the_copy_engine() -> Outcome {
        let hopper = ["HGMMA.64x256x", "UTMALDG.3D.MULTICAST", "UTMASTG", "USETMAXREG"];
        for layout in LAYOUTS {
            Dumped::of(Matmul::<bf16>::new(), layout)?.assert_sass(&hopper);
        }
        Dumped::of(Matmul::<tf32>::new(), LAYOUTS[1])?.assert_sass(&hopper);
        let half = Dumped::of(Matmul::<f16>::new(), LAYOUTS[0])?;
        half.assert_sass(&hopper);
        half.assert_cheap_steps(LAYOUTS[0])
    }

    /// A unit holds 32 elements of a line.
    fn assert_one_wide_pass<E: Element + Float>() -> Outcome {
        use cubecl::std::{LayerNorm, softmax, sum};
        let (client, tile) = (crate::own_client(), 32 * size_of::<E>() / 16);
        let zeros = |shape: &[usize]| TensorHandle::<E>::zeros(&client, shape);
        let (x, long, row) = (zeros(&[2, 4096])?, zeros(&[16_384])?, zeros(&[4096])?);
        let norm = LayerNorm::new().weight(&row).bias(&row);
        for (kernel, loads, stores) in [
            (Dumped::by(|| sum(&client, &long, None))?, tile, 0),
            (Dumped::by(|| softmax(&client, &x, 1))?, tile, tile),
            (Dumped::by(|| norm.run(&client, &x))?, 3 * tile, tile),
        ] {
            kernel.assert_sass(&["SHFL"]);
            let sass = kernel.disassembly("nvdisasm", "cubin");
            let found = ["LDG.", "LDG.E.128", "STG.E.128"].map(|name| sass.matches(name).count());
            assert_eq!(found, [loads, loads, stores], "{}", kernel.0.display());
        }
        Ok(())
    }

    #[test]
    #[ignore = "needs an sm_90 device and nvdisasm"]
    fn sum_softmax_and_layer_norm_read_once_in_128_bits() -> Outcome {
        assert_one_wide_pass::<f32>().and_then(|()| assert_one_wide_pass::<bf16>())
    }
}

mod vulkan {
    use super::*;

    #[test]
    #[ignore = "needs a Vulkan device and spirv-dis"]
    fn views_cost_nothing() -> Outcome {
        views::assert_free(&views::SPIR_V)
    }

    #[test]
    #[ignore = "needs a Vulkan device with cooperative matrices, and spirv-dis"]
    fn cmma_is_cooperative_matrices() -> Outcome {
        let kernel = Dumped::of(Matmul::<f16>::new().tile(Tile::Cmma), LAYOUTS[0])?;
        assert!(kernel.disassembly("spirv-dis", "spv").contains("OpCooperativeMatrixMulAddKHR"));
        Ok(())
    }
}
