"""Instructions with inputs and results that were worked out from NVIDIA's PTX manual.

An example has its code, the types of its result and its inputs, and rows of inputs and a result.
In the code, `d` is the result and `a`, `b`, `c` and `e` are the inputs. `t`, `u`, `p` and `q` are
spare words and predicates. A bare opcode takes `d` and then all the inputs. Each row is a thread.
"""

from math import inf, nan
from typing import NamedTuple


class Example(NamedTuple):
    code: str
    types: list[str]
    rows: list[tuple]
    is_exact: bool  # false if a GPU may differ in the last bits

    def __str__(self):
        return self.code[:60]


EXAMPLES = []


def example(code, types, *rows, is_exact=True):
    types = types.split()
    if " " not in code:
        code += " " + ", ".join("dabce"[: len(types)])
    EXAMPLES.append(Example(code, types, list(rows), is_exact and "approx" not in code))


def same(code, *rows, **options):
    """An example in which the result and the inputs all have the instruction's type."""
    example(code, " ".join([code.rpartition(".")[2]] * len(rows[0])), *rows, **options)


def in_warp(code, types, row_of_lane):
    example(code, types, *map(row_of_lane, range(32)))


MIN, MAX, ALL = -(2**31), 2**31 - 1, 2**32 - 1
ULP, TINY, LARGEST = 2.0**-23, 2.0**-149, (2 - 2.0**-23) * 2.0**127

# Integer arithmetic
same("add.s32", (1, 2, 3), (MAX, 1, MIN))
same("add.sat.s32", (MAX, 1, MAX), (MIN, -1, MIN), (1, 2, 3))
same("sub.sat.s32", (MIN, 1, MIN), (0, MIN, MAX))
same("sub.u16", (0, 1, 0xFFFF))
same("add.u64", (2**64 - 1, 2, 1))
same("mul.lo.s32", (-3, 5, -15), (2**16, 2**16, 0))
same("mul.hi.s32", (-1, 1, -1), (2**16, 2**16, 1))
same("mul.hi.u32", (ALL, ALL, ALL - 1))
same("mul.hi.u64", (2**63, 6, 3))
example("mul.wide.s32", "s64 s32 s32", (MIN, 2, -(2**32)))
example("mul.wide.u16", "u32 u16 u16", (0xFFFF, 0xFFFF, 0xFFFE0001))
same("mad.lo.s32", (3, 4, -5, 7))
same("mad.hi.u32", (2**31, 4, 1, 3))
example("mad.wide.u32", "u64 u32 u32 u64", (ALL, 2, 2**40, 2**40 + 2 * ALL))
same("mul24.lo.s32", (0xFFFFFF, 2, -2), (0x7F000002, 3, 6))
same("mul24.hi.u32", (0x800000, 0x800000, 2**30))
same("mad24.lo.u32", (0x01000002, 3, 1, 7))
example("add.cc.u32 t, a, b; addc.u32 d, 0, 0", "u32 u32 u32", (ALL, 1, 1), (ALL, 0, 0))
example("sub.cc.u32 t, a, b; subc.u32 d, 5, 0", "u32 u32 u32", (0, 1, 4), (1, 1, 5))
example("mad.lo.cc.u32 t, a, b, 1; madc.hi.u32 d, a, b, 0", "u32 u32 u32", (ALL, 1, 1), (ALL, 2, 1))
same("div.s32", (7, 2, 3), (-7, 2, -3), (7, -1, -7), (MIN, -1, MIN))
same("div.u64", (2**64 - 1, 2, 2**63 - 1))
same("rem.s32", (7, 2, 1), (-7, 2, -1), (MIN, -1, 0))
same("rem.u32", (ALL, 10, 5))
same("abs.s32", (-5, 5), (MIN, MIN))
same("neg.s64", (5, -5))
same("min.s32", (-1, 1, -1))
same("min.u32", (ALL, 1, 1))
same("max.s16", (-1, 1, 1))
same("max.u64", (2**63, 1, 2**63))
same("sad.s32", (-3, 4, 10, 17))
same("sad.u32", (1, ALL, 0, ALL - 1))
example("dp4a.s32.s32", "s32 b32 b32 s32", (0x01FF0203, 0x04050607, 100, 100 + 4 - 5 + 12 + 21))
example("dp4a.u32.s32", "s32 b32 b32 s32", (0xFF, 0xFF, 0, -255))
example("dp2a.lo.s32.s32", "s32 b32 b32 s32", (0xFFFF0002, 0x7F7F0304, 1, 1 + 8 - 3))
example("dp2a.hi.u32.u32", "u32 b32 b32 u32", (0xFFFF0002, 0x01027F7F, 0, 4 + 0xFFFF))

