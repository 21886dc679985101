"""Jobs that meet through etcd, on hosts with a network between them."""

from etcd_job import SHORT, EtcdJob, assert_follows, finish
from etcd_server import Etcd
from jobs import sh
from several_nodes import exit_codes


def test_a_coordinator_that_is_cut_off_is_replaced_and_leaves(network, launcher, servers_dir):
    server, *hosts = network(4, own_name_is_loopback=True)
    with Etcd(servers_dir, "etcd", server) as etcd:
        job = EtcdJob(launcher, etcd, "1:3", *SHORT)
        for host in hosts:
            job.add(host=host)
        first = job.next_start(3)
        old = first.nodes[0]
        assert first.master == old.host.address
        old.host.cut()
        second = job.next_start(2)
        assert_follows(second, first)
        assert second.master == second.nodes[0].host.address
        first.wait_until_gone(0, 1, 2)
        old.wait_to_say("waiting for etcd")
        old.host.mend()
        assert exit_codes([old]) == [1]
        assert f"the node at {second.master} was elected in its place" in old.text

        # A follower that was cut off comes back by itself.
        second.nodes[1].host.cut()
        job.next_start(1)
        second.nodes[1].wait_to_say("was lost", 2)
        second.nodes[1].host.mend()
        job.add(host=old.host)
        finish(job.next_start(3).nodes)
        assert len(job.starts()) == 4


def test_a_coordinator_that_loses_only_etcd_is_replaced(network, launcher, servers_dir):
    server, *hosts = network(3)
    with Etcd(servers_dir, "etcd", server) as etcd:
        job = EtcdJob(launcher, etcd, "1:2", *SHORT)
        for host in hosts:
            job.add(f"--local-addr={host.name}", host=host)
        first = job.next_start(2)
        old, survivor = first.nodes
        assert first.master == old.host.name
        old.host.run("ip", "route", "add", "blackhole", server.address)
        second = job.next_start(1)
        assert second.nodes == [survivor]
        assert "it holds no lease in etcd" in survivor.text
        finish([survivor])
        old.host.run("ip", "route", "del", "blackhole", server.address)
        assert exit_codes([old]) == [1]


def test_a_coordinator_beside_etcd_gives_its_name_and_the_chosen_port(
    network, launcher, servers_dir
):
    server, other = network(2, own_name_is_loopback=True)
    with Etcd(servers_dir, "etcd", server) as etcd:
        job = EtcdJob(launcher, etcd, 3, f"--rdzv-endpoint=node1:{etcd.port}", "--master-port=99")
        job.add(host=server).wait_to_say("to join at node1:99.")
        finish([job.nodes[0], job.add(host=server), job.add(host=other)])
        (ranks,) = job.starts().values()
        masters = {job.nodes[int(node)].host: master for _, _, master, node, _ in ranks.values()}
        assert masters == {server: server.address, other: "node1"}


def test_it_outlives_node_0_of_a_slurm_step(slurm, servers_dir, xlaunch):
    script = "[ $WORLD_SIZE = 1 ] && exec echo $TORCHELASTIC_RUN_ID went on; "
    script += "[ $RANK = 0 ] && kill -KILL $PPID; exec sleep 999"
    with Etcd(servers_dir, "etcd", slurm.login) as etcd:
        flags = ["--nnodes=1:2", "--rdzv-backend=etcd-v2", f"--rdzv-endpoint={etcd.endpoint}"]
        result = slurm.run("srun", "-N2", xlaunch, "run", *flags, *sh(script), check=False)
        assert result.stdout.endswith(" went on\n"), result.stderr
        assert b"exit_code1:0" in etcd.value(f"/xlaunch/{result.stdout.split()[0]}/job")
