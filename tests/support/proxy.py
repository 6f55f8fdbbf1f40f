"""TCP proxies on loopback that break connections, as real ones do."""

import contextlib
import select
import socket
import socketserver
import threading
import urllib.parse


@contextlib.contextmanager
def breaking_proxy(target, *, idle=None, after_bytes=None, swallow=None):
    """Closes a connection that is silent for `idle` seconds; or in place of passing on a reply that
    would take it past `after_bytes`, or that has `swallow` in it while there are `swallows_left`.
    It has `address`, and counts its `cuts`."""
    host, port = target.rsplit(":", 1)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            replied = 0
            with (
                socket.create_connection((host, int(port))) as upstream,
                contextlib.suppress(OSError),
            ):
                other = {upstream: self.request, self.request: upstream}
                for end in other:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while ready := select.select(list(other), [], [], idle)[0]:
                    data = ready[0].recv(1 << 16)
                    if not data:
                        return
                    replied += len(data) if ready[0] is upstream else 0
                    if after_bytes and replied > after_bytes:
                        break
                    if proxy.swallows_left and ready[0] is upstream and swallow in data:
                        proxy.swallows_left -= 1
                        break
                    other[ready[0]].sendall(data)
                proxy.cuts += 1

    with _serving(Relay) as proxy:
        proxy.cuts = proxy.swallows_left = 0
        yield proxy


@contextlib.contextmanager
def failing_postgres(url, delivered):
    """Passes `statements_left` statements to the database, and cuts the connection at the next.

    With `delivered`, the database runs that one too, and only its answer is lost. It has `url`.
    The first `spared` connections pass all of theirs.
    """
    target = urllib.parse.urlsplit(url)

    def read_message(stream, has_type=True):
        front = stream.read(5 if has_type else 4)
        if len(front) < 4:
            raise ConnectionError
        return front + stream.read(int.from_bytes(front[-4:]) - 4)

    def read_until(stream, types):
        messages = [read_message(stream)]
        while messages[-1][:1] not in types:
            messages.append(read_message(stream))
        return b"".join(messages)

    class Relay(socketserver.StreamRequestHandler):
        def handle(self):
            with (
                socket.create_connection((target.hostname, target.port)) as upstream,
                upstream.makefile("rb") as answers,
                contextlib.suppress(OSError),
            ):
                upstream.sendall(read_message(self.rfile, has_type=False))
                # An answer ends with ReadyForQuery, and a statement with Query or Sync.
                self.wfile.write(read_until(answers, b"Z"))
                proxy.spared -= 1
                cost = 1 if proxy.spared < 0 else 0
                while True:
                    statement = read_until(self.rfile, b"QS")
                    proxy.statements_left -= cost
                    if proxy.statements_left < 0 and not delivered:
                        return
                    upstream.sendall(statement)
                    answer = read_until(answers, b"Z")
                    if proxy.statements_left < 0:
                        return
                    self.wfile.write(answer)

    with _serving(Relay) as proxy:
        address = f"{target.username}@{proxy.address}"
        proxy.url = target._replace(
            netloc=address, query="sslmode=disable&gssencmode=disable"
        ).geturl()
        yield proxy


@contextlib.contextmanager
def _serving(handler):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as proxy:
        proxy.daemon_threads = True
        proxy.address = f"127.0.0.1:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
