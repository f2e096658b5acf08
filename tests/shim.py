"""A proxy in front of a real server that records requests and injects faults."""

import contextlib
import dataclasses
import http.server
import threading

import cramjam

from harness.client import Client

FRAMING = {"connection", "content-length", "transfer-encoding", "host"}


@dataclasses.dataclass
class Call:
    method: str
    target: str
    headers: object
    body: bytes
    handler: http.server.BaseHTTPRequestHandler
    upstream_port: int

    @property
    def path(self):
        return self.target.split("?")[0]

    def relay(self, target=None):
        """The real server's (status, headers, body)."""
        client = Client(self.upstream_port)
        headers = {name: value for name, value in self.headers.items() if name.lower() not in FRAMING}
        reply = client.request(self.method, target or self.target, self.body or None, headers)
        client.connection.close()
        return reply.status, {k: v for k, v in reply.headers.items() if k.lower() not in FRAMING}, reply.wire

    def send_raw(self, data):
        self.handler.wfile.write(data)
        self.handler.close_connection = True

    def read_spans(self):
        """The (start, end), in seconds, of each query of a remote read that asks for samples."""
        message = bytes(cramjam.snappy.decompress_raw(self.body))
        queries = [dict(fields(query)) for number, query in fields(message) if number == 1]
        return [(query[1] / 1000, query[2] / 1000) for query in queries if query[1] != query[2]]


def take_varint(data, at):
    value = shift = 0
    while True:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at


def fields(message):
    at = 0
    while at < len(message):
        tag, at = take_varint(message, at)
        value, at = take_varint(message, at)
        if tag & 7 == 2:
            value, at = message[at : at + value], at + value
        yield tag >> 3, value


def read_body(handler):
    if handler.headers["Transfer-Encoding"] != "chunked":
        return handler.rfile.read(int(handler.headers["Content-Length"] or 0))
    pieces = []
    while piece := handler.rfile.read(int(handler.rfile.readline(), 16) + 2)[:-2]:
        pieces.append(piece)
    return b"".join(pieces)


class Shim(Client):
    """`respond(call)` returns (status, headers, body), or nothing if it wrote the reply itself."""

    def __init__(self, upstream_port, tls=None):
        self.calls = []
        self.respond = Call.relay
        self.upstream_port = upstream_port
        shim = self

        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def serve(self):
                call = Call(self.command, self.path, self.headers, read_body(self), self, shim.upstream_port)
                shim.calls.append(call)
                with contextlib.suppress(ConnectionError):
                    if response := shim.respond(call):
                        status, headers, body = response
                        self.send_response_only(status)
                        for name, value in {**headers, "Content-Length": len(body)}.items():
                            self.send_header(name, value)
                        self.end_headers()
                        self.wfile.write(b"" if self.command == "HEAD" else body)

            do_GET = do_POST = do_PUT = do_DELETE = do_HEAD = do_OPTIONS = serve

        class Listener(http.server.ThreadingHTTPServer):
            request_queue_size = 128

        self.server = Listener(("127.0.0.1", 0), Handler)
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.port = self.server.server_port
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.port}"
        super().__init__(self.port)

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()

    def on(self, path, respond):
        self.respond = lambda call: respond(call) if call.path == path else call.relay()

    def heal(self):
        self.respond = Call.relay

    def take_read_spans(self):
        calls, self.calls = self.calls, []
        return [span for call in calls if call.path == "/api/v1/read" for span in call.read_spans()]
