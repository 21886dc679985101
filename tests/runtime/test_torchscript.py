"""TorchScript modules that Python made, against the training of their eager originals."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matrix import sampled
from results import losses
from safetensors.numpy import load_file

MAKE_SCRIPTS = Path(__file__).parent / "programs" / "make_scripts.py"
SIMULATED_GPUS = Path(__file__).resolve().parents[2] / "scripts/with-simulated-gpus.sh"
SHARDINGS = ["ddp", "zero1", "zero2", "zero3", "hybrid"]
KINDS = ["scripted", "traced"]

pytestmark = pytest.mark.xdist_group("torchscript")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripts")
    subprocess.run([sys.executable, MAKE_SCRIPTS], cwd=folder, check=True)
    return folder


def expected(made, kind, precision="fp32"):
    return json.loads((made / "losses.json").read_text())[f"{kind} {precision}"]


def require_pythons_result(made, kind):
    assert losses() == pytest.approx(expected(made, kind), rel=1e-5)
    ours, theirs = load_file("model.safetensors"), load_file(made / f"{kind}.safetensors")
    assert ours.keys() == theirs.keys()
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=2e-5)


@sampled(kind=KINDS, sharding=SHARDINGS, always=[{"kind": k, "sharding": "zero3"} for k in KINDS])
def test_the_losses_and_weights_are_pythons(train, made, kind, sharding):
    flags = ["--sharding", sharding, "--bucket-cap-mb", 0]
    train(2, "torchscript", "train", made / f"{kind}.pt", flags=flags)
    require_pythons_result(made, kind)


def test_a_checkpoint_keeps_the_buffers_that_a_script_assigns(train, made):
    train(2, "torchscript", "train", made / "scripted.pt", 5, flags=["--sharding", "zero3"])
    assert "resumed at step 5" in train(3, "torchscript", "train", made / "scripted.pt").stderr
    require_pythons_result(made, "scripted")


@pytest.mark.parametrize("kind", KINDS)
def test_autocast_is_eager_pythons(train, made, kind):
    train(1, "torchscript", "train", made / f"{kind}.pt", flags=["--precision", "bf16"])
    assert losses() == pytest.approx(expected(made, kind, "bf16"), rel=1e-5)
    assert losses() != pytest.approx(expected(made, kind), rel=1e-4)


@sampled(
    precision=["fp32", "bf16", "fp16"],
    sharding=["ddp", "zero3"],
    kind=KINDS,
    always=[{"precision": "bf16", "sharding": "zero3", "kind": "scripted"}],
)
def test_on_simulated_gpus(launcher, program, made, precision, sharding, kind):
    if not program("sim/torchscript").exists():
        pytest.skip("needs a build with simulated GPUs")
    result = launcher.run(
        *["--sharding", sharding, "--precision", precision, "--bucket-cap-mb", 0],
        *[program("sim/torchscript"), "train", made / f"{kind}.pt"],
        through=["env", f"XLAUNCH_TEST_BIN_DIR={program('.')}", SIMULATED_GPUS, "2"],
    )
    assert result.returncode == 0, result.stderr
    if precision == "fp32":
        require_pythons_result(made, kind)
    assert losses() == pytest.approx(expected(made, kind), rel=0.03)


def test_gradients_pass_through_a_buffer_until_it_is_detached(train, made):
    # Two calls give w * w + w + 1, and w is 3. Then come 13 * w + 1, and 40 * w + 1.
    result = train(2, "torchscript", "carry", made / "carrying.pt", flags=["--sharding", "zero3"])
    assert re.findall(r"gradient (.*)", result.stdout) == ["7", "13", "40"]


@pytest.mark.parametrize(
    ("file", "name", "use"),
    [("norm", "running_mean", "save"), ("norm", "weight", "call"), ("nested", "0", "call")],
)
def test_a_replacement_after_prepare_is_refused(launcher, program, made, file, name, use):
    result = launcher.run(
        "-n", 2, program("torchscript"), "replace", made / f"{file}.pt", name, use
    )
    assert result.returncode == 1
    assert re.search(f'"{name}" of .* was replaced after', result.stderr)
    assert not Path("model.safetensors").exists()


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("frozen", "has no parameters; torch.jit.freeze"),
        ("assigning", 'assigns to the parameter "weight"'),
        ("forking", "use --sharding zero2"),
    ],
)
def test_what_cannot_be_trained_is_refused(launcher, program, made, name, complaint):
    command = [program("torchscript"), "prepare", made / f"{name}.pt"]
    result = launcher.run("-n", 2, "--sharding", "zero3", *command)
    assert result.returncode == 1
    assert complaint in result.stderr
