//! Packing and expanding. The digests are of what version 0.19 of the `gguf` Python package gives for these inputs.

use super::{LEVELS, Levels, bytes, words};
use crate::client;
use crate::support::{ONE_CUBE, ONE_UNIT, Outcome, assert_invalid};
use cubecl::Error;
use cubecl::prelude::*;
use cubecl::quant::{Block, Decoded, Decoder, Format, QuantizedTensor, QuantizedView};

/// More rows than a panel has on any device.
const SHAPE: [usize; 2] = [35, 768];
const COUNT: usize = SHAPE[0] * SHAPE[1];

/// FNV-1a, of items rather than bytes.
fn digest(items: impl IntoIterator<Item = u32>) -> u64 {
    let step = |hash: u64, item| (hash ^ u64::from(item)).wrapping_mul(0x100_0000_01b3);
    items.into_iter().fold(0xcbf2_9ce4_8422_2325, step)
}

#[track_caller]
fn assert_fault<T: std::fmt::Debug>(result: Result<T, Error>, words: &str) {
    let error = result.expect_err(words);
    assert!(matches!(error, Error::Fault { .. }) && error.to_string().contains(words), "{error}");
}

#[test]
fn any_bytes_expand_to_ggufs_bits() -> Outcome {
    let digests = [
        (Format::Q8_0, 0x6e88_e7c5_b5be_1c65),
        (Format::Q4_0, 0x07aa_cac5_93db_fb25),
        (Format::Q5_0, 0xd49c_e9f4_4b57_4925),
        (Format::Q4_K, 0xbd31_3934_f3a8_c0e5),
        (Format::Q5_K, 0x6d11_e85d_2cf1_d152),
        (Format::Q6_K, 0x214e_11ed_5fe4_c57f),
        (Format::MXFP4, 0xb7a3_c4bb_944f_d725),
        (Format::F16, 0xfbe3_04e2_cf2b_7725),
        (Format::BF16, 0x59e9_a7b2_e1b0_d725),
    ];
    for (format, expected) in digests {
        let bytes = bytes(COUNT / format.block_len() * format.block_bytes());
        let tensor = QuantizedTensor::upload(client(), format, &bytes, &SHAPE)?;
        assert!(tensor.read(client())? == bytes, "{format}");
        // A device may flush denormals, and change a NaN's bits.
        let has_denormals = [Format::MXFP4, Format::BF16].contains(&format);
        let bits = |weight: f32| match weight {
            _ if has_denormals && weight.abs() < 2f32.powi(-100) => 0,
            _ if weight.is_nan() => 0x7fc0_0000,
            _ => weight.to_bits(),
        };
        let weights = tensor.dequantize::<f32>(client())?.read(client())?;
        assert_eq!(digest(weights.into_iter().map(bits)), expected, "{format}");
    }
    Ok(())
}

#[test]
fn weights_pack_to_ggufs_bytes() -> Outcome {
    // Blocks of many sizes, of ties, of zeros, and with a greatest weight just below a power of two.
    let weight = |(word, at): (u32, u32)| match at / 32 {
        block if block % 5 == 3 => {
            f32::from_bits(((block % 30 + 110) << 23) - 1 - block / 30 % 12) / (1 + at % 32) as f32
        }
        block if block % 41 == 2 => 0.0,
        block if block % 5 == 1 => ((word % 33) as f32 - 16.0) / 2.0,
        block => ((word >> 8) as i32 - (1 << 23)) as f32 * 2f32.powi((block % 37) as i32 - 50),
    };
    let weights =
        TensorHandle::upload(client(), &Vec::from_iter(words(COUNT).zip(0..).map(weight)), &SHAPE)?;
    let digests = [
        (Format::Q8_0, 0xe5c4_8230_1078_26ab),
        (Format::Q4_0, 0x67f0_81a7_1152_97b8),
        (Format::Q5_0, 0xdfbc_1fb3_f009_e35a),
        (Format::MXFP4, 0x32b9_e8bd_3c3a_170e),
        (Format::F16, 0x3476_f900_c9b3_2ab3),
        (Format::BF16, 0x2521_1d49_8f7a_e29a),
    ];
    for (format, expected) in digests {
        let packed = QuantizedTensor::quantize(client(), &weights, format)?.read(client())?;
        assert_eq!(digest(packed.into_iter().map(u32::from)), expected, "{format}");
    }
    Ok(())
}

