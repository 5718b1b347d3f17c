//! A product's first call in a new process, with an empty disk cache or a warm one.

use super::folder::Folder;
use super::ours::{Clock, Multiplication};
use super::trial::{self, Real};
use super::{Contender, Entrant};
use crate::child::Child;
use crate::workload::{Dtype, Product, Workload};
use anyhow::{Result, bail};
use cubecl::matmul::MatmulPrecision;
use cubecl::prelude::{bf16, f16, tf32};
use std::process::Command;
use std::time::Duration;

/// The case's own limit is usually the shorter.
const LIMIT: Duration = Duration::from_secs(150);

/// Makes each call in a process of its own.
pub struct FirstCall<'a> {
    pub device: &'a str,
    pub product: Product,
    /// The cache that all the processes share. Without one, each has an empty folder.
    pub cache: Option<Folder>,
}

impl FirstCall<'_> {
    fn call(&self, cache: &Folder) -> Result<Duration> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["first-call", self.device, &Workload::Matmul(self.product).to_string()]);
        command.env("CUBECL_CACHE_DIR", cache.path());
        let mut child = Child::spawn(command)?;
        let seconds = child.reply(LIMIT)?.parse()?;
        // It may write to its cache until it ends.
        child.finish(LIMIT)?;
        Ok(Duration::try_from_secs_f64(seconds)?)
    }
}

impl Entrant for FirstCall<'_> {
    fn time(&mut self, calls: u32) -> Result<Duration> {
        let call = |_| match &self.cache {
            Some(cache) => self.call(cache),
            None => self.call(&Folder::new()?),
        };
        (0..calls).map(call).sum()
    }

    /// A process gives a time only for a result that it has checked.
    fn check(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The new process's part. It prints the time of the call and the wait, and of nothing before them.
pub fn serve(device: &str, workload: Workload) -> Result<()> {
    let Workload::Matmul(product) = workload else { bail!("`{workload}` is not a product") };
    let clock = Clock { client: cubecl::open(device)?, by_host: true, shares_cores: false };
    let time = match product.dtype {
        Dtype::Bf16 => multiply::<bf16, _>(&clock, product),
        Dtype::F16 => multiply::<f16, _>(&clock, product),
        Dtype::Tf32 => multiply::<tf32, _>(&clock, product),
        Dtype::F32 => multiply::<f32, _>(&clock, product),
    }?;
    println!("\nok {}", time.as_secs_f64());
    Ok(())
}

fn multiply<P, E>(clock: &Clock, product: Product) -> Result<Duration>
where
    P: MatmulPrecision<Input = E, Output = E>,
    E: Real,
{
    let trial = trial::of_product::<E>(product);
    let mut ours = Multiplication::<P, E>::new(clock, product, None, &trial)?;
    let time = ours.time(1)?;
    trial.check(&ours.output()?).map(|()| time)
}
