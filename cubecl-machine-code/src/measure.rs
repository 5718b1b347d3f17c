//! Compiles cases for one chip, and reads the files that each leaves in the dump's folder.

use crate::busy::{self, Tiles};
use crate::case::Case;
use crate::chip::{Chip, Compiler};
use crate::listing::{self, Gap, Hot, Instruction, Kind, number_after};
use crate::table::{Figures, Row};
use anyhow::{Context, Result, ensure};
use cubecl::matmul::Tiling;
use cubecl::{Capabilities, Client, Error, Export};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

/// From asking memory for bytes to having them, as microbenchmarks of an H100 give it.
const LATENCY_NANOSECONDS: f64 = 630.0;

pub struct Bench {
    chip: &'static Chip,
    /// The device that Mesa's shim poses as.
    mesa: Option<Client>,
    dump: PathBuf,
}

/// What a compiler says of a kernel. Registers have 32 bits, and are one unit's.
struct Resources {
    registers: u32,
    spills: u32,
    shared_bytes: u32,
    plane_width: u32,
}

/// One of a case's kernels. Its code is empty if it was not read.
struct Compiled {
    launch: Export,
    resources: Resources,
    code: Vec<Instruction>,
}

/// What a case would launch, and what was weighed.
struct Planned {
    launches: Vec<Export>,
    tilings: Vec<Tiling>,
    device: Capabilities,
}

impl Bench {
    pub fn new(chip: &'static Chip) -> Result<Self> {
        let dump = std::env::var_os("CUBECL_DUMP").context("CUBECL_DUMP is not set")?.into();
        let mesa = (!chip.is_nvidia()).then(|| cubecl::open("vulkan")).transpose()?;
        Ok(Self { chip, mesa, dump })
    }

    /// The tilings that the library weighs for a case.
    pub fn tilings(&self, case: &Case) -> Result<Vec<Tiling>> {
        Ok(self.export(case)?.tilings)
    }

    /// Runs the case where nothing but NVRTC compiles it.
    fn export(&self, case: &Case) -> Result<Planned> {
        let mut seen = None;
        let work = |client: &Client| -> Result<(), Error> {
            seen = Some((case.run(client)?, client.capabilities().clone()));
            Ok(())
        };
        let launches = match (self.chip.compiler, &self.mesa) {
            (Compiler::Nvrtc(capability), _) => cubecl::cuda::export_ptx(capability, work),
            (_, client) => {
                cubecl::vulkan::export(client.as_ref().context("no device")?.capabilities(), work)
            }
        }?;
        let (tilings, device) = seen.context("it did not run")?;
        Ok(Planned { launches, tilings, device })
    }

