"""What programs call the built-in operators' arrays, and the other forms that they save."""

from collections.abc import Callable

import numpy as np

from roicheck.core.dtypes import Array, Arrays
from roicheck.core.signature import Signature
from roicheck.errors import InputError
from roicheck.ops.boxes import FORMS

# Names of arrays that a program may hold and yet not pass to the operator.
GUESSES = ("labels", "classes", "class_ids")
# What torch, ONNX and Paddle call the same arrays. An operator's own names come before these.
_SYNONYMS = {
    "x": ("input", "in"),
    "rois": ("boxes", "fpn_rois"),
    "batch_index": ("batch_indices",),
    "rois_num": ("boxes_num",),
    "boxes": ("dets",),
    "groups": ("idxs", "category_idxs", *GUESSES),
    "spatial_shapes": ("value_spatial_shapes",),
    "locations": ("sampling_locations", "sampling_loc"),
    "weights": ("attention_weights", "attn_weight"),
    "strides": ("stride",),
    "paddings": ("padding",),
    "dilations": ("dilation",),
    "out": ("output", "y"),
}


def wanted(signature: Signature) -> list[str]:
    """The names to look for in a program's files: tensors, their other forms, and attributes."""
    forms = FORMS if "batch_index" in signature.inputs else ()
    attributes = (attribute.name for attribute in signature.attributes)
    return list(dict.fromkeys([*signature.tensors, *forms, *attributes]))


def synonyms(signature: Signature, name: str) -> tuple[str, ...]:
    if of := (signature.input_gradients | signature.output_gradients).get(name):
        words = (of.lower(), *synonyms(signature, of))
        return tuple(form.format(w) for w in words for form in ("grad_{}", "{}_grad", "d{}"))
    is_only_output = list(signature.returns) == [name]
    return ("out", *_SYNONYMS["out"]) if is_only_output else _SYNONYMS.get(name, ())


def _boxes_by_image(saved_as: str, parts: list[Array]) -> Arrays:
    if any(boxes.ndim != 2 or boxes.shape[1:] != parts[0].shape[1:] for boxes in parts):
        raise InputError(f"{saved_as} is a list, so each of its arrays must be (K, 4)")
    return {"rois": np.concatenate(parts), "rois_num": np.array([*map(len, parts)])}


# The inputs that a framework takes as a list, each with what turns the list into arrays.
LISTS: dict[str, Callable[[str, list[Array]], Arrays]] = {"rois": _boxes_by_image}