#[test]
fn integers_round_to_the_nearest_step_of_their_group() -> Outcome {
    let (client, shape) = (client(), [2, 3, 128]);
    let weight = |(word, at): (u32, usize)| ((word >> 20) as f32 - 1000.0) * (at / 64) as f32;
    let weights = Vec::from_iter(words(768).zip(0..).map(weight));
    let tensor = TensorHandle::upload(client, &weights, &shape)?;
    for (format, group, steps) in [(Format::INT8, 128, 127.0), (Format::UINT4, 64, 15.0)] {
        let (packed, chosen) = QuantizedTensor::quantize_groups(client, &tensor, format, group)?;
        // What is stored of it makes it again.
        let stored = QuantizedTensor::upload(client, format, &packed.read(client)?, &shape)?;
        let mut stored = stored.with_scales(client, &chosen.scales)?;
        if let Some(zero_points) = &chosen.zero_points {
            stored = stored.with_zero_points(client, zero_points)?;
        }
        let found = stored.dequantize::<f32>(client)?.read(client)?;
        assert_eq!(found, packed.dequantize::<f32>(client)?.read(client)?);
        for (weights, found) in weights.chunks(group).zip(found.chunks(group)) {
            let (low, high) = weights.iter().fold((0f32, 0f32), |(a, b), &x| (a.min(x), b.max(x)));
            let step =
                if chosen.zero_points.is_some() { high - low } else { high.max(-low) } / steps;
            assert!(
                weights.iter().zip(found).all(|(a, b)| (a - b).abs() <= 0.501 * step),
                "{format}"
            );
        }
    }
    Ok(())
}

#[test]
fn scales_and_zero_points_broadcast_and_rows_are_gathered() -> Outcome {
    let (client, bytes) = (client(), bytes(6 * 32));
    let scales = TensorHandle::upload(client, &Vec::from_iter((1..13u8).map(f16::from)), &[6, 2])?;
    let tensor = QuantizedTensor::upload(client, Format::INT4, &bytes, &[6, 64])?;
    let zero_points = TensorHandle::upload(client, &[-3i8], &[1, 1])?;
    let tensor = tensor.with_scales(client, &scales)?.with_zero_points(client, &zero_points)?;
    let weight = |row: usize, at: usize| {
        let code = (bytes[row * 32 + at / 2] >> (at % 2 * 4) << 4) as i8 >> 4;
        (f32::from(code) + 3.0) * (1 + row * 2 + at / 32) as f32
    };
    let rows = tensor.gather::<f32>(client, &TensorHandle::upload(client, &[5, 0, 3], &[3])?)?;
    let expected = [5, 0, 3].into_iter().flat_map(|row| (0..64).map(move |at| weight(row, at)));
    assert_eq!(rows.read(client)?, Vec::from_iter(expected));

    let past = tensor.gather::<f32>(client, &TensorHandle::upload(client, &[6], &[1])?)?;
    assert_fault(past.read(client), "an index is past the last row");
    Ok(())
}

#[test]
fn a_users_format_expands_transposed() -> Outcome {
    let bytes = bytes(2 * 3 * 5);
    let tensor = QuantizedTensor::upload(client(), Format::of::<Levels>(), &bytes, &[2, 48])?;
    let weight = |at: usize| {
        let (term, block) = (at / 2, &bytes[(at % 2 * 3 + at / 32) * 5..]);
        LEVELS[usize::from(block[term % 16 / 4] >> (term % 4 * 2)) % 4]
            - f32::from(block[4]) / 128.0
    };
    let found = tensor.transpose().dequantize::<f32>(client())?;
    assert_eq!(
        (found.shape(), found.read(client())?),
        (&[48, 2][..], (0..96).map(weight).collect())
    );
    Ok(())
}

