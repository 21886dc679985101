"""`model.load` and `model.save`, against the files that Python reads and writes."""

import json
import os
import shutil
import signal
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from jobs import PATIENCE
from matrix import sampled
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

PUBLISHED_WEIGHTS = Path(__file__).parent / "programs" / "published_weights.py"
INDEX = "model.safetensors.index.json"
THREE = ["trained a.w 2 3", "trained b.w 2 3", "trained c.w 2 3"]  # of 24 bytes each


@pytest.fixture
def act(train):
    """Runs actions on a model, and gives what each returned or threw; see weights.cpp."""

    def run(tensors, *actions, ranks=1, sharding="ddp"):
        Path("actions").write_text("\n".join([*tensors, *actions]))
        flags = ["--sharding", sharding]
        lines = train(ranks, "weights_files", "actions", flags=flags).stdout.splitlines()
        results = [line.partition("=> ")[2] for line in lines if "=> " in line]
        assert len(results) == len(actions)
        return results

    return run


def filled(value, *names):
    return {name: np.full((2, 3), value, np.float32) for name in names or ("a.w", "b.w", "c.w")}


def values_in(path):
    """Each tensor's first element, from a file or through an index."""
    path = Path(path)
    if path.suffix != ".json":
        return {name: array.flat[0] for name, array in load_file(path).items()}
    shards = json.loads(path.read_text())["weight_map"]
    return {name: load_file(path.parent / shard)[name].flat[0] for name, shard in shards.items()}


@pytest.mark.long
def test_transformers_and_peft_read_what_is_saved(act, launcher):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([os.environ["TEST_MODELS_PYTHON"], PUBLISHED_WEIGHTS], **pipes) as python:
        models = json.loads(python.stdout.readline())
        gpt = [*models["model"], "cache transformer.h.0.attn.bias 4"]
        refusal, *results = act(
            gpt,
            "load body",
            "load body add=transformer.",
            "save single/model.safetensors",
            "load sharded",
            "save split/ shard=2000",
            "checkpoint run 1",
            ranks=2,
            sharding="zero3",
        )
        assert (
            'load(path, {.add_prefix = "transformer."}) would load 28 of the file\'s 28' in refusal
        )
        assert '"transformer.h.0.ln_1.weight" and 26 more' in refusal
        assert set(results) == {"ok"}
        export = ["export", "--best", "run", "exported/model.safetensors"]
        assert launcher.run(*export, command="checkpoint").returncode == 0

        adapter = "adapter/adapter_model.safetensors"
        results = act(models["adapted"], "load adapted", f"save {adapter} trained drop=.default")
        assert results == ["ok", "ok"]
        assert values_in(adapter) == values_in("peft.safetensors")
        python.communicate("single split exported\n", timeout=PATIENCE)
        assert python.returncode == 0

    narrow = [f"trained {name} 3" for name in ("e4m3", "e5m2", "u16")]
    *refusals, _, _ = act(narrow, "load pickled.bin", "load legacy.pt", "load narrow", "save wide")
    assert all("is a pickle" in refusal for refusal in refusals)
    assert [list(array) for array in load_file("wide").values()] == [[0, 1, 2]] * 3


@sampled(sharding=["ddp", "zero1", "zero2", "zero3", "hybrid"], always=[{"sharding": "zero3"}])
def test_a_load_says_what_is_left_over_or_changes_nothing(act, sharding):
    save_file(filled(1, "net.a.w", "net.b.w", "head.w"), "part")
    save_file(filled(2, "a.w", "b.w") | {"c.w": np.zeros(5, np.float32)}, "misshapen")
    save_file(filled(2, "a.w", "net.a.w"), "twice")
    save_file(filled(2), "only0")
    refusals = {
        "load part": '{.strip_prefix = "net.", .allow_missing = true, .allow_extra = true}',
        "load part strip=net. extra": 'part lacks the model\'s "c.w"',
        "load part strip=net. missing": 'no place for "head.w"',
        "load part add=x. missing extra": '.strip_prefix = "net."',
        "load misshapen missing extra": '"c.w" is F32[5] in misshapen, but F32[2, 3]',
        "load twice strip=net. missing": 'would both be "a.w"',
        "load only#": "cannot load only0",
    }
    allowed = "load part strip=net. missing extra"
    results = act(THREE, *refusals, "save same", allowed, "save new", ranks=2, sharding=sharding)
    for expected, result in zip(refusals.values(), results, strict=False):
        assert expected in result
    assert results[-2] == "ok -c.w +head.w"
    assert values_in("same") == {"a.w": 0, "b.w": 0, "c.w": 0}
    assert values_in("new") == {"a.w": 1, "b.w": 1, "c.w": 0}


