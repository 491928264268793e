"""--jobs gives the results of one process, in the same order."""

import pytest
from processes import eventually, is_running

from roicheck.commands import parallel
from roicheck.host import environment
from roicheck.runtime.pool import Pool

SOME = "run temporal_shift --checks reference --impl"

# Each process waits in its first call until a second has made one, so both are sure to take part.
MEETING = """
    import pathlib

    def meet():
        pathlib.Path(f"{os.getpid()}.pid").touch()
        while len(list(pathlib.Path().glob("*.pid"))) < 2:
            time.sleep(0.01)
"""


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(parallel, "_LONG_SECONDS", 0)
    monkeypatch.setattr(environment, "cores", lambda: 2)
    monkeypatch.setattr(environment, "free_memory", lambda: 10**10)


def verdicts(ran):
    return [{key: value for key, value in r.items() if key != "seconds"} for r in ran.results]


def test_results_and_their_order_are_those_of_one_process(cli, plugin, tmp_path):
    kernel = plugin(
        MEETING
        + """
    def temporal_shift(x, **attrs):
        meet()
        if attrs["seg_num"] == 1:
            os.abort()
        return right("temporal_shift", x=x, **attrs) * (1 + x.shape[0] % 2)
    """
    )
    shared = cli(SOME, kernel, "--jobs", 2)
    alone = cli(SOME, kernel, "--jobs", 1)
    assert {result["status"] for result in shared.results} == {"pass", "fail", "crash"}
    assert (shared.status, verdicts(shared)) == (alone.status, verdicts(alone))
    eventually(lambda: not any(is_running(file.stem) for file in tmp_path.glob("*.pid")))


def test_a_process_that_cannot_load_the_kernel_only_costs_time(cli, plugin):
    kernel = plugin("""
    try:
        open("device.lock", "x")
    except FileExistsError:
        open("refused", "w")
        raise

    def temporal_shift(x, **attrs):
        while not os.path.exists("refused"):
            time.sleep(0.01)
        return right("temporal_shift", x=x, **attrs)
    """)
    ran = cli(SOME, kernel, "--jobs", 2)
    assert (ran.status, {result["status"] for result in ran.results}) == (0, {"pass"})


def test_a_plugin_that_cannot_share_its_device_gets_no_failure_and_no_pass(cli, plugin, eager):
    kernel = plugin(
        MEETING
        + """
    is_disturbed = len(list(pathlib.Path().glob("*.pid"))) < 2

    def temporal_shift(x, **attrs):
        meet()
        return right("temporal_shift", x=x, **attrs) * (1 + is_disturbed)
    """
    )
    ran = cli(SOME, kernel)
    assert (ran.status, {result["status"] for result in ran.results}) == (3, {"pass"})
    assert "failed beside other processes and passed alone" in ran.text


def test_a_failure_that_needs_earlier_calls_is_not_excused(cli, plugin, eager):
    kernel = plugin(
        MEETING
        + """
    shapes = set()

    def temporal_shift(x, **attrs):
        meet()
        shapes.add(x.shape)
        return right("temporal_shift", x=x, **attrs) * (1 + (len(shapes) > 2))
    """
    )
    ran = cli(SOME, kernel)
    assert ran.status == 1
    assert "passed alone" not in ran.text
    assert len(ran.results) == len({result["case"] for result in ran.results}) > 10


def test_twins_meet_in_one_process(cli, plugin):
    kernel = plugin(
        MEETING
        + """
    plans = {}

    def temporal_shift(x, **attrs):
        meet()
        return right("temporal_shift", x=x, **plans.setdefault(x.shape, attrs))
    """
    )
    ran = cli(SOME, kernel, "--jobs", 2, "--case", "nchw_twin*", "--case", "nhwc_simple")
    assert [result["status"] for result in ran.results] == ["pass", "fail", "fail", "pass"]


@pytest.mark.parametrize(
    ("options", "gigabytes", "count", "delays"),
    [
        ({}, 100, 250, [0, 0, 2]),
        ({}, 4, 250, [0]),
        ({"suite": "large"}, 13, 20, [2]),
        ({"device": "cuda"}, 100, 250, []),
    ],
)
def test_the_default_follows_cores_and_memory(monkeypatch, options, gigabytes, count, delays):
    monkeypatch.setattr(environment, "cores", lambda: 4)
    monkeypatch.setattr(environment, "free_memory", lambda: gigabytes * 10**9)
    verification = parallel.Verification(
        parallel.Request(**options), [""] * count, [""] * count, None, None, None, []
    )
    assert verification._delays() == delays


def test_a_process_keeps_to_one_operator_and_then_helps_with_another():
    pool = Pool([[range(1), range(1, 3)], [range(3, 4), range(4, 5)]], str, None, [])
    first, second = pool._batches(), pool._batches()
    assert [next(first), next(second), next(second)] == [range(1), range(3, 4), range(4, 5)]
    assert ([*second], [*first]) == ([range(1, 3)], [])
