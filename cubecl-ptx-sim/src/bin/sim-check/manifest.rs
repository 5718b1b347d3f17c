//! The JSON that says how to launch a reference matmul.

use serde::Deserialize;

use crate::element::Element;

#[derive(Deserialize)]
pub struct Manifest {
    pub entry: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
    #[serde(default)]
    pub dependent: bool,
    pub buffers: Buffers,
    pub params: Vec<Parameter>,
}

#[derive(Deserialize)]
pub struct Buffers {
    pub a: Matrix,
    pub b: Matrix,
    pub c: Matrix,
}

/// Dense and row-major as stored.
#[derive(Deserialize)]
pub struct Matrix {
    #[serde(rename = "type")]
    pub element: Element,
    shape: [u32; 2],
    transposed: bool,
}

impl Matrix {
    /// The rows and columns of the operand, whichever way it is stored.
    pub fn size(&self) -> (usize, usize) {
        let [outer, inner] = self.shape.map(|size| size as usize);
        if self.transposed { (inner, outer) } else { (outer, inner) }
    }

    pub fn index(&self, row: usize, column: usize) -> usize {
        let pitch = self.shape[1] as usize;
        if self.transposed { column * pitch + row } else { row * pitch + column }
    }

    pub fn bytes(&self) -> usize {
        let (rows, columns) = self.size();
        (rows * columns).saturating_mul(self.element.bytes())
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Buffer {
    A,
    B,
    C,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Parameter {
    U32(u32),
    U64(u64),
    Pointer(Buffer),
    TensorMap {
        buffer: Buffer,
        dims: Vec<u64>,
        strides_bytes: Vec<u64>,
        #[serde(rename = "box")]
        box_dims: Vec<u32>,
        swizzle_bytes: u32,
    },
}
