//! Readings of the device's clock.

use crate::gpu::Gpu;
use cubecl_runtime::Error;
use cubecl_runtime::backend::{Download, MAX_MARKS};
use std::time::Duration;

pub(crate) struct Timer {
    pub queries: wgpu::QuerySet,
    /// How many have been written.
    pub marks: u32,
    /// Those before them, on their way to the host.
    pub requested: Vec<Box<dyn Download>>,
    /// Each timed pass dispatches this, since Metal writes no timestamp for an empty pass.
    nothing: wgpu::ComputePipeline,
}

impl Timer {
    pub(crate) fn new(gpu: &Gpu) -> Result<Self, Error> {
        let descriptor = wgpu::QuerySetDescriptor {
            label: None,
            ty: wgpu::QueryType::Timestamp,
            count: MAX_MARKS,
        };
        let queries = gpu.require(|device| device.create_query_set(&descriptor))?;
        Ok(Self {
            queries,
            marks: 0,
            requested: Vec::new(),
            nothing: gpu.built_in("@compute @workgroup_size(1) fn main() {}")?,
        })
    }

    /// Notes the clock by a pass, which is the one way that every adapter offers.
    pub(crate) fn mark(&mut self, encoder: &mut wgpu::CommandEncoder) {
        let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
            query_set: &self.queries,
            beginning_of_pass_write_index: None,
            end_of_pass_write_index: Some(self.marks),
        });
        let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
        let mut pass = encoder.begin_compute_pass(&descriptor);
        pass.set_pipeline(&self.nothing);
        pass.dispatch_workgroups(1, 1, 1);
        self.marks += 1;
    }

    /// The time within each pair of the requested readings, unless the device skipped one or restarted its clock.
    pub(crate) fn intervals(&mut self, gpu: &Gpu) -> Result<Option<Vec<Duration>>, Error> {
        let (mut ticks, period) = (Vec::<u64>::new(), f64::from(gpu.queue.get_timestamp_period()));
        for download in self.requested.drain(..) {
            download
                .wait(&mut |part| ticks.extend(bytemuck::pod_collect_to_vec::<_, u64>(part)))?;
        }
        let interval = |&[start, end]: &[u64; 2]| {
            let ticks = end.checked_sub(start).filter(|_| start > 0)?;
            Some(Duration::from_nanos((ticks as f64 * period) as u64))
        };
        Ok(ticks.as_chunks().0.iter().map(interval).collect())
    }
}
