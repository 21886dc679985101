"""`xlaunch doctor` passes a sound set-up, and says what to fix in a broken one."""

import os
import resource
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from jobs import PATIENCE, free_port


@pytest.fixture
def doctor(xlaunch):
    def start(*arguments, program=xlaunch, before_start=None, **variables):
        return subprocess.Popen(
            [program, "doctor", *map(str, arguments)],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": ""} | variables,
            preexec_fn=before_start,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return start


def report(process, exit_code):
    output = process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == exit_code, output
    return output


def lines(output, verdict):
    return "\n".join(line for line in output.splitlines() if line.startswith(verdict))


def on_node(rank, port):
    return ["--nnodes=2", "--node-rank", rank, "--master-addr=127.0.0.1", "--master-port", port]


def test_it_reduces_with_the_current_settings(doctor):
    Path("xlaunch.toml").write_text('[hardware]\nprocesses = 2\nbackend = "gloo"\n')
    output = report(doctor(), 0)
    assert "2 x cpu over gloo" in output
    for fact in ("xlaunch.toml", os.uname().release, "the right sums"):
        assert fact in lines(output, "ok")
    assert not lines(output, "FIX")


def test_it_names_the_accelerate_file_that_stands_for_ours(doctor):
    Path("xlaunch.toml").write_text("[hardware]\nprocesses = 3\n")
    Path("theirs.yaml").write_text("distributed_type: MULTI_CPU\nnum_processes: 2\n")
    output = report(doctor("--config_file", "theirs.yaml"), 0)
    assert "2 x cpu" in output
    assert "theirs.yaml" in lines(output, "ok")
    assert "xlaunch.toml" not in output


def test_two_nodes_meet(doctor):
    port = free_port()
    first, second = (doctor(*on_node(rank, port)) for rank in (0, 1))
    assert "2 x cpu over gloo" in report(first, 0)
    assert "the right sums" in report(second, 0)


def test_it_describes_a_plugin_and_runs_a_program_on_it(doctor, pjrt_plugin):
    output = report(doctor("-n", 2, "--pjrt-plugin", pjrt_plugin), 0)
    (description,) = (line for line in output.splitlines() if str(pjrt_plugin) in line)
    assert "PJRT API 0.81" in description
    assert "x cpu in this process" in description
    assert "gave the CPU's result" in output
    assert "2 x pjrt over shm" in output


def test_a_file_that_is_no_plugin(doctor, pjrt_plugin):
    output = report(doctor("-n", 2, "--pjrt-plugin", pjrt_plugin.with_name("__init__.py")), 1)
    assert sum("__init__.py" in line for line in output.splitlines()) == 1
    assert "exit code 2" in lines(output, "FIX")


def test_a_node_that_never_comes(doctor):
    output = report(doctor(*on_node(0, free_port()), "--join-timeout", 1), 1)
    assert "start the doctor on all 2 nodes" in lines(output, "FIX")


def test_hosts_that_ssh_cannot_reach(doctor):
    output = report(doctor("--hosts", "a,b", "--ssh-command", "false", "--device", "cuda"), 1)
    assert "every host must let ssh in" in lines(output, "FIX")


def test_a_port_in_use(doctor):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert f"port {port}" in report(doctor("-n", 2, "--master-port", port), 1)


@pytest.mark.parametrize(
    ("flags", "variables", "remedy"),
    [
        (["--device", "cuda"], {}, "use --device cpu"),
        (["--pjrt-plugin", "absent.so"], {}, "cannot read the PJRT plugin"),
        (["--nnodes", 2], {}, "--master-addr"),
        ([], {"GLOO_SOCKET_IFNAME": "nosuch0"}, 'GLOO_SOCKET_IFNAME names "nosuch0"'),
    ],
)
def test_what_would_not_start(doctor, flags, variables, remedy):
    output = report(doctor(*flags, **variables), 1)
    assert remedy in lines(output, "FIX")
    assert "not tried" in output


def test_a_setting_that_only_the_runtime_can_refuse(doctor):
    output = report(doctor("--sharding", "hybrid", "--hybrid-group-size", 3), 1)
    assert "change the setting" in lines(output, "FIX")


def test_without_the_probe_it_says_so_and_still_reports_limits(doctor, xlaunch, tmp_path):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    output = report(doctor(program=shutil.copy(xlaunch, tmp_path), before_start=few_files), 1)
    assert f"{tmp_path}/xlaunch-probe is absent" in lines(output, "FIX")
    assert "at most 64" in lines(output, "warn")
    assert "ulimit -n" in lines(output, "warn")


@pytest.mark.parametrize("word", ["./train", "--dry-run", "--precision=fp64"])
def test_bad_usage(doctor, word):
    assert word.partition("=")[0] in report(doctor(word), 2)
