//! Calls of the common kernels, on a matrix.

use crate::case::tensor;
use cubecl::Error;
use cubecl::prelude::*;
use cubecl::std::{self as common, Complex, LayerNorm, RmsNorm, SortOrder};

#[derive(Clone, Copy, Debug)]
pub enum Common {
    Softmax,
    LayerNorm,
    RmsNorm,
    Sum,
    Transpose,
    Gather,
    TopK,
    Sort,
    Fft,
}

impl Common {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "softmax" => Self::Softmax,
            "layer-norm" => Self::LayerNorm,
            "rms-norm" => Self::RmsNorm,
            "sum" => Self::Sum,
            "transpose" => Self::Transpose,
            "gather" => Self::Gather,
            "top-k" => Self::TopK,
            "sort" => Self::Sort,
            "fft" => Self::Fft,
            _ => return None,
        })
    }

    pub fn call<E: Element + Float>(
        self,
        client: &Client,
        [rows, columns]: [usize; 2],
    ) -> Result<(), Error> {
        let (x, row) = (tensor::<E>(client, &[rows, columns])?, || tensor::<E>(client, &[columns]));
        match self {
            Self::Softmax => common::softmax(client, &x, 1).map(drop),
            Self::LayerNorm => {
                LayerNorm::new().weight(&row()?).bias(&row()?).run(client, &x).map(drop)
            }
            Self::RmsNorm => RmsNorm::new().weight(&row()?).run(client, &x).map(drop),
            Self::Sum => common::sum(client, &x, None).map(drop),
            Self::Transpose => common::copy_into(
                client,
                &x.transpose(0, 1)?,
                &mut tensor::<E>(client, &[columns, rows])?,
            ),
            Self::Gather => {
                common::gather(client, &x, 0, &tensor::<u32>(client, &[rows, 1])?).map(drop)
            }
            Self::TopK => common::top_k(client, &x, 1, columns.min(32)).map(drop),
            Self::Sort => common::sort(client, &x, 1, SortOrder::Ascending).map(drop),
            Self::Fft => {
                // SAFETY: no kernel runs, and nothing is read.
                let signals = unsafe { client.uninit::<Complex<E>>(rows * columns)? };
                common::fft(client, &signals, columns).map(drop)
            }
        }
    }
}
