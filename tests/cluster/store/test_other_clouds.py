"""gs:// and az://, through the real rclone to stand-ins on loopback."""

import base64

import pytest
from cloud_stand_ins import Azure, Google, StandIn

KEY = base64.b64encode(b"a key for tests").decode()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")


def google_emulator(endpoint):
    return {"STORAGE_EMULATOR_HOST": endpoint}


def azure_connection(endpoint):
    text = f"AccountName=account;AccountKey={KEY};BlobEndpoint={endpoint}/account"
    return {"AZURE_STORAGE_CONNECTION_STRING": text}


def azure_key(endpoint):
    return {
        "AZURE_STORAGE_ACCOUNT": "account",
        "AZURE_STORAGE_KEY": KEY,
        "RCLONE_AZUREBLOB_ENDPOINT": f"{endpoint}/account",
    }


@pytest.mark.parametrize(
    ("scheme", "handler", "variables", "signer"),
    [
        ("gs", Google, google_emulator, None),
        ("az", Azure, azure_connection, "SharedKey account"),
        pytest.param("az", Azure, azure_key, "SharedKey account", marks=pytest.mark.full),
    ],
)
def test_contract_and_missing_bucket(
    check_contract, command, monkeypatch, scheme, handler, variables, signer
):
    with StandIn(handler) as cloud:
        for name, value in variables(cloud.endpoint).items():
            monkeypatch.setenv(name, value)
        check_contract(f"{scheme}://bucket/a")
        assert any(name.endswith("step-000000005-3/manifest.json") for name in cloud.objects)
        assert {text and text.partition(":")[0] for text in cloud.authorizations} == {signer}
        error = command("info", f"{scheme}://other/a", code=2).stderr
        assert f"there is no bucket {scheme}://other" in error


def test_missing_google_key_file_is_named(command):
    with StandIn(Google) as cloud:
        env = {"GOOGLE_APPLICATION_CREDENTIALS": "lost.json", "RCLONE_GCS_ENDPOINT": cloud.endpoint}
        assert "lost.json" in command("info", "gs://bucket/a", code=1, env=env).stderr
