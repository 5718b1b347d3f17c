//! Attention's tensors, once their shapes are seen to agree.

use super::Attention;
use crate::problem::{Shape, batch_shape, broadcast, check_output};
use cubecl_core::RawTensor;
use cubecl_core::{Elem, Error};

/// Elements in a key or a value. A few units hold a whole one, in registers.
const MAX_LEN: usize = 512;

/// Each tensor has the result's batch axes, then its two own.
pub(crate) struct Problem<'a> {
    /// The queries, the keys, the values and the result.
    pub tensors: [RawTensor<'a>; 4],
    pub batches: u32,
    pub queries: u32,
    pub keys: u32,
    /// Elements in a query and a key.
    pub depth: u32,
    /// Elements in a value and a row of the result.
    pub width: u32,
    pub scale: f32,
}

fn invalid([queries, keys, values]: [&[usize]; 3], why: &str) -> Error {
    Error::InvalidArgument(format!(
        "attention of the queries {queries:?} to the keys {keys:?} and the values {values:?} {why}"
    ))
}

/// The shape of the result, from those of the queries, the keys and the values.
pub(crate) fn output_shape(shapes: [&[usize]; 3]) -> Result<Shape, Error> {
    let [[a @ .., queries, depth], [b @ .., keys, key_depth], [c @ .., values, width]] = shapes
    else {
        return Err(invalid(shapes, "needs at least two axes in each"));
    };
    if depth != key_depth {
        return Err(invalid(shapes, "needs queries and keys of one length"));
    } else if keys != values {
        return Err(invalid(shapes, "needs a value for each key"));
    }
    let batch = batch_shape(a, b).and_then(|both| batch_shape(&both, c));
    let batch = batch.ok_or_else(|| invalid(shapes, "has batch axes that do not broadcast"))?;
    Ok(batch.into_iter().chain([*queries, *width]).collect())
}

impl<'a> Problem<'a> {
    /// There is none if the result is empty.
    pub(crate) fn new(
        mut inputs: [RawTensor<'a>; 3],
        out: RawTensor<'a>,
        options: &Attention,
    ) -> Result<Option<Self>, Error> {
        let shapes = inputs.each_ref().map(RawTensor::shape);
        let shapes = shapes.each_ref().map(|shape| &shape[..]);
        let (shape, invalid) = (output_shape(shapes)?, |why: &str| invalid(shapes, why));
        check_output(&out, &shape).map_err(|why| invalid(&why))?;
        let (batch, own) = shape.split_at(shape.len() - 2);
        let [keys, depth] = [2, 1].map(|back| shapes[1][shapes[1].len() - back]);
        let scale = options.scale.unwrap_or((depth.max(1) as f32).sqrt().recip());
        let counts = [batch.iter().product(), own[0], keys];
        let elems = [inputs[0].binding.elem, out.binding.elem];
        let why_not = match () {
            _ if elems.contains(&Elem::F64) => "computes in `f32`, and takes no `f64`".into(),
            _ if !scale.is_finite() => format!("has the scale {scale}"),
            _ if shape.contains(&0) => return Ok(None),
            _ if keys == 0 => "has no key to attend to".into(),
            _ if options.causal && own[0] > keys => "is causal, with more queries than keys".into(),
            _ if !(1..=MAX_LEN).contains(&depth) || own[1] > MAX_LEN => {
                format!("takes keys and values of 1 to {MAX_LEN} elements")
            }
            // Half the range, so that a position in a tile past the edge cannot wrap.
            _ if counts.iter().any(|&count| count > i32::MAX as usize) => {
                format!("has over {} batches, queries or keys", i32::MAX)
            }
            _ => {
                inputs.iter_mut().for_each(|input| broadcast(input, shape.len(), batch));
                let ([q, k, v], [batches, queries, keys]) = (inputs, counts.map(|n| n as u32));
                let (tensors, depth, width) = ([q, k, v, out], depth as u32, own[1] as u32);
                return Ok(Some(Self { tensors, batches, queries, keys, depth, width, scale }));
            }
        };
        Err(invalid(&why_not))
    }
}
