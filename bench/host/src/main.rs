//! Runs one workload on a library for the host's processor, as `cubecl-bench` asks.
//!
//! `host-bench LIBRARY THREADS` replies `ok NAME`, or `ok missing REASON`, and ends. With
//! `FOLDER KIND SIZES..` after those, it answers as `bench/peer` does.

mod loops;
mod openblas;
mod product;

use faer::Par;
use openblas::OpenBlas;
use product::Product;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const USAGE: &str = "usage: host-bench openblas|faer|rayon THREADS [FOLDER KIND SIZES..]";

enum Library {
    OpenBlas(OpenBlas),
    Faer(ThreadPool),
    Rayon(ThreadPool),
}

impl Library {
    fn open(name: &str, threads: NonZeroUsize) -> Outcome<Self> {
        let pool = || ThreadPoolBuilder::new().num_threads(threads.get()).build();
        Ok(match name {
            // SAFETY: this process has no other thread yet.
            "openblas" => Self::OpenBlas(unsafe { OpenBlas::load(threads.get().try_into()?) }?),
            "faer" => Self::Faer(pool()?),
            "rayon" => Self::Rayon(pool()?),
            _ => return Err(USAGE.into()),
        })
    }

    /// The crates' versions are those that the manifest pins.
    fn name(&self) -> &str {
        match self {
            Self::OpenBlas(library) => &library.name,
            Self::Faer(_) => "faer 0.24.4",
            Self::Rayon(_) => "rayon 1.12.0",
        }
    }

    /// Runs `work` in the library's pool, so that no call pays for entering it.
    fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match self {
            Self::OpenBlas(_) => work(),
            Self::Faer(pool) | Self::Rayon(pool) => pool.install(work),
        }
    }

    fn call(&self, kind: &str, sizes: &[usize], inputs: &[&[f32]], out: &mut [f32]) -> Outcome {
        match self {
            Self::OpenBlas(library) => library.multiply(Product::new(kind, sizes, inputs, out)?),
            Self::Faer(pool) => {
                Product::new(kind, sizes, inputs, out)?.by_faer(match pool.current_num_threads() {
                    1 => Par::Seq,
                    threads => Par::rayon(threads),
                })
            }
            Self::Rayon(_) => loops::run(kind, sizes, inputs, out)?,
        }
        Ok(())
    }
}

/// A file's elements. They start on a cache line, so that no vector load straddles two.
struct Buffer {
    storage: Vec<f32>,
    start: usize,
}

impl Buffer {
    const LINE_BYTES: usize = 64;

    fn read(path: &Path) -> Outcome<Self> {
        let bytes = std::fs::read(path).map_err(|why| format!("{}: {why}", path.display()))?;
        let mut storage = Vec::<f32>::with_capacity((bytes.len() + Self::LINE_BYTES) / 4);
        let start = storage.as_ptr().addr().wrapping_neg() % Self::LINE_BYTES / 4;
        storage.resize(start, 0.0);
        storage.extend(bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes));
        Ok(Self { storage, start })
    }
}

fn serve(library: &Library, folder: &Path, kind: &str, sizes: &[usize]) -> Outcome {
    let inputs = ["0", "1"].map(|name| folder.join(name)).into_iter().filter(|path| path.exists());
    let inputs = inputs.map(|path| Buffer::read(&path)).collect::<Outcome<Vec<_>>>()?;
    let inputs: Vec<_> = inputs.iter().map(|input| &input.storage[input.start..]).collect();
    let mut output = Buffer::read(&folder.join("output"))?;
    let out = &mut output.storage[output.start..];
    println!("ok");
    for request in std::io::stdin().lines() {
        let request = request?;
        if let Some(calls) = request.strip_prefix("time ") {
            let calls: u32 = calls.parse()?;
            let time = library.enter(|| {
                let start = Instant::now();
                let done = (0..calls).try_for_each(|_| library.call(kind, sizes, &inputs, out));
                done.map(|()| start.elapsed())
            })?;
            println!("ok {}", time.as_secs_f64());
        } else if request == "save" {
            std::fs::write(folder.join("output"), bytemuck::cast_slice(out))?;
            println!("ok");
        } else {
            return Err(format!("`{request}` is not `time N` or `save`").into());
        }
    }
    Ok(())
}

fn count(text: &str) -> Outcome<NonZeroUsize> {
    Ok(text.parse().map_err(|_| format!("`{text}` is not a number above zero"))?)
}

fn run() -> Outcome {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [name, threads, workload @ ..] = &arguments[..] else { return Err(USAGE.into()) };
    match (Library::open(name, count(threads)?), workload) {
        (Ok(library), []) => println!("ok {}", library.name()),
        (Err(reason), []) => println!("ok missing {reason}"),
        (library, [folder, kind, sizes @ ..]) => {
            let sizes = sizes.iter().map(|size| Ok(count(size)?.get()));
            serve(&library?, Path::new(folder), kind, &sizes.collect::<Outcome<Vec<_>>>()?)?;
        }
        _ => return Err(USAGE.into()),
    }
    Ok(())
}

fn main() -> ExitCode {
    if let Err(error) = run() {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
