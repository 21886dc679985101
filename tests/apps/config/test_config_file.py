"""Reading a config file, as seen through `xlaunch config --show`."""

import os
import subprocess
import tomllib
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[3]

CLEAN = """version = 1

[hardware]
device = "cuda"
processes = 4
gpus = [0, 1, 2, 3]

[training]
precision = "bf16"
sharding = "zero3"
accumulation_steps = 2

[env]
NOTE = "é 😀"
"""


@pytest.fixture
def show(xlaunch):
    def run(*arguments, **variables):
        return subprocess.run(
            [xlaunch, "config", "--show", *arguments],
            env=os.environ | variables,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
        )

    return run


def settings(result):
    assert result.returncode == 0, result.stderr
    return tomllib.loads(result.stdout)


def refusal(result):
    assert (result.returncode, result.stdout) == (2, "")
    return result.stderr


def write(content, name="xlaunch.toml"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def test_shows_the_file_over_the_defaults(show):
    write(CLEAN)
    shown = settings(show())
    for table in ("hardware", "training", "env"):
        assert tomllib.loads(CLEAN)[table].items() <= shown[table].items()
    assert shown["cluster"]["nodes"] == 1


def test_what_is_shown_reads_back_the_same(show):
    write(CLEAN + r'AWKWARD = "a\"b\\c\n\u007f"')
    first = show(XLAUNCH_TPU_HOSTS=",".join(f"127.0.{n // 256}.{n % 256}" for n in range(512)))
    assert settings(first)["env"]["AWKWARD"] == 'a"b\\c\n\x7f'
    write(first.stdout)
    assert show().stdout == first.stdout


VARIANTS = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16-le": ("\ufeff" + CLEAN).encode("utf-16-le"),
    "utf-16-be": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "upper-case value": CLEAN.replace("bf16", "BF16"),
    "padded value": CLEAN.replace('"cuda"', '" cuda "'),
    "quoted number": CLEAN.replace("= 4", '= "4"').replace("= 1", '= "1"'),
    "whole float": CLEAN.replace("= 4", "= 4.0"),
    "list as text": CLEAN.replace("[0, 1, 2, 3]", '"0, 1,2,3"'),
    "synonyms": CLEAN.replace("zero3", "FSDP").replace("cuda", "gpu"),
    "key spelling": CLEAN.replace("accumulation_", "Accumulation-").replace("[hard", "[Hard"),
    "no version": CLEAN.replace("version = 1", "").strip(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_clean_result(show, variant):
    write(CLEAN, "clean.toml")
    write(VARIANTS[variant], "variant.toml")
    assert settings(show("--config", "variant.toml")) == settings(show("--config", "clean.toml"))


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        ("[training]\nprecison = 1", 2, 'key "training.precison"; did you mean "precision"?'),
        ('[training]\n\nprecision = "bf61"', 3, 'fp32, bf16 or fp16; did you mean "bf16"?'),
        ("[trainig]\nseed = 1", 1, 'did you mean "training"?'),
        ('[hardware]\nprecision = "bf16"', 2, '"precision" under [training]'),
        ('mixed_precision = "bf16"', 1, '"precision" under [training]'),
        ("[cluster]\nzebra = 1\nantelope = 1", 2, "[cluster] takes nodes"),
        ("[hardware]\nprocesses = 0", 2, "a whole number from 1 to 1024"),
        ("[hardware]\nprocesses = 2.5", 2, 'hardware.processes cannot be "2.5"'),
        ("[hardware]\nprocesses = true", 2, 'hardware.processes cannot be "true"'),
        ("[hardware]\nprocesses = [2]", 2, "hardware.processes cannot be this list"),
        ("[recovery]\nhang_timeout = nan", 2, "recovery.hang_timeout cannot be"),
        ("[cluster]\nmaster_addr = 10.1", 2, "text in quotes"),
        ("[hardware]\ndevice = cuda", 2, '"quotes"'),
        ("[hardware]\ndevice = \u201ccuda\u201d", 2, "curly quotes"),
        ("[cluster]\nnodes = 1\nnodes = 2", 3, "keep one of the two"),
        ("[cluster]\nnodes = 1\nNodes = 2", 3, "already set at xlaunch.toml:2"),
        ("```toml\nversion = 1\n```", 1, "code fence"),
        ("num_processes: 8", 1, "this file is TOML"),
        ("future = 1\nversion = 2", 2, "upgrade xlaunch"),
        ("[env]\nRANK = 3", 2, "set by xlaunch"),
        ('[env]\nXLAUNCH_PRECISION = "bf16"', 2, "precision under [training]"),
        ("[env]\nARCH = 9.0", 2, "put it in quotes"),
        ('[env]\n"A=B" = "c"', 2, "not a variable's name"),
        pytest.param("a." * 100_000 + "a = 1", 1, "nested too deeply", id="deep key"),
        pytest.param("a = " + "[" * 100_000, 1, "cannot read", id="deep list"),
    ],
)
def test_a_mistake_gets_its_line_and_a_remedy(show, content, line, message):
    write(content)
    error = refusal(show())
    assert f"xlaunch.toml:{line}: " in error
    assert message in error


