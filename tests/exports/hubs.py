"""As much of a Hugging Face hub as takes a model, on loopback."""

import base64
import json
from http.server import BaseHTTPRequestHandler

from tests.servers import COMMIT

TOKEN = "hf_may_write"


class Receiving(BaseHTTPRequestHandler):
    """The server's `files` are those of its one repository."""

    def do_GET(self):
        if "/tree/" not in self.path:
            self._reply({"error": "No such repository."}, 404)
            return
        self._reply([{"type": "file", "path": n, "size": 1, "oid": "0"} for n in self.server.files])

    def do_PUT(self):
        self.server.large[self.path.rpartition("/")[2]] = self._body()
        self._reply({})

    def do_POST(self):
        body, url = self._body(), self.server.url
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            self._reply({"error": "No."}, 401)
        elif self.path.endswith("/repos/create"):
            self.server.created = asked = json.loads(body)
            self._reply({"url": f"{url}/{asked['organization']}/{asked['name']}"})
        elif "/preupload/" in self.path:
            self._reply({"files": list(map(_way_up, json.loads(body)["files"]))})
        elif self.path.endswith("/objects/batch"):
            wanted = json.loads(body)["objects"]
            places = [o | {"actions": {"upload": {"href": f"{url}/{o['oid']}"}}} for o in wanted]
            self._reply({"transfer": "basic", "objects": places})
        elif "/commit/" in self.path:
            for change in map(json.loads, body.splitlines()):
                self._commit(change["key"], change["value"])
            self._reply({"commitUrl": f"{url}/a/b/commit/{COMMIT}", "commitOid": COMMIT})
        else:  # The card's check.
            self._reply({})

    def log_message(self, *arguments):
        pass

    def _commit(self, kind, value):
        if kind == "file":
            self.server.files[value["path"]] = base64.b64decode(value["content"])
        elif kind == "lfsFile":
            self.server.files[value["path"]] = self.server.large[value["oid"]]
        elif kind == "deletedFile":
            del self.server.files[value["path"]]

    def _body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def _reply(self, body, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def _way_up(file):
    mode = "lfs" if file["path"].endswith((".safetensors", ".gguf")) else "regular"
    return {"path": file["path"], "uploadMode": mode, "shouldIgnore": False}