# Bits
same("and.b32", (0b1100, 0b1010, 0b1000))
same("or.b64", (2**63, 1, 2**63 + 1))
same("xor.b16", (0xFF00, 0x0FF0, 0xF0F0))
same("not.b32", (1, ALL - 1))
same("cnot.b32", (0, 1), (7, 0))
same("and.pred", (1, 1, 1), (1, 0, 0))
same("xor.pred", (1, 1, 0), (1, 0, 1))
same("not.pred", (1, 0), (0, 1))
example("shl.b32", "b32 b32 u32", (1, 31, 2**31), (1, 32, 0), (1, ALL, 0))
example("shl.b64", "b64 b64 u32", (1, 63, 2**63), (1, 64, 0))
example("shr.u32", "u32 u32 u32", (2**31, 31, 1), (ALL, 32, 0))
example("shr.s32", "s32 s32 u32", (-8, 1, -4), (-8, 99, -1), (8, 99, 0))
example("shr.s16", "s16 s16 u32", (-8, 2**16, -1))
same("shf.l.wrap.b32", (0x80000000, 1, 1, 3), (5, 7, 32, 7))
same("shf.l.clamp.b32", (5, 7, 40, 5))
same("shf.r.wrap.b32", (2, 1, 33, 0x80000001))
same("shf.r.clamp.b32", (5, 7, 40, 7))
example("popc.b64", "u32 b64", (2**64 - 1, 64), (0, 0))
example("clz.b32", "u32 b32", (0, 32), (1, 31), (ALL, 0))
example("clz.b64", "u32 b64", (0, 64), (2**32, 31))
same("brev.b32", (1, 2**31), (0x0000FF00, 0x00FF0000))
example("bfind.u32", "u32 u32", (0, ALL), (1, 0), (ALL, 31))
example("bfind.s32", "u32 s32", (-1, ALL), (-2, 0), (5, 2))
example("bfind.u64", "u32 u64", (0, ALL), (2**40, 40))
example("bfind.shiftamt.u32", "u32 u32", (0, ALL), (1, 31))
same("bfe.u32", (0xABCD, 4, 8, 0xBC), (ALL, 28, 8, 0xF), (ALL, 32, 8, 0), (ALL, 0, 0, 0))
example(
    "bfe.s32", "s32 s32 u32 u32", (0xF0, 4, 4, -1), (0x70, 4, 4, 7), (MIN, 40, 1, -1), (-1, 3, 0, 0)
)
example("bfe.u64", "u64 u64 u32 u32", (2**63, 0, 64, 2**63), (2**63, 60, 8, 8))
same(
    "bfi.b32", (0xF, 0, 4, 2, 0x30), (0xFF, 0, 28, 8, 0xF0000000), (1, 9, 32, 1, 9), (1, 8, 0, 0, 8)
)
same("prmt.b32", (0x33221100, 0x77665544, 0x0257, 0x00225577), (0x0180, 0, 0x0098, 0x808000FF))
example("lop3.b32 d, a, b, c, 0xEA", "b32 b32 b32 b32", (0xF0, 0xCC, 0xAA, 0xEA))
example("lop3.b32 d, a, b, c, 0x01", "b32 b32 b32 b32", (0xF0, 0xCC, 0xAA, 0xFFFFFF01))
example(
    "fns.b32",
    "b32 b32 u32 s32",
    *[(0xAAAAAAAA, 3, 1, 3), (0xAAAAAAAA, 3, -1, 3), (0xAAAAAAAA, 2, 1, 3), (0xAAAAAAAA, 2, -1, 1)],
    *[(0xAAAAAAAA, 2, 0, ALL), (0xAAAAAAAA, 30, 2, ALL)],
)
same("bmsk.wrap.b32", (1, 2, 6), (33, 34, 6), (0, 32, 0))
same("bmsk.clamp.b32", (4, 40, 0xFFFFFFF0), (32, 1, 0))
example("szext.wrap.s32", "s32 s32 u32", (0xF, 4, -1), (0x17, 4, 7), (-1, 0, 0), (-1, 32, 0))
example("szext.clamp.u32", "u32 u32 u32", (ALL, 4, 0xF), (ALL, 40, ALL))

