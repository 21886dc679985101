"""What a report should say of a place in a test program, by the comments in its source."""

import re
from pathlib import Path


def place(source, marker):
    """FILE:LINE of the line that ends with `// at: MARKER`."""
    lines = Path(__file__).with_name(source).read_text().splitlines()
    (number,) = [n for n, line in enumerate(lines, 1) if line.endswith(f"// at: {marker}")]
    return f"{source}:{number}"


def stack_after(heading, report):
    """The lines that are indented under the last such heading, with no folders."""
    assert heading in report, report
    before, _, after = report.rpartition(heading)
    depth = 9 if before.endswith(("\n" + " " * 9, "xlaunch: ")) else 0
    found = re.match(rf"(\n {{{depth + 2},}}.*)*", after)
    return [re.sub(r" at \S*/", " at ", line.strip()) for line in found[0].splitlines()[1:]]
