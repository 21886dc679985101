"""clang-tidy finds in combined sources what it finds in each alone, at the same file and line."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from jobs import PATIENCE

ROOT = Path(__file__).resolve().parents[1]

# A comment names the check that must fire on its line. Most of these see only the main file.
FAULTS = {
    "lib/first.cpp": """\
int* first = 0;  // misc-use-internal-linkage modernize-use-nullptr
#include "shared.h"
using outer::Thing;  // misc-unused-using-decls
namespace other = outer;  // misc-unused-alias-decls
""",
    "lib/second.cpp": """\
#include "shared.h"
#include "shared.h"  // readability-duplicate-include
#define TWICE(x) (x * 2)  // bugprone-macro-parentheses
#ifdef __linux__
#ifdef __linux__  // readability-redundant-preprocessor
#endif
#endif
using outer::Thing;
namespace other = outer;
static Thing use(other::Thing thing) { return thing; }  // misc-use-anonymous-namespace \
clang-diagnostic-unused-function
int* excused = 0;  // NOLINT
""",
    "lib/inner/third.cpp": """\
#include "../shared.h"
namespace {
const int kUnused = 3;  // clang-diagnostic-unused-const-variable
static int hidden;  // readability-static-definition-in-anonymous-namespace \
clang-diagnostic-unused-variable
}
void last() {}  // misc-use-internal-linkage""",
    "lib/shared.h": """\
#pragma once
namespace outer { struct Thing {}; }
typedef int Number;  // modernize-use-using
""",
}


@pytest.fixture
def tidy(tmp_path):
    """Checks the files as one unity group, and returns the findings."""

    def run(files, *options):
        shutil.copy(ROOT / ".clang-tidy", tmp_path)
        sources = [tmp_path / name for name in files if name.endswith(".cpp")]
        unity = {"Unity/all.cxx": "".join(f'#include "{source}"\n' for source in sources)}
        for name, text in (files | unity).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
        command = "g++ -std=c++20 -Wall -o all.o -c Unity/all.cxx"
        entry = {"directory": str(tmp_path), "file": "Unity/all.cxx", "command": command}
        Path("compile_commands.json").write_text(json.dumps([entry]))
        script = [sys.executable, ROOT / "scripts/tidy.py", "--build=.", *options, *sources]
        result = subprocess.run(script, capture_output=True, text=True, timeout=PATIENCE)
        found = re.findall(r"^(/.*?):(\d+):\d+: error: .* \[([\w-]+)", result.stdout, re.MULTILINE)
        assert result.returncode == (1 if found else 0), result.stdout + result.stderr
        return {(Path(file).resolve(), int(line), check) for file, line, check in found}

    return run


@pytest.mark.parametrize("options", [[], ["--combine"]], ids=["alone", "combined"])
def test_planted_faults_are_found_where_they_are(tidy, options):
    assert tidy(FAULTS, *options) == {
        (Path(name).resolve(), number, check)
        for name, text in FAULTS.items()
        for number, line in enumerate(text.splitlines(), 1)
        for check in line.partition("//")[2].split()
        if check != "NOLINT"
    }


def test_a_folders_own_settings_hold(tidy):
    files = dict.fromkeys(["a.cpp", "b.cpp", "c/c.cpp", "c/d.cpp"], "typedef int Number;\n")
    files["c/.clang-tidy"] = "InheritParentConfig: true\nChecks: -modernize-use-using\n"
    assert {file.name for file, _, _ in tidy(files, "--combine")} == {"a.cpp", "b.cpp"}


def test_a_source_that_leans_on_its_group_fails_alone(tidy):
    files = {"a.cpp": "using Number = int;\n", "b.cpp": "using Count = Number;\n"}
    assert tidy(files, "--combine") == set()
    assert tidy(files, "--combine", "--also-alone=2") == {
        (Path("b.cpp").resolve(), 1, "clang-diagnostic-error")
    }
