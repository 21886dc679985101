"""The test hosts themselves: other tests rely on their being apart, and on their clearing up."""

import os
import subprocess
from pathlib import Path

from hosts import Network
from jobs import python

LISTEN = "import socket,time; s=socket.create_server(('',80)); print(flush=True); time.sleep(600)"
CONNECT = "import socket,sys; socket.create_connection((sys.argv[1], 80), float(sys.argv[2]))"


def test_hosts_are_apart_and_have_no_route_out(network):
    first, second = network(2, own_name_is_loopback=True)
    assert second.run("hostname").stdout == "node2\n"
    assert second.run("pwd", "-P").stdout == f"{os.getcwd()}\n"
    resolved = second.run("getent", "hosts", "node1", "node2").stdout.split()
    assert resolved == [first.address, "node1", "127.0.1.1", "node2"]
    assert [line.split()[0] for line in first.run("ip", "route").stdout.splitlines()] == [
        "10.77.0.0/24"
    ]
    first.run("touch", "/run/mine", "/dev/shm/mine")
    assert second.run("find", "/run", "/dev/shm", "-name", "mine").stdout == ""


def test_a_link_is_cut_and_mended(network):
    first, second = network(2)
    first.start(*python(LISTEN), stdout=subprocess.PIPE).stdout.readline()
    second.run(*python(CONNECT), "node1", 60)
    first.cut()
    assert "timed out" in second.run(*python(CONNECT), "node1", 0.2, check=False).stderr
    first.mend()
    second.run(*python(CONNECT), "node1", 60)


def test_a_daemon_ends_with_its_host(namespaces_allowed, tmp_path):
    with Network(tmp_path, 1) as (host,):
        host.run("sh", "-c", "setsid sleep 600 >/dev/null 2>&1 &")
        (daemon,) = host.processes()
    assert not Path(f"/proc/{daemon}/ns/net").exists()
