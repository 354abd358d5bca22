import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.services import services  # noqa: F401


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(self)
        status, headers, body = self.server.answer(self)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        try:
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)
        except OSError:
            pass  # The client gave up, as some tests want it to.

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    """Starts a loopback server from `answer(request) -> (status, headers, body)`."""
    with ExitStack() as stack:

        def start(answer, address=("127.0.0.1", 0), tls=None):
            server = stack.enter_context(ThreadingHTTPServer(address, Handler))
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.answer, server.seen = answer, []
            server.url = f"http://{address[0]}:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start
