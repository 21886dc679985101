"""TensorBoard's file comes back from a bucket with the log."""

import shutil

from event_files import logged_curves, stored_curves, untimed


def test_a_new_disk_gets_the_whole_curve(launcher, xlaunch, s3, prefix):
    logger = [xlaunch.with_name("logger"), "out", s3.url(prefix), 9, 0, "2=rare", "6=save"]
    assert launcher.run(*logger, "8=kill").returncode == 137
    first = logged_curves("out")
    shutil.rmtree("out")
    assert "resumed at step 6" in launcher.run(*logger).stderr
    stored = stored_curves("out")
    assert [step for _, step, _ in stored["loss"]] == list(range(1, 10))
    assert untimed(stored) == untimed(logged_curves("out"))
    assert stored["rare"] == first["rare"]
