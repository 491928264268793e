"""A kernel for each form of mma, with its fragments laid out as the PTX manual's tables say."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
from launching import HEADER

TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "f64": np.float64,
    "s32": np.int32,
    "s8": np.int8,
    "u8": np.uint8,
}


class Form(NamedTuple):
    """`a` and `b` give the row and the column of element i, for a group g and its thread t."""

    sizes: tuple[int, int, int]
    type: str
    sum: str
    a: object
    b: object

    def __str__(self):
        shape = "m{}n{}k{}".format(*self.sizes)
        return f"mma.sync.aligned.{shape}.row.col.{self.sum}.{self.type}.{self.type}.{self.sum}"


def a_16_bits(g, t, i):
    return g + 8 * (i in (2, 3, 6, 7)), 2 * t + i % 2 + 8 * (i >= 4)


def b_16_bits(g, t, i):
    return 2 * t + i % 2 + 8 * (i >= 2), g


def a_8_bits(g, t, i):
    return g + 8 * (4 <= i < 8 or i >= 12), 4 * t + i % 4 + 16 * (i >= 8)


def b_8_bits(g, t, i):
    return 4 * t + i % 4 + 16 * (i >= 4), g


def a_32_bits(g, t, i):
    return g + 8 * (i in (1, 3)), t + 4 * (i >= 2)


def b_32_bits(g, t, i):
    return t + 4 * i, g


FORMS = [
    Form((16, 8, 16), "f16", "f32", a_16_bits, b_16_bits),
    Form((16, 8, 16), "f16", "f16", a_16_bits, b_16_bits),
    Form((16, 8, 8), "f16", "f32", a_16_bits, b_16_bits),
    Form((16, 8, 16), "bf16", "f32", a_16_bits, b_16_bits),
    Form((16, 8, 8), "tf32", "f32", a_32_bits, b_32_bits),
    Form((16, 8, 4), "tf32", "f32", a_32_bits, b_32_bits),
    Form((8, 8, 4), "f64", "f64", a_32_bits, b_32_bits),
    Form((16, 8, 32), "s8", "s32", a_8_bits, b_8_bits),
    Form((16, 8, 16), "u8", "s32", a_8_bits, b_8_bits),
    Form((8, 8, 16), "s8", "s32", a_8_bits, b_8_bits),
]


def fragments(matrix, place, type):
    places = [
        [place(lane // 4, lane % 4, i) for i in range(matrix.size // 32)] for lane in range(32)
    ]
    return np.array([[matrix[at] for at in lane] for lane in places]).astype(TYPES[type])


def of_sums(matrix, type):
    return fragments(matrix, lambda g, t, i: (g + 8 * (i >= 2), 2 * t + i % 2), type)


def kernel_text(form, name="product"):
    (m, n, k), bits = form.sizes, 64 if form.type == "f64" else 32
    lines, lists, sizes = [], {}, {"a": m * k, "b": n * k, "c": m * n}
    for role, size in sizes.items():
        own = size // 32 * np.dtype(TYPES[form.sum if role == "c" else form.type]).itemsize
        lists[role] = [f"{role}{i}" for i in range(8 * own // bits)]
        lines.append(f"ld.param.u64 at, [of_{role}]; mad.wide.u32 at, lane, {own}, at;")
        lines += [f"ld.b{bits} {r}, [at+{i * bits // 8}];" for i, r in enumerate(lists[role])]
    lines.append(f"{form} " + ", ".join(f"{{{', '.join(lists[role])}}}" for role in "cabc") + ";")
    lines += [f"st.b{bits} [at+{i * bits // 8}], {r};" for i, r in enumerate(lists["c"])]
    return f"""
        .visible .entry {name}(.param .u64 of_a, .param .u64 of_b, .param .u64 of_c) {{
            .reg .b64 at; .reg .b32 lane; .reg .b{bits} a<4>, b<4>, c<4>;
            mov.u32 lane, %laneid; {" ".join(lines)}
        }}"""


def product(launch, form):
    """The fragments of D, and the right ones. Small integers make every sum exact."""
    (m, n, k), rng = form.sizes, np.random.default_rng(0)
    least = 0 if form.type == "u8" else -7
    a, b, c = (rng.integers(least, 8, shape) for shape in ((m, k), (k, n), (m, n)))
    given = fragments(a, form.a, form.type), fragments(b, form.b, form.type), of_sums(c, form.sum)
    launch(HEADER + kernel_text(form), "product", 1, 32, *given)
    return given[2], of_sums(a @ b + c, form.sum)