def test_folders_and_indexes(act):
    def folder(name, files):
        Path(name).mkdir()
        for file, contents in files.items():
            if isinstance(contents, str):
                Path(name, file).write_text(contents)
            else:
                save_file(contents, Path(name, file))
        return f"load {name}"

    def index(shard):
        return {INDEX: json.dumps({"weight_map": dict.fromkeys(filled(0), shard)})}

    save_file(filled(1), "outside")
    expected = {
        folder("up", index("../outside")): "in the index's own folder",
        folder("absolute", index(str(Path("outside").resolve()))): "in the index's own folder",
        folder("lost", index("gone")): "lost/gone: it is missing",
        folder("mixed", index("s") | {"s": filled(1, "a.w")}): "which lacks it",
        folder("cut", {INDEX: '{"weight_map": '}): "not an index of shards",
        folder("lone", {"model-00001-of-00002.safetensors": filled(1)}): "has no model.safetensors",
        folder("two", {"a.safetensors": filled(1), "b.safetensors": filled(1)}): "path of one",
        folder("old", {"pytorch_model.bin": ""}): "is a pickle",
        folder("git", {"model.safetensors": "version https://git-lfs.github"}): "git lfs pull",
        folder("peft", {"adapter_model.safetensors": filled(1), "training_args.bin": ""}): "ok",
        folder("both", index("gone") | {"model.safetensors": filled(1)}): "ok",
        folder("cache", index("link")): "ok",
        f"load cache/{INDEX}": "ok",
        "load cache/model.safetensors": "ok",
        "save any.json": "ok",
        "load any.json": "ok",
        "checkpoint run 1": "ok",
        "load run/step-000000000": "is a checkpoint",
        folder("app", {"manifest.json": "{}", "net.safetensors": filled(1)}): "ok",
    }
    Path("cache/link").symlink_to("../outside")
    for wanted, result in zip(expected.values(), act(THREE, *expected), strict=True):
        assert result == wanted if wanted == "ok" else wanted in result


def test_the_bytes_of_a_plain_file_and_an_unaligned_one(act):
    def file(header, data, padding):
        text = json.dumps(header, separators=(",", ":"), sort_keys=True).encode()
        text += b" " * (-len(text) % padding)
        return struct.pack("<Q", len(text)) + text + data

    def entry(dtype, start, end):
        return {"dtype": dtype, "shape": [1], "data_offsets": [start, end]}

    odd = {"z": entry("U8", 0, 1), "a": entry("F64", 1, 9)}
    Path("odd").write_bytes(file(odd, struct.pack("<Bd", 7, 0.5), 1))
    assert act(["trained z 1", "buffer a 1"], "load odd", "save plain") == ["ok", "ok"]
    plain = {"__metadata__": {"format": "pt"}, "z": entry("F32", 0, 4), "a": entry("F32", 4, 8)}
    assert Path("plain").read_bytes() == file(plain, struct.pack("<ff", 7, 0.5), 8)


def test_a_tie_is_written_once_and_read_in_any_form(act):
    save_file(filled(1, "z.w", "a.w"), "twice")
    save_file(filled(2, "a.w"), "other")
    tied = ["trained z.w 2 3", "tie a.w z.w"]
    assert set(act(tied, "load twice", "save first", "load other", "save second")) == {"ok"}
    assert (values_in("first"), values_in("second")) == ({"z.w": 1}, {"z.w": 2})
    with safe_open("first", "numpy") as file:
        assert file.metadata() == {"format": "pt", "a.w": "z.w"}
    assert act(["trained z.w 2 3", "trained a.w 2 3"], "load first", "save apart") == ["ok", "ok"]
    assert values_in("apart") == {"z.w": 1, "a.w": 1}


def test_which_tensors_are_saved(act, launcher):
    kinds = {"a.w": "trained", "a.mean": "buffer", "a.x.mask": "cache", "a.bias": "frozen"}
    kinds |= {"ab.w": "frozen", "ab.mean": "buffer"}
    save_file(filled(1, *kinds), "all")
    results = act(
        [f"{kind} {name} 2 3" for name, kind in kinds.items()],
        *["load all", "save whole", "load whole missing", "save part trained", "checkpoint run 1"],
        *["save clash drop=b", "save clash shard=-1"],
    )
    assert results[:5] == ["ok"] * 5
    assert '"a.w" and "ab.w" would both be saved as "a.w"' in results[5]
    assert "0 for one file" in results[6]
    assert not Path("clash").exists()
    assert values_in("whole").keys() == kinds.keys() - {"a.x.mask"}
    assert values_in("part").keys() == {"a.w", "a.mean"}
    assert values_in("run/step-000000000/rank-00000.safetensors")["model0/a.x.mask"] == 1
    launcher.run("export", "run", "exported", command="checkpoint")
    assert values_in("exported") == values_in("whole")


