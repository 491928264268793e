"""The starting files in C and CUDA C."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from roicheck.commands.starters.signature import Argument, Signature
from roicheck.core import dtypes
from roicheck.core.attributes import Attribute
from roicheck.runtime.native import has_field

_WIDTH = 96  # of a line, less its indent
# A type that C lacks is given as its bits, and a complex one as its parts.
_TYPES = {
    **dict.fromkeys(("float32", "complex64"), "float"),
    **dict.fromkeys(("float64", "complex128"), "double"),
    **dict.fromkeys(("float16", "bfloat16"), "uint16_t"),
    **dict.fromkeys(("bool", *dtypes.FLOAT8), "uint8_t"),
    **{name: f"{name}_t" for name in dtypes.INTEGERS},
}
# The parameters of ROICHECK_KERNEL, and the keywords of C and C++.
_RESERVED = frozenset(
    """in attrs stream alignas alignof and and_eq asm auto bitand bitor bool break case catch char
    class compl concept const consteval constexpr constinit continue decltype default delete do
    double else enum explicit export extern false float for friend goto if inline int long mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    requires restrict return short signed sizeof static struct switch template this throw true try
    typedef typeid typename typeof union unsigned using virtual void volatile while xor xor_eq
    """.split()  # noqa: SIM905
)

_HEAD = """\
// {name}, as a plug-in for roicheck. `roicheck run` compiles it and supplies the header.
#include "roicheck.h"

ROICHECK_PLUGIN;
// What the kernel must cope with, and after no- the kinds of input that it need not.
ROICHECK_ACCEPTS("unaligned, nonfinite, no-invalid, no-int64, no-float64, no-float16, no-bfloat16");
{takes}{conventions}"""

_C_FILE = """\
{head}
ROICHECK_KERNEL({name}) {{
{guards}

{variables}

{task}
    // Then return ROICHECK_OK in place of these lines.
{uses}
    return ROICHECK_UNSUPPORTED;  // not written yet
}}
"""

_CUDA_FILE = """\
{head}
// The pointers are to device memory.
struct Problem {{
{fields}
}};

__global__ void compute(Problem p, int64_t count) {{
    int64_t stride = int64_t(gridDim.x) * blockDim.x;
    for (int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += stride) {{
{task}
        p.{output}[i] = 0;
    }}
}}