# Floating point, in each direction of rounding
same(
    "add.rn.f32",
    (1, ULP / 2, 1),
    (1 + ULP, ULP / 2, 1 + 2 * ULP),
    (inf, -inf, nan),
    (TINY, TINY, 2 * TINY),
)
same("add.rz.f32", (-1, -ULP / 2, -1), (LARGEST, LARGEST, LARGEST))
same("add.rm.f32", (-1, -TINY, -1 - ULP), (1, -1, -0.0))
same("add.rp.f32", (1, TINY, 1 + ULP), (LARGEST, 1, inf))
same("add.ftz.f32", (TINY, TINY, 0), (-TINY, -0.0, -0.0))
same("add.sat.f32", (0.75, 0.75, 1), (-1, 0.5, 0), (nan, 0, 0))
same("sub.rn.f64", (1, 1, 0), (1, 2.0**-53, 1 - 2.0**-53))
same("sub.rm.f64", (1, 2.0**-200, 1 - 2.0**-53))
same("mul.rn.f32", (0, inf, nan), (-0.0, 2, -0.0), (TINY, 0.5, 0))
same("mul.rp.f32", (1 + ULP, 1 + ULP, 1 + 3 * ULP), (TINY, 0.25, TINY))
same("mul.ftz.f32", (2.0**-126, 0.5, 0))
same("fma.rn.f32", (1 + ULP, 1 + ULP, -1 - 2 * ULP, ULP**2))
same("fma.rm.f32", (1, 1, -TINY, 1 - ULP / 2))
same("fma.rz.f64", (1 + 2.0**-52, 1 + 2.0**-52, 0, 1 + 2.0**-51))
same("mad.rn.f32", (2, 3, 4, 10))
same("div.rn.f32", (1, 3, 0x00AAAAAB * 2.0**-25), (1, -0.0, -inf), (0, 0, nan))
same("div.rz.f32", (1, 3, 0x00AAAAAA * 2.0**-25))
same("div.full.f32", (1, 2.0**127, 2.0**-127), is_exact=False)
same("div.approx.f32", (6, 2, 3), (2.0**127, 2.0**127, 0), (inf, 2.0**127, nan))
same("rcp.rn.f64", (4, 0.25), (0, inf))
same("rcp.approx.ftz.f32", (4, 0.25), (TINY, inf))
same("sqrt.rn.f32", (9, 3), (-1, nan), (-0.0, -0.0), (2, 0x00B504F3 * 2.0**-23))
same("sqrt.rp.f32", (2, 0x00B504F4 * 2.0**-23))
same("rsqrt.approx.f32", (4, 0.5), (0, inf), (-1, nan), (inf, 0))
same("rsqrt.approx.ftz.f64", (0.25, 2))
same("ex2.approx.f32", (3, 8), (-inf, 0), (-140, 2.0**-140), (200, inf))
same("ex2.approx.ftz.f32", (-140, 0))
same("lg2.approx.f32", (8, 3), (0, -inf), (-1, nan))
same("sin.approx.f32", (0, 0), (inf, nan))
same("cos.approx.f32", (0, 1))
same("tanh.approx.f32", (inf, 1), (-0.0, -0.0))
same("min.f32", (1, 2, 1), (nan, 2, 2), (2, nan, 2), (nan, nan, nan), (0, -0.0, -0.0))
same("max.f64", (nan, -2, -2), (-0.0, 0, 0))
same("max.NaN.f32", (nan, 2, nan), (1, 2, 2))
same("neg.f32", (0, -0.0), (-inf, inf))
same("abs.f64", (-0.0, 0), (-2, 2))
same("abs.ftz.f32", (-TINY, 0))
same("copysign.f32", (-1, 2, -2), (0, -3, 3))
example("testp.finite.f32", "pred f32", (TINY, 1), (inf, 0), (nan, 0))
example("testp.infinite.f64", "pred f64", (-inf, 1), (nan, 0))
example("testp.notanumber.f32", "pred f32", (nan, 1), (inf, 0))
example("testp.number.f32", "pred f32", (nan, 0), (inf, 1))
example("testp.normal.f32", "pred f32", (1, 1), (0, 1), (TINY, 0))
example("testp.subnormal.f32", "pred f32", (TINY, 1), (0, 0))

