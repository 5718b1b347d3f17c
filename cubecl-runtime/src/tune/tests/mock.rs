//! A device whose clock moves only when a candidate says so.

use crate::backend::{At, Compiler, Download, Queue};
use crate::lock::lock;
use crate::tune::{Contest, Question, answer};
use crate::{Capabilities, Client, DeviceClass, DeviceInfo, DeviceKind, Error};
use cubecl_ir::{Elem, Kernel};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// A candidate. Its output is whether the result is right.
#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub name: &'static str,
    /// The name of the kernel that it launches.
    pub code: &'static str,
    pub micros: u64,
    pub work: fn(&Gpu, &mut bool) -> Result<(), Error>,
}

impl Plan {
    pub(crate) const fn new(name: &'static str, micros: u64) -> Self {
        let work = |_: &Gpu, right: &mut bool| {
            *right = true;
            Ok(())
        };
        Self { name, code: name, micros, work }
    }
}

pub(crate) fn fault() -> Error {
    Error::Fault { kernel: "k".into(), cause: "bad index".into(), file: "k.rs", line: 1 }
}

pub(crate) fn gpu_info() -> DeviceInfo {
    DeviceInfo::new(DeviceKind::Vulkan, 0, "mock".into(), DeviceClass::DiscreteGpu, "1.0".into())
}

#[derive(Clone)]
pub(crate) struct Gpu {
    pub client: Client,
    pub backend: Backend,
    pub folder: Option<PathBuf>,
}

impl Gpu {
    pub(crate) fn new(folder: Option<&Path>) -> Self {
        Self::posing_as(gpu_info(), folder)
    }

    pub(crate) fn posing_as(info: DeviceInfo, folder: Option<&Path>) -> Self {
        Self::with(info, Capabilities::default(), folder)
    }

    pub(crate) fn with(
        info: DeviceInfo,
        capabilities: Capabilities,
        folder: Option<&Path>,
    ) -> Self {
        let backend = Backend::default();
        let client = Client::from_backend(info, capabilities, backend.clone(), backend.clone());
        let mut client = client.unwrap();
        // Set afterwards, so that `CUBECL_DISABLE` has no say.
        Arc::get_mut(&mut client.target).unwrap().capabilities.math_library = true;
        Self { client, backend, folder: folder.map(Path::to_owned) }
    }

    /// [`Client::tune`], with this device's folder in place of the user's.
    pub(crate) fn tune(&self, key: &str, plans: &[Plan]) -> Result<&'static str, Error> {
        let names: Vec<_> = plans.iter().map(|plan| plan.name).collect();
        let contest = Contest {
            client: &self.client,
            prepare: &mut || Ok(false),
            run: &mut |index, right| {
                lock(&self.backend.0).runs.push(names[index]);
                lock(&self.backend.0).clock += Duration::from_micros(plans[index].micros);
                self.launch(plans[index].code);
                (plans[index].work)(self, right)
            },
            check: async |_, &right: &bool| Ok(right),
        };
        let winner = answer(Question::new("test", key, &names)?, contest, || self.folder.clone());
        Ok(names[self.client.block_on("tune_async", winner)?])
    }

    /// Tunes a list that `fast` must win, and says whether it was timed.
    pub(crate) fn tunes_anew(&self, key: &str, plans: &[Plan]) -> bool {
        assert_eq!(self.tune(key, plans), Ok("fast"));
        self.take_runs().iter().any(|&run| run != "fast")
    }

    pub(crate) fn take_runs(&self) -> Vec<&'static str> {
        std::mem::take(&mut lock(&self.backend.0).runs)
    }

    /// Makes the next wait for the device fail.
    pub(crate) fn fail_later(&self, error: Error) {
        lock(&self.backend.0).failure = Some(error);
        self.launch("failing");
    }

    pub(crate) fn launch(&self, name: &'static str) {
        let kernel = self
            .client
            .cached_kernel(name, &[], [1; 3], |_, _| Ok(Kernel::new(name, [1; 3], Elem::U32)));
        // SAFETY: the kernel is empty.
        unsafe { self.client.dispatch(&kernel.unwrap(), [1; 3], &[], &mut [0]) }.unwrap();
    }
}

#[derive(Clone, Default)]
pub(crate) struct Backend(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    runs: Vec<&'static str>,
    clock: Duration,
    marks: Vec<Duration>,
    failure: Option<Error>,
}

impl Compiler for Backend {
    type Program = ();

    fn compile(&self, _: &Kernel) -> Result<(), Error> {
        Ok(())
    }
}

impl Queue for Backend {
    type Program = ();
    type Memory = ();
    type Graph = ();

    fn allocate(&mut self, _: u64) -> Result<(), Error> {
        Ok(())
    }

    fn free(&mut self, (): ()) {}

    fn clear(&mut self, (): &(), _: u64) -> Result<(), Error> {
        Ok(())
    }

    fn copy(&mut self, _: At<()>, _: At<()>, _: u64) -> Result<(), Error> {
        Ok(())
    }

    fn write(&mut self, _: At<()>, _: &[u8]) -> Result<(), Error> {
        Ok(())
    }

    fn launch(&mut self, (): &(), _: [u32; 3], _: &[&()], _: &[u32]) -> Result<(), Error> {
        let is_fault = |error: &mut Error| matches!(error, Error::Fault { .. });
        lock(&self.0).failure.take_if(is_fault).map_or(Ok(()), Err)
    }

    fn download(&mut self, _: &[(At<()>, u64)]) -> Result<Box<dyn Download>, Error> {
        Ok(Box::new(self.clone()))
    }

    fn mark(&mut self) -> Result<(), Error> {
        let state = &mut *lock(&self.0);
        state.marks.push(state.clock);
        Ok(())
    }

    fn intervals(&mut self) -> Result<Option<Vec<Duration>>, Error> {
        let marks = std::mem::take(&mut lock(&self.0).marks);
        Ok(Some(marks.as_chunks().0.iter().map(|&[start, end]| end - start).collect()))
    }
}

impl Download for Backend {
    fn wait(self: Box<Self>, _: &mut dyn FnMut(&[u8])) -> Result<(), Error> {
        lock(&self.0).failure.take().map_or(Ok(()), Err)
    }
}
