"""torchrun's rendezvous flags."""

import pytest

ETCD = ["--nnodes=2", "--rdzv-backend=etcd-v2", "--rdzv-id=job"]
C10D = ["--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=a"]


def dry_run(launcher, *flags, **options):
    result = launcher.run("--dry-run", *flags, "true", **options)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    ("flags", "place"),
    [
        ("", "localhost:2379"),
        ("--rdzv-endpoint=a", "a:2379"),
        ("--rdzv-endpoint=[fd00::1]", "[fd00::1]:2379"),
        ("--rdzv_backend=etcd --rdzv_endpoint=a:7 --master_port=8 --master_addr=b", "a:7"),
    ],
)
def test_the_endpoint_is_etcds(launcher, flags, place):
    assert f"meet at {place}," in dry_run(launcher, *ETCD, *flags.split())


def test_an_allocation_gives_the_node_count_but_not_the_endpoint(launcher):
    step = {"JOB_ID": 7, "STEP_ID": 0, "PROCID": 1, "LOCALID": 0, "NODEID": 1, "NTASKS": 3}
    step |= {"STEP_NUM_TASKS": 3, "STEP_NUM_NODES": 3, "STEP_TASKS_PER_NODE": "1(x3)"}
    step |= {"STEP_NODELIST": "n[1-3]"}
    env = {f"SLURM_{name}": str(value) for name, value in step.items()}
    text = dry_run(launcher, "--rdzv-backend=etcd-v2", "--rdzv-endpoint=a", env=env)
    assert "Node 1 of 3" in text
    assert "meet at a:2379," in text


@pytest.mark.parametrize(
    ("flags", "wanted", "note"),
    [
        ("--nnodes=2 --master_port=7 --rdzv_endpoint=a:8", "a:8", "--master-port is not used"),
        ("--nnodes=2 --master_addr=b --rdzv_endpoint=a:8", "a:8", "--master-addr is not used"),
        ("--nnodes=2 --rdzv_endpoint=a:8 --local_addr=b", "a:8", "--local-addr is not used"),
        (" ".join([*C10D, "--local-addr=b"]), "b:29500", ""),
        (" ".join([*ETCD, "--local-addr=[fd00::2]"]), "fd00::2:29500", "that etcd elects"),
        ("--local-addr=localhost --master-port=7", "localhost:7", ""),
        ("--local-addr=b --master-port=7", "127.0.0.1:7", "stays on loopback"),
        ("--rdzv-backend=etcd-v2 --master-port=7", "127.0.0.1:7", "etcd is not used"),
    ],
)
def test_where_the_ranks_meet(launcher, flags, wanted, note):
    env = launcher.plan(*flags.split(), "true")[0]["env"]
    assert f"{env['MASTER_ADDR']}:{env['MASTER_PORT']}" == wanted
    assert note in dry_run(launcher, *flags.split()).replace("_", "-")


@pytest.mark.parametrize(
    ("conf", "join_timeout"),
    [
        ("read_timeout=60", 600),
        ("read_timeout=3600", 3600),
        ("read_timeout=3600, join_timeout = 4000", 4000),
        ("close_timeout=5,heartbeat_timeout=9,store_type=TCP,is_host=y,timeout=900", 900),
    ],
)
def test_c10ds_options(launcher, conf, join_timeout):
    env = launcher.plan(*C10D, "--rdzv-conf", conf, "true")[0]["env"]
    assert float(env["XLAUNCH_JOIN_TIMEOUT"]) == join_timeout


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ([*ETCD, "--rdzv-conf=protocol=https"], "links no TLS library"),
        ([*ETCD, "--rdzv-conf=ssl_cert=a=b.pem"], "links no TLS library"),
        ([*ETCD, "--rdzv-conf=cacert=ca.pem"], "links no TLS library"),
        ([*ETCD, "--rdzv-endpoint=https://a:2379"], "links no TLS library"),
        ([*ETCD, "--rdzv-endpoint=http://a:2379"], 'without "http://"'),
        ([*C10D, "--rdzv-endpoint=tcp://a"], 'without "tcp://"'),
        ([*ETCD, "--rdzv-endpoint=a:1,b:1"], "give one HOST:PORT"),
        ([*ETCD, "--rdzv-endpoint=a:0"], "from 1 to 65535"),
        ([*ETCD, "--rdzv-conf=is_host=1"], "etcd elects node 0"),
        ([*ETCD, "--hosts=a,b"], "so it cannot use etcd"),
        (ETCD[:2], "the same --rdzv-id"),
        ([*C10D, "--rdzv-conf=etcd_prefix=/a"], "needs --rdzv-backend etcd-v2"),
        ([*C10D, "--rdzv-conf=store_type=file"], "meet over TCP"),
        ([*C10D, "--rdzv-conf=read_timeout=0"], "a number above 0"),
        ([*C10D, "--rdzv-conf=read_timeout"], "write KEY=VALUE"),
        ([*C10D, "--rdzv-conf=red_timeout=1"], "its keys are"),
        ([*C10D, "--local-addr=a:1"], "with no port"),
        (["--rdzv-backend=zookeeper"], "use static, c10d, etcd-v2 or etcd"),
    ],
)
def test_what_cannot_be_honoured_is_refused(launcher, flags, reason):
    result = launcher.run("--dry-run", *flags, "true")
    assert result.returncode == 2
    assert reason in result.stderr


def test_port_0_is_a_free_one(launcher):
    result = launcher.run("--master_port", 0, "printenv", "MASTER_PORT")
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) not in (0, 29500)


def test_one_node_carries_on_the_job_that_its_driver_names(launcher):
    result = launcher.run("printenv", "XLAUNCH_ATTEMPT", env={"XLAUNCH_ATTEMPT": "token,5"})
    assert result.stdout == "token,5\n"


def test_the_hosts_of_an_allocation_do_not_replace_etcd(launcher, tmp_path):
    (tmp_path / "nodes").write_text("a\nb\n")
    env = {"PBS_JOBID": "1.server", "PBS_NODEFILE": str(tmp_path / "nodes")}
    assert "meet at c:2379," in dry_run(launcher, *ETCD, "--rdzv-endpoint=c", env=env)
    assert "a job on one node" in dry_run(launcher, *ETCD[1:], "--rdzv-endpoint=c", env=env)