# float16 and bfloat16. A pair has its lower half first.
same("add.f16", (2048, 1, 2048), (2048, 3, 2052), (65504, 16, inf), (2.0**-24, 2.0**-24, 2.0**-23))
same("add.ftz.f16", (2.0**-24, 0, 0))
same("sub.sat.f16", (3, 1, 1), (1, 3, 0))
same("mul.f16x2", ((2, 3), (4, -0.5), (8, -1.5)))
same("fma.rn.f16", (1 + 2.0**-10, 1 + 2.0**-10, -1 - 2.0**-9, 2.0**-20))
same("fma.rn.relu.f16", (2, -3, 1, 0), (2, 3, 1, 7), (nan, 1, 1, nan))
# The product lies halfway between two values, and an addend far below a double's last bit decides.
same("fma.rn.bf16", (7, 37, 0, 260), (7, 37, -(2.0**-100), 258), (3, 87, 2.0**-100, 262))
same("fma.rn.bf16x2", ((1, 2), (3, 4), (5, 6), (8, 14)))
same("neg.f16x2", ((1, -0.0), (-1, 0)))
same("abs.bf16", (-2, 2))
same("min.f16x2", ((1, nan), (2, 3), (1, 3)))
same("max.NaN.bf16", (nan, 1, nan))
same("ex2.approx.f16", (3, 8))
same("tanh.approx.f16x2", ((0, inf), (0, 1)))

