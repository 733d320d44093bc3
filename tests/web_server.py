"""A real HTTP server on the loopback interface."""

import contextlib
import gzip
import http.server
import time
import urllib.parse

import eqloader as eql


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        web = self.server
        if web.intercept(self):
            return
        name = urllib.parse.urlsplit(self.path).path.lstrip("/")
        if not (web.folder / name).is_file():
            return self.reply(404, b"")
        contents = (web.folder / name).read_bytes()
        start, stop = 0, len(contents)
        if wanted := self.headers["Range"]:
            start, last = map(int, wanted.removeprefix("bytes=").split("-"))
            stop = last + 1
        fault = web.fault(name, start)
        web.log.append((name, start, stop, time.monotonic()))
        web.seen.append((self.path, self.headers["Authorization"]))
        time.sleep(1 if fault == "stall" else web.latency)
        body = contents[start:stop]
        if isinstance(fault, int):
            return self.reply(fault, b"no", headers=web.headers)
        if fault == "gzip" and "gzip" in self.headers["Accept-Encoding"]:
            coding = {"Content-Encoding": "gzip"}
            return self.reply(200, gzip.compress(contents), headers=coding)
        body = {
            "whole": contents,
            "short": body[:-1],
            "flipped": bytes([body[0] ^ 1]) + body[1:],
            "garbled": body.replace(b"1", b"2", 1),
            "html": b"<html>Please log in</html>",
            "shifted": contents[: stop - start],
        }.get(fault, body)
        is_partial = wanted and fault != "whole"
        self.reply(206 if is_partial else 200, body, fault)

    def do_HEAD(self):
        file = self.server.folder / urllib.parse.urlsplit(self.path).path.lstrip("/")
        if not file.is_file():
            return self.reply(404, b"")
        status = file.stat()
        facts = {"Content-Length": status.st_size, "ETag": status.st_mtime_ns}
        self.reply(200, b"", headers=facts)

    def reply(self, status, body, fault=None, headers=None):
        hang_up = fault == "cut"
        with contextlib.suppress(ConnectionError):  # the client has stopped waiting
            self.send_response(status)
            for pair in {"Content-Length": str(len(body)), **(headers or {})}.items():
                self.send_header(*pair)
            self.end_headers()
            while fault == "slow" and body:
                self.wfile.write(body[:256])
                body = body[256:]
                time.sleep(0.1)
            self.wfile.write(body[: len(body) // 2] if hang_up else body)
        self.close_connection = hang_up

    def log_message(self, *args):
        pass


class Web(http.server.ThreadingHTTPServer):
    """Serves a folder. `fault(name, start)` says what goes wrong with a request."""

    request_queue_size = 128

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder = folder
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault = lambda name, start: None
        self.intercept = lambda handler: False  # it may reply by itself
        self.headers = {}  # of refusals
        self.latency = 0
        self.log = []
        self.seen = []

    def handle_error(self, request, address):
        """A client that hangs up is no fault."""

    def publish(self, data, name="store", **options):
        eql.write_store(self.folder / name, data, **options)
        return f"{self.url}/{name}"

    def spans(self, suffix="values/data.ninja"):
        return [
            (start, stop) for name, start, stop, _ in self.log if name.endswith(suffix)
        ]

    def bytes_sent(self):
        return sum(stop - start for start, stop in self.spans(""))
