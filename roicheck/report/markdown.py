"""The Markdown report, for a job summary or a pull request."""

import re

from roicheck.report import Report, text

# A pull-request comment holds 65,536 characters.
_MOST_DETAILS = 20
_MOST_FINDINGS = 100


def render(report: Report) -> str:
    results = report.results
    failed = [result for result in results if result.failed and not result.waived]
    blocked = failed or any(finding.exit_status for finding in report.findings)
    ran = any(result.status != "skip" for result in results)
    lines = [f"## roicheck: {'failed' if blocked else 'passed' if ran else 'nothing ran'}", ""]
    if results:
        lines += [f"{_code(text.subject(results[0]))}: {text.tally(results)}", ""]
    lines += ["| Operator | Cases | Largest error / bound |", "|---|---|--:|"]
    for op, group in text.by_operator(results).items():
        ratio = text.ratio(text.largest(group, "error_over_bound"))
        lines.append(f"| `{op}` | {text.tally(group)} | {ratio} |")
    if report.findings:
        lines += ["", "### Gate", ""]
    for finding in report.findings[:_MOST_FINDINGS]:
        label = f"**{finding.kind}**" if finding.exit_status else finding.kind
        lines.append(f"- {label}: {_code(str(finding))}")
    if len(report.findings) > _MOST_FINDINGS:
        lines.append(f"- and {len(report.findings) - _MOST_FINDINGS} more")
    for result in sorted(failed, key=lambda result: not result.causes)[:_MOST_DETAILS]:
        body = text.explanation(result)
        lines += ["", f"### {result.status}: {_code(f'{result.op} {result.case}')}", ""]
        lines += [_fence(body, 3) + "text", body, _fence(body, 3)]
    if len(failed) > _MOST_DETAILS:
        lines += ["", f"{len(failed) - _MOST_DETAILS} more failures are not shown."]
    return "\n".join(lines) + "\n"


def _fence(content: str, least: int) -> str:
    """More backticks than the content has in a row, so that it cannot break out."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", content))])


def _code(content: str) -> str:
    return f"{_fence(content, 1)} {text.visible(content)} {_fence(content, 1)}"
