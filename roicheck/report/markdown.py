"""The Markdown report, for a job summary or a pull request."""

import re

from roicheck.report import Report, grouping, text

# A pull-request comment holds 65,536 characters.
_MOST_DETAILS = 20
_MOST_FINDINGS = 100


def render(report: Report) -> str:
    results = report.results
    heading = {"fail": "failed", "skip": "nothing ran"}.get(grouping.overall(report), "passed")
    lines = [f"## roicheck: {heading}", ""]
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
    problems = [problem for problem in grouping.problems(results) if not problem.waived]
    for op, title, _, (result, *alike) in problems[:_MOST_DETAILS]:
        body = text.explanation(result)
        more = f" and {len(alike)} more" if alike else ""
        lines += ["", f"### `{op}`: {_code(title)}", "", f"{_code(result.case)}{more}", ""]
        lines += [_fence(body, 3) + "text", body, _fence(body, 3)]
    if len(problems) > _MOST_DETAILS:
        lines += ["", f"{len(problems) - _MOST_DETAILS} more kinds of failure are not shown."]
    return "\n".join(lines) + "\n"


def _fence(content: str, least: int) -> str:
    """More backticks than the content has in a row, so that it cannot break out."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", content))])


def _code(content: str) -> str:
    return f"{_fence(content, 1)} {text.visible(content)} {_fence(content, 1)}"