# Conversions
example(
    "cvt.rni.s32.f32", "s32 f32", (2.5, 2), (3.5, 4), (-2.5, -2), (1e20, MAX), (-inf, MIN), (nan, 0)
)
example("cvt.rzi.u32.f32", "u32 f32", (2.9, 2), (-5, 0), (1e20, ALL))
example("cvt.rmi.s32.f64", "s32 f64", (-0.5, -1), (nan, MIN))
example("cvt.rpi.s64.f32", "s64 f32", (0.25, 1), (inf, 2**63 - 1), (nan, -(2**63)))
example("cvt.rzi.s16.f16", "s16 f16", (65504, 32767), (-1.5, -1))
example("cvt.rni.sat.s8.f32", "s32 f32", (200, 127), (-200, -128))
example("cvt.rni.f32.f32", "f32 f32", (2.5, 2), (-0.25, -0.0))
example("cvt.rmi.f64.f64", "f64 f64", (-0.25, -1))
example("cvt.rpi.ftz.f32.f32", "f32 f32", (TINY, 0))
example("cvt.sat.f32.f32", "f32 f32", (2, 1), (nan, 0), (0.5, 0.5))
example("cvt.rn.f32.s32", "f32 s32", (2**24 + 1, 2**24), (2**24 + 3, 2**24 + 4))
example("cvt.rz.f32.s32", "f32 s32", (MAX, 2**31 - 128), (-(2**24) - 3, -(2**24) - 2))
example("cvt.rp.f32.u64", "f32 u64", (2**63 + 1, 2**63 + 2**40), (0, 0))
example("cvt.rm.f32.s32", "f32 s32", (0, 0), (-(2**24) - 1, -(2**24) - 2))
example("cvt.rm.f64.s64", "f64 s64", (-(2**53) - 1, -(2**53) - 2))
example("cvt.rn.f16.s32", "f16 s32", (2049, 2048), (70000, inf))
example("cvt.rz.f16.s32", "f16 s32", (70000, 65504))
example("cvt.rn.f32.f64", "f32 f64", (1 + ULP / 2, 1), (1e300, inf))
example("cvt.rz.f32.f64", "f32 f64", (1e300, LARGEST), (-1e-300, -0.0))
example("cvt.rp.f32.f64", "f32 f64", (1e-300, TINY))
example("cvt.f64.f32", "f64 f32", (TINY, TINY))
example(
    "cvt.rn.f16.f32",
    "f16 f32",
    (65519, 65504),
    (65520, inf),
    (2.0**-25, 0),
    (3 * 2.0**-25, 2.0**-23),
)
example("cvt.rn.f16.f64", "f16 f64", (1 + 2.0**-11 + 2.0**-40, 1 + 2.0**-10))
example("cvt.rm.f16.f32", "f16 f32", (1e9, 65504), (-1e9, -inf), (-TINY, -(2.0**-24)), (inf, inf))
example("cvt.f32.f16", "f32 f16", (2.0**-24, 2.0**-24), (-inf, -inf), (nan, nan))
example("cvt.rn.bf16.f32", "bf16 f32", (257, 256), (259, 260), (LARGEST, inf), (nan, nan))
example("cvt.rz.bf16.f32", "bf16 f32", (259, 258))
example("cvt.rn.relu.f16.f32", "f16 f32", (-1, 0), (2, 2))
example("cvt.rn.f16x2.f32", "f16x2 f32 f32", (1, 2, (2, 1)))
example("cvt.rn.bf16x2.f32", "bf16x2 f32 f32", (257, -3, (-3, 256)))
example("cvt.rna.tf32.f32", "f32 f32", (1 + 2.0**-11, 1 + 2.0**-10), (-1 - 2.0**-12, -1))
example("cvt.s32.s8", "s32 b32", (0x180, -128))
example("cvt.u32.u16", "u32 u16", (0xFFFF, 0xFFFF))
example("cvt.s64.s32", "s64 s32", (-1, -1))
example("cvt.u16.u64", "u16 u64", (2**32 + 0x12345, 0x2345))
example("cvt.s8.s32", "s32 s32", (0x180, -128))
example("cvt.sat.u8.s32", "u32 s32", (-5, 0), (300, 255))
example("cvt.sat.s32.u64", "s32 u64", (2**64 - 1, MAX))

