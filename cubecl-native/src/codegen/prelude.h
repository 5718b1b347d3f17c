// What every kernel starts with, after LANES and INDEX are defined.
//
// `Tv` holds a T for each unit of a plane, and a `bool` is all ones or all zeros there. A 64-bit
// type's is two halves, `Th`, since compilers keep a vector that is wider than a register in
// memory. A mask has a bit for each unit. x86's own header takes longer to parse than most kernels
// take to compile, so its instructions are spelt out.

typedef _Bool bool;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef u16 f16;
typedef float f32;
typedef double f64;

#define INLINE static inline __attribute__((always_inline))
#define APART static __attribute__((noinline))
#define LIKELY(x) __builtin_expect(!!(x), 1)
#define UNLIKELY(x) __builtin_expect(!!(x), 0)
#define FULL ((1u << LANES) - 1)
#define FIRST(mask) ((u32)__builtin_ctz(mask))
#define LAST(mask) ((u32)(31 - __builtin_clz(mask)))
#define BITCAST(From, To, x) ((union { From from; To to; }){.from = (x)}.to)

#if LANES == 4
#define HALF(f, n) f(n), f(n + 1)
#elif LANES == 8
#define HALF(f, n) f(n), f(n + 1), f(n + 2), f(n + 3)
#else
#define HALF(f, n) f(n), f(n + 1), f(n + 2), f(n + 3), f(n + 4), f(n + 5), f(n + 6), f(n + 7)
#endif
#define LOW(f) HALF(f, 0)
#define HIGH(f) HALF(f, LANES / 2)
#define EACH(f) LOW(f), HIGH(f)
#define ITSELF(lane) (lane)
#define BIT(lane) (1u << (lane))
#define X(lane) x

// Lanes of two vectors, by constant positions or, of one, by a vector of them.
#ifdef __clang__
#define PICK(Positions, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#define PERMUTE(a, positions) __builtin_shufflevector(a, positions)
#else
#define PICK(Positions, a, b, ...) __builtin_shuffle(a, b, (Positions){__VA_ARGS__})
#define PERMUTE(a, positions) __builtin_shuffle(a, positions)
#endif
#define EVEN(lane) (2 * (lane))
#define ODD(lane) (2 * (lane) + 1)
#define TWICE(lane) ((lane) / 2)
#define ZIP_LOW(lane) ((lane) / 2 + (lane) % 2 * LANES)
#define ZIP_HIGH(lane) (ZIP_LOW(lane) + LANES / 2)
#define TWICE_HIGH(lane) (TWICE(lane) + LANES / 2)
#define WIDE_EVEN(T, a, b) (T##v){PICK(i64h, a.lo, a.hi, LOW(EVEN)), PICK(i64h, b.lo, b.hi, LOW(EVEN))}
#define WIDE_ODD(T, a, b) (T##v){PICK(i64h, a.lo, a.hi, LOW(ODD)), PICK(i64h, b.lo, b.hi, LOW(ODD))}
#define ZIP_HALVES(lane) ((lane) / 2 + (lane) % 2 * LANES / 2)
#define WIDE_ZIP(T, a, b) (T##v){PICK(i64h, a, b, LOW(ZIP_HALVES)), PICK(i64h, a, b, HIGH(ZIP_HALVES))}
#define WIDE_ZIP_LOW(T, a, b) WIDE_ZIP(T, a.lo, b.lo)
#define WIDE_ZIP_HIGH(T, a, b) WIDE_ZIP(T, a.hi, b.hi)
#define BLEND(Bits, mask, a, b) (((Bits)(a) & (Bits)(mask)) | ((Bits)(b) & ~(Bits)(mask)))

// `Tu` is unaligned, and `Ts` has half of the lanes.
#define TYPES(T)                                                                    \
    typedef T T##v __attribute__((vector_size(LANES * sizeof(T))));                 \
    typedef T T##u __attribute__((vector_size(LANES * sizeof(T)), aligned(1)));     \
    typedef T T##s __attribute__((vector_size(LANES / 2 * sizeof(T))));
