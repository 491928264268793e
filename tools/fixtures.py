"""Write the committed fixtures of some operators, or of all. Their designs are not stored."""

import subprocess
import sys

from roicheck.ops import OPERATORS

if __name__ == "__main__":
    for op in sys.argv[1:] or OPERATORS:
        cases = (f"--case={name}" for name in OPERATORS[op].samples.cases)
        command = ["roicheck", "generate", op, "--out", "fixtures", "--force", *cases]
        subprocess.run([sys.executable, "-m", *command], check=True)