def test_a_save_to_a_file_touches_no_other(act):
    act(THREE, "save m/ shard=24")
    before = {path: path.read_bytes() for path in Path("m").iterdir()}
    save_file(filled(1), "ones")
    assert act(THREE, "load ones", "save m/model.safetensors", "load m", "save out") == ["ok"] * 4
    assert {path: path.read_bytes() for path in before} == before
    assert set(values_in("out").values()) == {1}


@pytest.mark.parametrize(("old", "new"), [(24, 48), (0, 0), (0, 24), (24, 0)])
def test_a_save_to_a_folder_of_links_keeps_the_model_behind_them(act, old, new):
    act(THREE, f"save base/ shard={old}")
    before = {path: path.read_bytes() for path in Path("base").iterdir()}
    shutil.copytree(Path("base").resolve(), "tuned", copy_function=os.symlink)
    save_file(filled(1), "ones")
    assert act(THREE, "load ones", f"save tuned shard={new}") == ["ok", "ok"]
    assert {path: path.read_bytes() for path in before} == before
    assert set(values_in(Path("tuned", INDEX if new else "model.safetensors")).values()) == {1}
    assert not [
        path for path in Path("tuned").iterdir() if path.is_symlink() or path.name[0] == "."
    ]


def test_weights_that_diverged_leave_shards_as_they_were(act):
    save_file(filled(np.nan), "nan")
    results = act(THREE, "save m/ shard=24", "load nan", "save m/ shard=24", "save m", ranks=2)
    assert all("is kept as it was" in result for result in results[2:])
    assert set(values_in(f"m/{INDEX}").values()) == {0}
    assert len(os.listdir("m")) == 4


@pytest.mark.parametrize(
    ("old", "new", "traits"),
    [(24, 24, {}), (24, 48, {}), (0, 24, {}), (24, 0, {}), (24, 24, {"MOCK_FS_NO_LINKS": "1"})],
)
def test_a_save_that_dies_at_any_point_leaves_one_whole_save(act, program, old, new, traits):
    for value in (1, 2):
        save_file(filled(value), f"of{value}")
    act(THREE, "load of1", f"save m/ shard={old}")
    others = ["config.json", "other-00001-of-00002.safetensors"]
    for name in others:
        Path("m", name).touch()

    Path("actions").write_text("\n".join([*THREE, "load of2", f"save m/ shard={new}"]))
    mock = {"LD_PRELOAD": str(program("../libmock_file_system.so")), "MOCK_FS_STOP_AT": "changes"}
    env = (
        os.environ
        | mock
        | traits
        | {"CUDA_VISIBLE_DEVICES": "", "MOCK_FS_HOST": os.uname().nodename}
    )
    states = []
    job = subprocess.Popen([program("weights_files"), "actions"], env=env)
    try:
        while job.returncode is None:
            event = os.waitid(os.P_PID, job.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            states.append(shutil.copytree("m", Path(f"state{len(states)}")))
            job.send_signal(signal.SIGCONT) if event.si_code == os.CLD_STOPPED else job.wait()
    finally:
        job.kill()
    assert job.returncode == 0

    taken = []
    for state in states:
        entries = [path for path in (state / "model.safetensors", state / INDEX) if path.exists()]
        for values in map(values_in, entries):
            assert list(values.values()) in ([1] * 3, [2] * 3), state
        taken.append(values_in(entries[0])["a.w"])
        shards = [values_in(path) for path in state.glob("model-*")]
        assert len({value for shard in shards for value in shard.values()}) < 2
    assert taken == sorted(taken)
    assert (taken[0], taken[-1]) == (1, 2)

    count = {0: 0, 24: 3, 48: 2}[new]
    names = [f"model-{n + 1:05}-of-{count:05}.safetensors" for n in range(count)]
    names += [INDEX if count else "model.safetensors", *others]
    assert sorted(os.listdir("m")) == sorted(names)
    if count:
        assert json.loads(Path("m", INDEX).read_text())["metadata"] == {"total_size": 72}
    again = [line for s in states for line in (f"load {s}", f"save {s} shard={new}")]
    assert set(act(THREE, *again)) == {"ok"}
    for state, value in zip(states, taken, strict=True):
        assert sorted(os.listdir(state)) == sorted(names)
        assert set(values_in(state / names[count]).values()) == {value}
