"""`xlaunch doctor` on real hosts."""

import subprocess

from jobs import PATIENCE

TWO_NODES = ["doctor", "--device=cpu", "--nnodes=2"]


def test_two_hosts_pass(network, xlaunch):
    hosts = network(2, own_name_is_loopback=True)
    command = [xlaunch, *TWO_NODES, "--master-addr=node1"]
    doctors = [
        host.start(*command, f"--node-rank={rank}", stdout=subprocess.PIPE, text=True)
        for rank, host in enumerate(hosts)
    ]
    outputs = [doctor.communicate(timeout=PATIENCE)[0] for doctor in doctors]
    assert [doctor.returncode for doctor in doctors] == [0, 0], outputs
    assert "2 x cpu over gloo" in outputs[0]
    assert f"the nodes meet at {hosts[0].address}:29500" in outputs[1]


def test_a_name_that_does_not_resolve(network, xlaunch):
    (host,) = network(1)
    result = host.run(xlaunch, *TWO_NODES, "--node-rank=1", "--master-addr=node9", check=False)
    assert result.returncode == 1
    assert 'cannot resolve "node9"' in result.stdout
