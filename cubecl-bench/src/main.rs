//! Benchmarks, and the survey of devices that they and the tests start from.

mod devices;

use clap::Parser;

#[derive(Parser)]
enum Task {
    /// Lists the devices, as JSON
    Devices,
}

fn main() -> anyhow::Result<()> {
    let Task::Devices = Task::parse();
    println!("{}", serde_json::to_string(&devices::Survey::take())?);
    Ok(())
}
