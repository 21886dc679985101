"""Jobs that meet through an etcd of three members, one of which is lost."""

from etcd_job import SHORT, EtcdJob, assert_follows, finish
from etcd_server import etcd_cluster
from jobs import wait_for


def name_the_members(host, members):
    lines = [f"{member.address} etcd\n" for member in members]
    with host.hosts_file.open("r+") as file:  # never empty, as a launcher may be reading it
        file.write("".join(["127.0.0.1 localhost\n", *lines]))


def test_it_outlives_the_member_in_use_and_then_node_0(network, launcher, servers_dir):
    *servers, first_host, second_host = network(5)
    for host in (first_host, second_host):
        name_the_members(host, servers)
    with etcd_cluster(servers_dir, servers) as members:
        flags = ["--rdzv-endpoint=etcd", "--rdzv-conf=read_timeout=3600", *SHORT]
        job = EtcdJob(launcher, members[servers[0]], "1:2", *flags)
        job.add(host=first_host)
        job.add(host=second_host)
        first = job.next_start(2)
        servers[0].cut()
        for node in first.nodes:
            node.wait_to_say("answers again")
            name_the_members(node.host, [servers[1], servers[0], servers[2]])  # as DNS may
        etcd = members[servers[1]]
        outlasting = wait_for(lambda: etcd.control("lease", "grant", "7"))["ID"]
        wait_for(lambda: etcd.control("lease", "timetolive", f"{outlasting:x}")["ttl"] < 0)
        assert job.text.count("waiting for etcd") == 2
        assert len(job.starts()) == 1
        first.nodes[0].host.cut()
        second = job.next_start(1)
        assert_follows(second, first)
        finish(second.nodes)


def test_it_outlives_a_node_0_that_is_also_a_member(network, launcher, servers_dir):
    hosts = network(3)
    with etcd_cluster(servers_dir, hosts) as members:
        job = EtcdJob(launcher, members[hosts[0]], "2:3", "--rdzv-endpoint=localhost", *SHORT)
        for host in hosts:
            job.add(host=host)
        first = job.next_start(3)
        old = first.nodes[0]
        old.host.cut()
        second = job.next_start(2)
        assert_follows(second, first)
        finish(second.nodes)
        old.host.mend()
        assert old.finish() == 1
