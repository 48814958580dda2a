"""A server on loopback that records each request and passes it on to the mocks."""

import json
import threading
import urllib.request
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

TOKEN = "fake-access-token"


@dataclass
class Request:
    target: str
    headers: dict[str, str]
    raw: bytes

    @property
    def body(self) -> Any:
        return json.loads(self.raw)


class Recorder(ThreadingHTTPServer):
    """It also gives out OAuth tokens at `/token`. As a proxy it refuses everything."""

    def __init__(self, mocks: str) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.mocks = mocks
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[Request] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def take(self) -> list[Request]:
        taken, self.requests = self.requests, []
        return taken


class Handler(BaseHTTPRequestHandler):
    server: Recorder

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/token":
            token = {"access_token": TOKEN, "expires_in": 3600, "token_type": "Bearer"}
            self.answer("application/json", json.dumps(token).encode())
        elif self.path.startswith("/"):
            headers = {name.lower(): value for name, value in self.headers.items()}
            self.server.requests.append(Request(self.path, headers, raw))
            with urllib.request.urlopen(self.server.mocks + self.path, raw) as response:
                self.answer(response.headers["content-type"], response.read())
        else:
            self.send_error(403)

    def answer(self, content_type: str, body: bytes) -> None:
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