#[test]
fn mistakes_are_named() -> Outcome {
    struct Greedy<const LEN: u32>;

    #[cube]
    impl<const LEN: u32> Decoder for Greedy<LEN> {
        const NAME: &'static str = "greedy";
        const LEN: u32 = LEN;
        const BYTES: u32 = 16;

        fn decode(block: &Block, part: u32) -> Decoded {
            Decoded { codes: [block.quad(part)[0] as f32; 16], scale: None, min: None }
        }
    }

    #[cube(launch)]
    fn peek(tensor: &QuantizedView, row: u32, out: &mut f32) {
        *out = tensor.block(0, row, 0).weights(0)[0];
    }

    let client = client();
    let upload = |format, len, shape: &[usize]| {
        QuantizedTensor::upload(client, format, &vec![0; len], shape)
    };
    assert_invalid(upload(Format::Q4_0, 17, &[1, 32]), "has 18 bytes, and the data has 17");
    assert_invalid(upload(Format::Q4_K, 0, &[1, 576]), "not whole blocks of 256");
    assert_invalid(upload(Format::Q4_0, 18, &[32]), "needs two axes or three");
    assert_invalid(upload(Format::Q4_0, 0, &[1 << 30, 1 << 30]), "is too large");
    assert_invalid(upload(Format::of::<Greedy<24>>(), 16, &[1, 24]), "greedy has 24 weights");
    assert_eq!(upload(Format::Q4_0, 0, &[0, 32])?.read(client)?, [0u8; 0]);

    let (tensor, floats) = (upload(Format::INT8, 320, &[5, 64])?, |shape: &[usize]| {
        TensorHandle::<f32>::zeros(client, shape)
    });
    assert_invalid(tensor.clone().with_scales(client, &floats(&[4, 1])?), "are not for 5 rows");
    assert_invalid(tensor.clone().with_scales(client, &floats(&[1, 4])?), "are not for 5 rows");
    assert_invalid(tensor.transpose().read(client), "cannot be read");
    assert_invalid(tensor.clone().with_scales(client, &floats(&[5, 8])?), "groups of whole blocks");
    assert_invalid(
        tensor.transpose().with_scales(client, &floats(&[1, 1])?),
        "transpose it afterwards",
    );
    assert_invalid(
        tensor.dequantize_into(client, &mut floats(&[64, 5])?),
        "the output has [64, 5]",
    );
    let zeros = floats(&[1, 256])?;
    assert_invalid(
        QuantizedTensor::quantize(client, &zeros, Format::Q4_K),
        "Q4_K has no quantiser",
    );
    assert_invalid(
        QuantizedTensor::quantize(client, &zeros, Format::INT4),
        "use `quantize_groups`",
    );
    assert_invalid(
        QuantizedTensor::quantize_groups(client, &zeros, Format::INT4, 16),
        "whole blocks of INT4",
    );

    for (weight, cause) in
        [(f32::NAN, "is not finite"), (1e7, "too large for its block's f16 scale")]
    {
        let weights = TensorHandle::upload(client, &[weight; 32], &[1, 32])?;
        assert_fault(
            QuantizedTensor::quantize(client, &weights, Format::Q8_0)?.read(client),
            cause,
        );
    }
    let greedy = upload(Format::of::<Greedy<32>>(), 16, &[1, 32])?;
    assert_fault(greedy.dequantize::<f32>(client)?.read(client), "the block has no such quad");
    let mut out = client.zeros(1)?;
    peek::launch(client, ONE_CUBE, ONE_UNIT, tensor.view(), 5, &mut out)?;
    assert_fault(client.read(&out), "the tensor has no such block");
    Ok(())
}
