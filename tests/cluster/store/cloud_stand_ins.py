"""Stand-ins on loopback for the few calls of Google's and Azure's storage that rclone makes for us.

They keep the objects of one bucket in memory, and check no signature.
"""

import email
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

BUCKET = "bucket"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_any(self):
        url = urlsplit(self.path)
        self.server.authorizations.add(self.headers.get("Authorization"))
        body = self.read_body()
        status, data, headers = self.answer(unquote(url.path), dict(parse_qsl(url.query)), body)
        wanted = self.headers.get("Range") or self.headers.get("x-ms-range")
        if wanted and status == 200:
            first, last = map(int, re.findall(r"\d+", wanted))
            headers = headers | {"Content-Range": f"bytes {first}-{last}/{len(data)}"}
            status, data = 206, data[first : last + 1]
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_any

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def children(self, query):
        prefix = query.get("prefix", "")
        names = sorted(name for name in list(self.server.objects) if name.startswith(prefix))
        files = [
            name for name in names if "delimiter" not in query or "/" not in name[len(prefix) :]
        ]
        return files, sorted(
            {name[: name.index("/", len(prefix)) + 1] for name in {*names} - {*files}}
        )

    def log_message(self, *_):
        pass


class Google(Handler):
    def describe(self, name):
        data, metadata = self.server.objects[name]
        link = f"{self.server.endpoint}/media/b/{BUCKET}/o/{quote(name)}"
        return {"name": name, "size": str(len(data)), "metadata": metadata, "mediaLink": link}

    def answer(self, path, query, body):
        objects = self.server.objects
        bucket, name = re.fullmatch(r".*?/b/([^/]+)/o/?(.*)", path).groups()
        if bucket != BUCKET or (name and name not in objects):
            return 404, b'{"error": {"code": 404, "errors": [{"reason": "notFound"}]}}', {}
        if path.startswith("/media/"):
            return 200, objects[name][0], {}
        if self.command == "DELETE":
            del objects[name]
            return 204, b"", {}
        if self.command == "POST":
            head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
            parts = email.message_from_bytes(head + body).get_payload()
            about, data = (part.get_payload(decode=True) for part in parts)
            name = json.loads(about)["name"]
            objects[name] = data, json.loads(about)["metadata"]
        if name:
            return 200, json.dumps(self.describe(name)).encode(), {}
        files, folders = self.children(query)
        page = {"items": [self.describe(file) for file in files], "prefixes": folders}
        return 200, json.dumps(page).encode(), {}


class Azure(Handler):
    def listing(self, query):
        files, folders = self.children(query)
        items = [f"<BlobPrefix><Name>{name}</Name></BlobPrefix>" for name in folders]
        for name in files:
            size = f"<Content-Length>{len(self.server.objects[name][0])}</Content-Length>"
            items.append(f"<Blob><Name>{name}</Name><Properties>{size}</Properties></Blob>")
        return f"<EnumerationResults><Blobs>{''.join(items)}</Blobs></EnumerationResults>".encode()

    def answer(self, path, query, body):
        objects = self.server.objects
        bucket, _, name = path.removeprefix("/account/").partition("/")
        if bucket != BUCKET:
            return 404, b"", {"x-ms-error-code": "ContainerNotFound"}
        if query.get("comp") == "list":
            return 200, self.listing(query), {"Content-Type": "application/xml"}
        if self.command == "PUT":
            metadata = {k: v for k, v in self.headers.items() if k.lower().startswith("x-ms-meta-")}
            objects[name] = body, metadata
            return 201, b"", {}
        if name not in objects:
            return 404, b"", {"x-ms-error-code": "BlobNotFound"}
        if self.command == "DELETE":
            del objects[name]
            return 202, b"", {}
        return 200, *objects[name]


class StandIn(ThreadingHTTPServer):
    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.objects = {}
        self.authorizations = set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
