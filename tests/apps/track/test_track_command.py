"""What `xlaunch track` refuses before it asks a server."""

from pathlib import Path

import pytest
from jobs import free_port

URI = "MLFLOW_TRACKING_URI"


@pytest.fixture
def refusal(launcher):
    def run(*arguments, **variables):
        env = {URI: f"http://127.0.0.1:{free_port()}", "no_proxy": "*"} | variables
        result = launcher.run(*arguments, command="track", env=env)
        assert result.returncode == 2, result.stderr
        assert "hunter2" not in result.stderr
        return result.stderr

    return run


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({URI: ""}, f"set {URI}"),
        ({URI: "file:./mlruns"}, 'not "file"; `mlflow server'),
        ({URI: "databricks"}, 'not "databricks"'),
        ({URI: "postgresql://ada:hunter2@127.0.0.1/runs"}, 'not "postgresql"'),
        ({URI: "http://"}, "must be http[s]://HOST"),
        ({URI: "http://127.0.0.1:1/#/experiments/1"}, "must be http[s]://HOST"),
        ({URI: "http://localhost:1/hunter2@127.0.0.1:1"}, "must be http[s]://HOST"),
        ({"MLFLOW_TRACKING_TOKEN": "hunter2\nmore"}, "MLFLOW_TRACKING_TOKEN holds a line break"),
        ({"MLFLOW_TRACKING_PASSWORD": "hunter2"}, "set both MLFLOW_TRACKING_USERNAME"),
        ({"MLFLOW_TRACKING_INSECURE_TLS": "maybe"}, "must be true, false"),
        ({"MLFLOW_TRACKING_SERVER_CERT_PATH": "absent.pem"}, '"absent.pem", which does not exist'),
        (
            {"MLFLOW_TRACKING_SERVER_CERT_PATH": ".", "MLFLOW_TRACKING_INSECURE_TLS": "1"},
            "but not both",
        ),
        ({"MLFLOW_HTTP_REQUEST_TIMEOUT": "0"}, "from 1 to 86400 seconds"),
        ({"MLFLOW_TRACKING_AWS_SIGV4": "True"}, "does not support MLFLOW_TRACKING_AWS_SIGV4"),
        ({"MLFLOW_TRACKING_AUTH": "plugin"}, "does not support MLFLOW_TRACKING_AUTH"),
        ({"MLFLOW_RUN_ID": "1"}, "does not support MLFLOW_RUN_ID"),
        ({"MLFLOW_WORKSPACE": "team"}, "does not support MLFLOW_WORKSPACE"),
        ({"PATH": ""}, "needs the program curl"),
    ],
)
def test_variables(refusal, variables, words):
    assert words in refusal("out", **variables)


def test_arguments(refusal):
    Path("metrics.jsonl").touch()
    assert "is no folder" in refusal("metrics.jsonl")
    assert "is a URL" in refusal("s3://bucket/run")
    assert "xlaunch track --help" in refusal()


@pytest.mark.parametrize(("words", "first"), [(["tra"], "track"), (["track", "--w"], "--watch")])
def test_the_shells_are_told_of_it(launcher, words, first):
    assert launcher.run(*words, command="--complete").stdout.startswith(f"{first}\t")
