//! Conversion to and from `ndarray`'s arrays.

use super::{TensorHandle, collect};
use crate::{Client, Element, Error};
use ndarray::{ArrayD, ArrayRef, Dimension};

impl<T: Element> TensorHandle<T> {
    /// A new row-major tensor that holds a copy of `array`, which may have any strides. This needs
    /// the `ndarray` feature.
    pub fn from_ndarray<D: Dimension>(
        client: &Client,
        array: &ArrayRef<T, D>,
    ) -> Result<Self, Error> {
        match array.as_slice() {
            Some(elements) => Self::upload(client, elements, array.shape()),
            None => {
                let elements = collect(array.iter().copied())?;
                Self::upload(client, &elements, array.shape())
            }
        }
    }

    /// [`read`](Self::read), as an array of this shape. This needs the `ndarray` feature.
    pub fn to_ndarray(&self, client: &Client) -> Result<ArrayD<T>, Error> {
        ArrayD::from_shape_vec(self.shape(), self.read(client)?).map_err(|error| {
            Error::InvalidArgument(format!("no array has the shape {:?}: {error}", self.shape()))
        })
    }
}
