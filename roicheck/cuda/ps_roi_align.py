"""ps_roi_align and its gradient: an aligned average, in a plane of its own for each bin."""

from roicheck.cuda.bins import Sizes, input_index, launch_bins, load_shares, locate_bin, sizes_of
from roicheck.cuda.buffers import accumulator
from roicheck.cuda.launch import GROUP
from roicheck.cuda.roi_align import average_samples
from roicheck.cuda.runtime import Array, cuda, kernel
from roicheck.cuda.sampling import Sampling, box_axes, corners_of, sampling_for, tap_of


@kernel
def spread_over_samples(
    grad_out: Array,
    rois: Array,
    batch_index: Array,
    sampling: Sampling,
    grad_x: Array,
    sizes: Sizes,
    tasks: int,
) -> None:
    """Bins share no plane, so roi_align's summing over them before adding would gain nothing."""
    real = type(sampling.scale)
    shares = cuda.local.array(GROUP, rois.dtype)
    for task in range(cuda.grid(1), tasks, cuda.gridsize(1)):
        bin = locate_bin(task, sizes, batch_index, True)
        rows, columns = box_axes(rois, bin.box, sampling, sizes)
        load_shares(grad_out, bin, shares, rows.samples * columns.samples)
        for u in range(rows.samples):
            row = tap_of(rows, bin.i, u)
            for v in range(columns.samples if row.inside else 0):
                for pixel, weight in corners_of(row, tap_of(columns, bin.j, v), sizes.width):
                    for lane in range(GROUP):
                        if lane < bin.lanes and weight != real(0):
                            element = input_index(bin, lane, pixel)
                            cuda.atomic.add(grad_x, element, weight * shares[lane])


def ps_roi_align(
    x: Array,
    rois: Array,
    batch_index: Array,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    output_channels: int,
    into: Array,
) -> None:
    sampling = sampling_for(rois, spatial_scale, sampling_ratio, aligned=True)
    sizes = sizes_of(x, into)
    launch_bins(average_samples, sizes, x.ravel(), rois, batch_index, sampling, True, into.ravel())


def ps_roi_align_grad(
    x: Array,
    rois: Array,
    batch_index: Array,
    grad_out: Array,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    output_channels: int,
    into: Array,
) -> None:
    sampling = sampling_for(rois, spatial_scale, sampling_ratio, aligned=True)
    sizes = sizes_of(x, grad_out)
    with accumulator(into) as grad_x:
        launch_bins(
            spread_over_samples, sizes, grad_out.ravel(), rois, batch_index, sampling, grad_x
        )
