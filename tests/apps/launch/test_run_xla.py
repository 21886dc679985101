"""The plan of a job on the XLA device. The launcher never loads the plugin, so any file will do."""

from pathlib import Path

import pytest
from jobs import sh, stand_ins

SHOW = sh('echo "$WORLD_SIZE $XLAUNCH_DEVICE $XLAUNCH_PJRT_PLUGIN $XLAUNCH_XLA_CACHE"')


@pytest.fixture(autouse=True)
def plugin(isolated):
    Path("plugin.so").touch()
    return Path("plugin.so").resolve()


def only_line(result):
    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    return line


def test_plugin_chooses_the_device_even_beside_gpus(launcher, plugin, mock_gpus):
    result = launcher.run("--pjrt-plugin", "plugin.so", *SHOW, env=mock_gpus("0,1"))
    assert (result.stdout, result.stderr) == (f"1 xla {plugin} auto\n", "")


def test_processes_and_threads_are_as_on_the_cpu(launcher, plugin):
    def threads(*flags):
        return [worker["env"]["OMP_NUM_THREADS"] for worker in launcher.plan(*flags, "prog")]

    for count in (2, "cpu"):
        on_xla = threads("-n", count, "--pjrt-plugin", plugin)
        assert on_xla == threads("-n", count, "--device", "cpu")


@pytest.mark.parametrize("cache", ["programs", "none"])
def test_config_file_gives_absolute_paths(launcher, plugin, cache):
    Path("xlaunch.toml").write_text(f'[xla]\npjrt_plugin = "plugin.so"\ncache = "{cache}"\n')
    expected = "none" if cache == "none" else plugin.parent / cache
    assert launcher.run(*SHOW).stdout == f"1 xla {plugin} {expected}\n"


def test_another_device_leaves_the_plugin_of_a_config_file_unused(launcher):
    Path("xlaunch.toml").write_text('[xla]\npjrt_plugin = "absent.so"\n')
    assert launcher.run("--device", "cpu", *SHOW).stdout == "1 cpu  auto\n"
    worker = launcher.plan("--device", "tpu", "--tpu-type", "v4-8", "--precision=fp16", "prog")[0]
    assert (worker["env"]["XLAUNCH_DEVICE"], worker["env"]["XLAUNCH_PJRT_PLUGIN"]) == ("tpu", "")


@pytest.mark.parametrize(
    "flag", ["--device=cpu", "--device=cuda", "--device=tpu", "--gpus=0", "--backend=nccl"]
)
def test_plugin_flag_is_refused_with_another_device(launcher, flag):
    line = only_line(launcher.run("--pjrt-plugin", "plugin.so", flag, *SHOW))
    assert "(--pjrt-plugin), which needs the device xla" in line
    assert flag.partition("=")[0] in line


def test_xla_needs_a_plugin(launcher):
    assert "--pjrt-plugin FILE" in only_line(launcher.run("--device", "xla", "--dry-run", *SHOW))


@pytest.mark.parametrize(("name", "why"), [("absent.so", "No such file"), (".", "Is a directory")])
def test_missing_plugin_starts_no_rank(launcher, name, why):
    flags = ["-n", 2, "--pjrt-plugin", name]
    assert why in only_line(launcher.run(*flags, *SHOW))
    assert len(launcher.plan(*flags, *SHOW)) == 2


def test_sweep_checks_the_plugin_before_any_run(sweep):
    Path("grid.toml").write_text('version = 1\nprogram = ["true"]\n[arguments]\nlr = [1, 2]\n')
    result = sweep("grid.toml", "--pjrt-plugin", "absent.so")
    assert "cannot read the PJRT plugin" in only_line(result)


def test_refusal_by_every_rank_is_one_line(launcher):
    message = "the plugin is too old; " + "get a newer one " * 30 + "from its makers"
    result = launcher.run(*stand_ins(*[f"refuse({message!r})"] * 3))
    assert only_line(result) == f"xlaunch: {message}"


def test_refusal_in_training_names_its_rank(launcher):
    result = launcher.run(*stand_ins("attach(); refuse('too late')"))
    assert result.returncode == 2
    assert "exited with code 2 at step 203.\n         too late\n" in result.stderr
