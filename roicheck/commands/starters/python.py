"""The starting file in Python."""

import json

from roicheck.commands.starters.signature import Signature
from roicheck.core.attributes import Attribute

_FILE = '''\
"""{name}, as a plug-in for roicheck."""

ARRAYS = "numpy"  # or "torch", "jax" or "cupy"; with --device cuda they are on the GPU
# What the kernel must cope with. Put no- before a kind of input that it need not.
ACCEPTS = "strided, unaligned, int64, float64, float16, no-bfloat16, nonfinite, no-invalid"
{conventions}

def {name}(
{parameters}
):
{body}

{task}
    raise NotImplementedError("not written yet")
'''


def source(signature: Signature) -> str:
    return _FILE.format(
        name=signature.target.name,
        conventions=signature.convention_lines("#", 'CONVENTION = "{}"'),
        parameters=_indented(_parameters(signature)),
        body=_indented(_body(signature)),
        task=_indented([f"# {line}" for line in signature.task()]),
    )


def _parameters(signature: Signature) -> list[str]:
    lines = [f"{array.name},  # {array.description}" for array in signature.inputs]
    lines += ["into,  # what to fill"] * bool(signature.outputs)
    if signature.attributes:
        lines.append("*,")
    return lines + [f"{a.name},  # {_values(a)}" for a in signature.attributes]


def _values(attribute: Attribute) -> str:
    return " or ".join(map(json.dumps, attribute.choices)) or attribute.kind.__name__


def _body(signature: Signature) -> list[str]:
    lines = []
    for name, value in signature.assumed.items():
        lines.append(f'if {name} != "{value}":  # the axes are then in another order')
        lines.append(f'    raise NotImplementedError("not written yet for this {name}")')
    several = len(signature.outputs) > 1
    for i, output in enumerate(signature.outputs):
        lines.append(f"{output.name} = into{f'[{i}]' if several else ''}  # {output.description}")
    for array in signature.arrays:
        if array.is_optional:
            sizes = array.new_sizes.items()
            lines += [
                f"{n} = 0 if {array.name} is None else {array.name}.shape[{i}]" for n, i in sizes
            ]
        elif len(array.new_sizes) == len(array.shape) > 1:
            lines.append(f"{', '.join(array.shape)} = {array.name}.shape")
        else:
            lines += [f"{size} = {array.name}.shape[{i}]" for size, i in array.new_sizes.items()]
    return lines


def _indented(lines: list[str]) -> str:
    return "\n".join(f"    {line}" for line in lines)
