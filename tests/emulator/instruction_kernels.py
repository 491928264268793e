"""A kernel for one example of an instruction, and the bits of its inputs and results."""

import ml_dtypes
import numpy as np
from launching import HEADER

from roicheck.emulator.ptx import bits_of

FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
# Each thread has 64 bytes: the result, up to four inputs, a gap, and 16 bytes of its own.
WORDS = 8


def kernel_text(example, name="example"):
    declarations, loads = [], []
    for index, (register, type) in enumerate(zip("dabce", example.types, strict=False)):
        kind = "pred" if type == "pred" else f"b{bits_of(type)}"
        declarations.append(f".reg .{kind} {register};")
        if index and type == "pred":
            loads.append(f"ld.global.u32 t, [row+{8 * index}]; setp.ne.u32 {register}, t, 0;")
        elif index:
            loads.append(f"ld.global.{kind} {register}, [row+{8 * index}];")
    result = example.types[0]
    store = f"st.global.b{bits_of(result)} [row], d;"
    return f"""
        .visible .entry {name}(.param .u64 rows) {{
            .reg .b64 row, g, s; .reg .b32 t, u, r; .reg .pred p, q; {" ".join(declarations)}
            .shared .align 16 .b8 tile[{32 * 16}];
            mov.u32 t, %tid.x; mov.u32 u, %ctaid.x; mad.lo.u32 u, u, 32, t;
            ld.param.u64 row, [rows]; mad.wide.u32 row, u, {8 * WORDS}, row; add.u64 g, row, 48;
            mov.u64 s, tile; mad.wide.u32 s, t, 16, s;
            {" ".join(loads)}
            {example.code}{";" * (example.code[-1] != ":")}
            {"selp.u32 t, 1, 0, d; st.global.u32 [row], t;" if result == "pred" else store}
        }}"""


def to_bits(value, type):
    if type.endswith("x2"):
        return sum(to_bits(half, type[:-2]) << 16 * i for i, half in enumerate(value))
    if type not in FLOATS:
        return int(value) % 2 ** bits_of(type)
    number = np.array(value, FLOATS[type])
    return int(number.view(f"u{number.itemsize}"))


def with_one_nan(bits, type):
    """PTX does not say which NaN a result is."""
    if (half := type.removesuffix("x2")) not in FLOATS:
        return bits
    numbers = bits.astype(f"u{bits_of(type) // 8}").view(FLOATS[half])
    with np.errstate(invalid="ignore"):
        numbers[np.isnan(numbers)] = np.nan
    return numbers.view(f"u{bits_of(type) // 8}").astype(np.uint64)


def results(launch, example, inputs):
    """The bits of the result for each row of inputs. Beyond one warp, they must fill warps."""
    table = np.zeros((len(inputs), WORDS), np.uint64)
    table[:, 1 : len(example.types)] = inputs
    launch(
        HEADER + kernel_text(example), "example", -(-len(table) // 32), min(len(table), 32), table
    )
    return with_one_nan(table[:, 0], example.types[0])


def table_of(example):
    """The bits of an example's inputs, and of its results."""
    types = [*example.types[1:], example.types[0]]
    bits = np.array([list(map(to_bits, row, types)) for row in example.rows], np.uint64)
    return bits[:, :-1], with_one_nan(bits[:, -1], types[-1])


def random_bits(rng, type, count):
    """Any bits at all, ordinary numbers, and the ends of the range, a third of each."""
    width = bits_of(type)
    anything = rng.integers(0, 2**width, count, np.uint64)
    if (half := type.removesuffix("x2")) in FLOATS:
        pairs = rng.normal(0, 8, (count, 2)).round(rng.integers(1, 9))
        ordinary = [to_bits(pair if half != type else pair[0], type) for pair in pairs]
    else:
        ordinary = [to_bits(number, type) for number in rng.integers(-40, 70, count)]
    ends = [end % 2**width for end in (0, 1, -1, 2 ** (width - 1), 2 ** (width - 1) - 1)]
    choices = [
        anything,
        np.array(ordinary, np.uint64),
        rng.choice(np.array(ends, np.uint64), count),
    ]
    return np.choose(rng.integers(0, 3, count), choices)
