//! A browser's WebGPU, which answers only by promises.

use super::Submission;
use crate::gpu::Failure;
use cubecl_runtime::Error;
use cubecl_runtime::backend::Job;
use js_sys::{Promise, Reflect, Set};
use std::sync::{Mutex, PoisonError};
use wasm_bindgen::{JsCast, JsValue};
use wasm_bindgen_futures::{JsFuture, future_to_promise};

/// The property at a `path` from the global object, if it is there.
fn global(path: &[&str]) -> Option<JsValue> {
    let child = |parent: JsValue, name: &&str| Reflect::get(&parent, &(*name).into()).ok();
    path.iter().try_fold(js_sys::global().into(), child).filter(JsValue::is_truthy)
}

/// The browser's fastest adapter.
pub(crate) async fn adapters() -> Result<Vec<wgpu::Adapter>, Error> {
    if global(&["navigator", "gpu"]).is_none() {
        return Err(Error::NoDevice(match global(&["isSecureContext"]) {
            Some(_) => "this browser has no WebGPU".into(),
            None => "a page has WebGPU only if it comes from localhost or by HTTPS".into(),
        }));
    }
    let power_preference = wgpu::PowerPreference::HighPerformance;
    let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
    let adapter = wgpu::Instance::default().request_adapter(&options).await;
    let none = |_| Error::NoDevice("this browser's WebGPU is off, or has no adapter here".into());
    Ok(vec![adapter.map_err(none)?])
}

/// wgpu leaves out the maker, whose compiler's faults must be worked around. Most browsers give no description.
pub(crate) fn adapter_info(device: &wgpu::Device) -> wgpu::AdapterInfo {
    let mut info = device.adapter_info();
    let Some(about) = device.as_webgpu().map(|device| device.adapter_info()) else { return info };
    let (maker, architecture) = (about.vendor(), about.architecture());
    let (vendor, name) = match &*maker {
        _ if architecture == "swiftshader" => (0, "SwiftShader"),
        "nvidia" => (0x10de, "NVIDIA"),
        "amd" => (0x1002, "AMD"),
        "intel" => (0x8086, "Intel"),
        "qualcomm" => (0x5143, "Qualcomm"),
        "apple" => (0, "Apple"),
        "" => (0, "A GPU"),
        other => (0, other),
    };
    info.vendor = vendor;
    if !info.name.to_lowercase().starts_with(&name.to_lowercase()) {
        let detail = if info.name.is_empty() { &architecture } else { &info.name };
        let detail = if detail.eq_ignore_ascii_case(name) { "" } else { detail };
        info.name = format!("{name} {detail}").trim_end().into();
    }
    info
}

/// Whether shaders may use an extension of WGSL.
pub(crate) fn has_language_feature(name: &str) -> bool {
    let features = global(&["navigator", "gpu", "wgslLanguageFeatures"]);
    features.is_some_and(|features| features.unchecked_into::<Set>().has(&name.into()))
}

pub(crate) fn compiling<T>(compile: impl FnOnce() -> T) -> Result<T, String> {
    Ok(compile())
}

pub(crate) struct Driver {
    queue: wgpu::Queue,
    /// The device, if it is not the program's.
    own: Option<wgpu::Device>,
    failure: Failure,
    /// Settles once every step so far has run.
    last: Mutex<Promise>,
}

impl Driver {
    pub(crate) fn new(
        device: &wgpu::Device,
        queue: &wgpu::Queue,
        is_own: bool,
        failure: &Failure,
    ) -> Result<Self, Error> {
        if device.as_webgpu().is_none() {
            return Err(Error::NoDevice("the device is not the browser's WebGPU".into()));
        } else if !is_own {
            // Here a callback is added to the program's, and does not replace it.
            crate::gpu::watch_for_loss(device, failure);
        }
        let (own, last) = (is_own.then(|| device.clone()), Promise::resolve(&JsValue::UNDEFINED));
        Ok(Self { queue: queue.clone(), own, failure: failure.clone(), last: Mutex::new(last) })
    }

    /// Runs a `step` after the earlier ones. WebGPU settles its own promises in any order.
    fn then(&self, step: impl Future<Output = ()> + 'static) {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = JsFuture::from(last.clone());
        *last = future_to_promise(async move {
            let earlier = earlier.await;
            step.await;
            earlier
        });
    }

    pub(crate) fn is_valid(&self) -> bool {
        true
    }

    /// Nothing is known yet of what some error scopes have `caught`. It fails the device before the next wait ends.
    pub(crate) fn error(
        &self,
        caught: impl Future<Output = Option<Error>> + 'static,
    ) -> Option<Error> {
        let failure = self.failure.clone();
        self.then(async move {
            if let Some(error) = caught.await {
                failure.get_or_init(|| error.to_string());
            }
        });
        None
    }

    pub(crate) fn submit(&self, commands: Option<wgpu::CommandBuffer>) -> Option<Submission> {
        self.queue.submit(commands);
        Some(0)
    }

    pub(crate) fn wait(&self, _: Submission) -> Result<(), String> {
        Ok(())
    }

    /// A `callback` for wgpu, which later jobs wait for.
    pub(crate) fn awaited<T, F: FnOnce(T) + Send>(
        &self,
        callback: F,
    ) -> impl FnOnce(T) + Send + use<T, F> {
        let mut resolve = None;
        let called = JsFuture::from(Promise::new(&mut |function, _| resolve = Some(function)));
        self.then(async { drop(called.await) });
        move |result| {
            callback(result);
            resolve.iter().for_each(|resolve| drop(resolve.call0(&JsValue::UNDEFINED)));
        }
    }

    pub(crate) fn call_back(&self, job: Job) {
        let done = self.awaited(|()| ());
        self.queue.on_submitted_work_done(|| done(()));
        self.then(async { job() });
    }
}

/// Its memory would otherwise wait for the garbage collector, which does not know its size.
impl Drop for Driver {
    fn drop(&mut self) {
        self.own.iter().for_each(wgpu::Device::destroy);
    }
}

/// A copy in the module's memory. wgpu's own would abort if that is full.
pub(crate) fn contents(view: &wgpu::BufferView) -> Result<Vec<u8>, Error> {
    let (mapped, mut copy) = (view.as_uint8array(), Vec::new());
    let len = mapped.length() as usize;
    copy.try_reserve_exact(len).map_err(|_| Error::out_of_memory(len as u64))?;
    copy.resize(len, 0);
    mapped.copy_to(&mut copy);
    Ok(copy)
}