# Comparisons and moves
example("setp.lt.s32", "pred s32 s32", (-1, 0, 1), (0, 0, 0))
example("setp.lt.u32", "pred u32 u32", (ALL, 0, 0))
example("setp.hs.u64", "pred u64 u64", (2**63, 1, 1))
example("setp.ne.b16", "pred b16 b16", (1, 2, 1))
example("setp.ne.f32", "pred f32 f32", (nan, 0, 0), (0, -0.0, 0), (1, 2, 1))
example("setp.geu.f32", "pred f32 f32", (nan, 0, 1), (1, 2, 0))
example("setp.nan.f64", "pred f64 f64", (1, nan, 1), (1, inf, 0))
example("setp.num.f32", "pred f32 f32", (1, nan, 0), (1, inf, 1))
example("setp.eq.ftz.f32", "pred f32 f32", (TINY, 0, 1))
example("setp.gt.f16", "pred f16 f16", (2, 1, 1), (nan, 1, 0))
example(
    "setp.lt.and.s32 p|d, a, b, !c", "pred s32 s32 pred", (2, 1, 0, 1), (2, 1, 1, 0), (1, 2, 0, 0)
)
example("setp.lt.f16x2 p|d, a, b", "pred f16x2 f16x2", ((9, 1), (2, 2), 1), ((1, 9), (2, 2), 0))
example("set.lt.u32.s32", "u32 s32 s32", (1, 2, ALL), (2, 1, 0))
example("set.gt.f32.f32", "f32 f32 f32", (2, 1, 1))
example("set.eq.f16x2.f16x2", "f16x2 f16x2 f16x2", ((1, 2), (1, 3), (1, 0)))
example("set.eq.u32.f16x2", "u32 f16x2 f16x2", ((1, 2), (0, 2), 0xFFFF0000))
example("selp.f64", "f64 f64 f64 pred", (1, 2, 1, 1), (1, 2, 0, 2))
example("slct.u32.s32", "u32 u32 u32 s32", (1, 2, 0, 1), (1, 2, -1, 2))
example("slct.u32.f32", "u32 u32 u32 f32", (1, 2, -0.0, 1), (1, 2, nan, 2))
example("mov.b64 d, {a, b}", "b64 b32 b32", (1, 2, 2**33 + 1))
example("mov.b64 {_, d}, a", "b32 b64", (2**33 + 1, 2))
example("mov.f32 d, 0f3FC00000", "f32", (1.5,))
example("mov.f64 d, 0.5", "f64", (0.5,))
example("mov.u32 d, 010", "u32", (8,))
example("mov.u32 d, 1; @!a mov.u32 d, 2", "u32 pred", (1, 1), (0, 2))
example("mov.u32 d, 1; @a bra over; mov.u32 d, 2; over:", "u32 pred", (1, 1), (0, 2))
example(
    "table: .branchtargets one, two; brx.idx a, table; one: mov.u32 d, 5; bra over;"
    "two: mov.u32 d, 7; over:",
    "u32 u32",
    *[(0, 5), (1, 7)],
)

# Memory. `g` points to 16 bytes of global memory, and `s` to 16 of shared, for this thread.
example("st.global.u32 [g], a; ld.global.s8 d, [g+1]", "s32 u32", (0x8000, -128))
example("st.shared.u32 [s], a; ld.shared.u16 d, [s+2]", "u32 u32", (0x80000000, 0x8000))
example("st.global.v2.u32 [g], {a, b}; ld.global.u64 d, [g]", "u64 u32 u32", (1, 2, 2**33 + 1))
example(
    "st.shared.v2.u64 [s], {a, b}; ld.shared.v4.u32 {t, u, d, _}, [s]", "u32 u64 u64", (1, 7, 7)
)
example("st.volatile.global.u32 [g], a; membar.gl; ld.acquire.gpu.u32 d, [g]", "u32 u32", (5, 5))
example(
    "st.global.u32 [g], a; createpolicy.fractional.L2::evict_last.b64 s, 1.0; fence.acq_rel.gpu;"
    "ld.global.L2::cache_hint.u32 d, [g], s",
    "u32 u32",
    (5, 5),
)
example("ld.param.u64 g, [rows]; prefetchu.L1 [g]; ldu.global.u32 d, [g+8]", "u32 u32", (5, 5))
example("mov.u32 d, 1; @a exit; mov.u32 t, 0", "u32 pred", (0, 1), (1, 0))
example("prefetch.global.L2 [g]; isspacep.global d, g", "pred", (1,))
example("cvta.shared.u64 g, s; isspacep.global d, g", "pred", (0,))
example("cvta.shared.u64 g, s; st.u32 [g], a; ld.shared.u32 d, [s]", "u32 u32", (9, 9))
example(
    "st.global.v2.u64 [g], {a, a}; cp.async.cg.shared.global [s], [g], 16, b;"
    "cp.async.commit_group; cp.async.wait_group 0; ld.shared.u64 d, [s+8]",
    "u64 u64 u32",
    *[(2**40 + 0x0102, 16, 2**40 + 0x0102), (2**40 + 0x0102, 9, 2), (7, 0, 0)],
)
example(
    "st.global.u32 [g], a; cp.async.ca.shared.global [s], [g], 4, b; cp.async.wait_all;"
    "ld.shared.u32 d, [s]",
    "u32 u32 pred",
    *[(7, 0, 7), (7, 1, 0)],
)


