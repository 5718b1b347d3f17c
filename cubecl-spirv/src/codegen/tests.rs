//! Rules of the specification that a software device would forgive.

use super::*;
use cubecl_ir::{
    Access, BinaryOp, Builder, Capabilities, Const, MatrixAccess, MatrixIdent, MatrixOp,
    MatrixShape, PlaneWidths, Space,
};
use rspirv::binary::Disassemble;

fn translate(cube_dim: [u32; 3], body: impl FnOnce(&mut Builder)) -> Result<String, Error> {
    let mut builder = Builder::new(Kernel::new("test", cube_dim, Elem::U32));
    body(&mut builder);
    disassemble(&builder.finish())
}

fn disassemble(kernel: &Kernel) -> Result<String, Error> {
    let target = Target {
        push_words: 32,
        max_units_x: 1024,
        full_planes: Some(PlaneWidths::new(32, 32)),
        reconvergence: Some(Reconvergence::Maximal),
        fuses: ElemSet::from_iter([Elem::F32]),
        keeps_specials: ElemSet::from_iter([Elem::F32]),
        ..Target::default()
    };
    let shader = generate(kernel, &target)?;
    Ok(rspirv::dr::load_words(shader.words).unwrap().disassemble())
}

/// Doubles a buffer's first element through shared memory, behind a barrier.
fn exchange(builder: &mut Builder) {
    let index = builder.constant(0u32);
    let memories = [
        builder.kernel.new_binding(Elem::F32, true),
        builder.kernel.new_memory(Space::Shared(1), Elem::F32),
    ];
    let [global, shared] = memories.map(|memory| Access { memory, index, guard: None });
    let value = builder.load(global, 1).first;
    builder.push(Op::Store(shared, vec![value]));
    builder.push(Op::Barrier(Barrier::Storage));
    let value = builder.load(shared, 1).first;
    let doubled = builder.binary(BinaryOp::Add, value, value);
    builder.push(Op::Store(global, vec![doubled]));
}

fn fill_matrix(builder: &mut Builder) {
    let matrix = builder.kernel.new_matrix(MatrixIdent::Accumulator, Elem::F32, [16; 3]);
    let zero = builder.constant(0f32);
    builder.push(Op::Matrix(MatrixOp::Fill(matrix, zero)));
}

#[test]
fn a_plain_kernel_is_exact_and_asks_for_no_more_than_it_uses() {
    let text = translate([8, 8, 1], |builder| {
        builder.kernel.new_binding(Elem::F64, false);
        exchange(builder);
    })
    .unwrap();
    let capabilities: Vec<_> =
        text.lines().filter_map(|line| line.strip_prefix("OpCapability ")).collect();
    assert_eq!(capabilities, ["Shader", "SignedZeroInfNanPreserve"]);
    for expected in ["GLSL450", "NoContraction", "Coherent", "LocalSize 8 8 1"] {
        assert!(text.contains(expected), "no {expected} in\n{text}");
    }
}

#[test]
fn barriers_order_accesses_under_the_vulkan_memory_model() {
    let text = translate([8, 8, 1], |builder| {
        fill_matrix(builder);
        exchange(builder);
    })
    .unwrap();
    assert_eq!(text.matches("NonPrivatePointer").count(), 4, "{text}");
    // AcquireRelease, on buffers and shared memory, with MakeAvailable and MakeVisible.
    let semantics = format!(" {}\n", 0x8 | 0x40 | 0x100 | 0x2000 | 0x4000);
    assert!(text.contains(&semantics) && !text.contains("Coherent"), "{text}");
    assert!(text.contains("LocalSize 64 1 1"), "{text}");
}

