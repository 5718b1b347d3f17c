//! The scene, and the kernel that traces it.

use cubecl::prelude::*;
use std::ops::{Add, Mul, Neg, Sub};

#[derive(Clone, Copy, CubeType, Default)]
#[repr(C)]
pub struct Vec3(pub f32, pub f32, pub f32);

macro_rules! operators {
    ($($Op:ident $method:ident $op:tt),*) => {$(
        #[cube]
        impl $Op for Vec3 {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self(self.0 $op other.0, self.1 $op other.1, self.2 $op other.2)
            }
        }
    )*};
}

operators!(Add add +, Sub sub -, Mul mul *);

#[cube]
impl Mul<f32> for Vec3 {
    type Output = Self;

    fn mul(self, factor: f32) -> Self {
        self * Self(factor, factor, factor)
    }
}

#[cube]
impl Neg for Vec3 {
    type Output = Self;

    fn neg(self) -> Self {
        self * -1.0
    }
}

#[cube]
impl Vec3 {
    pub fn dot(self, other: Self) -> f32 {
        let Self(x, y, z) = self * other;
        x + y + z
    }

    fn unit(self) -> Self {
        self * self.dot(self).rsqrt()
    }
}

#[derive(Clone, Copy, CubeType)]
enum Material {
    Matte(Vec3),
    Chequered,
    Metal { tint: Vec3, roughness: f32 },
    Glass { index: f32 },
    Lamp(Vec3),
}

#[derive(Clone, Copy, CubeType)]
struct Sphere {
    centre: Vec3,
    radius: f32,
    material: Material,
}

const fn resting(x: f32, z: f32, radius: f32, material: Material) -> Sphere {
    Sphere { centre: Vec3(x, radius, z), radius, material }
}

const SCENE: [Sphere; 7] = [
    Sphere { centre: Vec3(0.0, -300.0, 0.0), radius: 300.0, material: Material::Chequered },
    resting(-2.2, 0.0, 1.0, Material::Matte(Vec3(0.75, 0.2, 0.08))),
    resting(0.0, 0.3, 1.0, Material::Glass { index: 1.5 }),
    resting(2.2, 0.0, 1.0, Material::Metal { tint: Vec3(0.85, 0.75, 0.55), roughness: 0.03 }),
    resting(-1.0, 1.9, 0.35, Material::Metal { tint: Vec3(0.4, 0.6, 0.9), roughness: 0.3 }),
    resting(1.1, 2.0, 0.3, Material::Lamp(Vec3(2.6, 1.9, 0.9))),
    resting(2.4, 1.8, 0.3, Material::Matte(Vec3(0.1, 0.45, 0.25))),
];

#[derive(CubeType)]
struct Random(u32);

#[cube]
impl Random {
    /// From 0 to 1.
    fn fraction(&mut self) -> f32 {
        self.0 = self.0.wrapping_add(0x9e37_79b9);
        let mixed = (0..2).fold(self.0, |x, _| (x ^ x >> 16).wrapping_mul(0x045d_9f3b));
        (mixed >> 8) as f32 / 16_777_216.0
    }

    fn direction(&mut self) -> Vec3 {
        let (z, angle) = (2.0 * self.fraction() - 1.0, std::f32::consts::TAU * self.fraction());
        let across = (1.0 - z * z).sqrt();
        Vec3(across * angle.cos(), across * angle.sin(), z)
    }
}

#[cube]
impl Sphere {
    /// How far a ray goes before it meets the surface.
    fn distance(&self, from: Vec3, direction: Vec3) -> Option<f32> {
        let offset = self.centre - from;
        let middle = offset.dot(direction);
        let square = middle * middle - offset.dot(offset) + self.radius * self.radius;
        let half = (square > 0.0).then(|| square.sqrt())?;
        [middle - half, middle + half].into_iter().find(|&distance| distance > 2e-3)
    }
}

/// Where a ray goes from glass, whose `normal` faces it, and across which the index has this `ratio`.
#[cube]
fn refract(direction: Vec3, normal: Vec3, ratio: f32, random: &mut Random) -> Vec3 {
    let cosine = -direction.dot(normal);
    let (inner, least) =
        (1.0 - ratio * ratio * (1.0 - cosine * cosine), ((1.0 - ratio) / (1.0 + ratio)).powi(2));
    if inner < 0.0 || random.fraction() < least + (1.0 - least) * (1.0 - cosine).powi(5) {
        return direction + normal * (2.0 * cosine);
    }
    direction * ratio + normal * (ratio * cosine - inner.sqrt())
}

/// The light that comes back along a ray.
#[cube]
fn trace(scene: &[Sphere], mut from: Vec3, mut direction: Vec3, random: &mut Random) -> Vec3 {
    let mut kept = Vec3(1.0, 1.0, 1.0);
    for _ in 0..8 {
        let hits =
            scene.iter().filter_map(|sphere| Some((sphere.distance(from, direction)?, sphere)));
        let Some((distance, sphere)) = hits.min_by(|a, b| a.0.total_cmp(&b.0)) else {
            return kept
                * (Vec3(0.95, 0.85, 0.8)
                    - Vec3(0.75, 0.5, 0.1) * (direction.1 * 3.0 + 0.3).clamp(0.0, 1.0));
        };
        from = from + direction * distance;
        let normal = (from - sphere.centre).unit();
        let (scattered, facing) = (normal + random.direction() * 0.999, direction.dot(normal));
        let (next, tint) = match sphere.material {
            Material::Lamp(light) => return kept * light,
            Material::Matte(colour) => (scattered, colour),
            Material::Chequered if (from.0.floor() + from.2.floor()) as i32 % 2 == 0 => {
                (scattered, Vec3(0.7, 0.7, 0.7))
            }
            Material::Chequered => (scattered, Vec3(0.15, 0.17, 0.22)),
            Material::Metal { tint, roughness } => {
                (direction - normal * (2.0 * facing) + random.direction() * roughness, tint)
            }
            Material::Glass { index } => {
                let (normal, ratio) =
                    if facing < 0.0 { (normal, index.recip()) } else { (-normal, index) };
                (refract(direction, normal, ratio, random), Vec3(1.0, 1.0, 1.0))
            }
        };
        (direction, kept) = (next.unit(), kept * tint);
    }
    Vec3::default()
}

/// The light of one path through a pixel.
#[cube]
pub fn sample(pixel: u32, width: u32, nth: u32) -> Vec3 {
    let mut random = Random(pixel.wrapping_mul(0x2c1b_3c6d) ^ nth.wrapping_mul(0x297a_2d39));
    let x = ((pixel % width) as f32 + random.fraction()) / width as f32 - 0.5;
    let y = ((pixel / width) as f32 + random.fraction()) / width as f32 - 0.25;
    trace(&SCENE, Vec3(0.0, 2.0, 8.0), Vec3(x, -0.16 - y, -1.05).unit(), &mut random)
}

/// Adds the `nth` path through each pixel to its `light`.
#[cube(launch, fast_math)]
pub fn expose(light: &mut [Vec3], width: u32, nth: u32) {
    if let Some(sum) = light.get_mut(ABSOLUTE_POS) {
        *sum = *sum + sample(ABSOLUTE_POS as u32, width, nth);
    }
}