ROICHECK_KERNEL({name}) {{
{guards}

    Problem p;
{assignments}

    int64_t count = {count};
    compute<<<1024, 256, 0, cudaStream_t(stream)>>>(p, count);
    if (cudaError_t error = cudaGetLastError()) return error;
    return ROICHECK_UNSUPPORTED;  // TODO: not written yet; return ROICHECK_OK once it is
}}
"""


class Variable(NamedTuple):
    type: str  # ends in a space or a star
    name: str
    value: str
    remark: str = ""


def c_source(signature: Signature) -> str:
    variables = _variables(signature)
    # Casts to void keep the compiler quiet about what is not used yet.
    unused = ["attrs", *["out"] * (not signature.outputs), *(v.name for v in variables)]
    uses = ", ".join(f"(void){name}" for name in unused) + ";"
    return _C_FILE.format(
        **_common(signature),
        variables=_block(_remarked(f"{v.type}{v.name} = {v.value};", v.remark) for v in variables),
        task=_block(f"// {line}" for line in signature.task(_c_name)),
        uses=_block(textwrap.wrap(uses, _WIDTH)),
    )


def cuda_source(signature: Signature) -> str:
    variables = _variables(signature)
    written = [*signature.outputs, *(array for array in signature.inputs if array.is_updated)]
    output = min(written, key=lambda array: array.is_optional)
    sizes = (size if size.isdigit() else f"p.{_identifier(size)}" for size in output.shape)
    assignments = [f"p.{v.name} = {v.value};" for v in variables]
    return _CUDA_FILE.format(
        **_common(signature),
        fields=_block(_remarked(f"{v.type}{v.name};", v.remark) for v in variables),
        assignments=_block(assignments),
        task=_block(f"    // {line}" for line in signature.task(_c_name)),
        output=_c_name(output),
        count=" * ".join(sizes) or "1",
    )


def _common(signature: Signature) -> dict[str, str]:
    name = signature.target.name
    conventions = signature.convention_lines("//", 'ROICHECK_CONVENTION("{}");')
    declared = signature.target.signature
    takes = "".join(f'ROICHECK_TAKES("{input}");\n' for input in declared.on_request)
    head = _HEAD.format(name=name, takes=takes, conventions=conventions)
    leading = list(declared.inputs).index(declared.leading_input)
    needs = {
        f"in[{leading}].dtype": signature.inputs[leading].dtype,
        f"in[{leading}].layout": "NCHW",
    }
    needs |= {f"attrs->{attribute}": value for attribute, value in signature.assumed.items()}
    guards = [
        f'if ({key} != {_constant(value)}) return roicheck_refuse(attrs, "{_need(key, value)}");'
        for key, value in needs.items()
    ]
    return {
        "name": name,
        "head": head,
        "guards": _block(["// Any other case is skipped.", *guards]),
    }


def _variables(signature: Signature) -> list[Variable]:
    return [each._replace(name=_identifier(each.name)) for each in _declared(signature)]


def _declared(signature: Signature) -> Iterator[Variable]:
    tensors = [
        (f"in[{i}]", "const " * (not a.is_updated), a) for i, a in enumerate(signature.inputs)
    ]
    tensors += [(f"out[{i}]", "", array) for i, array in enumerate(signature.outputs)]
    for tensor, const, array in tensors:
        pointer = f"{const}{_TYPES[array.dtype]} *"
        yield Variable(pointer, array.name, f"({pointer}){tensor}.data", array.description)
    for tensor, _, array in tensors:
        for size, axis in array.new_sizes.items():
            yield Variable("int64_t ", size, f"{tensor}.shape[{axis}]")
    for attribute in signature.attributes:
        yield from (_field if has_field(attribute) else _by_name)(attribute)


def _field(attribute: Attribute) -> Iterator[Variable]:
    name = attribute.name
    remark = "0 or 1" if attribute.kind is bool else " or ".join(map(_constant, attribute.choices))
    if attribute.kind is float:
        yield Variable("float ", name, f"(float)attrs->{name}", remark)
    else:
        yield Variable("int64_t ", name, f"attrs->{name}", remark)


def _by_name(attribute: Attribute) -> Iterator[Variable]:
    name, given = attribute.name, f'attrs, "{attribute.name}"'
    if attribute.kind is float:
        remark = "NaN for None" * attribute.optional
        yield Variable("float ", name, f"(float)roicheck_attr_float({given})", remark)
    elif attribute.kind in (int, bool):
        yield Variable("int64_t ", name, f"roicheck_attr_int({given})")
    for choice in attribute.choices:
        variable = re.sub(r"\W", "_", f"{name}_is_{choice}", flags=re.ASCII)
        yield Variable("int ", variable, f"roicheck_attr_is({given}, {json.dumps(choice)})")
    for at in range(len(attribute.default or ()) if attribute.kind is tuple else 0):
        yield Variable("int64_t ", f"{name}_{at}", f"roicheck_attr_at({given}, {at})")


def _c_name(array: Argument) -> str:
    return _identifier(array.name)


def _identifier(name: str) -> str:
    """A name as a variable in C, where it may be a keyword or a parameter of ROICHECK_KERNEL."""
    return "output" if name == "out" else name + "_" * (name in _RESERVED)


def _need(key: str, value: object) -> str:
    return f"it needs {re.split('[.>]', key)[-1]} {value}"


def _constant(choice: str) -> str:
    return f"ROICHECK_{choice.upper()}"


def _remarked(code: str, remark: str) -> str:
    line = f"{code}  // {remark}" if remark else code
    return line if len(line) <= _WIDTH else f"// {remark}\n{code}"


def _block(lines: Iterable[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")