def atomic(code, *rows):
    """A row has the value in memory, the operands, and the value in memory afterwards."""
    type, count = code.rpartition(".")[2], len(rows[0])
    place, width = (
        "[s]" if "shared" in code else "[g]",
        16 if type == "f16" else 64 if "64" in type else 32,
    )
    space, operands = "shared" if "shared" in code else "global", ", ".join("bc"[: count - 2])
    update = f"{code} {'d, ' * code.startswith('atom')}{place}, {operands}"
    before = f"st.{space}.b{width} {place}, a; {update}"
    example(f"{before}; ld.{space}.b{width} d, {place}", f"{type} " * count, *rows)
    if code.startswith("atom"):
        example(before, f"{type} " * count, *[(*row[:-1], row[0]) for row in rows])


atomic("atom.global.add.u32", (ALL, 2, 1))
atomic("red.shared.add.u64", (2**32, 1, 2**32 + 1))
atomic("atom.global.min.s32", (1, -1, -1))
atomic("atom.shared.max.u32", (1, ALL, ALL))
atomic("atom.global.inc.u32", (3, 5, 4), (5, 5, 0), (9, 5, 0))
atomic("atom.global.dec.u32", (3, 5, 2), (0, 5, 5), (9, 5, 5))
atomic("atom.global.and.b32", (6, 3, 2))
atomic("atom.global.or.b64", (6, 3, 7))
atomic("red.global.xor.b32", (6, 3, 5))
atomic("atom.global.exch.b32", (6, 3, 3))
atomic("atom.acq_rel.gpu.global.cas.b64", (6, 6, 9, 9), (6, 5, 9, 6))
atomic("red.global.add.f32", (1, 0.5, 1.5), (TINY, TINY, 0))
atomic("red.shared.add.f32", (TINY, TINY, 2 * TINY))
atomic("atom.global.add.f64", (1, 2.0**-52, 1 + 2.0**-52))
atomic("atom.global.add.noftz.f16", (2.0**-24, 2.0**-24, 2.0**-23))
atomic("red.global.add.noftz.f16x2", ((1, 2), (3, 4), (4, 6)))

