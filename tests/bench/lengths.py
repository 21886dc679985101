"""Prints the table of docs/data.md: ListOps with and without batches by length."""

import re
import subprocess
import tempfile

from compare import HERE, spread, table, work_in

BIN = HERE.parents[1] / "build/bin"
ROUNDS = 3
STEPS = 200


def train(*flags):
    """Samples a second, and the share of padding."""
    with tempfile.TemporaryDirectory() as out:
        command = [BIN / "xlaunch", "run", "--device", "cpu", "-n", 2, BIN / "train_lra", *flags]
        command += ["--out", out, "--steps", STEPS, "--warmup", 20, "--test-size", 32]
        output = subprocess.check_output(list(map(str, command)), text=True)
    ((rate, padding),) = re.findall(r"Samples a second: (\S+); .* padding: (\S+)", output)
    return float(rate), float(padding)


def report():
    rounds = [(train(), train("--batch-by-length")) for _ in range(ROUNDS)]
    names = ["By default", "`--batch-by-length`"]
    table(
        ["`train_lra`", "Tokens that are padding", "Samples a second"],
        *(
            [name, f"{runs[0][1]:.1%}", spread([rate for rate, _ in runs])]
            for name, runs in zip(names, zip(*rounds, strict=True), strict=True)
        ),
    )
    print("Gain:", spread([by_length[0] / default[0] for default, by_length in rounds]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:
        work_in(empty)
        report()
