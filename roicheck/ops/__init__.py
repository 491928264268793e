"""The operators. Nothing outside this package knows one by name."""

from roicheck.core.model import Operator, Target
from roicheck.errors import unknown
from roicheck.ops.distribute_fpn_proposals import DISTRIBUTE_FPN_PROPOSALS
from roicheck.ops.ps_roi_align import PS_ROI_ALIGN
from roicheck.ops.psroi_pool import PSROI_POOL
from roicheck.ops.roi_align import ROI_ALIGN
from roicheck.ops.roi_pool import ROI_POOL
from roicheck.ops.temporal_shift import TEMPORAL_SHIFT
from roicheck.ops.unpool import UNPOOL, UNPOOL3D

OPERATORS = {
    op.name: op
    for op in (
        PSROI_POOL,
        ROI_ALIGN,
        UNPOOL,
        UNPOOL3D,
        TEMPORAL_SHIFT,
        DISTRIBUTE_FPN_PROPOSALS,
        ROI_POOL,
        PS_ROI_ALIGN,
    )
}
TARGETS = {
    target.name: target
    for op in OPERATORS.values()
    for target in (Target(op), Target(op, gradient=True))
    if op.has_gradient or not target.gradient
}
CONVENTIONS = sorted({name for op in OPERATORS.values() for name in op.conventions})


def operator_named(name: str) -> Operator:
    return target_named(name).op


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise unknown("operator", name, TARGETS)
    return TARGETS[name]
