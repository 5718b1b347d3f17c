//! What is known of a family of GPUs, where Vulkan and wgpu do not say.
//!
//! A count of multiprocessors is a guess at a mid-range part's.

use crate::DeviceClass;
use cubecl_ir::BinaryOp::{Add, Div, Mul, Sub};
use cubecl_ir::{Capabilities, Costs, PlaneWidths};

/// A family of GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chip {
    /// Since Turing.
    Nvidia,
    /// GCN and RDNA.
    Amd,
    /// Gen9 to Xe2.
    Intel,
    /// The M and A series, with so many cores.
    Apple(u32),
    /// Qualcomm's.
    Adreno,
    /// Any other GPU, which is taken to be a small one.
    Other,
    /// A processor, through Chromium's driver.
    SwiftShader,
    /// A processor, through Mesa's, of this major and minor version.
    Lavapipe(u32, u32),
    /// A processor, through any other.
    Software,
}

impl Chip {
    /// The family of a device with this PCI vendor number. Metal gives none.
    pub fn identify(vendor: u32, name: &str, driver: &str, class: DeviceClass) -> Self {
        let tiers = [("Ultra", 64), ("Max", 32), ("Pro", 16)];
        match vendor {
            _ if name.starts_with("SwiftShader") => Self::SwiftShader,
            _ if name.starts_with("llvmpipe") => {
                let version = driver.rsplit("Mesa ").next().unwrap_or_default();
                let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
                Self::Lavapipe(numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
            }
            _ if class > DeviceClass::IntegratedGpu => Self::Software,
            0x10de => Self::Nvidia,
            0x1002 => Self::Amd,
            0x8086 => Self::Intel,
            0x5143 => Self::Adreno,
            _ if name.starts_with("Apple") => Self::Apple(
                tiers.iter().find(|tier| name.contains(tier.0)).map_or(8, |tier| tier.1),
            ),
            _ => Self::Other,
        }
    }

    /// The plane width to ask for, among those that the device `offers`.
    pub fn plane_width(self, offers: PlaneWidths) -> u32 {
        // Intel's planes all have the same registers, so a narrower one leaves more to each unit.
        if self == Self::Intel { 16 } else { 32 }.clamp(offers.min, offers.max)
    }

    /// Whether the driver can be trusted with the 64-bit integers that it offers.
    pub fn compiles_int64(self, plane_width: u32) -> bool {
        // With wider planes it overruns its stack while compiling `x & 0xffff_ffff`.
        !matches!(self, Self::Lavapipe(..)) || plane_width <= 8
    }

    /// Sets the registers, multiprocessors and quirks of a device that `offers` these plane widths.
    pub fn describe(self, class: DeviceClass, offers: PlaneWidths, device: &mut Capabilities) {
        let by_class = |discrete, integrated| match class {
            DeviceClass::DiscreteGpu => discrete,
            _ => integrated,
        };
        if class == DeviceClass::Software {
            device.costs = Costs::PROCESSOR;
        }
        let (registers, file, multiprocessors) = match self {
            Self::Nvidia => {
                (device.bounds_nans, device.fragile_idioms) = (true, true);
                device.costs.overlaps_copies = true;
                (255, 64 << 10, by_class(48, 8))
            }
            Self::Amd => (256, 64 << 10, by_class(40, 8)),
            // A cube has at most 64 planes. Each has 128 registers as wide as the narrowest plane,
            // of which a few hold its arguments.
            Self::Intel => (120, 64 * 128 * offers.min, by_class(32, 6)),
            Self::Apple(cores) => (128, 52 << 10, cores),
            Self::Adreno => (128, 48 << 10, 6),
            Self::Other => (device.registers, device.multiprocessor_registers, by_class(32, 8)),
            Self::SwiftShader => {
                // Its compiler ends the process over an array of 128 KiB.
                device.max_local_bytes = 64 << 10;
                return device.fragile_loops = true;
            }
            Self::Lavapipe(major, minor) => {
                // Past 80 levels, some of which may be its own, it ignores a branch's condition.
                device.max_nesting = 72;
                // Its compiler takes time and memory for each scalar of an array.
                device.max_local_bytes = 128 << 10;
                // 22.3 has these faults, and 26.1 is the oldest that has been seen without.
                let is_old = (major, minor) < (26, 1);
                device.folds_zeros = if is_old { &[Div, Mul, Add, Sub] } else { &[Div] };
                return device.capped_loops = is_old;
            }
            Self::Software => return,
        };
        (device.registers, device.multiprocessor_registers) = (registers, file);
        device.registers_with_planes = match self {
            Self::Intel => registers * offers.min / self.plane_width(offers),
            _ => registers,
        };
        device.multiprocessors = Some(multiprocessors);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(vendor: u32, name: &str, class: DeviceClass, narrowest: u32) -> Capabilities {
        let mut device = Capabilities::default();
        let chip = Chip::identify(vendor, name, "", class);
        chip.describe(class, PlaneWidths::new(narrowest, 32), &mut device);
        device
    }

    #[test]
    fn a_chip_is_known_by_its_vendor_or_its_name() {
        use DeviceClass::*;
        assert_eq!(described(0x8086, "Iris Xe", IntegratedGpu, 8).registers_with_planes, 60);
        assert_eq!(described(0x8086, "Lunar Lake", IntegratedGpu, 16).registers_with_planes, 120);
        assert_eq!(described(0, "Apple M2 Max", IntegratedGpu, 4).multiprocessors, Some(32));
        assert_eq!(described(0, "some processor", Software, 8).costs, Costs::PROCESSOR);
    }

    #[test]
    fn lavapipe_is_known_by_its_version() {
        let chip = |driver| Chip::identify(0, "llvmpipe (LLVM 15)", driver, DeviceClass::Software);
        assert_eq!(chip("Mesa 22.3.6 (LLVM 15.0.6)"), Chip::Lavapipe(22, 3));
        assert_eq!(chip("Mesa 26.2.0-devel (git-1a2b)"), Chip::Lavapipe(26, 2));
        assert!(described(0, "llvmpipe", DeviceClass::Software, 8).capped_loops);
    }
}
