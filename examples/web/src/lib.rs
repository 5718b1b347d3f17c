//! A page that draws the path tracer's scene as it converges, and times a matrix product.
//!
//! `cargo xtask web` builds and serves it.

#![cfg(target_family = "wasm")]

mod picture;
mod product;
#[path = "../../../cubecl/examples/path_tracer/scene.rs"]
mod scene;

use cubecl::prelude::*;
use cubecl::wgpu::wgpu::{self, Features};
use picture::Picture;
use scene::{Vec3, expose};
use wasm_bindgen::prelude::*;
use web_sys::OffscreenCanvas;

/// A frame that takes less than this has time for another path through each pixel.
const FRAME_MILLISECONDS: f64 = 12.0;

/// What `worker.js` drives.
#[wasm_bindgen]
pub struct Demo {
    client: Client,
    picture: Picture,
    width: u32,
    /// The sum of each pixel's paths.
    light: Buffer<Vec3>,
    paths: u32,
    paths_in_frame: u32,
}

#[wasm_bindgen]
impl Demo {
    /// Opens one device, which both computes and draws.
    pub async fn open(canvas: OffscreenCanvas) -> Result<Self, JsError> {
        let (instance, power_preference) =
            (wgpu::Instance::default(), wgpu::PowerPreference::HighPerformance);
        let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
        let adapter = instance.request_adapter(&options).await;
        let adapter = adapter
            .map_err(|_| JsError::new("this browser has no WebGPU, or has it turned off"))?;
        let wanted = Features::SUBGROUP | Features::SHADER_F16 | Features::TIMESTAMP_QUERY;
        let descriptor = wgpu::DeviceDescriptor {
            required_features: adapter.features() & wanted,
            required_limits: adapter.limits(),
            ..Default::default()
        };
        let (device, queue) = adapter.request_device(&descriptor).await?;
        let client = cubecl::wgpu::open_on(&device, &queue)?;

        let size @ [width, height] = [canvas.width(), canvas.height()];
        let light = client.zeros((width * height) as usize)?;
        let surface = instance.create_surface(wgpu::SurfaceTarget::OffscreenCanvas(canvas))?;
        let picture =
            Picture::new(surface, &adapter, &device, size, &cubecl::wgpu::lend(&client, &light)?)?;
        Ok(Self { client, picture, width, light, paths: 0, paths_in_frame: 1 })
    }

    /// The device's name, and whether it is a GPU.
    pub fn adapter(&self) -> String {
        let info = self.client.info();
        format!(
            "{}{}",
            info.name,
            if info.is_gpu() { "" } else { ", which is software and not a GPU" }
        )
    }

    /// Traces a few more paths through each pixel, draws their mean, and returns how many there are.
    pub async fn frame(&mut self) -> Result<u32, JsError> {
        let (start, dim) = (js_sys::Date::now(), CubeDim::new_1d(64));
        let count = CubeCount::covering(self.light.len(), dim);
        for _ in 0..self.paths_in_frame {
            expose::launch(&self.client, count, dim, &mut self.light, self.width, self.paths)?;
            self.paths += 1;
        }
        self.client.flush()?;
        self.picture.draw(self.paths);
        self.client.sync_async().await?;
        self.paths_in_frame = match js_sys::Date::now() - start < FRAME_MILLISECONDS {
            true => (self.paths_in_frame + 1).min(16),
            false => (self.paths_in_frame - 1).max(1),
        };
        Ok(self.paths)
    }

    /// Times a product, checks it, and says how it went.
    pub async fn product(&self) -> Result<String, JsError> {
        product::measure(&self.client).await
    }
}
