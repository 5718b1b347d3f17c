// Copies `len` bytes. Each unit merges those of one word of the sink.

struct Range {
    source: u32,
    sink: u32,
    len: u32,
}

@group(0) @binding(0) var<storage, read> source: array<u32>;
@group(0) @binding(1) var<storage, read_write> sink: array<u32>;
@group(0) @binding(2) var<uniform> range: Range;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) unit: vec3<u32>) {
    let word = range.sink / 4 + unit.x;
    for (var byte = 0u; byte < 4; byte++) {
        let done = word * 4 + byte - range.sink;
        if done < range.len {
            let at = range.source + done;
            let value = extractBits(source[at / 4], at % 4 * 8, 8u);
            sink[word] = insertBits(sink[word], value, byte * 8, 8u);
        }
    }
}
