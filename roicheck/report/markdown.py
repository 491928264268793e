"""The Markdown report, for a job summary or a pull request."""

import re

from roicheck.report import Report, grouping, remarks, text

# A pull-request comment holds 65,536 characters.
_MOST_DETAILS = 20
_MOST_REMARKS = 100
_HEADINGS = {"fail": "failed", "skip": "nothing ran", "incomplete": "incomplete"}


def render(report: Report) -> str:
    results = report.results
    lines = [f"## roicheck: {_HEADINGS.get(grouping.overall(report), 'passed')}", ""]
    lines += [f"{_code(text.subject(report.environment))}: {text.tally(results)}", ""]
    for warning in report.account.warnings:
        lines += [f"> **Warning:** {_code(warning)}", ""]
    lines += ["| Operator | Cases | Largest error / bound |", "|---|---|--:|"]
    for op, group in text.by_operator(results).items():
        ratio = text.ratio(text.largest(group, "error_over_bound"))
        lines.append(f"| `{op}` | {text.tally(group)} | {ratio} |")
    problems = [problem for problem in grouping.problems(results) if not problem.waived]
    for op, title, _, (result, *alike) in problems[:_MOST_DETAILS]:
        body = text.explanation(result)
        more = f" and {len(alike)} more" if alike else ""
        lines += ["", f"### `{op}`: {_code(title)}", "", f"{_code(result.case)}{more}", ""]
        lines += [_fence(body, 3) + "text", body, _fence(body, 3)]
    if len(problems) > _MOST_DETAILS:
        lines += ["", f"{len(problems) - _MOST_DETAILS} more kinds of failure are not shown."]
    if found := remarks.of(report.account, results):
        lines += ["", "### Findings and omissions", ""]
    for label, message, blocks in found[:_MOST_REMARKS]:
        lines.append(f"- {f'**{label}**' if blocks else label}: {_code(message)}")
    if len(found) > _MOST_REMARKS:
        lines.append(f"- and {len(found) - _MOST_REMARKS} more")
    return "\n".join(lines) + "\n"


def _fence(content: str, least: int) -> str:
    """A run of backticks longer than any in the content, so that the content cannot break out."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", content))])


def _code(content: str) -> str:
    return f"{_fence(content, 1)} {text.visible(content)} {_fence(content, 1)}"
