/* The arithmetic that LLVM has no instruction for. */
#include <fenv.h>
#include <math.h>

#include "machine.h"

enum { NEAREST_EVEN, TO_ZERO, DOWNWARD, UPWARD, NEAREST_AWAY };

typedef union {
    double value;
    u64 bits;
} Double;

typedef union {
    u32 bits;
    float value;
} Float;

/* Directed rounding. A float is rounded twice, which in one direction is the same as once. */

#define DIRECTED(name, expression)                                                       \
    EXPORT double ptx_directed_##name(u32 rounding, u32 is_float, double x, double y, double z) { \
        volatile double a = x, b = y, c = z, result;                                     \
        fesetround((int[]){FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD}[rounding]); \
        result = expression;                                                             \
        if (is_float) result = (float)result;                                            \
        fesetround(FE_TONEAREST);                                                        \
        return (void)b, (void)c, result;                                                 \
    }

DIRECTED(add, a + b)
DIRECTED(sub, a - b)
DIRECTED(mul, a * b)
DIRECTED(div, a / b)
DIRECTED(fma, fma(a, b, c))
DIRECTED(sqrt, sqrt(a))

/* The fused product of 16-bit numbers, rounded to odd so that it can be rounded again. */
EXPORT double ptx_fma_to_odd(double a, double b, double c) {
    double product = a * b, sum = product + c, part = sum - product;
    double error = (product - (sum - part)) + (c - part);
    bool is_even = !((Double){sum}.bits & 1);
    return isfinite(sum) && error && is_even ? nextafter(sum, error * INFINITY) : sum;
}

/* The approximate instructions, computed more exactly than a GPU does. */

EXPORT double ptx_ex2(double x) { return exp2(x); }
EXPORT double ptx_lg2(double x) { return log2(x); }
EXPORT double ptx_sin(double x) { return sin(x); }
EXPORT double ptx_cos(double x) { return cos(x); }
EXPORT double ptx_tanh(double x) { return tanh(x); }
EXPORT double ptx_rsqrt(double x) { return 1 / sqrt(x); }

/* Narrow formats */

double ptx_widen(u32 bits, u32 format) {
    if (format != F16)
        return (Float){format == BF16 ? bits << 16 : format == TF32 ? bits & ~0x1FFFu : bits}.value;
    u32 rest = bits & 0x7FFF;
    double size = rest < 0x400    ? rest * 0x1p-24
                  : rest < 0x7C00 ? (Float){(rest << 13) + ((127 - 15) << 23)}.value
                                  : (Float){rest << 13 | 0x7F800000}.value;
    return bits & 0x8000 ? -size : size;
}

u32 ptx_narrow(double x, u32 format, u32 rounding) {
    int digits = (int[]){[F16] = 10, 7, 10, 23}[format], exponent_bits = format == F16 ? 5 : 8;
    int padding = format == TF32 ? 13 : 0, lowest = 2 - (1 << (exponent_bits - 1));
    u32 sign = 1u << (exponent_bits + digits), infinity = sign - (1u << digits);
    if (isnan(x)) return (sign - 1) << padding;
    u64 bits = (Double){x}.bits, fraction = bits & ((1ull << 52) - 1);
    bool is_negative = bits >> 63;
    bool inwards = rounding == TO_ZERO || rounding == (is_negative ? UPWARD : DOWNWARD);
    int exponent = (int)(bits >> 52 & 0x7FF) - 1023, below = exponent < lowest ? lowest - exponent : 0;
    int dropped = 52 - digits + below < 63 ? 52 - digits + below : 63;
    u64 whole = exponent > -1023 ? fraction | 1ull << 52 : fraction, half = 1ull << (dropped - 1);
    u64 nudge = rounding == NEAREST_EVEN   ? half - 1 + (whole >> dropped & 1)
                : rounding == NEAREST_AWAY ? half
                : inwards                  ? 0
                                           : 2 * half - 1;
    u64 size = ((u64)(exponent + below - lowest) << digits) + ((whole + nudge) >> dropped);
    if (size >= infinity) size = infinity - (inwards && isfinite(x));
    return ((is_negative ? sign : 0) | (u32)size) << padding;
}

/* Bits */

static u64 low_bits(u64 count) { return count >= 64 ? UINT64_MAX : (1ull << count) - 1; }

EXPORT u64 ptx_bfe(u64 a, u64 start, u64 length, u64 width, u64 is_signed) {
    start &= 255, length &= 255;
    u64 end = start + length < width ? start + length : width, kept = end > start ? end - start : 0;
    u64 field = kept ? a >> start & low_bits(kept) : 0;
    return is_signed && length && a >> (end - 1) & 1 ? field | ~low_bits(kept) : field;
}

EXPORT u64 ptx_bfi(u64 field, u64 into, u64 start, u64 length, u64 width) {
    start &= 255, length &= 255;
    if (start >= width) return into;
    u64 mask = low_bits(length) << start;
    return (into & ~mask) | (field << start & mask);
}

EXPORT u64 ptx_prmt(u64 a, u64 b, u64 choices) {
    u64 result = 0;
    for (int i = 0; i < 4; i++, choices >>= 4) {
        u8 byte = (b << 32 | a) >> 8 * (choices & 7);
        result |= (u64)(choices & 8 ? (byte & 128 ? 255 : 0) : byte) << 8 * i;
    }
    return result;
}

EXPORT u64 ptx_lop3(u64 a, u64 b, u64 c, u64 table) {
    u64 result = 0;
    for (int i = 0; i < 8; i++)
        if (table >> i & 1) result |= (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
    return result;
}

/* The position of the offset-th set bit of the mask, counted from the base in either direction. */
EXPORT u64 ptx_fns(u64 mask, u64 base, u64 offset_bits) {
    int32_t offset = offset_bits, step = offset < 0 ? -1 : 1;
    if (!offset) return base < 32 && mask >> base & 1 ? base : UINT32_MAX;
    for (u64 position = base; position < 32; position += step)
        if (mask >> position & 1 && !(offset -= step)) return position;
    return UINT32_MAX;
}
