"""The manual's code comes from compiled examples, its links resolve, and its commands work."""

import difflib
import os
import re
import subprocess
from pathlib import Path

import pytest
from jobs import PATIENCE

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [code for tag, code in FENCED.findall(page.read_text()) if tag == language]


def statements(code):
    """Without comments, and whatever the line breaks."""
    pieces = re.split(r"(?<=[;{}])\s*\n", re.sub(r"//.*|#include.*", "", code))
    return ["".join(piece.split()) for piece in pieces if piece.strip()]


def is_taken_from(code, source):
    remaining = iter(statements(source.read_text()))
    return all(statement in remaining for statement in statements(code))


def test_cpp_is_taken_from_the_examples():
    sources = [*(ROOT / "examples").rglob("*.cpp"), ROOT / "apps/train_exported/main.cpp"]
    quoted = [(page, code) for page in PAGES for code in blocks(page, "cpp")]
    assert quoted
    for page, code in quoted:
        assert any(is_taken_from(code, source) for source in sources), f"{page.name}:\n{code}"


def test_cmake_is_taken_from_the_outside_project():
    built = (ROOT / "examples/outside/CMakeLists.txt").read_text()
    lines = "".join(code for page in PAGES for code in blocks(page, "cmake")).splitlines()
    assert lines
    assert [line for line in lines if line not in built] == []


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_five_lines_are_the_whole_change(page):
    (diff,) = blocks(ROOT / page, "diff")
    sources = [ROOT / "examples/tutorial" / name for name in ("plain.cpp", "prepared.cpp")]
    for source, sign in zip(sources, "-+", strict=True):
        side = [line[1:] for line in diff.splitlines() if line[0] in (" ", sign)]
        assert is_taken_from("\n".join(side), source)
    changes = difflib.ndiff(*(statements(source.read_text()) for source in sources))
    added = [line[2:] for line in changes if line[0] == "+"]
    assert len(added) == 5
    assert added == statements("\n".join(re.findall(r"^\+(.*)", diff, re.MULTILINE)))


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_resolve_and_the_readme_lists_every_page():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((.*?)\)", prose(page))]
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name}: {link}"
        assert not anchor or anchor in anchors(target), f"{page.name}: {link}"
    assert {ROOT / link for page, link in links if page == PAGES[0]} >= set(PAGES[1:])


def test_the_architecture_page_names_real_files():
    paths = re.findall(r"`((?:apps|lib|runtime|tests)/.*?)`", prose(ROOT / "docs/architecture.md"))
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_diagram_of_the_runtime_is_that_of_the_build(xlaunch):
    page = (ROOT / "docs/architecture.md").read_text().partition("## The runtime")[2]
    arrows = re.findall(r"^(\w+) +-> (.*)", FENCED.search(page)[2], re.MULTILINE)
    uses = {layer: used.split(", ") for layer, used in arrows}

    def below(layer):
        return {layer}.union(*map(below, uses.get(layer, [])))

    lines = (xlaunch.parents[1] / "layers.txt").read_text().splitlines()
    layers = [re.findall(r"runtime/(?!include)(\w+)", line) for line in lines]
    built = {seen[0]: set(seen) for seen in layers if seen}
    assert set(uses) <= set(built)
    assert {layer: below(layer) for layer in built} == built


def run_commands(page, xlaunch, **variables):
    """Runs them in a stand-in for the checkout, but for the scripts, which CI itself runs."""
    Path("build").mkdir()
    Path("build/bin").symlink_to(xlaunch.parent)
    for name in ("configs", "docs"):
        Path(name).symlink_to(ROOT / name)
    script = re.sub(r"^scripts/.*", "", "".join(blocks(ROOT / page, "sh")), flags=re.MULTILINE)
    result = subprocess.run(
        ["bash", "-e", "-c", script],
        input="\n" * 20,  # takes every default of `xlaunch config`
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "TMPDIR": os.getcwd()} | variables,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_commands_of_the_readme(xlaunch):
    path = f"{xlaunch.parent}:{os.environ['PATH']}"
    assert run_commands("README.md", xlaunch, PATH=path).count("Test loss") == 2
    assert Path("xlaunch.toml").exists()


@pytest.mark.long
def test_the_commands_of_the_tutorial(xlaunch):
    output = run_commands("docs/tutorial.md", xlaunch)
    plain, *same, bf16, _, configured, _ = map(float, re.findall(r"Test loss: (.*)", output))
    assert [*same, configured] == pytest.approx([same[0]] * 7, abs=1e-4)
    assert max(plain, bf16, configured) < 0.2
    assert "The same bits" in output
    slow, fast = (float(line.split(",")[-1]) for line in output.splitlines()[-2:])
    assert slow < 0.7 < fast
