"""The HTML report: one file that needs neither a network nor JavaScript."""

from roicheck.errors import missing_extra

try:
    import jinja2
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise missing_extra(error.name or "matplotlib", "html") from None

from typing import Any

from roicheck.report import BenchReport, Report, remarks, text
from roicheck.report.html import bars, outline


def render(report: Report) -> str:
    return _TEMPLATES.get_template("run.html").render(
        report=report, page=outline.Outline(report), environment=report.environment
    )


def render_bench(report: BenchReport) -> str:
    return _TEMPLATES.get_template("bench.html").render(
        report=report,
        benchmarks=report.benchmarks,
        chart=bars.chart,
        environment=report.environment,
    )


def _as_text(value: Any) -> Any:
    """Spell out control characters in all that a template prints. Escaping would let them by."""
    return value if hasattr(value, "__html__") else text.visible(str(value))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {"text": text, "remarks": remarks}
