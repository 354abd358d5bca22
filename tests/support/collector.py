"""A loopback server that takes spans as an OpenTelemetry collector does."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Collector(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.spans, self.arrived = [], threading.Condition()
        address = f"http://127.0.0.1:{self.server_port}"
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": address, "OTEL_BSP_SCHEDULE_DELAY": "50"}
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def parents(self, count):
        """The names of each span and its parent, once `count` spans have come."""
        with self.arrived:
            assert self.arrived.wait_for(lambda: len(self.spans) >= count, 30)
        names = {span.span_id: span.name for span in self.spans}
        return [(span.name, names.get(span.parent_span_id)) for span in self.spans]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()
        with self.server.arrived:
            self.server.spans += sent.resource_spans[0].scope_spans[0].spans
            self.server.arrived.notify_all()
