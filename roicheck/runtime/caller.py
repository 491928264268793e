"""The arguments and results of one kernel, in its own layout and array library."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Arrays, Shape
from roicheck.core.implementation import Call, Capabilities, Malformed
from roicheck.core.layouts import Layout
from roicheck.core.padding import tail
from roicheck.core.tensors import Spec
from roicheck.runtime.guards import Guarded, Padded
from roicheck.runtime.memory import Memory
from roicheck.runtime.plugin import Kernel, named_outputs


@dataclass(frozen=True)
class Caller:
    kernel: Kernel
    capabilities: Capabilities
    memory: Memory
    layout: Layout
    zeroes_outputs: bool

    def buffers(self, call: Call) -> tuple[list[Guarded], list[Guarded]]:
        """Guarded buffers for the inputs, and for the outputs if the kernel fills them."""
        arrays, specs = call.laid_out(self.layout)
        narrow = arrays.keys() & self._narrow(call)
        arrays |= {name: dtypes.cast(arrays[name], call.case.dtype) for name in narrow}

        def guarded(name: str, spec: Spec, contents: Array | None, zeroed: bool = False) -> Guarded:
            view = call.views[name](spec.shape) if name in call.views else None
            own = Guarded(name, spec, call.poison_of(name), contents, zeroed, view)
            return Padded(own, self._shape(call, name), call.poison) if call.padding else own

        inputs = [guarded(name, Spec(a.shape, a.dtype), a) for name, a in arrays.items()]
        for buffer in inputs:
            buffer.is_writable = buffer.name in call.writable(self.capabilities)
        filled = call.target.returned if self.kernel.fills else ()
        return inputs, [guarded(name, specs[name], None, self.zeroes_outputs) for name in filled]

    def updated(self, call: Call, inputs: Sequence[Guarded]) -> dict[str, Guarded]:
        """The buffers of the in-place inputs, by the names of the outputs that they end up as."""
        buffers = {buffer.name: buffer for buffer in inputs}
        return {output: buffers[name] for output, name in call.target.updates.items()}

    def bind(
        self, call: Call, inputs: Sequence[Guarded], outputs: Sequence[Guarded]
    ) -> Callable[..., Any]:
        """Return the callable to time. A kernel's `prepare_` function runs here."""
        return self.kernel.bind(
            call,
            self.memory.kernel_inputs({buffer.name: buffer.array for buffer in inputs}),
            into=self.into({buffer.name: buffer.array for buffer in outputs}),
            call=call,
            device=self.capabilities.device,
        )

    def into(self, arrays: dict[str, Any]) -> Any:
        """The value of `into`: one output, or a tuple with None for any that the case lacks."""
        every = [arrays.get(name) for name in self.kernel.target.returned]
        return every[0] if len(every) == 1 else tuple(every)

    def named(self, call: Call, returned: Any) -> dict[str, Any]:
        """What a kernel returned, by the name of the output."""
        if not call.target.returned:
            return {}
        if returned is None:
            raise Malformed(f"{call.target.name} returned None; return the output, or take `into`")
        if isinstance(returned, list) and all(map(np.isscalar, returned)):
            returned = np.array(returned)  # one output, such as a list of indices
        return named_outputs(call.target, returned)

    def fetch(self, call: Call, arrays: dict[str, Any]) -> Arrays:
        """Copy the outputs to the host, since the kernel may reuse its buffers."""
        found = {name: self._downloaded(call.outputs[name], a) for name, a in arrays.items()}
        if call.padding:
            found = {name: self._own_part(call, name, array) for name, array in found.items()}
        return {name: array.copy() for name, array in found.items()}

    def received(self, call: Call, arrays: Arrays) -> Arrays:
        def one(name: str, array: Array) -> Array:
            of = call.target.signature.input_gradients.get(name)
            if of in self._narrow(call) and array.dtype == call.case.dtype:
                wide = array.astype(call.outputs[name].dtype)
                return call.received(name, wide, self.layout).astype(array.dtype)
            return call.received(name, array, self.layout)

        return {name: one(name, array) for name, array in arrays.items()}

    def _narrow(self, call: Call) -> list[str]:
        """The coordinates that the kernel takes in the 16-bit dtype of the other tensors."""
        return self.capabilities.narrowed(call.case)

    def _shape(self, call: Call, name: str) -> Shape:
        return call.layout_of(name, self.layout).shape(call.spec_of(name).shape)

    def _own_part(self, call: Call, name: str, array: Array) -> Array:
        if array.shape != (shape := self._shape(call, name)):
            raise Malformed(f"{name} has shape {array.shape}; it must be {shape}")
        return tail(array, call.output_spec(name, self.layout).shape)

    def _downloaded(self, spec: Spec, array: Any) -> Array:
        host = self.memory.download(array)
        are_bits = self.memory.bfloat16_as_bits and host.dtype == np.uint16
        return host.view(spec.dtype) if are_bits and spec.dtype.name == "bfloat16" else host
