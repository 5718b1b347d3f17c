//! What views, epilogues, tiles and reductions cost in machine code, beyond `cargo xtask machine-code`.
//!
//! Each module needs its own device, a `CUBECL_DUMP` folder to itself, one thread, and the
//! disassemblers on the path, as `cargo xtask test` arranges.

#[path = "../../examples/flash_attention.rs"]
mod flash_attention;
mod plain;
mod views;

use crate::support::Outcome;
use cubecl::Error;
use cubecl::matmul::{Activation, Matmul};
use cubecl::prelude::*;
use std::path::PathBuf;
use std::process::Command;

/// One compiled kernel's files.
struct Dumped(PathBuf);

impl Dumped {
    /// Compiles the kernel that is picked for 4096³ of `f16`, with any bias and GELU, by running it
    /// on a corner of that.
    fn product(is_fused: bool) -> Result<Self, Error> {
        let client = crate::own_client();
        let zeros = |shape: &[usize]| TensorHandle::<f16>::zeros(&client, shape);
        let (large, small, bias) = (zeros(&[4096; 2])?, zeros(&[256; 2])?, zeros(&[256])?);
        let matmul = Matmul::<f16>::new();
        let matmul = matmul.clone().tiling(matmul.plan(&client, &large, &large)?.tiling());
        let matmul =
            if is_fused { matmul.bias(&bias).activation(Activation::Gelu) } else { matmul };
        Self::by(|| matmul.run(&client, &small, &small))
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

    /// The SASS of the one kernel that `work` launches, for a chip that need not be here.
    fn exported(chip: u32, work: fn(&Client) -> Outcome) -> Result<String, Error> {
        let kernel = Self::by(|| cubecl::cuda::export_ptx(chip, work))?;
        let sass = kernel.disassembly("nvdisasm", "cubin");
        // Another chip's may have the same name, and the row checks that dumps are for its own.
        for extension in ["traced.ir", "ptx", "cubin"] {
            std::fs::remove_file(kernel.0.with_extension(extension)).expect("it was dumped");
        }
        Ok(sass)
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
}

/// Asserts that a bias and GELU add at most 12 instructions for each of a unit's 128 results.
fn assert_cheap_epilogue() -> Outcome {
    let [bare, fused] = [Dumped::product(false)?, Dumped::product(true)?]
        .map(|kernel| kernel.disassembly("nvdisasm", "cubin").matches(" ;\n").count());
    assert!((bare + 128..=bare + 12 * 128).contains(&fused), "{fused} against {bare}");
    Ok(())
}

mod sm_80 {
    use super::*;

    #[test]
    #[ignore = "needs an sm_80 device and nvdisasm"]
    fn an_epilogue_is_cheap() -> Outcome {
        assert_cheap_epilogue()
    }

    #[test]
    #[ignore = "needs an sm_80 device and nvdisasm"]
    fn flash_attention_stores_nothing_to_shared_memory() -> Outcome {
        let kernel = Dumped::by(|| flash_attention::main().map_err(|error| panic!("{error:#}")))?;
        let sass = kernel.disassembly("nvdisasm", "cubin");
        let [stores, copies, products] =
            [" STS", " LDGSTS", " HMMA"].map(|name| sass.matches(name).count());
        assert!(stores == 0 && copies > 0 && products > 0, "{stores}, {copies}, {products}");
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
    fn an_epilogue_is_cheap() -> Outcome {
        assert_cheap_epilogue()
    }

    #[test]
    #[ignore = "needs NVRTC and nvdisasm"]
    fn records_move_in_the_widest_accesses() -> Outcome {
        plain::assert_widest_accesses()
    }

    #[test]
    #[ignore = "needs NVRTC and nvdisasm"]
    fn a_fast_inverse_root_is_one_instruction() -> Outcome {
        plain::assert_one_inverse_root()
    }

    #[test]
    #[ignore = "needs NVRTC and nvdisasm"]
    fn halves_are_computed_and_converted_in_pairs() -> Outcome {
        for chip in [80, 90, 100, 120] {
            let sass = Dumped::exported(chip, crate::pairs::launch_blend)?;
            let count = |names: &[&str]| names.iter().map(|name| sass.matches(name).count()).sum();
            let found: [usize; 2] = [count(&[" F2FP"]), count(&[" F2F.", " PRMT"])];
            assert_eq!(found, [4, 0], "on sm_{chip}:\n{sass}");
        }
        Ok(())
    }

    #[test]
    #[ignore = "needs NVRTC and nvdisasm"]
    fn blackwell_loads_tiles_by_tma() -> Outcome {
        for chip in [100, 120] {
            let sass = Dumped::exported(chip, crate::tile::loaders::launch_persistent)?;
            let found =
                [" UTMALDG", " HMMA", " LDGSTS", " CALL.ABS"].map(|name| sass.contains(name));
            assert_eq!(found, [true, true, false, false], "on sm_{chip}");
        }
        Ok(())
    }

    #[test]
    #[ignore = "needs NVRTC and nvdisasm"]
    fn fp8_is_multiplied_on_tensor_cores() -> Outcome {
        for (chip, product) in [(89, " QMMA"), (90, " QGMMA"), (100, " HMMA"), (120, " QMMA")] {
            let sass = Dumped::exported(chip, crate::tile::fp8::launch_product)?;
            assert!(sass.contains(product) && !sass.contains(" FFMA"), "on sm_{chip}:\n{sass}");
        }
        Ok(())
    }

    /// A unit holds 32 elements of a line.
    fn assert_one_wide_pass<E: Element + Float>() -> Outcome {
        use cubecl::std::{LayerNorm, softmax, sum};
        let (client, tile) = (crate::own_client(), 32 * size_of::<E>() / 16);
        let zeros = |shape: &[usize]| TensorHandle::<E>::zeros(&client, shape);
        let (x, long, row) = (zeros(&[2, 4096])?, zeros(&[16_384])?, zeros(&[4096])?);
        let norm = LayerNorm::new().weight(&row).bias(&row);
        // Layer norm also loads the line's first element.
        for (kernel, loads, narrow, stores) in [
            (Dumped::by(|| sum(&client, &long, None))?, tile, 0, 0),
            (Dumped::by(|| softmax(&client, &x, 1))?, tile, 0, tile),
            (Dumped::by(|| norm.run(&client, &x))?, 3 * tile, 1, tile),
        ] {
            let sass = kernel.disassembly("nvdisasm", "cubin");
            let found = ["LDG.", "LDG.E.128", "STG.E.128"].map(|name| sass.matches(name).count());
            assert_eq!(found, [loads + narrow, loads, stores], "{}", kernel.0.display());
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
}
