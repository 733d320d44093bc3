"""moto on the loopback interface, with requests as atomic as S3's.

As a script, it prints the environment for its clients, and ends with its input.
"""

import contextlib
import json
import logging
import sys
import threading

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server


class S3:
    """`before(environ)` may give the status, headers and body of a reply of its own."""

    def __init__(self, ignore_conditions=False):
        logging.getLogger("werkzeug").disabled = True
        self.ignore_conditions = ignore_conditions
        self.before = lambda environ: None
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._lock = threading.Lock()  # moto tests a condition, and writes later
        self._server = make_server("127.0.0.1", 0, self._reply, threaded=True)
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._server.server_port}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.client = boto3.client(
            "s3",
            endpoint_url=self.environment["AWS_ENDPOINT_URL"],
            aws_access_key_id="dummy",
            aws_secret_access_key="dummy",
            region_name="us-east-1",
        )

    def _reply(self, environ, start_response):
        if own := self.before(environ):
            status, headers, body = own
            start_response(status, list(headers.items()))
            return [body]
        if self.ignore_conditions:
            environ.pop("HTTP_IF_MATCH", None)
            environ.pop("HTTP_IF_NONE_MATCH", None)
        with self._lock:
            return list(self._moto(environ, start_response))

    @contextlib.contextmanager
    def running(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01]).start()
        try:
            yield self
        finally:
            self._server.shutdown()
            self._server.server_close()


if __name__ == "__main__":
    with S3("--ignore-conditions" in sys.argv).running() as server:
        for number in range(50):
            server.client.create_bucket(Bucket=f"bucket-{number}")
        print(json.dumps(server.environment), flush=True)
        sys.stdin.read()
