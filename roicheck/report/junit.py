"""The JUnit XML report."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from roicheck.core.results import Result
from roicheck.report import Report, text

_TAGS = {
    "fail": "failure",
    "crash": "error",
    "timeout": "error",
    "skip": "skipped",
    "waived": "skipped",
}


def render(report: Report) -> str:
    root = Element("testsuites", name="roicheck")
    account, groups = report.account, text.by_operator(report.results)
    for op in dict.fromkeys([*groups, *account.verdicts]):
        suite = _add_suite(root, op, report)
        for result in groups.get(op, ()):
            _add_result(suite, result)
        # Fuzzing keeps no result of its passes, and Jenkins fails a report without tests.
        if op not in groups:
            _add_test(suite, f"roicheck.{op}", f"{account.verdicts[op].total()} cases")
    # A case that fails is one failure, though the gate also finds it new.
    failed = {(r.op, r.case) for r in report.results if r.failed and not r.waived}
    if findings := [f for f in account.findings if not (f.exit_status and f[:2] in failed)]:
        suite = _add_suite(root, "gate", report)
        for op, case, kind, message, status in findings:
            tag = "failure" if status else "skipped"
            _add_test(suite, "roicheck.gate", f"{kind}: {op} {case}", tag, message)
    # A skipped result already has its own test case, so its omission is not repeated.
    omissions = [
        omission
        for omission in account.omissions
        if omission.exit_status
        or omission.unit in ("operator", "timing")
        or omission.op not in groups
    ]
    if omissions or account.warnings:
        suite = _add_suite(root, "account", report)
        for omission in omissions:
            tag = "error" if omission.exit_status else "skipped"
            _add_test(suite, "roicheck.account", f"left out: {omission}", tag, str(omission))
        for warning in account.warnings:
            _add_test(suite, "roicheck.account", f"warning: {warning}", "skipped", warning)
    for element in (*root, root):
        tests = list(element.iter("testcase"))
        element.set("tests", str(len(tests)))
        element.set("failures", str(len(list(element.iter("failure")))))
        element.set("errors", str(len(list(element.iter("error")))))
        element.set("time", f"{sum(float(test.attrib['time']) for test in tests):.3f}")
        if element is not root:
            element.set("skipped", str(len(list(element.iter("skipped")))))
    indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, "unicode") + "\n"


def _add_suite(root: Element, name: str, report: Report) -> Element:
    suite = SubElement(root, "testsuite", name=name)
    properties = SubElement(suite, "properties")
    for key in ("impl", "device", "settings"):
        if value := report.environment.get(key):
            SubElement(properties, "property", name=key, value=text.visible(value))
    return suite


def _add_test(suite: Element, group: str, name: str, tag: str = "", message: str = "") -> None:
    test = SubElement(suite, "testcase", classname=group, name=text.visible(name.strip()), time="0")
    if tag:
        SubElement(test, tag, message=text.visible(message))


def _add_result(suite: Element, result: Result) -> None:
    name, seconds = text.visible(f"{result.case} [{result.dtype}]"), f"{result.seconds or 0:.3f}"
    test = SubElement(suite, "testcase", classname=f"roicheck.{result.op}", name=name, time=seconds)
    if tag := _TAGS.get(text.verdict(result)):
        lines = result.notes if tag == "skipped" else _summary(result)
        outcome = SubElement(test, tag, message=text.visible("; ".join(lines[:2])))
        outcome.text = text.explanation(result) if result.failed else None
    elif result.notes:
        SubElement(test, "system-out").text = "\n".join(map(text.visible, result.notes))


def _summary(result: Result) -> list[str]:
    return [result.headline, *(() if result.causes else result.diagnosis[:1])]
