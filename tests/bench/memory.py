"""Prints each sharding's peak memory on 4 ranks, beside what it should hold."""

import json
import subprocess
from pathlib import Path

BIN = Path(__file__).resolve().parents[2] / "build" / "bin"
BLOCKS, WIDTH = 16, 1024  # as in bench_memory.cpp, where each block is a unit
BYTES_A_PARAMETER = {"ddp": 16, "zero1": 10, "zero2": 7, "zero3": 4}
RUNS = [
    *[(sharding, "fp32", 32, False) for sharding in BYTES_A_PARAMETER],
    ("zero3", "bf16", 32, False),
    ("zero3", "fp32", 512, False),
    ("zero3", "fp32", 512, True),
]


def activation_bytes(precision: str, rows: int, recomputes: bool) -> int:
    """A block keeps its input, and the input and output of its GELU, which are 3 times as wide."""
    inputs = rows * WIDTH * (2 if precision == "bf16" else 4)
    return (BLOCKS + 6) * inputs if recomputes else BLOCKS * 7 * inputs


def main() -> None:
    print("| Setting | Rows a rank | Peak, MB | Should hold, MB | Ratio |")
    print("| --- | --- | --- | --- | --- |")
    for sharding, precision, rows, recomputes in RUNS:
        flags = ["-n", "4", "--device", "cpu", "--sharding", sharding, "--precision", precision]
        program = [str(BIN / "bench_memory"), str(rows), *["recompute"] * recomputes]
        result = json.loads(subprocess.check_output([BIN / "xlaunch", "run", *flags, *program]))
        parameters, peak = result["parameters"], result["peak_bytes"]
        two_units = 2 * 4 * parameters / BLOCKS
        budget = BYTES_A_PARAMETER[sharding] * parameters + two_units
        budget += activation_bytes(precision, rows, recomputes)
        setting = f"{sharding}, {precision}" + ", recomputed" * recomputes
        print(
            f"| {setting} | {rows} | {peak / 1e6:.0f} | {budget / 1e6:.0f} | {peak / budget:.2f} |"
        )


if __name__ == "__main__":
    main()