    /// The figures of the case's main kernel, with the spills and the compile time of them all. The
    /// files are left in `keep`.
    pub fn measure(&self, case: &Case, keep: &Path) -> Result<Row> {
        if self.dump.exists() {
            fs::remove_dir_all(&self.dump)?;
        }
        let Planned { mut launches, tilings, device } = self.export(case)?;
        if let Some(client) = &self.mesa {
            // A new client compiles afresh. A shim never finishes work, so none is waited for.
            client.without("")?.record(|client| case.run(client))?;
        }
        fs::create_dir_all(keep)?;
        fs::remove_dir_all(keep).and_then(|()| fs::rename(&self.dump, keep))?;

        let mut logs = Vec::new();
        for entry in fs::read_dir(keep)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "log") {
                logs.push((modified(&path)?, path));
            }
        }
        logs.sort();
        let (mut kernels, mut seconds) = (Vec::new(), 0.0_f64);
        for (finished, log) in &logs {
            let source = log.with_extension(if self.chip.is_nvidia() { "cu" } else { "spv" });
            seconds = seconds.max(finished.duration_since(modified(&source)?)?.as_secs_f64());
            let launch = take_launch(&mut launches, log)?;
            let resources = self.resources(&fs::read_to_string(log)?, &launch);
            let resources = resources.with_context(|| format!("in {}", log.display()))?;
            let code = match kernels.is_empty() || case.multiplies() {
                true => listing::parse(self.chip.compiler, &self.listing(log)?),
                false => Vec::new(),
            };
            kernels.push(Compiled { launch, resources, code });
        }
        let importance = |kernel: &&Compiled| Hot::of(&kernel.code, false).importance(&kernel.code);
        // The first of those that tie.
        let main =
            kernels.iter().rev().max_by_key(importance).context("the driver said nothing")?;
        let tiles = case.product_size().zip(tilings.first());
        let tiles = tiles.map(|(size, &tiling)| Tiles::new(size, tiling)).transpose()?;
        let mut figures = self.figures(case, main, tiles, &device);
        figures.spills = Some(kernels.iter().map(|kernel| kernel.resources.spills).sum());
        let units = units(&main.launch);
        let plan = tilings.first().map_or(format!("{units}-units"), Tiling::to_string);
        Ok(Row { chip: self.chip.name.into(), case: case.name.clone(), plan, figures, seconds })
    }

    fn listing(&self, log: &Path) -> Result<String> {
        if !self.chip.is_nvidia() {
            return Ok(fs::read_to_string(log.with_extension("asm"))?);
        }
        let mut nvdisasm = Command::new("nvdisasm");
        nvdisasm
            .args(["--print-code", "--no-dataflow", "--print-instruction-encoding"])
            .arg(log.with_extension("cubin"));
        let output = nvdisasm.output().context("cannot run nvdisasm")?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        fs::write(log.with_extension("asm"), &output.stdout)?;
        Ok(String::from_utf8(output.stdout)?)
    }

    fn resources(&self, log: &str, launch: &Export) -> Result<Resources> {
        let figure = |name: &str| number_after(log, name).with_context(|| format!("no `{name}`"));
        let plane_width = if self.chip.is_nvidia() { 32 } else { figure("Plane width: ")? };
        let [registers, spills, shared_bytes] = match self.chip.compiler {
            Compiler::Nvrtc(_) => {
                // These say that ptxas has made tensor cores wait, or has not traded registers.
                ensure!(!log.contains("Performance Loss") && !log.contains("ignored"), "{log}");
                let frame =
                    log.split(" bytes stack frame").next().and_then(|text| text.rsplit(' ').next());
                let frame: u32 =
                    frame.and_then(|bytes| bytes.parse().ok()).context("no stack frame")?;
                [
                    figure("Used ")?,
                    figure("stack frame, ")?.max(frame).div_ceil(4),
                    launch.shared_bytes,
                ]
            }
            Compiler::Radv(_) => {
                let scratch = figure("Scratch size: ")?.div_ceil(4 * plane_width);
                [
                    figure("\nVGPRs: ")?,
                    figure("Spilled VGPRs: ")?.max(scratch),
                    figure("LDS size: ")?,
                ]
            }
            // It counts in registers of 32 bytes, for the whole plane.
            Compiler::Anv(_) => [
                figure("Max live registers: ")? * 8 / plane_width,
                figure("Spills: ")?.max(figure("Scratch Memory Size: ")?.min(1)),
                figure("Workgroup Memory Size: ")?,
            ],
            Compiler::Turnip(_) => {
                [4 * figure("Registers used: ")?, figure("STP Count: ")?, launch.shared_bytes]
            }
            // It counts in halves.
            Compiler::Honeykrisp => [
                figure("GPRs: ")?.div_ceil(2),
                figure("Spills: ")?.max(figure("Scratch: ")?.div_ceil(4)),
                launch.shared_bytes,
            ],
        };
        Ok(Resources { registers, spills, shared_bytes, plane_width })
    }

    fn figures(
        &self,
        case: &Case,
        Compiled { launch, resources, code }: &Compiled,
        tiles: Option<Tiles>,
        device: &Capabilities,
    ) -> Figures {
        let &Resources { registers, shared_bytes, plane_width, .. } = resources;
        let by_memory = case.is_bound_by_memory();
        let multiprocessors = u64::from(device.multiprocessors.unwrap_or(1));
        let cubes = launch.cube_count.iter().map(|&count| u64::from(count)).product::<u64>();
        let busy = match tiles {
            Some(tiles) => tiles.busy(cubes, multiprocessors),
            None => busy::of_equal_cubes(cubes, multiprocessors),
        };
        let thousandths = |share: f64| (1000.0 * share).round() as u32;
        let known = Figures {
            busy: case.multiplies().then_some(thousandths(busy)),
            registers: Some(registers),
            shared: Some(shared_bytes),
            ..Figures::default()
        };
        if code.is_empty() {
            return known;
        }
        let (hot, units) = (Hot::of(code, by_memory), units(launch));
        let limits = [
            device.multiprocessor_registers / (registers.next_multiple_of(8) * units),
            self.chip.planes * plane_width / units,
            (self.chip.shared_kib << 10) / shared_bytes.max(1),
        ];
        let resident =
            cubes.min(multiprocessors * u64::from(limits.into_iter().fold(32, u32::min).max(1)));
        // The copy engine keeps a cube's whole ring filling.
        let in_flight = resident as f64
            * f64::from(match code.iter().any(|one| one.kind == Kind::BulkCopy) {
                true => shared_bytes,
                false => units * hot.bytes_in_flight(),
            });
        let ceiling = match by_memory {
            true => (in_flight / (f64::from(self.chip.bandwidth) * LATENCY_NANOSECONDS)).min(1.0),
            false => hot.busy(self.chip) * busy,
        };
        let multiplier = hot.multiplier().filter(|_| case.multiplies());
        // Attention's tiles have no one length, so none of a gap is taken to be hidden.
        let tile_cycles =
            tiles.map_or(0, |tiles| tiles.steps()) * u64::from(hot.math_cycles(self.chip));
        let gap =
            Gap::of(code, &hot).map(|gap| gap.exposed(tile_cycles.try_into().unwrap_or(u32::MAX)));
        let [instructions, math, on_shared, loads] = hot.mix();
        let share = |part: u32| Some((1000 * part + instructions / 2) / instructions);
        Figures {
            instructions: Some(instructions),
            math: share(math).filter(|_| !by_memory),
            on_shared: Some(on_shared),
            loads: Some(loads),
            in_flight: by_memory.then_some((in_flight / 1e3) as u32),
            ceiling: Some(thousandths(ceiling)),
            multiplier: multiplier.map(|multiplier| multiplier as u32),
            shared_cycles: hot
                .shared_cycles_per_product()
                .map(|cycles| (100.0 * cycles).round() as u32),
            gap,
            ..known
        }
    }
}

/// Removes every launch of the kernel whose `log` this is, and gives the first. Kernels are compiled
/// in the order of their first launches.
fn take_launch(launches: &mut Vec<Export>, log: &Path) -> Result<Export> {
    ensure!(!launches.is_empty(), "no launch is left for {}", log.display());
    let first = launches.remove(0);
    launches.retain(|launch| launch.code != first.code);
    Ok(first)
}

fn units(launch: &Export) -> u32 {
    launch.cube_dim.iter().product()
}

fn modified(path: &Path) -> Result<SystemTime> {
    fs::metadata(path).and_then(|file| file.modified()).with_context(|| path.display().to_string())
}