#[test]
fn bf16_matrices_are_native_and_their_memory_and_fill_are_bits() {
    use MatrixIdent::{A, Accumulator, B};
    let product = MatrixShape::new(Elem::BF16, Elem::F32, [16; 3]);
    let mut device = Capabilities::default();
    device.types.set(Elem::U16, true);
    (device.planes, device.matrices) = (Some(PlaneWidths::new(32, 32)), vec![product]);

    let mut builder = Builder::new(Kernel::new("test", [32, 1, 1], Elem::U32));
    let [a, b, c] = [(A, Elem::BF16), (B, Elem::BF16), (Accumulator, Elem::F32)]
        .map(|(ident, elem)| builder.kernel.new_matrix(ident, elem, product.shape));
    let [offset, stride] = [0u32, 16].map(|number| builder.constant(number));
    let [input, output] = [(Elem::BF16, false), (Elem::F32, true)].map(|(elem, writable)| {
        let memory = builder.kernel.new_binding(elem, writable);
        MatrixAccess { memory, offset, stride, col_major: false }
    });
    let one = builder.constant(Const::from_bits(Elem::BF16, 0x3f80));
    let zero = builder.constant(0f32);
    for op in [
        MatrixOp::Load(a, input),
        MatrixOp::Fill(b, one),
        MatrixOp::Fill(c, zero),
        MatrixOp::MulAdd { a, b, c, d: c },
        MatrixOp::Store(c, output),
    ] {
        builder.push(Op::Matrix(op));
    }
    let text = disassemble(&cubecl_ir::legalize(builder.finish(), &device).unwrap()).unwrap();

    let id = |definition: &str| {
        let line = text.lines().find(|line| line.replace("  ", " ").ends_with(definition));
        line.unwrap_or_else(|| panic!("no {definition} in\n{text}")).split(' ').next().unwrap()
    };
    let (bf16, bits) = (id("OpTypeFloat 16 BFloat16KHR"), id("OpTypeInt 16 0"));
    let one = id(&format!("OpConstant {bits} {}", 0x3f80));
    let element = id(&format!("OpBitcast {bf16} {one}"));
    let fills = |line: &str| line.contains("OpCompositeConstruct") && line.ends_with(element);
    assert!(text.lines().any(fills), "{text}");
    assert_eq!(text.matches(&format!("OpTypeCooperativeMatrixKHR {bf16} ")).count(), 2, "{text}");
    for expected in ["BFloat16TypeKHR", "BFloat16CooperativeMatrixKHR", "SPV_KHR_bfloat16"] {
        assert!(text.contains(expected), "no {expected} in\n{text}");
    }
    assert!(!text.contains("OpCapability Float16"), "{text}");
}

#[test]
fn only_a_kernel_with_planes_asks_them_to_reconverge() {
    let asks = |body: fn(&mut Builder)| {
        let text = translate([32, 1, 1], body).unwrap();
        ["SPV_KHR_maximal_reconvergence", "MaximallyReconvergesKHR"].map(|name| text.contains(name))
    };
    assert_eq!([asks(fill_matrix), asks(exchange)], [[true; 2], [false; 2]]);
}

#[test]
fn a_multiply_add_is_fused_in_the_types_that_offer_it() {
    let mentions = |elem| {
        let text = translate([1; 3], |builder| {
            let (memory, index) = (builder.kernel.new_binding(elem, true), builder.constant(0u32));
            let access = Access { memory, index, guard: None };
            let x = builder.load(access, 1).first;
            let result = builder.fma(x, x, x);
            builder.push(Op::Store(access, vec![result]));
        });
        let text = text.unwrap();
        ["OpFmaKHR", "OpCapability FMAKHR", "SPV_KHR_fma"].map(|name| text.contains(name))
    };
    assert_eq!([mentions(Elem::F32), mentions(Elem::F64)], [[true; 3], [false; 3]]);
}

#[test]
fn matrices_in_a_partial_plane_are_refused() {
    let error = translate([48, 1, 1], fill_matrix).unwrap_err().to_string();
    assert!(error.contains("a multiple of 32 units"), "{error}");
}
