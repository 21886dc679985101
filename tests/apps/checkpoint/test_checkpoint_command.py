"""`xlaunch checkpoint`, on checkpoints that Python builds from the documented format."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from checkpoint_files import build, shard_name, write_checkpoint
from safetensors import safe_open
from safetensors.numpy import load_file


def weights(value):
    return {"model0/w": np.full((2, 3), value, np.float32)}


def flip_last_bit(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


@pytest.fixture
def command(xlaunch):
    def run(*words, code=0, **options):
        argv = [xlaunch, "checkpoint", *words]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=120, **options)
        assert done.returncode == code, done.stderr
        return done

    return run


def test_export_gives_one_model_row_major_and_in_order_of_name(command):
    types = ["f8", "f4", "f2", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?", "c8"]
    model = {f"type.{code}": np.arange(7).astype(code) for code in types}
    long = np.random.default_rng(0).integers(0, 256, (700, 400), np.uint8)
    model |= {
        "scalar": np.array(3.5),
        "empty": np.zeros((0, 4), np.float32),
        "channels_last": np.arange(120.0).reshape(2, 4, 5, 3).transpose(0, 3, 1, 2),
        "long": long,
        "long.transposed": long.T,
        'odd/"name" é': np.ones(2),
    }
    arrays = {f"model0/{name}": array for name, array in model.items()}
    arrays |= {"model1/w": np.ones(4), "model10/x": np.ones(1), "optimizer0/m": np.ones(5)}
    aliases = {"model0/a.tied": "model0/channels_last", "model1/shared": "model0/scalar"}
    path = build("out", arrays, aliases=aliases)
    model["a.tied"] = model["channels_last"]

    command("export", path, "model.safetensors")
    loaded = load_file("model.safetensors")
    assert loaded.keys() == model.keys()
    for name, array in model.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)
    with safe_open("model.safetensors", "numpy") as file:
        assert file.metadata() == {"format": "pt"}
        assert file.offset_keys() == sorted(model)

    command("export", path, "--model", "1", "--output", "second.safetensors")
    assert load_file("second.safetensors").keys() == {"w", "shared"}
    assert "can be 0, 1, 10" in command("export", path, "x", "--model", "2", code=2).stderr


def test_export_takes_the_best(command):
    for step, metric in enumerate([0.5, 0.25, 0.75, None], 1):
        build("old", weights(step), step, metric=metric)
        build("new", weights(step), step, metric=metric, state={"higher_is_better": True})
    for path, flag, step in [("new", "", 3), ("new", "=lowest", 2), ("old", "=highest", 3)]:
        command("export", f"--best{flag}", path, "model")
        assert load_file("model")["w"][0, 0] == step
    assert "--best=lowest or" in command("export", "old", "model", "--best", code=2).stderr

    flip_last_bit(Path("new/step-000000003", shard_name(0)))
    assert "step-000000003" in command("export", "new", "second", "--best", code=1).stderr
    assert not Path("second").exists()


def test_types_that_only_torch_has_pass_through(command):
    types = {"BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}
    types |= {"BOOL": "bool", "F64": "float64"}  # The export leaves F64 at an odd offset.
    opening = (
        "import torch; from safetensors.torch import load_file, save_file\n"
        f"ours = {{k: torch.arange(3).to(getattr(torch, v)) for k, v in {types}.items()}}\n"
    )

    def python(code):
        subprocess.run([sys.executable, "-c", opening + code], check=True, timeout=300)

    python("save_file({'model0/' + k: v for k, v in ours.items()}, 'shard', {'by': 'torch'})")
    piece = {"shape": [3], "pieces": [[shard_name(0), 0, 3]]}
    tensors = {f"model0/{name}": {"dtype": name} | piece for name in types}
    command("export", write_checkpoint(Path("c"), [Path("shard").read_bytes()], tensors), "out")
    python("torch.testing.assert_close(load_file('out'), ours, rtol=0, atol=0)")


@pytest.mark.parametrize("path", ["run", "run/checkpoints", "run/checkpoints/step-000000010/"])
def test_a_path_stands_for_its_newest_checkpoint(command, path):
    for step in (9, 10):
        build("run/checkpoints", weights(step), step)
    Path("run/manifest.json").write_text("the user's own")
    assert "step 10," in command("info", path).stdout.splitlines()[0]
    assert "whole" in command("verify", path).stdout
    assert not command("export", path, "out").stderr
    assert load_file("out")["w"][0, 0] == 10


def test_info_lists_checkpoints_or_tensors(command):
    first = build("out", weights(1), 1, metric=0.25, aliases={"model0/tied": "model0/w"})
    (build("out", weights(2), 2) / shard_name(1)).unlink()
    size = sum(path.stat().st_size for path in first.glob("rank-*"))
    summary = f"{first}: step 1, 3 ranks, 1 tensor, {size} bytes, metric 0.25"
    assert command("info", "out").stdout.splitlines() == [
        f"out/step-000000002: damaged (out/step-000000002/{shard_name(1)}: it is missing)",
        summary,
    ]
    assert command("info", first).stdout.splitlines() == [
        summary,
        "  model0/tied  = model0/w",
        "  model0/w     F32 [2, 3]",
    ]


@pytest.mark.parametrize("names", [["manifest.json"], [shard_name(0), shard_name(2)]])
@pytest.mark.parametrize("damage", [flip_last_bit, os.unlink, lambda path: os.truncate(path, 30)])
def test_damage_is_named_and_passed_over(command, names, damage):
    whole, damaged = build("out", weights(1), 1), build("out", weights(2), 2)
    for name in names:
        damage(damaged / name)
    for path in (damaged, "out"):
        lines = command("verify", path, code=1).stdout.splitlines()
        named = [line.split(":")[0].strip() for line in lines if line.startswith(" ")]
        assert named == [str(damaged / name) for name in names]

    Path("model").write_text("earlier")
    assert names[0] in command("export", damaged, "model", code=1).stderr
    assert Path("model").read_text() == "earlier"
    assert (
        f"passed over a damaged checkpoint: {damaged}" in command("export", "out", "model").stderr
    )
    assert load_file("model")["w"][0, 0] == 1
    shutil.rmtree(whole)
    assert "no checkpoint is whole" in command("export", "out", "model", code=1).stderr


def test_a_later_version_is_not_taken_for_damage(command):
    build("out", weights(1), 1)
    build("out", weights(2), 2, version=2)
    assert "use a newer xlaunch" in command("export", "out", "model", code=2).stderr
    assert not Path("model").exists()


@pytest.fixture
def half_export(launcher, xlaunch):
    """Gives an export that stands still before a system call, on a mock file system."""
    build("out", weights(1))
    Path("models").mkdir()

    def start(call, traits, output="models/a"):
        mock = {"LD_PRELOAD": str(xlaunch.parents[1] / "libmock_file_system.so")}
        traits = {f"MOCK_FS_{name}": value for name, value in (traits | {"STOP_AT": call}).items()}
        job = launcher.start("export", "out", output, command="checkpoint", env=mock | traits)
        state = os.waitid(os.P_PID, job.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        assert state.si_code == os.CLD_STOPPED, launcher.finish(job).stderr
        return job

    return start


def go_on(job, *signals):
    for number in (*signals, signal.SIGCONT):
        job.send_signal(number)
    return job.wait()


def hidden_files():
    return sorted(Path("models").glob(".*"))


def on_nfs(host, options):
    device = os.stat(".").st_dev
    mount = f"1 0 {os.major(device)}:{os.minor(device)} / / rw - nfs4 server:/ rw,{options}\n"
    Path("mounts").write_text(mount)
    traits = {"NO_TMPFILE": "1", "HOST": host, "MOUNTINFO": "mounts"}
    return traits if options == "local_lock=none" else traits | {"LOCKS": "private"}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_export_leaves_nothing(half_export, stop):
    try:
        os.close(os.open("models", os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("needs a file system with O_TMPFILE")
    assert go_on(half_export("fsync", {}), stop) == -stop
    assert os.listdir("models") == []


@pytest.mark.parametrize(
    ("call", "traits"),
    [
        ("rename", lambda _: {}),
        ("fsync", lambda _: {"NO_TMPFILE": "1"}),
        ("rename", lambda host: on_nfs(host, "local_lock=none")),
    ],
    ids=["local", "no O_TMPFILE", "NFS"],
)
def test_a_partial_file_is_removed_only_once_its_writer_is_dead(half_export, call, traits):
    living = half_export(call, traits("node1"))
    in_use = hidden_files()
    go_on(half_export(call, traits("node2"), "models/b"), signal.SIGKILL)
    assert len(hidden_files()) == 2
    assert go_on(half_export(call, traits("node3"), "models/c")) == 0
    assert hidden_files() == in_use
    assert go_on(living) == 0
    assert sorted(os.listdir("models")) == ["a", "c"]


@pytest.mark.parametrize(
    "traits", [lambda host: on_nfs(host, "local_lock=all"), lambda _: {"LOCKS": "none"}]
)
def test_a_writer_whose_lock_cannot_be_seen_keeps_its_file(half_export, traits):
    living = half_export("rename", traits("node1"))
    assert go_on(half_export("rename", traits("node2"))) == 0
    assert go_on(half_export("rename", {})) == 0
    assert go_on(living) == 0
    assert os.listdir("models") == ["a"]


def test_many_files_need_few_descriptors(command):
    arrays = {f"model0/{n}": np.arange(2000, dtype=np.int32) + n for n in range(3)}
    path = build("out", arrays, ranks=2000)

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16))

    command("export", path, "model", preexec_fn=limit)
    np.testing.assert_array_equal(load_file("model")["2"], arrays["model0/2"])


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "--help"),
        (["verfy", "out"], 'did you mean "verify"'),
        (["info"], "PATH is required"),
        (["info", "nowhere"], "does not exist"),
        (["info", "."], "has no checkpoint"),
        (["info", "out/step-000000001/manifest.json"], "is not a folder"),
        (["export", "out"], "is required"),
        (["export", "out", "a", "--output", "b"], "--help"),
        (["export", "out", "a", "--model", "x"], "--model"),
        (["export", "out", "a", "--best"], "checkpoints.save(metric)"),
        (["export", "out", "a", "--best=last"], "lowest or highest"),
        (["export", "out/step-000000001", "a", "--best"], "give the folder"),
        (["info", "ftp://b/x"], "starts with s3://, gs:// or az://"),
        (["export", "out", "gs://b/model"], "local or mounted folder"),
        (["export", "out", "out"], "name a regular file"),
        (["export", "out", f"out/step-000000001/{shard_name(0)}"], "inside a checkpoint"),
    ],
)
def test_bad_usage_says_what_to_do(command, words, complaint):
    build("out", weights(1))
    assert complaint in command(*words, code=2).stderr
    command("verify", "out")
    assert os.listdir() == ["out"]
