"""A stand-in for the Hugging Face hub, which answers huggingface_hub's own requests from memory."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "a" * 40


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        repos, url = self.server.repos, f"http://127.0.0.1:{self.server.server_port}"
        if self.path == "/api/validate-yaml":
            return self.reply(200, {})
        if self.headers["Authorization"] != "Bearer right":
            return self.reply(401, {"error": "Invalid credentials in Authorization header"})
        if self.path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            repos.setdefault(name, {"asked": asked})
            return self.reply(200, {"url": f"{url}/{name}"})
        name, action = re.match(r"/api/models/([^/]+/[^/]+)/(\w+)", self.path).groups()
        if action == "preupload":
            files = json.loads(body)["files"]
            return self.reply(
                200, {"files": [file | {"uploadMode": "regular", "shouldIgnore": False} for file in files]}
            )
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                repos[name][line["value"]["path"]] = base64.b64decode(line["value"]["content"])
        return self.reply(200, {"commitUrl": f"{url}/{name}/commit/{COMMIT}", "commitOid": COMMIT})

    def do_GET(self):
        if self.path.startswith("/api/models/"):
            name = self.path.removeprefix("/api/models/")
            asked = self.server.repos[name]["asked"]
            return self.reply(
                200, {"id": name, "private": asked.get("private", asked.get("visibility") == "private")}
            )
        match = re.match(r"/([^/]+/[^/]+)/resolve/main/(.+)", self.path)
        if not match or match[1] not in self.server.repos:
            return self.reply(404, {}, {"X-Error-Code": "RepoNotFound"})
        contents = self.server.repos[match[1]][match[2]]
        return self.reply(
            200, contents, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(contents).hexdigest()}
        )

    do_HEAD = do_GET

    def reply(self, status, body, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def stand_in(monkeypatch, cache):
    """Yields the repositories, each a dict of its files."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repos = {}
        url = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(cache),
        }.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        monkeypatch.setenv("HF_TOKEN", "right")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.repos
        finally:
            server.shutdown()