def test_the_size_limit_is_one_mebibyte(show):
    write(CLEAN.encode().ljust(2**20, b"#"))
    assert settings(show())["hardware"]["processes"] == 4
    write(CLEAN.encode().ljust(2**20 + 1, b"#"))
    assert "the limit is 1 MiB" in refusal(show())
    os.truncate("xlaunch.toml", 2**36)
    assert "the limit is 1 MiB" in refusal(show())


def test_what_is_not_a_config_file_is_named(show):
    write(b"\x7fELF\0\0", "binary")
    os.mkfifo("fifo")
    assert "missing.toml: cannot read" in refusal(show("--config", "missing.toml"))
    assert "missing.toml: cannot read" in refusal(show(XLAUNCH_CONFIG="missing.toml"))
    assert "this is a folder" in refusal(show("--config", "."))
    assert "not UTF-8 text" in refusal(show("--config", "binary"))
    assert "name a regular file" in refusal(show("--config", "fifo"))


def test_the_nearest_file_wins(show):
    def nodes(*arguments, **variables):
        return settings(show(*arguments, **variables))["cluster"]["nodes"]

    assert nodes() == 1
    write("cluster.nodes = 2", Path(os.environ["XDG_CONFIG_HOME"], "xlaunch/config.toml"))
    assert nodes() == 2
    write("cluster.nodes = 3")
    assert nodes() == 3
    write("cluster.nodes = 4", "named.toml")
    assert nodes(XLAUNCH_CONFIG="named.toml") == 4
    write("cluster.nodes = 5", "flag.toml")
    assert nodes("--config", "flag.toml", XLAUNCH_CONFIG="named.toml") == 5


def test_variables_override_the_file(show):
    write("cluster.nodes = 2")
    assert settings(show(PET_NNODES="3"))["cluster"]["nodes"] == 3
    elastic = settings(show(PET_NNODES="1:3"))["cluster"]
    assert (elastic["min_nodes"], elastic["nodes"]) == (1, 3)
    result = show(PET_NNODES="3", XLAUNCH_NNODES="4")
    assert settings(result)["cluster"]["nodes"] == 4
    assert "XLAUNCH_NNODES sets cluster.nodes" in result.stderr
    assert "XLAUNCH_NNODES: cluster.nodes cannot be" in refusal(show(XLAUNCH_NNODES="two"))
    assert 'did you mean "XLAUNCH_PRECISION"' in refusal(show(XLAUNCH_PRECISON="bf16"))


@pytest.mark.parametrize("file", sorted(REPOSITORY.glob("configs/*.toml")), ids=lambda f: f.name)
def test_a_shipped_config_loads(show, file):
    shown = settings(show("--config", file))
    written = tomllib.loads(file.read_text())
    assert written.pop("version") == shown["version"]
    for table, values in written.items():
        assert values.items() <= shown[table].items()


def test_the_settings_page_is_current(xlaunch):
    page = subprocess.check_output([xlaunch.with_name("settings_page")], text=True)
    assert (REPOSITORY / "docs/settings.md").read_text() == page, (
        "run: scripts/build.sh settings_page && build/bin/settings_page > docs/settings.md"
    )
