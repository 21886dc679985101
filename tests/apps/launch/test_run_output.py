"""The workers' standard streams."""

import os
import pty
import select
import signal
import subprocess
import termios
from collections import Counter
from pathlib import Path

from jobs import PATIENCE, python, read_until, sh, wait_for, wait_for_files

BOTH = sh("echo out$RANK; echo err$RANK >&2")


def lines(text):
    return sorted(text.splitlines())


def logs(folder):
    return {"/".join(path.parts[-3:]): path.read_text() for path in Path(folder).rglob("*.log")}


def test_streams_stay_apart(launcher):
    result = launcher.run("-n", 2, *BOTH)
    assert (lines(result.stdout), lines(result.stderr)) == (["out0", "out1"], ["err0", "err1"])


def test_block_buffered_lines_do_not_mix(launcher):
    code = """if True:
        import os
        text = (os.environ["RANK"] * 9999 + "\\n").encode() * 256
        for start in range(0, len(text), 4096):
            os.write(1, text[start : start + 4096])"""
    result = launcher.run("-n", 3, *python(code))
    assert Counter(result.stdout.splitlines()) == {rank * 9999: 256 for rank in "012"}


def test_bytes_of_one_rank_pass_unchanged(launcher):
    data = bytes(range(256)) * 9000 + b"no newline"
    Path("data").write_bytes(data)
    assert launcher.run("cat", "data", text=False).stdout == data


def test_memory_stays_bounded_on_an_endless_line(launcher):
    script = "head -c 300000000 /dev/zero; grep VmHWM /proc/$PPID/status >&2"
    result = launcher.run(*sh(script), stdout=subprocess.DEVNULL)
    assert int(result.stderr.split()[1]) < 50_000


def test_prefixes_and_filter(launcher):
    result = launcher.run("-n", 3, "--rank-prefix", "--local-ranks-filter", "0,2", *BOTH)
    assert lines(result.stdout) == ["[rank 0] out0", "[rank 2] out2"]
    template = ["--log-line-prefix-template", "${role_name}/${local_rank}: ", "--role", "critic"]
    assert launcher.run(*template, *BOTH).stderr == "critic/0: err0\n"


def test_ranks_that_the_node_lacks_are_passed_over(launcher):
    flags = ["--local-ranks-filter", "0,1,7", "--redirects", "0:1,5:3", "--log-dir", "logs"]
    result = launcher.run("-n", 3, *flags, "--tee", "4:3", *BOTH)
    assert (result.returncode, result.stdout) == (0, "out1\n")


def test_report_quotes_a_hidden_rank(launcher):
    result = launcher.run("-n", 2, "--local-ranks-filter", 0, *sh("echo said$RANK; exit $RANK"))
    assert "said1" not in result.stdout
    assert "said1" in result.stderr


def test_log_dir_keeps_every_rank_and_attempt(launcher):
    script = "echo out$RANK; echo err >&2; [ $TORCHELASTIC_RESTART_COUNT = 1 ]"
    result = launcher.run("--log-dir", "logs", "--max-restarts", 1, *sh(script))
    assert result.stdout == "out0\nout0\n"
    assert logs("logs") == {
        f"attempt_{attempt}/0/{name}.log": text
        for attempt in (0, 1)
        for name, text in (("stdout", "out0\n"), ("stderr", "err\n"))
    }


def test_redirects_and_tee(launcher, tmp_path):
    result = launcher.run("-n", 2, "-r", "0:1", "-t", "1:1", *BOTH, env={"TMPDIR": str(tmp_path)})
    assert result.stdout == "[default1]:out1\n"
    assert f"logs are in {tmp_path}" in result.stderr
    assert logs(tmp_path) == {
        "attempt_0/0/stdout.log": "out0\n",
        "attempt_0/1/stdout.log": "out1\n",
    }


def test_only_rank_zero_reads_input(launcher):
    job = launcher.start("-n", 3, "--rank-prefix", "cat", stdin=subprocess.PIPE)
    assert launcher.finish(job, "a\nb\n").stdout == "[rank 0] a\n[rank 0] b\n"


def test_prompt_and_progress_show_before_their_line_ends(launcher):
    script = r"printf 'name? '; read name; printf '\r10%%'; read more"
    job = launcher.start(*sh(script), stdin=subprocess.PIPE)
    read_until(job.stdout, "name? ")
    os.write(job.stdin.fileno(), b"x\n")
    read_until(job.stdout, "\r10%")


def test_workers_see_the_terminal(launcher):
    keyboard, device = pty.openpty()
    termios.tcsetwinsize(device, (31, 97))
    script = """
        trap 'echo resized $(stty size <&2)' WINCH
        [ -t 1 ] && printf "$(stty size <&2) name? "; read name; echo hello $name
        while :; do sleep 0.05; done"""
    job = launcher.start(*sh(script), preexec_fn=lambda: os.login_tty(device))
    read_until(keyboard, "31 97 name? ")
    os.write(keyboard, b"Ada\n")
    read_until(keyboard, "hello Ada\r\n")
    termios.tcsetwinsize(device, (20, 50))
    read_until(keyboard, "resized 20 50")
    os.write(keyboard, b"\x03")
    assert job.wait(PATIENCE) == 130
    os.close(keyboard)
    os.close(device)


def test_closed_pipe_ends_the_job(launcher):
    job = launcher.start("-n", 2, "yes")
    job.stdout.readline()
    job.stdout.close()
    assert job.wait(PATIENCE) == 128 + signal.SIGPIPE
    assert launcher.living() == []


def test_stalled_reader_does_not_block_signals(launcher):
    unread, written = os.pipe()
    job = launcher.start(*sh("touch ready; exec yes"), stdout=written)
    wait_for_files("ready")
    wait_for(lambda: not select.select([], [written], [], 0)[1])
    job.terminate()
    assert job.wait(PATIENCE) == 143
    assert launcher.living() == []
    os.close(unread)
    os.close(written)


def test_full_disk_is_reported_and_the_job_goes_on(launcher):
    with open("/dev/full", "w") as full:
        result = launcher.run(*sh("echo a; sleep 0.2; echo b"), stdout=full)
    assert result.returncode == 0
    assert result.stderr.count("No space left") == 1
