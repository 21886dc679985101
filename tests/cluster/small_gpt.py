"""A short train_gpt whose two-rank result is the same, bit for bit, however it is started."""

from pathlib import Path

TEXT = Path(__file__).parents[1] / "runtime" / "fixtures" / "text.txt"


def small_gpt(xlaunch, out):
    sizes = ["--layers", "1", "--width", "4", "--context", "8", "--batch-size", "7"]
    options = ["--data", TEXT, *sizes, "--dropout", "0.1", "--save-every", "0", "--out", out]
    return [xlaunch.with_name("train_gpt"), *options]


def assert_as_undisturbed(launcher, out, steps):
    command = [*small_gpt(launcher.program, "undisturbed"), "--steps", steps]
    result = launcher.run("-n", 2, *command, env={"OMP_NUM_THREADS": "1"})
    assert result.returncode == 0, result.stderr
    weights = Path(out, "model.safetensors").read_bytes()
    assert weights == Path("undisturbed/model.safetensors").read_bytes()
    assert len(Path(out, "metrics.jsonl").read_text().splitlines()) == steps
