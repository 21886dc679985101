"""MLflow's server, its own client, and a gateway such as stands before a shared server."""

import contextlib
import http.client
import http.server
import json
import os
import signal
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jobs import wait_for

PORT = 5000
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "no_proxy": "*"}

# One process answers all questions, as it takes seconds to import.
CLIENT = """
import json, sys
from mlflow import MlflowClient

client = MlflowClient(sys.argv[1])
for name in map(json.loads, sys.stdin):
    experiment = client.get_experiment_by_name(name)
    ids = [experiment.experiment_id] if experiment else []
    runs = []
    for run in client.search_runs(ids, order_by=["start_time"]) if ids else []:
        curves = {key: client.get_metric_history(run.info.run_id, key) for key in run.data.metrics}
        runs.append(dict(run.info) | {
            "params": run.data.params,
            "tags": run.data.tags,
            "curves": {key: [[m.step, m.value] for m in curves[key]] for key in curves},
            "times": {key: [m.timestamp for m in curves[key]] for key in curves},
        })
    print(json.dumps(runs), flush=True)
"""


class Mlflow:
    url = f"http://127.0.0.1:{PORT}"

    def __init__(self, programs, folder, host):
        self.programs, self.folder, self.host = programs, folder, host
        self.environment = QUIET | {"HOME": str(folder), "PATH": f"{programs}:{os.environ['PATH']}"}
        self.process = None
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.client = host.start(
            programs / "python", "-c", CLIENT, self.url, env=self.environment, cwd=folder, **pipes
        )

    def start(self):
        """With the data that it had, if any."""
        if self.process:
            return
        flags = ["--backend-store-uri=sqlite:///runs.db", "--workers=1", f"--port={PORT}"]
        with (self.folder / "log").open("w") as log:
            self.process = self.host.start(
                *[self.programs / "mlflow", "server", "--host=127.0.0.1", *flags],
                env=self.environment | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
                cwd=self.folder,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        said = (self.folder / "log").read_text
        wait_for(lambda: "Uvicorn running" in said() or self.process.poll() is not None)
        assert self.process.poll() is None, said()

    def kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.process = None

    def runs(self):
        """Those of the experiment that the variable names, oldest first."""
        print(json.dumps(os.environ["MLFLOW_EXPERIMENT_NAME"]), file=self.client.stdin, flush=True)
        return json.loads(self.client.stdout.readline())

    def wait_for_run(self, condition):
        def find():
            time.sleep(0.3)
            return next(filter(condition, self.runs()), None)

        return wait_for(find)


class Forwarder(http.server.BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        verdict = self.server.judge(self)
        status, answer = verdict, f"<p>{self.headers}</p>".encode()
        if verdict in (None, "lose the answer"):
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", PORT)) as server:
                server.request(self.command, self.path, body, {"Content-Type": "application/json"})
                response = server.getresponse()
                status, answer = response.status, response.read()
        if verdict != "lose the answer":
            self.send_response(status)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

    do_GET = do_POST = forward

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def gateway(mlflow, judge, tls=None):
    """Gives its URL. `judge(request)` returns None, a status, or "lose the answer"."""

    def enter_host():
        with open(f"/proc/{mlflow.host.keeper.pid}/ns/net") as network:
            os.setns(network)

    with ThreadPoolExecutor(1, initializer=enter_host) as inside:
        server = inside.submit(http.server.HTTPServer, ("127.0.0.1", 0), Forwarder).result()
        server.judge = judge
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        inside.submit(server.serve_forever, 0.05)
        with server:
            try:
                yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
            finally:
                server.shutdown()


def make_certificate(programs, file):
    """A self-signed one for 127.0.0.1, in one file with its key."""
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -out -"
    names = ["-subj", f"/CN={Path(file).stem}", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = [programs / "openssl", *request.split(), *names]
    Path(file).write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)


def server_context(own, clients=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(own)
    if clients:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(clients)
    return context
