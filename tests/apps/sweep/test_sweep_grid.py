"""From flags and sweep files to runs, and from their logs to the matrix."""

import json
import shlex
from pathlib import Path

import pytest
from jobs import sh
from sweeps import GRID, PRODUCT, PRODUCTS, results, start_counts, starts

REPOSITORY = Path(__file__).resolve().parents[3]
NASTY = ["a b", "$(touch ran)", "../up", "{out}", "é'\"\\", "two\nlines", "", "x" * 300, "x" * 301]


def test_the_matrix_is_printed_and_written(sweep):
    result = sweep(*GRID, *PRODUCT)
    assert result.returncode == 0, result.stderr
    assert result.stdout == (
        "product\n"
        "a      b=5      b=7  average\n"
        "2  10.0000  14.0000  12.0000\n"
        "3  15.0000  21.0000  18.0000\n"
    )
    assert results() == PRODUCTS

    sweep(*GRID, "--columns", "a", *PRODUCT)
    assert results()[1:] == [["5", "10", "15", "12.5"], ["7", "14", "21", "17.5"]]
    for take, value in [("last", "2"), ("min", "1"), ("max", "3")]:
        sweep(*GRID, "--metric", "loss", "--take", take, *PRODUCT)
        assert results()[1] == ["2", value, value, value]
    assert set(start_counts().values()) == {1}


def test_settings_and_arguments_keep_their_order(sweep):
    axes = ["--arg", "a=2", "--set", "n=1,2", "--arg", "b=3", "--set", "precision=fp32,BFloat16"]
    assert sweep(*axes, "--seed", 9, *PRODUCT).returncode == 0
    assert results()[0] == ["a", "processes", "b", "precision=fp32", "precision=bf16", "average"]
    (start,) = starts()["a=2,b=3,precision=bf16,processes=2"]
    assert [start[name] for name in ("WORLD_SIZE", "XLAUNCH_PRECISION", "XLAUNCH_SEED")] == [
        "2",
        "bf16",
        "9",
    ]
    assert start["stdin"] == ""


def test_a_file_gives_the_same_sweep_and_flags_win(sweep):
    Path("grid.toml").write_text(f"""
        program = {json.dumps(list(map(str, PRODUCT)))}
        out = "elsewhere"
        metric = "product"
        arguments = {{ "é" = 1.10, a = [2, 3], b = [5, 6], rate = 1_0e-4, on = true, off = false }}
        [settings]
        training.seed = 4
        precision = "fp16"
        partition = "only for SLURM"
    """)
    result = sweep("--out", "sweep", "grid.toml", "--arg", "b=5,7", "--precision", "bf16")
    assert result.returncode == 0, result.stderr
    assert results() == PRODUCTS
    (start,) = starts()["a=3,b=7"]
    assert (
        shlex.join(start["argv"]) == "--a 3 --b 7 --on --rate 10e-4 '--é' 1.10 --out sweep/a=3,b=7"
    )
    assert (start["XLAUNCH_SEED"], start["XLAUNCH_PRECISION"]) == ("4", "bf16")


def test_text_stays_text(sweep):
    Path("grid.toml").write_text(f"arguments.text = {json.dumps(NASTY)}")
    result = sweep("grid.toml", *PRODUCT, "--out={out}", "<{text}>", '{"json": {}} ${text}')
    assert result.returncode == 0, result.stderr
    arrived = [lines[0]["argv"][1:] for lines in starts().values()]
    assert sorted(arrived) == sorted([f"<{text}>", '{"json": {}} ${text}'] for text in NASTY)
    assert results()[0] == [*(f"text={text}" for text in NASTY), "average"]
    assert sorted(path.name for path in Path().iterdir()) == ["grid.toml", "sweep"]


def test_a_spreadsheet_gets_no_formula(sweep):
    sweep("--arg", "text==1+1,@A1,-1e-3,-x", "--arg", "a=1", *PRODUCT)
    assert [row[0] for row in results()[1:]] == ["'=1+1", "'@A1", "-1e-3", "'-x"]


def test_a_failed_run_is_never_a_number(sweep):
    Path("fail-3-5").touch()
    result = sweep(*GRID, *PRODUCT)
    assert result.returncode == 1
    assert results() == [*PRODUCTS[:2], ["3", "failed", "21", "incomplete"]]
    assert "a=3,b=5 failed with exit code 7" in result.stderr
    assert result.stderr.count("the disk is on fire") == 1
    sweep(*GRID, "--status", "--metric", "loss", *PRODUCT)
    assert results()[2] == ["3", "failed", "2", "incomplete"]
    assert start_counts()["a=3,b=5"] == 1


def test_a_run_that_stops_by_itself_says_why(sweep):
    result = sweep("--arg", "a=1", *sh("echo no server; exit 75"))
    assert (result.returncode, results()[1]) == (1, ["unfinished", "incomplete"])
    assert "no server" in result.stderr


def test_the_best_value_does_not_hide_a_nan_at_the_end(sweep):
    Path("log").write_text('{"loss": 1}\n{"loss": null}')
    result = sweep("--arg", "a=1", "--take", "min", *sh("cp log {out}/metrics.jsonl"))
    assert results()[1] == ["1", "1"]
    assert "has a value, but" in result.stderr


