"""python -m tools.benchmark"""

import click

from tools.benchmark.commands import ROOT, Command, Cost, checked_out, in_turns

RELEASE = "c0f4eb1"
_DECLARED = "--operators examples/declared/operators.py --impl examples/declared/rms_norm.c"
# These are timed beside another commit.
JOBS = {
    "main": "run psroi_pool_grad",
    "suite": "run",
    "declared": f"run rms_norm_grad --suite large {_DECLARED}",
}
# These are timed on the emulator, beside the CPU.
EMULATED = {
    "emulated-main": JOBS["main"],
    "emulated-suite": JOBS["suite"],
    "emulated-large": "run psroi_pool_grad --suite large --case rfcn_coco",
}
# These are timed by `roicheck bench`, beside the floor and any peers.
KERNELS = (
    "roi_align --case box_head",
    "roi_align_grad --case box_head",
    "deform_conv2d --against openvino --against onnxruntime",
)
USUAL = (*JOBS, "matches", "kernels")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([*USUAL, *EMULATED]))
@click.option("--against", default=RELEASE, show_default=True, help="The commit to compare with.")
@click.option("--turns", type=click.IntRange(1), default=3, show_default=True)
def main(names: tuple[str, ...], against: str, turns: int) -> None:
    """Time roicheck's own work. With no name, all but the emulated jobs."""
    for name in names or USUAL:
        if name in JOBS:
            commands = [Command(tree, JOBS[name]) for tree in (ROOT, checked_out(against))]
            click.echo(_compared(name, in_turns(commands, turns), against))
        elif name in EMULATED:
            commands = [Command(ROOT, f"{EMULATED[name]} --device {d}") for d in ("cudasim", "cpu")]
            click.echo(_compared(name, in_turns(commands, turns), "the CPU"))
        elif name == "matches":
            _matches(turns)
        else:
            for kernel in KERNELS:
                Command(ROOT, f"bench {kernel} --suite large --budget 2").measure(output=None)


def _compared(name: str, costs: list[Cost], other: str) -> str:
    ours, theirs = costs
    own, their = (f"{cost.seconds:.2f} s in {cost.bytes / 1e9:.2f} GB" for cost in costs)
    return f"{name}: {own}, which is {ours.seconds / theirs.seconds:.2f}× {other} ({their})"


def _matches(turns: int) -> None:
    from tools.benchmark import matching

    seconds = matching.seconds(turns)
    plain = seconds.pop("assert_close")
    for how, own in seconds.items():
        ratio = f"{own / plain:.1f}× assert_close ({plain:.2f} s)"
        click.echo(f"assert_matches {how}: {own:.2f} s, which is {ratio}")


if __name__ == "__main__":
    main()
