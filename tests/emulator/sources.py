"""Kernels that a test writes to a file, and what a run says of them."""

from pathlib import Path


def line_of(path, comment):
    (number,) = (n for n, text in enumerate(path.open(), 1) if text.endswith(f" {comment}\n"))
    return f"{path.name}:{number}"


def written(name, text):
    Path(name).write_text(text)
    return Path(name)


def failures(ran):
    checks = (check for result in ran.results for check in result["checks"])
    return [check for check in checks if check["status"] == "fail"]
