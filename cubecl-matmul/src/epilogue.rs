//! A product's epilogue, as the host describes it: `epilogue(activation(alpha·AB + bias + beta·C))`.

use crate::Activation;
use crate::precision::Precision;
use crate::problem::broadcast;
use cubecl_core::RawTensor;
use cubecl_core::{Elem, Error, VirtualEpilogueLaunch};
use std::sync::Arc;

/// A part that would change nothing is absent, and is then not in the kernel.
#[derive(Clone, Debug, Default)]
pub(crate) struct EpilogueSpec<'a> {
    pub alpha: Option<f64>,
    pub bias: Option<RawTensor<'a>>,
    pub beta: Option<f64>,
    /// `C`, unless that is the output.
    pub addend: Option<RawTensor<'a>>,
    pub activation: Option<Activation>,
    pub custom: Option<Arc<VirtualEpilogueLaunch<'a>>>,
}

/// What a plan must allow for.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct EpilogueNeeds {
    /// Whether the accumulator can start from the bias, as nothing scales or converts it before it.
    pub bias_first: bool,
    /// Whether anything is read or called by an element's position.
    pub positions: bool,
    /// Whether anything but such a bias is computed.
    pub computes: bool,
}

impl EpilogueSpec<'_> {
    /// The epilogue for an output of `shape`, to which its addend is broadcast. The bias runs along
    /// `bias_axis`.
    pub(crate) fn checked(
        &self,
        shape: &[usize],
        bias_axis: usize,
        precision: Precision,
    ) -> Result<Self, Error> {
        let invalid = |why: String| Err(Error::InvalidArgument(why));
        let (mut epilogue, len) = (self.clone(), shape[bias_axis]);
        if let Some(given) =
            self.bias.as_ref().map(RawTensor::shape).filter(|given| given[..] != [len])
        {
            return invalid(format!(
                "an output of {shape:?} takes a bias of [{len}], and this one has {given:?}"
            ));
        }
        if let Some(addend) = &mut epilogue.addend {
            let given = addend.shape();
            let fits = |(&own, &len): (&usize, &usize)| own == len || own == 1;
            if given.len() > shape.len() || !given.iter().rev().zip(shape.iter().rev()).all(fits) {
                return invalid(format!(
                    "an addend of {given:?} does not broadcast to an output of {shape:?}"
                ));
            }
            broadcast(addend, shape.len(), shape);
            epilogue.beta = self.beta.or(Some(1.0));
        }
        epilogue.alpha.take_if(|alpha| *alpha == 1.0);
        if epilogue.beta.take_if(|beta| *beta == 0.0).is_some() {
            epilogue.addend = None;
        }
        let value = epilogue.value(precision);
        if value.is_int() {
            let magnitude = 2f64.powi(value.bits() as i32 - i32::from(value.is_signed()));
            let range = if value.is_signed() { -magnitude } else { 0.0 }..magnitude;
            for (name, factor) in [("alpha", epilogue.alpha), ("beta", epilogue.beta)] {
                if let Some(factor) = factor.filter(|x| x.fract() != 0.0 || !range.contains(x)) {
                    return invalid(format!("{name} is {factor}, and this product is of {value}"));
                }
            }
            if let Some(activation) = epilogue.activation.filter(|&one| one != Activation::Relu) {
                return invalid(format!(
                    "{activation:?} needs floats, and this product is of {value}"
                ));
            }
        }
        Ok(epilogue)
    }

    /// The type in which all but the caller's own part computes.
    pub(crate) fn value(&self, Precision { accumulator, output, .. }: Precision) -> Elem {
        let computes =
            self.alpha.or(self.beta).is_some() || self.bias.is_some() || self.activation.is_some();
        match accumulator {
            _ if !computes || accumulator.is_int() && output.is_int() => accumulator,
            Elem::F64 => Elem::F64,
            _ => Elem::F32,
        }
    }

    pub(crate) fn needs(&self, precision: Precision) -> EpilogueNeeds {
        let untouched = self.alpha.is_none() && self.value(precision) == precision.accumulator;
        let late = self.beta.is_some() || self.custom.is_some();
        EpilogueNeeds {
            bias_first: self.bias.is_some() && untouched,
            positions: self.bias.is_some() || late,
            computes: !untouched || late || self.activation.is_some(),
        }
    }
}
