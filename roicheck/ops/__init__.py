"""The built-in operators. Nothing outside this package knows one by name."""

from roicheck.core.model import Operator
from roicheck.core.registry import Registry
from roicheck.errors import InputError, unknown
from roicheck.ops.box_iou_rotated import BOX_IOU_ROTATED
from roicheck.ops.deform_conv2d import DEFORM_CONV2D
from roicheck.ops.distribute_fpn_proposals import DISTRIBUTE_FPN_PROPOSALS
from roicheck.ops.grid_sample import GRID_SAMPLE
from roicheck.ops.ms_deform_attn import MS_DEFORM_ATTN
from roicheck.ops.nms import NMS
from roicheck.ops.ps_roi_align import PS_ROI_ALIGN
from roicheck.ops.psroi_pool import PSROI_POOL
from roicheck.ops.roi_align import ROI_ALIGN
from roicheck.ops.roi_align_rotated import ROI_ALIGN_ROTATED
from roicheck.ops.roi_pool import ROI_POOL
from roicheck.ops.temporal_shift import TEMPORAL_SHIFT
from roicheck.ops.unpool import UNPOOL, UNPOOL3D

REGISTRY = Registry(
    PSROI_POOL,
    ROI_ALIGN,
    UNPOOL,
    UNPOOL3D,
    TEMPORAL_SHIFT,
    DISTRIBUTE_FPN_PROPOSALS,
    ROI_POOL,
    PS_ROI_ALIGN,
    NMS,
    BOX_IOU_ROTATED,
    ROI_ALIGN_ROTATED,
    GRID_SAMPLE,
    DEFORM_CONV2D,
    MS_DEFORM_ATTN,
)
OPERATORS, TARGETS, CONVENTIONS = REGISTRY.operators, REGISTRY.targets, REGISTRY.conventions
target_named = REGISTRY.target_named


def operator_named(name: str) -> Operator:
    return target_named(name).op


def unknown_convention(name: str) -> InputError:
    hint = "for one that is not listed, give an implementation that follows it as --reference"
    return InputError(f"{unknown('convention', name, CONVENTIONS)} ({hint})")