# Warps and blocks. The clamp of a shuffle holds the last lane, and above it a segment's mask.
in_warp("mov.u32 d, %laneid", "u32", lambda lane: (lane,))
in_warp("mov.u32 d, %lanemask_lt", "u32", lambda lane: (2**lane - 1,))
in_warp("mov.u32 d, %lanemask_gt", "u32", lambda lane: (2**32 - 2 ** (lane + 1),))
in_warp("shfl.sync.up.b32 d, a, 3, 0, -1", "u32 u32", lambda n: (n, n - 3 if n >= 3 else n))
in_warp("shfl.sync.up.b32 d, a, 1, 0x1800, -1", "u32 u32", lambda n: (n, n - 1 if n % 8 else n))
in_warp(
    "shfl.sync.down.b32 d, a, 5, 0x101F, -1", "u32 u32", lambda n: (n, n + 5 if n % 16 < 11 else n)
)
in_warp("shfl.sync.down.b32 t|d, a, 5, 31, -1", "pred u32", lambda n: (n, n < 27))
in_warp("shfl.sync.bfly.b32 d, a, 6, 31, -1", "u32 u32", lambda n: (n, n ^ 6))
in_warp("shfl.sync.bfly.b32 d, a, 16, 0x101F, -1", "u32 u32", lambda n: (n, n % 16))
in_warp(
    "shfl.sync.idx.b32 d, a, b, 0x181F, -1",
    "u32 u32 u32",
    lambda n: (n, 9 + n, n & 24 | (n + 1) % 8),
)
in_warp("vote.sync.ballot.b32 d, a, -1", "u32 pred", lambda n: (n % 2, 0xAAAAAAAA))
in_warp(
    "vote.sync.ballot.b32 d, !a, b",
    "u32 pred u32",
    lambda n: (n % 2, 0xFF << n // 8 * 8, 0x55 << n // 8 * 8),
)
in_warp(
    "vote.sync.all.pred d, a, b",
    "pred pred u32",
    lambda n: (n > 0, 0xFFFF << n // 16 * 16, n >= 16),
)
in_warp(
    "vote.sync.any.pred d, a, b",
    "pred pred u32",
    lambda n: (n == 0, 0xFFFF << n // 16 * 16, n < 16),
)
in_warp(
    "vote.sync.uni.pred d, a, b",
    "pred pred u32",
    lambda n: (n < 12, 0xFF << n // 8 * 8, n // 8 != 1),
)
in_warp("match.any.sync.b64 d, a, -1", "u32 u64", lambda n: (n % 2 << 40, 0x55555555 << n % 2))
in_warp(
    "match.all.sync.b32 d, a, b",
    "u32 u32 u32",
    lambda n: (n // 20, 0xFFFF << n // 16 * 16, 0xFFFF * (n < 16)),
)
in_warp("redux.sync.add.s32 d, a, -1", "s32 s32", lambda n: (n - 20, 496 - 640))
in_warp("redux.sync.min.s32 d, a, -1", "s32 s32", lambda n: (n - 20, -20))
in_warp("redux.sync.max.u32 d, a, -1", "u32 s32", lambda n: (n - 20, ALL))
in_warp("redux.sync.or.b32 d, a, -1", "u32 u32", lambda n: (n, 31))
in_warp("redux.sync.and.b32 d, a, -1", "u32 u32", lambda n: (n + 64, 64))
in_warp("redux.sync.xor.b32 d, a, -1", "u32 u32", lambda n: (1 << n, ALL))
in_warp("bar.warp.sync -1; activemask.b32 d", "u32", lambda n: (ALL,))
in_warp("bar.red.popc.u32 d, 0, a", "u32 pred", lambda n: (n < 5, 5))
in_warp("bar.red.and.pred d, 0, a", "pred pred", lambda n: (n < 31, 0))
in_warp("barrier.red.or.pred d, 0, !a", "pred pred", lambda n: (n < 31, 1))
in_warp(
    "st.shared.u32 [s], a; nanosleep.u32 1; bar.sync 0; ld.shared.u32 d, [tile+16]",
    "u32 u32",
    lambda n: (n + 100, 101),
)


def pair(low, high):
    return low | high << 16


# Element (row, column) of an 8×8 matrix is 8·row + column. Lane n holds two elements of row n // 4.
in_warp(
    "movmatrix.sync.aligned.m8n8.trans.b16 d, a",
    "b32 b32",
    lambda n: (pair(2 * n, 2 * n + 1), pair(16 * (n % 4) + n // 4, 16 * (n % 4) + 8 + n // 4)),
)
for _form, _element in {
    "x1.shared.b16 {d}": lambda n, i: 2 * n + i,
    "x4.shared.b16 {t, u, d, r}": lambda n, i: 128 + 2 * n + i,
    "x2.trans.shared.b16 {t, d}": lambda n, i: 64 + 8 * (2 * (n % 4) + i) + n // 4,
}.items():
    in_warp(
        f"st.shared.v2.u64 [s], {{a, b}}; bar.warp.sync -1;ldmatrix.sync.aligned.m8n8.{_form}, [s]",
        "b32 b64 b64",
        lambda n, element=_element: (
            *(sum((8 * n + first + i) << 16 * i for i in range(4)) for first in (0, 4)),
            pair(element(n, 0), element(n, 1)),
        ),
    )
