"""The benchmark of roicheck's own work. Its times are not tested, only what it makes of them."""

from types import SimpleNamespace

import click
import pytest

from tools.benchmark.commands import ROOT, Command, Cost, in_turns


def test_commands_take_turns_and_the_first_turn_does_not_count():
    order = []

    def command(name, costs):
        return SimpleNamespace(measure=lambda: order.append(name) or Cost(*costs.pop(0)))

    ours = command("ours", [(99, 99), (1, 5), (3, 7), (8, 6)])
    theirs = command("theirs", [(99, 99), (4, 1), (4, 1), (5, 2)])
    assert in_turns([ours, theirs], 3) == [Cost(3, 7), Cost(4, 2)]
    assert order == ["ours", "theirs"] * 4


def test_a_command_that_fails_has_no_time():
    with pytest.raises(click.ClickException, match="exited with 2"):
        Command(ROOT, "run no_such_operator").measure()
