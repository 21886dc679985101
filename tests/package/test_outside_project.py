"""examples/outside, built as a user would build it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

# What an outside project need not have installed.
NOT_FOR_THE_RUNTIME = ["Boost", "CLI11", "doctest", "nlohmann_json", "tomlplusplus", "yaml-cpp"]


def run(*command, exit_code=0):
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == exit_code, result.stdout
    return result.stdout


@pytest.fixture
def configure(prefix, cmake_cache):
    """Configures a copy of the project, and returns what CMake said."""
    shutil.copytree(prefix / "share/xlaunch/examples/outside", "project")
    same = ["CMAKE_CXX_COMPILER", "CMAKE_MAKE_PROGRAM", "CMAKE_PREFIX_PATH"]
    options = [f"-D{name}={cmake_cache[name]}" for name in same]
    options += [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in NOT_FOR_THE_RUNTIME]
    command = [
        cmake_cache["CMAKE_COMMAND"],
        "-Sproject",
        "-Bbuild",
        "-G",
        cmake_cache["CMAKE_GENERATOR"],
    ]
    return lambda *more: run(*command, *options, *more)


@pytest.fixture
def build(cmake_cache):
    jobs = str(min(4, len(os.sched_getaffinity(0))))
    return lambda *more: run(cmake_cache["CMAKE_COMMAND"], "--build", "build", "-j", jobs, *more)


def check_training(prefix):
    losses = []
    for ranks in ("1", "2"):
        flags = ["-n", ranks, "--device", "cpu"]
        assert f"on {ranks} rank" in run(
            prefix / "bin/xlaunch", "run", *flags, "build/train", ranks
        )
        losses.append(json.loads(Path(ranks, "metrics.jsonl").read_text().splitlines()[-1])["loss"])
    assert losses[0] < 0.02
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)


@pytest.mark.long
def test_it_trains_with_the_prebuilt_library(prefix, configure, build):
    assert "using the runtime prebuilt" in configure(f"-Dxlaunch_ROOT={prefix}")
    build("--target", "train", "xlaunch-probe")
    check_training(prefix)

    Path("bin").mkdir()
    for program in (prefix / "bin/xlaunch", "build/xlaunch/bin/xlaunch-probe"):
        shutil.copy(program, "bin")
    run("bin/xlaunch", "doctor", "--device", "cpu", "-n", "2")


@pytest.mark.long
@pytest.mark.parametrize("source", ["OFF", pytest.param("ON", marks=pytest.mark.full)])
def test_it_links_the_library_for_exported_models(prefix, configure, build, source):
    Path("project/names.cpp").write_text("""
        #include <xlaunch/exported.h>
        int main(int, char** argv) { puts(xlaunch::Exported(argv[1]).input_names()[0].c_str()); }
    """)
    with Path("project/CMakeLists.txt").open("a") as file:
        file.write("add_executable(names names.cpp)\n")
        file.write("target_link_libraries(names PRIVATE xlaunch::exported)\n")
    configure(f"-Dxlaunch_ROOT={prefix}", f"-DXLAUNCH_FROM_SOURCE={source}")
    build("--target", "names")
    assert run("build/names", Path(__file__).parents[1] / "exported/pytorch-2.10.pt2") == "x\n"


@pytest.mark.long
@pytest.mark.parametrize("source", ["OFF", pytest.param("ON", marks=pytest.mark.full)])
def test_only_what_links_xla_has_the_device(prefix, configure, build, pjrt_plugin, source):
    Path("project/where.cpp").write_text("""
        #include <xlaunch/runtime.h>
        int main() { return xlaunch::run([](auto& runtime) { runtime.print(runtime.device()); }); }
    """)
    with Path("project/CMakeLists.txt").open("a") as file:
        file.write("""
            add_library(where OBJECT where.cpp)
            target_link_libraries(where PUBLIC xlaunch::runtime)
            add_executable(without)
            target_link_libraries(without PRIVATE where)
            add_executable(with)
            target_link_libraries(with PRIVATE xlaunch::runtime where xlaunch::xla)
        """)
    header = [f"-DXLAUNCH_PJRT_INCLUDE_DIR={pjrt_plugin.parent}/include"] * (source == "ON")
    configure(f"-Dxlaunch_ROOT={prefix}", f"-DXLAUNCH_FROM_SOURCE={source}", *header)
    assert "xlaunch_xla" not in build("--target", "without")
    build("--target", "with")
    launch = [prefix / "bin/xlaunch", "run", "-n", "2", "--pjrt-plugin", pjrt_plugin]
    assert "pjrt:0" in run(*launch, "build/with").splitlines()
    (line,) = run(*launch, "build/without", exit_code=2).splitlines()
    assert "xlaunch::xla" in line


def test_linking_xla_without_its_header_says_what_to_install(prefix, cmake_cache, configure):
    with Path("project/CMakeLists.txt").open("a") as file:
        file.write("target_link_libraries(train PRIVATE xlaunch::xla)\n")
    configure(f"-Dxlaunch_ROOT={prefix}", "-DXLAUNCH_FROM_SOURCE=ON")
    # This object alone, as the whole program would first build the runtime.
    target = "CMakeFiles/train.dir/xlaunch_xla_is_missing.cpp.o"
    said = run(cmake_cache["CMAKE_COMMAND"], "--build", "build", "--target", target, exit_code=1)
    assert "pip install --target DIR xla-cpu-pjrt" in said


def test_the_launcher_configures_without_cpptrace_and_says_what_is_lost(cmake_cache):
    same = ["CMAKE_CXX_COMPILER", "CMAKE_MAKE_PROGRAM", "CMAKE_PREFIX_PATH", "CMAKE_GENERATOR"]
    said = run(
        cmake_cache["CMAKE_COMMAND"],
        f"-S{cmake_cache['CMAKE_HOME_DIRECTORY']}",
        f"-B{Path('build').absolute()}",
        "--preset=launcher",
        "-DCMAKE_DISABLE_FIND_PACKAGE_cpptrace=ON",
        *(f"-D{name}={cmake_cache[name]}" for name in same),
    )
    assert "xlaunch-symbolize is not built" in said


def test_a_library_for_another_libtorch_is_not_linked(prefix, configure):
    shutil.copytree(prefix, "other")
    (config,) = Path("other").glob("lib*/cmake/xlaunch/xlaunchConfig.cmake")
    config.write_text(
        config.read_text().replace('prebuilt_for "libtorch ', 'prebuilt_for "libtorch 1')
    )
    assert "building the runtime from source" in configure(
        f"-Dxlaunch_ROOT={Path('other').resolve()}"
    )


@pytest.mark.long
def test_it_trains_from_a_git_url_with_only_libtorch(prefix, cmake_cache, configure, build):
    checkout = Path(cmake_cache["CMAKE_HOME_DIRECTORY"])
    leave_out = shutil.ignore_patterns(".*", "build", "build-*", "out", "__pycache__")
    shutil.copytree(checkout, "origin", ignore=leave_out)
    git = ["git", "-C", "origin", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    run(*git, "init", "--initial-branch=main")
    run(*git, "add", ".")
    run(*git, "commit", "--message=All of it")
    # This copy stands in for the download.
    shutil.copytree(prefix / "share/xlaunch/source/third_party/nlohmann_json", "json/include")
    configure(
        f"-DXLAUNCH_GIT_URL={Path('origin').resolve().as_uri()}",
        f"-DFETCHCONTENT_SOURCE_DIR_XLAUNCH_JSON={Path('json').resolve()}",
    )
    build()
    check_training(prefix)