#define WIDE_TYPES(T)                                                               \
    typedef T T##h __attribute__((vector_size(LANES * 4)));                         \
    typedef T T##u __attribute__((vector_size(LANES * 4), aligned(1)));             \
    typedef struct { T##h lo, hi; } T##v;
TYPES(i8) TYPES(u8) TYPES(i16) TYPES(u16) TYPES(f16) TYPES(i32) TYPES(u32) TYPES(f32)
WIDE_TYPES(i64) WIDE_TYPES(u64) WIDE_TYPES(f64)
typedef i32v boolv;
#define IOTA ((u32v){EACH(ITSELF)})

// The low bits of each lane. GCC would take bytes one at a time.
typedef u8 least __attribute__((vector_size(16)));
INLINE i32v to_i32v(i32v a) { return a; }
INLINE i16v to_i16v(i32v a) { return __builtin_convertvector(a, i16v); }
INLINE i8v to_i8v(i32v a) {
#if LANES == 8
    least pairs = (least)to_i16v(a);
    least bytes = PICK(least, pairs, pairs, EACH(EVEN), EACH(EVEN));
    return (i8v)((u64 __attribute__((vector_size(16))))bytes)[0];
#else
    return __builtin_convertvector(to_i16v(a), i8v);
#endif
}

#define BASICS(T, Bits)                                                             \
    INLINE T##v splat_##T(T x) { return (T##v){EACH(X)}; }                          \
    INLINE T lane_##T(T##v a, u32 lane) { return a[lane]; }                         \
    INLINE T##v load_##T(const T* at) { return *(const T##u*)at; }                  \
    INLINE void store_##T(T* at, T##v a) { *(T##u*)at = a; }                        \
    INLINE T##v select_##T(boolv mask, T##v a, T##v b) {                            \
        return (T##v)BLEND(Bits, to_##Bits(mask), a, b);                            \
    }
#define WIDE_BASICS(T)                                                              \
    INLINE T##v splat_##T(T x) { return (T##v){{LOW(X)}, {LOW(X)}}; }               \
    INLINE T lane_##T(T##v a, u32 lane) { return ((T*)&a)[lane]; }                  \
    INLINE T##v load_##T(const T* at) {                                             \
        return (T##v){((const T##u*)at)[0], ((const T##u*)at)[1]};                  \
    }                                                                               \
    INLINE void store_##T(T* at, T##v a) {                                          \
        ((T##u*)at)[0] = a.lo;                                                      \
        ((T##u*)at)[1] = a.hi;                                                      \
    }                                                                               \
    INLINE T##v select_##T(boolv mask, T##v a, T##v b) {                            \
        boolv lo = PICK(i32v, mask, mask, EACH(TWICE));                             \
        boolv hi = PICK(i32v, mask, mask, EACH(TWICE_HIGH));                        \
        return (T##v){(T##h)BLEND(i64h, lo, a.lo, b.lo), (T##h)BLEND(i64h, hi, a.hi, b.hi)}; \
    }
BASICS(i8, i8v) BASICS(u8, i8v) BASICS(i16, i16v) BASICS(u16, i16v) BASICS(f16, i16v)
BASICS(i32, i32v) BASICS(u32, i32v) BASICS(f32, i32v)
WIDE_BASICS(i64) WIDE_BASICS(u64) WIDE_BASICS(f64)

INLINE boolv splat_bool(bool x) { return splat_i32(-(i32)x); }
INLINE bool lane_bool(boolv a, u32 lane) { return a[lane]; }
INLINE boolv select_bool(boolv mask, boolv a, boolv b) { return select_i32(mask, a, b); }
INLINE boolv spread(u32 mask) { return (splat_u32(mask) & (u32v){EACH(BIT)}) == (u32v){EACH(BIT)}; }

// The comparisons of two halves, as one.
#define JOIN(lo, hi) PICK(i32v, (boolv)(lo), (boolv)(hi), EACH(EVEN))
#define HALVES(T) union { T##v whole; T##s half[2]; }
#define WIDEN(From, To, a) ({                                                       \
    HALVES(From) from_ = {a};                                                       \
    (To##v){__builtin_convertvector(from_.half[0], To##h),                          \
            __builtin_convertvector(from_.half[1], To##h)}; })
#define NARROW(From, To, a) ({                                                      \
    From##v from_ = a;                                                              \
    (HALVES(To)){.half = {__builtin_convertvector(from_.lo, To##s),                 \
                          __builtin_convertvector(from_.hi, To##s)}}.whole; })

// `first + step * lane`.
INLINE u32v ramp_u32(u32 first, u32 step) { return first + step * IOTA; }
INLINE i32v ramp_i32(i32 first, i32 step) { return (i32v)ramp_u32(first, step); }
INLINE u64v ramp_u64(u64 first, u64 step) {
    return (u64v){first + step * (u64h){LOW(ITSELF)}, first + step * (u64h){HIGH(ITSELF)}};
}
INLINE i64v ramp_i64(i64 first, i64 step) { return BITCAST(u64v, i64v, ramp_u64(first, step)); }

#define UNARY(name, T, body) INLINE T name##_##T(T a) { T r; body; return r; }
#define BINARY(name, T, body) INLINE T name##_##T(T a, T b) { T r; body; return r; }
#define TERNARY(name, T, body) INLINE T name##_##T(T a, T b, T c) { T r; body; return r; }
#define ORDER(T, Bits)                                                              \
    BINARY(min, T, r = (T)BLEND(Bits, a < b, a, b))                                 \
    BINARY(max, T, r = (T)BLEND(Bits, a > b, a, b))
#define EXTEND(From, To) \
    INLINE To##v extend_##From(From##v a) { return __builtin_convertvector(a, To##v); }
ORDER(i64h, i64h) ORDER(u64h, i64h)
UNARY(abs, f32v, r = (f32v)((u32v)a & ~0u >> 1))
UNARY(abs, f64h, r = (f64h)((u64h)a & ~0ull >> 1))

// Each processor has these. `at_most` and `at_least` take a bound that is not NaN.
#if defined(__AVX2__) && (LANES <= 8 || defined(__AVX512F__))

#if LANES == 16
#define IN "v"
#define ROUND "vrndscale"
INLINE u32 bits(boolv a) { u16 r; __asm__("vpmovd2m %1, %0" : "=k"(r) : IN(a)); return r; }
#else
#define IN "x"
#define ROUND "vround"
INLINE u32 bits(boolv a) { u32 r; __asm__("vmovmskps %1, %0" : "=r"(r) : IN(a)); return r; }
#endif
#define OF_A(instruction) __asm__(instruction " %1, %0" : "=" IN(r) : IN(a))
#define OF_BOTH(instruction) __asm__(instruction " %2, %1, %0" : "=" IN(r) : IN(a), IN(b))

#if !defined(__clang__) || __clang_major__ < 17
#if LANES == 4
#define FMA(kind) __builtin_ia32_vfmadd##kind(a, b, c)
#elif LANES == 8
#define FMA(kind) __builtin_ia32_vfmadd##kind##256(a, b, c)
#else
#define FMA(kind) __builtin_ia32_vfmadd##kind##512_mask(a, b, c, -1, 4)
#endif
#else
#define FMA(kind) __builtin_elementwise_fma(a, b, c)
#endif

// Left to choose among the instruction's three forms, GCC moves sums between registers and spills them.
#ifdef __clang__
#define ADD_PRODUCT(kind) r = FMA(kind)
#else
#define ADD_PRODUCT(kind) __asm__("vfmadd231" #kind " %2, %1, %0" : "=" IN(r) : IN(a), IN "m"(b), "0"(c))
#endif

// A store that passes the cache by, and so does not first read what it replaces.
#define STREAM(T, streams, at, a) ({                                                \
    T##v lanes_ = a;                                                                \
    if (streams && (u64)(at) % sizeof lanes_ == 0)                                  \
        __asm__("vmovntps %1, %0" : "=m"(*(T##v*)(at)) : IN(lanes_));               \
    else store_##T(at, lanes_); })
#define END_STREAMS __asm__ volatile("sfence" ::: "memory")

// Some units move consecutive 32-bit scalars. The first unit's index may have wrapped, if it is not there.
#define CONSECUTIVE *(u32u*)(memory + (INDEX)(first + FIRST(mask)) - FIRST(mask))
#define WORDS(T) union { T##v lanes; u32v bits; }
#if LANES == 16
#define LOAD_MASKED(T) ({                                                           \
    WORDS(T) words = {0};                                                           \
    __asm__("vmovups %1, %0%{%2%}%{z%}" : "=v"(words.bits) : "m"(CONSECUTIVE), "Yk"((u16)mask)); \
    return words.lanes; })
#define STORE_MASKED(T) ({                                                          \
    WORDS(T) words = {a};                                                           \
    __asm__("vmovups %1, %0%{%2%}" : "+m"(CONSECUTIVE) : "v"(words.bits), "Yk"((u16)mask)); \
    return; })
#else
// AVX2's masked store is left out, since it is microcoded on AMD's Zen.
#define LOAD_MASKED(T) ({                                                           \
    WORDS(T) words = {0};                                                           \
    __asm__("vmaskmovps %1, %2, %0" : "=x"(words.bits) : "m"(CONSECUTIVE), "x"(spread(mask))); \
    return words.lanes; })
#endif

// Of a NaN and a number, `vmin` and `vmax` give `b`.
#define FLOAT(T, kind, Bits)                                                        \
    UNARY(sqrt, T, OF_A("vsqrt" #kind))                                             \
    UNARY(round_even, T, OF_A(ROUND #kind " $8,"))                                  \
    UNARY(floor, T, OF_A(ROUND #kind " $9,"))                                       \
    UNARY(ceil, T, OF_A(ROUND #kind " $10,"))                                       \
    UNARY(trunc, T, OF_A(ROUND #kind " $11,"))                                      \
    BINARY(at_most, T, OF_BOTH("vmin" #kind))                                       \
    BINARY(at_least, T, OF_BOTH("vmax" #kind))                                      \
    BINARY(min, T, r = (T)BLEND(Bits, b != b, a, at_most_##T(a, b)))                \
    BINARY(max, T, r = (T)BLEND(Bits, b != b, a, at_least_##T(a, b)))               \
    TERNARY(fma, T, r = FMA(kind))                                                  \
    TERNARY(add_product, T, ADD_PRODUCT(kind))
FLOAT(f32v, ps, i32v) FLOAT(f64h, pd, i64h)
BINARY(min, i32v, OF_BOTH("vpminsd")) BINARY(max, i32v, OF_BOTH("vpmaxsd"))
BINARY(min, u32v, OF_BOTH("vpminud")) BINARY(max, u32v, OF_BOTH("vpmaxud"))
BINARY(mul_low_words, u64h, OF_BOTH("vpmuludq"))

// An operand of an instruction fills a register, which a narrow vector may not.
#define FILLED(T, Register) union { Register whole; T##v part; }
#if LANES == 16
#define SHORTS u16v
#else
#define SHORTS least
#endif
#define EXTEND_BY(From, To, Register, instruction)                                  \
    INLINE To##v extend_##From(From##v narrow) {                                    \
        FILLED(From, Register) filled = {{0}};                                      \
        filled.part = narrow;                                                       \
        Register a = filled.whole;                                                  \
        To##v r;                                                                    \
        OF_A(instruction);                                                          \
        return r;                                                                   \
    }
EXTEND_BY(i8, i32, least, "vpmovsxbd") EXTEND_BY(u8, u32, least, "vpmovzxbd")
EXTEND_BY(i16, i32, SHORTS, "vpmovsxwd") EXTEND_BY(u16, u32, SHORTS, "vpmovzxwd")
EXTEND_BY(f16, f32, SHORTS, "vcvtph2ps")
INLINE f16v to_f16(f32v a) {
    SHORTS r;
    OF_A("vcvtps2ph $0,");
    return (FILLED(f16, SHORTS)){r}.part;
}

#elif defined(__aarch64__) && LANES == 4

#include <arm_neon.h>

INLINE u32 bits(boolv a) { return vaddvq_u32((uint32x4_t)((u32v)a & (u32v){EACH(BIT)})); }

// A signalling NaN would win, so a maximum with itself first makes it quiet.
#define FLOAT(T, kind, N)                                                           \
    UNARY(sqrt, T, r = (T)vsqrtq_##kind((N)a))                                      \
    UNARY(round_even, T, r = (T)vrndnq_##kind((N)a))                                \
    UNARY(floor, T, r = (T)vrndmq_##kind((N)a))                                     \
    UNARY(ceil, T, r = (T)vrndpq_##kind((N)a))                                      \
    UNARY(trunc, T, r = (T)vrndq_##kind((N)a))                                      \
    UNARY(quiet, T, r = (T)vmaxq_##kind((N)a, (N)a))                                \
    BINARY(at_most, T, r = (T)vminnmq_##kind((N)quiet_##T(a), (N)b))                \
    BINARY(at_least, T, r = (T)vmaxnmq_##kind((N)quiet_##T(a), (N)b))               \
    BINARY(min, T, r = at_most_##T(a, quiet_##T(b)))                                \
    BINARY(max, T, r = at_least_##T(a, quiet_##T(b)))                               \
    TERNARY(fma, T, r = (T)vfmaq_##kind((N)c, (N)a, (N)b))
FLOAT(f32v, f32, float32x4_t) FLOAT(f64h, f64, float64x2_t)
ORDER(i32v, i32v) ORDER(u32v, i32v)
BINARY(mul_low_words, u64h,
       r = (u64h)vmull_u32(vmovn_u64((uint64x2_t)a), vmovn_u64((uint64x2_t)b)))
EXTEND(i8, i32) EXTEND(u8, u32) EXTEND(i16, i32) EXTEND(u16, u32)
INLINE f32v extend_f16(f16v a) { return (f32v)vcvt_f32_f16((float16x4_t)a); }
INLINE f16v to_f16(f32v a) { return (f16v)vcvt_f16_f32((float32x4_t)a); }

#else

#define BY_LANE(x) for (u32 i = 0; i < sizeof a / sizeof a[0]; i++) r[i] = x
INLINE u32 bits(boolv a) {
    u32 mask = 0;
    for (u32 lane = 0; lane < LANES; lane++) mask |= a[lane] & BIT(lane);
    return mask;
}
#define FLOAT(T, suffix, Bits)                                                      \
    UNARY(sqrt, T, BY_LANE(__builtin_sqrt##suffix(a[i])))                           \
    UNARY(round_even, T, BY_LANE(__builtin_rint##suffix(a[i])))                     \
    UNARY(floor, T, BY_LANE(__builtin_floor##suffix(a[i])))                         \
    UNARY(ceil, T, BY_LANE(__builtin_ceil##suffix(a[i])))                           \
    UNARY(trunc, T, BY_LANE(__builtin_trunc##suffix(a[i])))                         \
    BINARY(at_most, T, r = (T)BLEND(Bits, a < b, a, b))                             \
    BINARY(at_least, T, r = (T)BLEND(Bits, a > b, a, b))                            \
    BINARY(min, T, r = (T)BLEND(Bits, b != b, a, at_most_##T(a, b)))                \
    BINARY(max, T, r = (T)BLEND(Bits, b != b, a, at_least_##T(a, b)))               \
    TERNARY(fma, T, BY_LANE(__builtin_fma##suffix(a[i], b[i], c[i])))
FLOAT(f32v, f, i32v) FLOAT(f64h, , i64h)
ORDER(i32v, i32v) ORDER(u32v, i32v)
BINARY(mul_low_words, u64h, r = (a & ~0u) * (b & ~0u))
EXTEND(i8, i32) EXTEND(u8, u32) EXTEND(i16, i32) EXTEND(u16, u32)

// Scaling moves the exponent to its new bias, and float arithmetic deals with subnormals.
INLINE f32v extend_f16(f16v a) {
    u32v wide = extend_u16(a), magnitude = (wide & 0x7fff) << 13;
    u32v scaled = (u32v)((f32v)magnitude * 0x1p112f);
    return (f32v)(BLEND(u32v, magnitude >= 0x0f800000, magnitude | 0x7f800000, scaled) |
                  (wide & 0x8000) << 16);
}
// Adding 2^13 times the number's power of two rounds away what a half has no room for.
INLINE f16v to_f16(f32v a) {
    f32v magnitude = at_most_f32v(abs_f32v(a), splat_f32(65536.0f));
    f32v power = at_least_f32v((f32v)((u32v)magnitude & 0x7f800000), splat_f32(0x1p-14f));
    f32v rounded = (magnitude + power * 8192.0f) - power * 8192.0f;
    u32v narrow = BLEND(u32v, a != a, splat_u32(0x7e00), (u32v)(rounded * 0x1p-112f) >> 13);
    return __builtin_convertvector(narrow | ((u32v)a >> 16 & 0x8000), f16v);
}

#endif

#ifndef LOAD_MASKED
#define LOAD_MASKED(T)
#endif
#ifndef STORE_MASKED
#define STORE_MASKED(T)
#endif

// Arm's processors notice by themselves when whole lines are being written.
#ifndef STREAM
#define STREAM(T, streams, at, a) store_##T(at, a)
#define END_STREAMS
#endif

// `fma`, for a `c` that is not needed afterwards.
#ifndef ADD_PRODUCT
#define add_product_f32v fma_f32v
#define add_product_f64h fma_f64h
#endif

INLINE u32v mul_hi_u32v(u32v a, u32v b) {
    u64h even = mul_low_words_u64h((u64h)a, (u64h)b);
    u64h odd = mul_low_words_u64h((u64h)a >> 32, (u64h)b >> 32);
    return (u32v)(even >> 32 | (odd & ~0ull << 32));
}

// The product of halves is exact. Rounding the sum to odd then keeps it from being rounded twice.
INLINE f16v fma_f16v(f16v a, f16v b, f16v c) {
    f32v product = extend_f16(a) * extend_f16(b), term = extend_f16(c), sum = product + term;
    f32v from_term = sum - product, lost = (product - (sum - from_term)) + (term - from_term);
    i32v is_inexact = (lost < 0.0f) | (lost > 0.0f), is_too_large = ((i32v)lost ^ (i32v)sum) >> 31;
    return to_f16((f32v)(((i32v)sum + (is_too_large & is_inexact)) | (is_inexact & 1)));
}

INLINE u32 reverse_bits(u32 a) {
    a = __builtin_bswap32(a);
    a = (a & 0x0f0f0f0f) << 4 | (a >> 4 & 0x0f0f0f0f);
    a = (a & 0x33333333) << 2 | (a >> 2 & 0x33333333);
    return (a & 0x55555555) << 1 | (a >> 1 & 0x55555555);
}

// Ties go away from zero, as on NVIDIA's tensor cores.
INLINE f32v round_to_tf32(f32v a) { return select_f32(a != a, a, (f32v)(((u32v)a + 0x1000) & ~0x1fffu)); }

// Adding this rounds a number to a whole one, which is left in the sum's low bits.
#define ROUNDER 0x1.8p23f
#define FMA_BY(a, b, c) fma_f32v(a, splat_f32(b), c)

// e^r for r within ln(2) / 2, by a minimax polynomial whose relative error is 3e-9.
INLINE f32v exp_near_zero(f32v r) {
    f32v sum = FMA_BY(r, 0.0013814467f, splat_f32(0.008368781f));
    sum = fma_f32v(sum, r, splat_f32(0.041668393f));
    sum = fma_f32v(sum, r, splat_f32(0.1666652f));
    sum = fma_f32v(sum, r, splat_f32(0.49999994f));
    sum = fma_f32v(sum, r, splat_f32(1.0f));
    return fma_f32v(sum, r, splat_f32(1.0f));
}
INLINE f32v exp_mantissa(f32v x, f32v* rounded) {
    *rounded = FMA_BY(x, 1.442695f, splat_f32(ROUNDER));
    f32v whole = *rounded - ROUNDER;
    return exp_near_zero(FMA_BY(whole, 1.9046542e-9f, FMA_BY(whole, -0.6931472f, x)));
}
INLINE f32v exp2_mantissa(f32v x, f32v* rounded) {
    *rounded = x + ROUNDER;
    return exp_near_zero((x - (*rounded - ROUNDER)) * 0.6931472f);
}

// Within `normal`, the exponent is only added. Past `limit` the result is zero or infinite. A zero
// is chosen and not computed, since some processors take a hundred cycles to underflow.
#define EXPONENTIAL(name, normal, limit)                                            \
    APART __attribute__((const, unused)) f32v any_##name(f32v x) {                  \
        boolv vanishes = x < -limit;                                                \
        f32v rounded, near = at_most_f32v((f32v)((i32v)x & ~vanishes), splat_f32(limit)); \
        f32v mantissa = name##_mantissa(near, &rounded);                            \
        i32v power = (i32v)rounded - (i32v)splat_f32(ROUNDER), half = power >> 1;   \
        f32v r = mantissa * (f32v)((half + 127) << 23) * (f32v)((power - half + 127) << 23); \
        return select_f32(x != x, x, (f32v)((i32v)r & ~vanishes));                  \
    }                                                                               \
    INLINE f32v name##_f32v(f32v x) {                                               \
        if (UNLIKELY(bits(abs_f32v(x) < normal) != FULL)) return any_##name(x);     \
        f32v rounded, mantissa = name##_mantissa(x, &rounded);                      \
        return (f32v)((u32v)mantissa + ((u32v)rounded << 23));                      \
    }
EXPONENTIAL(exp, 86.0f, 104.0f) EXPONENTIAL(exp2, 125.0f, 151.0f)

// Only fast math asks for it, so a subnormal counts as zero. The mantissa lies within √2 of 1, and its
// logarithm is the series of 2 atanh(s).
INLINE f32v log2_f32v(f32v x) {
    i32v power = ((i32v)x - 0x3f3504f3) >> 23;
    f32v mantissa = (f32v)((i32v)x - (power << 23)), s = (mantissa - 1.0f) / (mantissa + 1.0f);
    f32v sum = FMA_BY(s * s, 2.0f / 7, splat_f32(2.0f / 5));
    sum = fma_f32v(fma_f32v(sum, s * s, splat_f32(2.0f / 3)), s * s, splat_f32(2.0f));
    f32v r = FMA_BY(sum * s, 1.442695f, __builtin_convertvector(power, f32v));
    r = select_f32(abs_f32v(x) < 0x1p-126f, splat_f32(-__builtin_inff()), r);
    r = select_f32(x <= -0x1p-126f, splat_f32(__builtin_nanf("")), r);
    return select_f32(x < __builtin_inff(), r, x);
}

// The rest are instantiated by the kernels that use them.

// The masks of comparisons of two ramps. Mostly their ends settle it, and `Wider` holds those.
// `less` is `a + gap <= b`, for a gap of 0 or 1.
#define RAMPS(T, Wider, COMPARE)                                                    \
    APART __attribute__((const, unused)) u32 compare_ramps_##T(                     \
        T a, T a_step, T b, T b_step, bool is_less, bool is_equal) {                \
        T##v as = ramp_##T(a, a_step), bs = ramp_##T(b, b_step);                    \
        if (is_less) return bits(is_equal ? COMPARE(as, <=, bs) : COMPARE(as, <, bs)); \
        return bits(COMPARE(as, ==, bs));                                           \
    }                                                                               \
    INLINE bool ends_below_##T(T a, T a_step, T b, T b_step, T gap, u32 last) {     \
        return a + (Wider)a_step * last + gap <= b && b + (Wider)b_step * last <= (T)-1; \
    }                                                                               \
    INLINE u32 less_##T(T a, T a_step, T b, T b_step, T gap) {                      \
        if (LIKELY(ends_below_##T(a, a_step, b, b_step, gap, LANES - 1))) return FULL;         \
        if (LIKELY(ends_below_##T(b, b_step, a, a_step, !gap, LANES - 1))) return 0;           \
        return compare_ramps_##T(a, a_step, b, b_step, 1, !gap);                    \
    }                                                                               \
    INLINE u32 equal_##T(T a, T a_step, T b, T b_step) {                            \
        if (ends_below_##T(b, b_step, a, a_step, 1, LANES - 1)) return 0;                      \
        if (LIKELY(ends_below_##T(a, a_step, b, b_step, 1, LANES - 1))) return 0;              \
        return compare_ramps_##T(a, a_step, b, b_step, 0, 1);                       \
    }
#define WHOLE(a, relation, b) (boolv)(a relation b)
#define BY_HALVES(a, relation, b) JOIN(a.lo relation b.lo, a.hi relation b.hi)

// Each unit of `mask` moves the scalar at `index * stride`. The others load zero. A ramp is passed as its
// scalars, or compilers would build its vector on the path that does not need it.
#define PASTE(a, b) a##b
#define VECTOR(T) PASTE(T, v)
#define RAMP(T) PASTE(ramp_, T)
#define POSITION(lane) (((INDEX*)&index)[lane] * stride)
#define SCALAR(lane) memory[POSITION(lane)]
#define STEPPED(lane) first + (lane) * step
#define GATHER(T, ...)                                                              \
    APART __attribute__((pure)) T##v gather_##T(                                    \
        const T* memory, VECTOR(INDEX) index, u64 stride, u32 mask) {               \
        if (mask == FULL) return (T##v){__VA_ARGS__};                               \
        T lanes[LANES] = {0};                                                       \
        for (; mask; mask &= mask - 1) lanes[FIRST(mask)] = SCALAR(FIRST(mask));    \
        return load_##T(lanes);                                                     \
    }                                                                               \
    APART __attribute__((pure, unused)) T##v gather_ramp_##T(                       \
        const T* memory, INDEX first, INDEX step, u64 stride, u32 mask) {           \
        if (mask == FULL && step == 1 && stride == 1) return load_##T(memory + first); \
        if (sizeof(T) == 4 && step == 1 && stride == 1 && mask) LOAD_MASKED(T);     \
        if (mask != FULL) return gather_##T(memory, RAMP(INDEX)(first, step), stride, mask); \
        INDEX index[] = {EACH(STEPPED)};                                            \
        return (T##v){__VA_ARGS__};                                                 \
    }
#define SCATTER(T)                                                                  \
    APART void scatter_##T(T* memory, VECTOR(INDEX) index, u64 stride, u32 mask, T##v a) { \
        for (; mask; mask &= mask - 1) SCALAR(FIRST(mask)) = ((T*)&a)[FIRST(mask)]; \
    }                                                                               \
    APART __attribute__((unused)) void scatter_ramp_##T(                            \
        T* memory, INDEX first, INDEX step, u64 stride, u32 mask, T##v a) {         \
        if (mask == FULL && step == 1 && stride == 1) { store_##T(memory + first, a); return; } \
        if (sizeof(T) == 4 && step == 1 && stride == 1 && mask) STORE_MASKED(T);    \
        scatter_##T(memory, RAMP(INDEX)(first, step), stride, mask, a);             \
    }

// A vector whose blocks of four lanes each have an address. `BLOCK_LOW` and `BLOCK_HIGH` zip within blocks.
typedef u32 quad __attribute__((vector_size(16), aligned(1)));
#define BLOCK_LOW(lane) ((lane) / 4 * 4 + (lane) % 4 / 2 + (lane) % 2 * LANES)
#define BLOCK_HIGH(lane) (BLOCK_LOW(lane) + 2)
#if LANES == 8 && defined(__AVX2__)
INLINE u32v load_blocks(void** at) {
    u32v r;
    __asm__("vinsertf128 $1, %2, %t1, %0" : "=x"(r) : "x"(*(quad*)at[0]), "m"(*(quad*)at[1]));
    return r;
}
INLINE void store_blocks(void** at, u32v a) {
    __asm__("vmovups %x1, %0" : "=m"(*(quad*)at[0]) : "x"(a));
    __asm__("vextractf128 $1, %1, %0" : "=m"(*(quad*)at[1]) : "x"(a));
}
#elif LANES == 16 && defined(__AVX512F__)
#define BLOCKS(constraint) constraint(*(quad*)at[1]), constraint(*(quad*)at[2]), constraint(*(quad*)at[3])
INLINE u32v load_blocks(void** at) {
    u32v r;
    __asm__("vinserti32x4 $1, %2, %g1, %0\nvinserti32x4 $2, %3, %0, %0\nvinserti32x4 $3, %4, %0, %0"
            : "=v"(r) : "v"(*(quad*)at[0]), BLOCKS("m"));
    return r;
}
INLINE void store_blocks(void** at, u32v a) {
    __asm__("vmovups %x4, %0\nvextracti32x4 $1, %4, %1\nvextracti32x4 $2, %4, %2\nvextracti32x4 $3, %4, %3"
            : "=m"(*(quad*)at[0]), BLOCKS("=m") : "v"(a));
}
#else
#define IN_BLOCK(lane) (*(quad*)at[(lane) / 4])[(lane) % 4]
INLINE u32v load_blocks(void** at) { return (u32v){EACH(IN_BLOCK)}; }
INLINE void store_blocks(void** at, u32v a) {
    for (u32 i = 0; i < LANES; i += 4) *(quad*)at[i / 4] = (quad){a[i], a[i + 1], a[i + 2], a[i + 3]};
}
#endif

// Like a gather, for the `nth` vector of the units' items when those are laid end to end.
#define EACH_ITEM(statement)                                                        \
    for (u32 lane = 0, at = nth * LANES; lane < LANES; lane++, at++)                \
        if (mask >> UNIT & 1) statement
#define UNIT (at >> FIRST(stride))
#define ITEM memory[POSITION(UNIT) + (at & (stride - 1))]
#define ITEMS(T)                                                                    \
    APART __attribute__((pure, unused)) T##v gather_items_##T(                      \
        const T* memory, VECTOR(INDEX) index, u64 stride, u32 nth, u32 mask) {      \
        T lanes[LANES] = {0};                                                       \
        EACH_ITEM(lanes[lane] = ITEM);                                              \
        return load_##T(lanes);                                                     \
    }                                                                               \
    APART __attribute__((unused)) void scatter_items_##T(                           \
        T* memory, VECTOR(INDEX) index, u64 stride, u32 nth, u32 mask, T##v a) {    \
        EACH_ITEM(ITEM = ((T*)&a)[lane]);                                           \
    }

// A function of vectors from one of scalars, which calls its operands `a` and `b`.
#define PER_LANE(name, T, scalar)                                                   \
    static T##v name(T##v as, T##v bs) {                                            \
        T lanes[LANES];                                                             \
        for (u32 lane = 0; lane < LANES; lane++) {                                  \
            T a = lane_##T(as, lane), b = lane_##T(bs, lane);                       \
            lanes[lane] = scalar;                                                   \
        }                                                                           \
        return load_##T(lanes);                                                     \
    }

#define SHUFFLE(T) \
    INLINE T##v shuffle_##T(T##v a, u32v lanes) { return PERMUTE(a, lanes & (LANES - 1)); }
#define SHUFFLED(lane) ((T_*)&a)[lanes[lane] & (LANES - 1)]
#define WIDE_SHUFFLE(T)                                                             \
    INLINE T##v shuffle_##T(T##v a, u32v lanes) {                                   \
        typedef T T_;                                                               \
        return (T##v){{LOW(SHUFFLED)}, {HIGH(SHUFFLED)}};                           \
    }

// These two are `Launch` and `Fault` in `program.rs`.
typedef struct {
    const struct { void* start; u64 bytes; }* buffers;
    const u32* words;
    u32 count[3];
    // The first cube that is known to have faulted.
    u64 stop;
} Launch;
typedef struct {
    u64 cube;
    // Twice the site's number, plus one if there is an index and a length.
    u32 site, unit;
    u64 index, len;
} Fault;
APART __attribute__((cold, unused)) void trap(
    Fault* fault, u64 cube, u32 site, u32 unit, u64 index, u64 len) {
    *fault = (Fault){cube, site, unit, index, len};
}
#define STOP __atomic_load_n(&launch->stop, __ATOMIC_RELAXED)
