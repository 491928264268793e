"""The cases of temporal_shift."""

from roicheck.core import variants
from roicheck.core.dtypes import Shape
from roicheck.core.factors import PAST_12_BITS, PAST_16_BITS, Factors, Span
from roicheck.core.samples import CaseSpec, Chooser, Strategy

_FORMATS = ("NCHW", "NHWC")


def _clips(
    data_format: str, sizes: Shape, ratio: float, values: str = "signed", dtype: str = "float32"
) -> Strategy:
    clips, frames, channels, height, width = sizes
    frame = (channels, height, width) if data_format == "NCHW" else (height, width, channels)
    attrs = {"seg_num": frames, "shift_ratio": ratio, "data_format": data_format}
    return lambda rng: CaseSpec(attrs, {}, {"x": (clips * frames, *frame)}, values, values, dtype)


def _standard(data_format: str) -> dict[str, Strategy]:
    # The sizes are clips, frames, channels, height and width.
    return {
        "simple": _clips(data_format, (1, 3, 4, 1, 2), 0.25),
        "awkward": _clips(data_format, (2, 4, 6, 3, 5), 0.25),
        "one_frame": _clips(data_format, (3, 1, 5, 2, 1), 0.25),
        "two_frames": _clips(data_format, (3, 2, 17, 1, 3), 0.125),
        "one_channel": _clips(data_format, (2, 3, 1, 2, 2), 0.25),
        "empty_first_band": _clips(data_format, (2, 3, 3, 1, 1), 0.25),
        "no_clips": _clips(data_format, (0, 3, 4, 2, 2), 0.25),
        "ratio_0.29": _clips(data_format, (1, 3, 100, 1, 1), 0.29),
        "ratio_0.49": _clips(data_format, (2, 3, 33, 1, 2), 0.49),
        "aligned_sizes": _clips(data_format, (2, 8, 32, 2, 2), 0.125),
        "sixteen_frames": _clips(data_format, (2, 16, 16, 1, 1), 0.25),
        "many_clips": _clips(data_format, (9, 2, 4, 1, 1), 0.25),
        "twin_1": _clips(data_format, (3, 2, 8, 1, 2), 0.25),
        "twin_2_frames": _clips(data_format, (2, 3, 8, 1, 2), 0.25),
        "twin_3_ratio": _clips(data_format, (2, 3, 8, 1, 2), 0.125),
        # In float32, the product is 62.999996.
        "just_below_a_band": _clips(data_format, (1, 3, 150, 1, 1), 0.42),
        "many_frames": _clips(data_format, (2, 67, 4, 1, 1), 0.25),
        "channels_1031": _clips(data_format, (1, 3, 1031, 1, 1), 0.25),
        "large_frames": _clips(data_format, (1, 2, 4, 127, 131), 0.25),
        # A shift in place goes wrong only if a frame is both written and read, in separate blocks.
        "large_clip": _clips(data_format, (1, 5, 4, 129, 130), 0.25, values="few"),
        "special_values": _clips(data_format, (2, 3, 8, 2, 3), 0.25, values="special"),
        "float64": _clips(data_format, (2, 3, 100, 1, 1), 0.29, dtype="float64"),
    }


STANDARD = {
    f"{data_format.lower()}_{name}": strategy
    for data_format in _FORMATS
    for name, strategy in _standard(data_format).items()
}
LARGE = {f"tsm_{name.lower()}": _clips(name, (8, 8, 256, 56, 56), 0.125) for name in _FORMATS}
HUGE = {f"{name.lower()}_sparse": _clips(name, (2, 3, 31, 15, 17), 0.25) for name in _FORMATS}


def _designed(data_format: str, shift_ratio: float, values: str, **sizes: int) -> Strategy:
    shape = tuple(sizes[axis] for axis in ("clip", "frame", "channel", "row", "column"))
    return _clips(data_format, shape, shift_ratio, values)


FACTORS = Factors(
    build=_designed,
    axes={
        # Nothing moves with fewer frames or channels than their least.
        "channel": Span(7, PAST_16_BITS, least=3),
        "frame": Span(3, PAST_12_BITS, least=2),
        "clip": Span(2),
        "column": Span(3, PAST_16_BITS),
        "row": Span(2, PAST_16_BITS),
    },
    tensors=("clip frame channel row column",),
    lone="clip",
    tiles=("channel column", "channel frame"),
    attributes={"data_format": _FORMATS, "shift_ratio": (0.4, 0.49)},
    modes="data_format",
)


def drawn(choose: Chooser) -> Strategy:
    clips = choose.one_of([1, 2, 3, 0])
    frames = choose.integer(1, 5)
    channels = choose.integer(1, 110)
    return _clips(
        choose.one_of(_FORMATS),
        (clips, frames, channels, choose.integer(1, 3), choose.integer(1, 5)),
        choose.one_of([0.25, 0.125, 1 / 3, choose.integer(1, 49) / 100]),
        choose.one_of(["signed", "special"]),
        choose.one_of(["float32", "float64"]),
    )


def _roles(prefix: str) -> dict[str, variants.Role]:
    twins = (f"{prefix}_{name}" for name in ("twin_1", "twin_2_frames", "twin_3_ratio"))
    return {
        f"{prefix}_simple": variants.SMALL,
        f"{prefix}_awkward": variants.ODD_SIZES,
        f"{prefix}_aligned_sizes": variants.ROUND,
        f"{prefix}_sparse": variants.SPARSE,
        **variants.twins(*twins, first_tries=()),
    }


ROLES = _roles("nchw") | _roles("nhwc")