@pytest.mark.parametrize(
    ("log", "outcome"),
    [
        ('{"loss": 1}\n{"loss": null}', "metrics.jsonl:2 has a"),
        ('{"loss": 1}\n{"loss": NaN}', "NaN, infinite"),
        ('{"loss": 1}\n{"loss": "2"}', "not a number"),
        ('{"loss": 1}\n{"loss": 0.', "metrics.jsonl:2 cannot be read"),
        ('{"loss": 1, "loss": 2}', "repeats a key"),
        pytest.param(
            "".join(f'{{"m{n}": 1}}\n' for n in range(5000)) + '{"loss": 0}', 0, id="many names"
        ),
        ('{"step": 1, "cost": 2, "_timestamp": 3}', "but cost, step; choose one with --metric"),
        ("", "no line with a JSON object"),
        ('{"loss": NaN}\r\nstray text\n{"NaN \\" ": -Infinity, "loss": 0}\n{"step": 3}', 0),
    ],
)
def test_only_a_finite_value_counts(sweep, log, outcome):
    Path("log").write_text(log)
    result = sweep("--arg", "a=1", "cp", "log", "{out}/metrics.jsonl", "--suffix={a}")
    if outcome == 0:
        assert (result.returncode, results()[1]) == (0, ["0", "0"])
    else:
        assert (result.returncode, results()[1]) == (1, ["no value", "incomplete"])
        assert outcome in result.stderr


def test_a_dry_run_prints_commands_that_work(sweep, launcher):
    commands = sweep(*GRID, "--dry-run", "--seed", 3, *PRODUCT, "a b").stdout.splitlines()
    assert len(commands) == 4
    assert list(Path().iterdir()) == []
    Path("sweep/a=2,b=7").mkdir(parents=True)
    assert launcher.run(*shlex.split(commands[1])[2:]).returncode == 0
    assert starts()["a=2,b=7"][0]["argv"][:5] == ["a b", "--a", "2", "--b", "7"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("true", "needs something to vary"),
        ("--arg a=1", "name the program"),
        ("--arg a true", "write NAME=A,B,C"),
        ("--arg a= true", "has no value"),
        ("--arg a=1,,2 true", "has an empty value"),
        ("--arg a=1,1 true", 'the value "1" twice'),
        ("--arg a=1 --arg a=2 true", "already given"),
        ("--arg =1 true", "not the name of an argument"),
        ("--arg out=1 true", "each run's own folder"),
        ("--arg a=1 true --a=2", "its arguments have already"),
        ("--arg a=1 true --a 2 --name={a}", "its arguments have already"),
        ("--arg a=1 true --out x", "would share one folder"),
        ("--arg a=1 true --out x --log {out}/x", "would share one folder"),
        ("--set precison=bf16 true", 'did you mean "precision"'),
        ("--set precision=fp32,fp8 true", 'cannot be "fp8"'),
        ("--set sharding=zero3,fsdp true", '"zero3" twice'),
        ("--set seed=1,2 --seed 3 true", "write --set seed=3"),
        ("--set device=cpu,cuda true", "device=cuda could not start"),
        ("--set nodes=1,2 true", "use --slurm"),
        ("--set time=1,2 true", "slurm.time needs --slurm"),
        ("--arg a=1 --partition x true", "--partition needs --slurm"),
        ("--arg a=1 --no-wait true", "--no-wait needs --slurm"),
        ("--arg a=1 --slurm --directive array=1-2 true", "remove the directive array"),
        ("--arg a=1 --columns b true", "the sweep varies a"),
        ("--arg a=1 --parallel 0 true", "whole number from 1"),
        ("--arg a=1 --take best true", "last, max or min"),
        (" ".join(f"--arg a{n}=1,2" for n in range(70)) + " true", "the limit is 1000"),
        ("absent.toml", "cannot read the sweep file"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_flags_start_nothing(sweep, words, message):
    result = sweep(*words.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version = 2", "upgrade xlaunch"),
        ('metrics = "loss"', 'did you mean "metric"'),
        ('program = "train --fast"', "a list of words"),
        ("arguments = [1]", "write [arguments]"),
        ("arguments.a = [[1]]", "cannot hold this list"),
        ("arguments.a = []", "has no value"),
        ("settings.seed = [-1]", 'cannot be "-1"'),
        ("arguments.a = [x]", "quotes"),
        ("arguments.take = 'max'", "above every table"),
    ],
)
def test_a_bad_file_is_refused_by_line(sweep, text, message):
    Path("grid.toml").write_text(f"# A comment\n{text}\n")
    result = sweep("grid.toml", *sh("touch ran"))
    assert result.returncode == 2
    assert "grid.toml:2: " in result.stderr
    assert message in result.stderr


def test_a_missing_program_is_found_at_once(sweep):
    assert sweep(*GRID, "./absent").returncode == 127
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("name", ["lra_small.toml", "lra_full.toml"])
def test_a_shipped_sweep_has_four_runs(sweep, name):
    result = sweep(REPOSITORY / "configs/sweeps" / name, "--dry-run", "true")
    assert len(set(result.stdout.splitlines())) == 4, result.stderr


def test_the_case_of_a_sweep_files_extension_does_not_matter(launcher, sweep):
    Path("GRID.TOML").write_text("program = ['true']\narguments.a = [1]")
    assert "-- true --a 1" in sweep("GRID.TOML", "--dry-run").stdout
    assert "--slurm" in launcher.run("sweep", "GRID.TOML", "--slu", command="--complete").stdout


@pytest.mark.parametrize("flags", [[], ["--status"], ["--slurm"]])
def test_a_url_is_not_taken_for_a_folder(sweep, flags):
    result = sweep(*GRID, *flags, "--out", "s3://b/x", *PRODUCT)
    assert result.returncode == 2
    assert "s3://b/x is a URL" in result.stderr
    assert not list(Path().iterdir())
