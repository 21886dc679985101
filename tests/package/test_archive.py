"""The archive's launcher and completions, on their own."""

import os
import pty
import re
import select
import subprocess
from pathlib import Path

import pytest
from jobs import PATIENCE, sh

pytestmark = pytest.mark.xdist_group("archive")  # each worker would pack it again

C_LIBRARY = re.compile(r"(linux-vdso|ld-linux.*|lib(c|m|dl|rt|pthread|util))\.so\.\d")


def output_of(*command, **options):
    return subprocess.run(
        command, capture_output=True, text=True, check=True, timeout=PATIENCE, **options
    ).stdout


def test_the_launcher_needs_only_the_systems_c_library(prefix, cmake_cache):
    launcher = prefix / "bin/xlaunch"
    libraries = output_of("ldd", launcher)
    assert cmake_cache["CMAKE_PREFIX_PATH"] not in libraries
    assert [
        line
        for line in libraries.splitlines()
        if not C_LIBRARY.fullmatch(Path(line.split()[0]).name)
    ] == []
    bare = {"env": {"PATH": "/usr/bin:/bin"}}
    assert (
        output_of(launcher, "--version", **bare)
        == f"xlaunch {cmake_cache['CMAKE_PROJECT_VERSION']}\n"
    )
    config = prefix / "share/xlaunch/configs/cpu.toml"
    ranks = output_of(launcher, "run", "--config", config, "-n", "2", *sh("echo $RANK"), **bare)
    assert sorted(ranks.split()) == ["0", "1"]


def test_the_symbolizer_brings_its_libraries(prefix, xlaunch):
    libraries = output_of("ldd", prefix / "bin/xlaunch-symbolize").splitlines()
    others = [line for line in libraries if not C_LIBRARY.fullmatch(Path(line.split()[0]).name)]
    assert any("libdwarf" in line for line in others)
    assert [line for line in others if f"=> {prefix}/" not in line] == []
    command = [prefix / "bin/xlaunch", "run", "-n", "1", xlaunch.with_name("plain_rank"), "null"]
    result = subprocess.run(command, env={}, capture_output=True, text=True, timeout=PATIENCE)
    assert "write_null at " in result.stderr


def test_the_cmake_package_names_no_folder_of_the_build(prefix, cmake_cache):
    files = list(prefix.glob("lib*/cmake/xlaunch/*"))
    assert files
    for name in ("CMAKE_PREFIX_PATH", "CMAKE_HOME_DIRECTORY", "CMAKE_INSTALL_PREFIX"):
        assert [file.name for file in files if cmake_cache[name] in file.read_text()] == []


def test_the_archive_has_the_licences_that_ask_to_go_with_the_launcher(prefix):
    texts = [
        file.read_text()
        for file in prefix.glob("share/doc/xlaunch/licenses/*/**/*")
        if file.is_file()
    ]
    holders = ("University of Cincinnati", "Mark Gillard", "Niels Lohmann", "Jesse Beder")
    for holder in (*holders, "Jeremy Rifkin", "LESSER GENERAL PUBLIC", "Mark Adler", "Zstandard"):
        assert any(holder in text for text in texts), holder


def shell(name):
    if "TEST_SHELLS_DIR" not in os.environ:
        pytest.fail("TEST_SHELLS_DIR must name the folder of zsh and fish; scripts/test.sh sets it")
    return Path(os.environ["TEST_SHELLS_DIR"], name)


def type_and_press_tab(command, set_up, text):
    """The words that `xlaunch` is then called with."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, **streams, env=os.environ | {"TERM": "dumb"}) as process:
        try:
            os.write(ours, f"{set_up}; PS1=rea''dy\n".encode())
            seen = b""
            while b"ready" not in seen:
                assert select.select([ours], [], [], PATIENCE)[0], seen
                seen += os.read(ours, 4096)
            # Ctrl-A goes to the start of the line, and Ctrl-E to its end.
            os.write(ours, f"{text}\t\x01echo \x05 > typed; exit\n".encode())
            process.wait(PATIENCE)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
    return Path("typed").read_text().split()


def complete_in_bash(share, text):
    source = f"source '{share}/bash-completion/completions/xlaunch'"
    return type_and_press_tab(["bash", "--norc", "-i"], source, text)[-1]


def complete_in_zsh(share, text):
    set_up = f"bindkey -e; fpath+=('{share}/zsh/site-functions'); autoload compinit; compinit -u"
    return type_and_press_tab(["setsid", "--ctty", shell("zsh"), "-f", "-i"], set_up, text)[-1]


def complete_in_fish(share, text):
    script = f"source '{share}/fish/vendor_completions.d/xlaunch.fish'; complete -C '{text}'"
    (line,) = output_of(shell("fish"), "-c", script).splitlines()
    return line.split("\t")[0]


@pytest.mark.parametrize("complete", [complete_in_bash, complete_in_zsh, complete_in_fish])
@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("xlaunch swe", "sweep"),
        ("xlaunch checkpoint ver", "verify"),
        ("xlaunch run -n 2 --prec", "--precision"),
        ("xlaunch sweep --arg a=1 --sharding hy", "hybrid"),
        ("xlaunch sweep grid.toml --slu", "--slurm"),
        ("xlaunch slurm --precision=b", "--precision=bf16"),
        ("xlaunch run ./train --precision b", "bar.txt"),
    ],
)
def test_tab_completes(prefix, monkeypatch, complete, text, word):
    monkeypatch.setenv("PATH", f"{prefix}/bin:{os.environ['PATH']}")
    Path("bar.txt").touch()
    assert complete(prefix / "share", text) == word
