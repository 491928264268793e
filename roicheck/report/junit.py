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
    for op, results in text.by_operator(report.results).items():
        suite = SubElement(root, "testsuite", name=op)
        for result in results:
            _add_result(suite, result)
    if report.findings:
        suite = SubElement(root, "testsuite", name="gate")
        for op, case, kind, message, exit_status in report.findings:
            name = text.visible(f"{kind}: {op} {case}".strip())
            test = SubElement(suite, "testcase", classname="roicheck.gate", name=name, time="0")
            SubElement(test, "failure" if exit_status else "skipped", message=text.visible(message))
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


def _add_result(suite: Element, result: Result) -> None:
    name, seconds = text.visible(f"{result.case} [{result.dtype}]"), f"{result.seconds or 0:.3f}"
    test = SubElement(suite, "testcase", classname=f"roicheck.{result.op}", name=name, time=seconds)
    if tag := _TAGS.get(text.verdict(result)):
        lines = result.notes if tag == "skipped" else result.causes or result.diagnosis
        outcome = SubElement(test, tag, message=text.visible("; ".join(lines[:2])))
        outcome.text = text.explanation(result) if result.failed else None
    elif result.notes:
        SubElement(test, "system-out").text = "\n".join(map(text.visible, result.notes))
