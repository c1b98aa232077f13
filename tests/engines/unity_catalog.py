"""A stand-in for Unity Catalog's model registry, on loopback, that MLflow's own client talks to.

It follows that client's source. As the service's docs allow, its pages are short, and some are empty.
"""

import json
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


class Catalog(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.model, self.versions, self.files = None, {}, {}
        self.aliases, self.tags = {}, defaultdict(dict)  # by version; None is the model itself

    def tagged(self, described, version=None):
        return described | {"tags": [{"key": key, "value": value} for key, value in self.tags[version].items()]}

    def answer(self, method, path, asked):
        """A KeyError stands for something that does not exist."""
        version = asked.get("version") and str(asked["version"])
        match path.removeprefix("/api/2.0/").removeprefix("mlflow/unity-catalog/").split("/"):
            case ["registered-models", "create"]:
                self.model = {"name": asked["name"]}
                return {"registered_model": self.model}
            case ["registered-models", "get"] if self.model:
                aliases = [{"alias": alias, "version": version} for alias, version in self.aliases.items()]
                return {"registered_model": self.tagged(self.model | {"aliases": aliases})}
            case ["registered-models", "alias"] if method == "POST":
                self.aliases[asked["alias"]] = version
            case ["registered-models", "alias"]:
                version = self.aliases[asked["alias"]]
            case [_, "set-tag"]:
                self.tags[version][asked["key"]] = asked["value"]
            case ["model-versions", "create"]:
                version = str(len(self.versions) + 1)
                self.versions[version] = self.model | {"version": version, "run_id": asked["run_id"]}
                self.versions[version] |= {"status": "PENDING_REGISTRATION", "creation_timestamp": 1_700_000_000_000}
                self.tags[version] = {tag["key"]: tag["value"] for tag in asked["tags"]}
            case ["model-versions", "finalize"]:
                self.versions[version]["status"] = "READY"
            case ["model-versions", "get"]:
                pass
            case ["model-versions", "search"]:
                page = int(asked.get("page_token", 0))
                later = {"next_page_token": str(page + 1)} if page < len(self.versions) else {}
                return {"model_versions": [self.versions[str(page)]] if page else [], **later}
            case ["model-versions", "generate-temporary-credentials"]:
                return {"credentials": {"storage_mode": "DEFAULT_STORAGE"}}
            case ["fs", "create-upload-url" | "create-download-url"]:
                return {"url": self.url + asked["path"]}
            case ["fs", "directories", *folder]:
                start = "/" + "/".join(filter(None, folder)) + "/"
                inside = {name[len(start) :].split("/")[0] for name in self.files if name.startswith(start)}
                entries = ({"path": start + name, "is_directory": start + name not in self.files} for name in inside)
                return {"contents": list(entries)}
            case _:
                raise KeyError(path)
        return {"model_version": self.tagged(self.versions[version], version)} if version else {}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, status = unquote(address.path), 200
        if self.command == "PUT":
            self.server.files[path] = body
        try:
            asked = {} if path in self.server.files else dict(parse_qsl(address.query)) | json.loads(body or "{}")
            if (reply := self.server.files.get(path)) is None:
                reply = json.dumps(self.server.answer(self.command, path, asked)).encode()
        except KeyError:
            status, reply = 404, b'{"error_code": "RESOURCE_DOES_NOT_EXIST", "message": "no such thing"}'
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass
