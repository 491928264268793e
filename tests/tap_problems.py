"""Small seeded inputs for the operators that sample at arbitrary points, and a way to run them."""

import importlib
import operator
from typing import NamedTuple

import numpy as np

COORDINATES = {"rois", "grid", "offset", "locations"}


class Problem(NamedTuple):
    op: str
    inputs: dict
    attributes: dict
    grad_out: np.ndarray
    differentiated: tuple

    @property
    def features(self):
        return self.differentiated[0]

    @property
    def coordinates(self):
        (name,) = COORDINATES & set(self.inputs)
        return name

    def with_inputs(self, **inputs):
        return self._replace(inputs=self.inputs | inputs)

    def astype(self, dtype):
        def cast(name, array):
            wanted = np.promote_types(dtype, np.float32) if name in COORDINATES else dtype
            return array.astype(wanted) if array.dtype.kind == "f" else array

        inputs = {name: cast(name, array) for name, array in self.inputs.items()}
        return self._replace(inputs=inputs, grad_out=self.grad_out.astype(dtype))

    def launch(self, package, new_like, call=operator.call, **options):
        """The output and then the gradients, written into what `new_like` makes."""
        module = importlib.import_module(f"roicheck.{package}.{self.op}")
        given = self.inputs | self.attributes
        out = new_like(self.grad_out)
        grads = tuple(new_like(self.inputs[name]) for name in self.differentiated)
        call(getattr(module, self.op), **given, into=out)
        into = grads if len(grads) > 1 else grads[0]
        gradient = getattr(module, f"{self.op}_grad")
        call(gradient, **given, grad_out=self.grad_out, into=into, **options)
        return out, *grads

    def run(self, package="cpu", call=operator.call, **options):
        return self.launch(package, lambda array: np.full_like(array, np.nan), call, **options)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def grid_sample(mode="bilinear", padding="zeros", corners=False, images=2, channels=19, rows=3):
    inputs = {"x": normal(images, channels, 4, 5), "grid": normal(images, rows, 3, 2)}
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    grad_out = normal(images, channels, rows, 3)
    return Problem("grid_sample", inputs, attributes, grad_out, ("x", "grid"))


def deform_conv2d(images=2, channels=6, filters=10, rows=4, bias=False):
    """Two groups of filters, and three sets of offsets."""
    inputs = {
        "x": normal(images, channels, rows, 5),
        "offset": normal(images, 24, rows, 3),
        "weight": normal(filters, channels // 2, 2, 2),
        "mask": normal(images, 12, rows, 3),
    }
    inputs |= {"bias": normal(filters)} if bias else {}
    attributes = {"strides": (1, 2), "paddings": (1, 1), "dilations": (2, 1)}
    grad_out = normal(images, filters, rows, 3)
    return Problem("deform_conv2d", inputs, attributes, grad_out, tuple(inputs))


def ms_deform_attn(images=2, channels=19, rows=3):
    inputs = {
        "value": normal(images, 14, 2, channels),
        "spatial_shapes": np.int32([[3, 4], [2, 1]]),
        "locations": normal(images, rows, 2, 2, 3, 2) / 2 + 0.5,
        "weights": normal(images, rows, 2, 2, 3),
    }
    grad_out = normal(images, rows, 2 * channels)
    return Problem("ms_deform_attn", inputs, {}, grad_out, ("value", "locations", "weights"))


def roi_align_rotated(ratio=0, images=2, channels=19, rows=5):
    boxes = rows if images else 0
    inputs = {
        "x": normal(images, channels, 5, 6),
        "rois": abs(normal(boxes, 5)) * np.float32([8, 8, 12, 12, 3]),
        "batch_index": np.int32(np.arange(boxes) % 3 == 0) * (images - 1),
    }
    attributes = {"pooled_height": 2, "pooled_width": 3, "spatial_scale": 0.5}
    attributes |= {"sampling_ratio": ratio, "aligned": True, "clockwise": False}
    return Problem("roi_align_rotated", inputs, attributes, normal(boxes, channels, 2, 3), ("x",))


BUILDERS = [grid_sample, deform_conv2d, ms_deform_attn, roi_align_rotated]


def with_invalid_values(problem):
    """The problem with each kind of coordinate that is invalid, and then with invalid indices."""
    rng = np.random.default_rng(0)
    valid = problem.inputs[problem.coordinates]
    for value in np.nan, np.inf, -np.inf, 3e38, -3e38:
        spoilt = np.where(rng.random(valid.shape) < 0.4, valid.dtype.type(value), valid)
        yield problem.with_inputs(**{problem.coordinates: spoilt})
    for name in {"batch_index", "spatial_shapes"} & set(problem.inputs):
        for value in -1, 9, 2**31 - 1, -(2**31):
            yield problem.with_inputs(**{name: np.full_like(problem.inputs[name], value)})


def empty_problems():
    for build in BUILDERS:
        yield build(images=0)
        yield build(channels=0)
    yield deform_conv2d(filters=0)
    for build in grid_sample, roi_align_rotated:
        yield build().with_inputs(x=normal(2, 19, 0, 5))
    for build in grid_sample, ms_deform_attn, roi_align_rotated:
        yield build(rows=0)
