//! A call of causal attention, with the options that a case names.

use crate::case::tensor;
use cubecl::Error;
use cubecl::matmul::{Attention, AttentionOutput};
use cubecl::prelude::*;

pub const OPTIONS: [&str; 5] = ["grouped", "lengths", "paged", "bias", "backward"];

/// The queries' heads for each of the keys', where they are grouped.
const GROUP: usize = 8;

/// Keys in a page.
const PAGE: usize = 16;

/// `options` says which of [`OPTIONS`] it has.
pub fn call<E: Element + Float>(
    client: &Client,
    [heads, queries, keys, depth]: [usize; 4],
    [grouped, lengths, paged, bias, backward]: [bool; 5],
) -> Result<(), Error> {
    let (key_heads, pages) =
        (if grouped { heads.div_ceil(GROUP) } else { heads }, keys.div_ceil(PAGE));
    let cache = if paged { [pages, key_heads, PAGE, depth] } else { [1, key_heads, keys, depth] };
    let [q, k, v] =
        [[1, heads, queries, depth], cache, cache].map(|shape| tensor::<E>(client, &shape));
    let (q, k, v, mut attention) = (q?, k?, v?, Attention::new().causal(true));
    if lengths || paged {
        attention = attention.key_lengths(&tensor(client, &[1])?);
    }
    if paged {
        attention = attention.pages(&tensor(client, &[1, pages])?);
    }
    if bias {
        attention = attention.bias(&tensor::<E>(client, &[queries, keys])?);
    }
    if !backward {
        return attention.run(client, &q, &k, &v).map(drop);
    }
    let log_sum_exp = tensor(client, &[1, heads, queries])?;
    let remainder = bias.then(|| log_sum_exp.clone());
    let forward = AttentionOutput { result: q.clone(), log_sum_exp, remainder };
    attention.backward(client, &q, &k, &v, &forward, &q).map(drop)
}
