"""An HTTP CONNECT proxy on loopback that wants a password, and leads to one port only."""

import base64
import select
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def connect_proxy(port, login):
    """Gives the proxy's port, and the list of the targets that it has been asked for."""
    targets = []

    class Tunnel(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            expected = f"Basic {base64.b64encode(login.encode()).decode()}"
            if self.headers["Proxy-Authorization"] != expected:
                return self.send_error(407)
            targets.append(self.path)
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
                self.send_response(200)
                self.end_headers()
                other = {far: self.connection, self.connection: far}
                while True:
                    source = select.select(list(other), [], [])[0][0]
                    if not (data := source.recv(1 << 16)):
                        break
                    other[source].sendall(data)
            return None

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Tunnel) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port, targets
        finally:
            server.shutdown()
