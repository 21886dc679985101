"""What holds for all the flags of other tools."""

import os
import re
from fnmatch import fnmatch
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
TABLE = (ROOT / "apps/common/options/other_flags.cpp").read_text()
NAMES = ["--" + name for name in re.findall(r'\{\.name = "(.*?)"', TABLE) if name != "hostfile"]


def flags_in_help(launcher, command):
    text = launcher.run("--help", command=command).stdout
    return set(re.findall(r"^ +(?:-\w, *)?(--[\w-]+)", text, re.MULTILINE))


def test_the_manual_lists_exactly_what_is_known(launcher):
    page = (ROOT / "docs/coming-from.md").read_text()
    sections = page[page.index("## accelerate's flags") : page.index("## accelerate's config")]
    listed = {flag.replace("_", "-") for flag in re.findall(r"`(--[\w*-]+)", sections)}
    assert len(NAMES) > 80
    assert [name for name in NAMES if not any(fnmatch(name, flag) for flag in listed)] == []
    for flag in listed:
        name = next((name for name in NAMES if fnmatch(name, flag)), flag).replace("*", "x")
        assert "unknown flag" not in launcher.run("--dry-run", name, "1", "prog").stderr


def test_they_stay_out_of_the_help(launcher):
    shown = flags_in_help(launcher, "run")
    assert "--nproc-per-node" in shown
    assert shown.isdisjoint([*NAMES, "--pass-local-rank", "--gpus-of-nodes"])


@pytest.mark.parametrize(
    ("command", "short", "full"),
    [
        ("run", "--conf /dev/null", "--config /dev/null"),
        ("run", "--gpu 1", "--gpus 1"),
        ("run", "--nu none", "--numa-binding none"),
        ("run", "--no-", "--no-python"),
        ("run", "--hosts a --ex HOME", "--hosts a --export HOME"),
        ("run", "--in=false", "--init-sync=false"),
        ("run", "--f=false", "--find-unused-parameters=false"),
        ("run", "--hosts a --ssh rsh", "--hosts a --ssh-command rsh"),
        ("slurm", "--cpu 4", "--cpus-per-task 4"),
        ("slurm", "--pa long", "--partition long"),
        ("ray", "--cpu=4", "--cpus-per-process 4"),
    ],
)
def test_our_prefixes_keep_their_meaning(launcher, command, short, full):
    short, full = (
        launcher.run("--dry-run", *flags.split(), "true", command=command)
        for flags in (short, full)
    )
    assert (short.returncode, short.stdout) == (0, full.stdout), short.stderr


@pytest.mark.parametrize(
    "line",
    [
        "--nnodes=3 --nproc_per_node=2 --node_rank=2 --master_addr=head train.py --nnodes 5",
        "--standalone --nproc_per 4 --max_restarts 2 --role actor -m pkg.train run",
        "--nnodes 2 --node-rank 1 --rdzv_endpoint head:77 --rdzv_id job --no_python ./train -n 1",
        "--nproc-per-node 2 --local-ranks-filter 0,5 --redirects 3:3 --tee 4:1 train.py",
    ],
)
def test_the_plan_is_the_one_that_torchruns_parser_makes(launcher, monkeypatch, line):
    from torch.distributed import run

    made = []
    monkeypatch.setattr(os, "environ", os.environ | {"PYTHON_EXEC": "python3"})
    monkeypatch.setattr(
        run,
        "elastic_launch",
        lambda config, entrypoint: lambda *words: made.append((config, [entrypoint, *words])),
    )
    run.run(run.parse_args(line.split()))
    ((config, argv),) = made
    count = config.nproc_per_node
    first = config.rdzv_configs.get("rank", 0) * count
    workers = launcher.plan(*line.split())
    assert [worker["rank"] for worker in workers] == list(range(first, first + count))
    assert workers[-1]["argv"] == argv
    env = workers[-1]["env"]
    assert int(env["WORLD_SIZE"]) == config.max_nodes * count
    assert env["ROLE_NAME"] == config.role
    assert int(env["TORCHELASTIC_MAX_RESTARTS"]) == config.max_restarts
    if config.max_nodes > 1:
        assert f"{env['MASTER_ADDR']}:{env['MASTER_PORT']}" == config.rdzv_endpoint
