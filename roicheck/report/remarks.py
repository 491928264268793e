"""An account as a few lines, which every format shows."""

from typing import NamedTuple

from roicheck.core.account import Account


class Remark(NamedTuple):
    label: str
    message: str
    blocks: bool  # whether it fails the run


def of(account: Account) -> list[Remark]:
    return [
        *(Remark(f.kind, str(f), bool(f.exit_status)) for f in account.findings),
        *(Remark("not checked", str(o), bool(o.exit_status)) for o in account.omissions),
        *(Remark("warning", warning, False) for warning in account.warnings),
    ]
