"""A TCP proxy on loopback that breaks connections, as real ones do."""

import contextlib
import select
import socket
import socketserver
import threading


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

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        proxy.daemon_threads = True
        proxy.cuts = proxy.swallows_left = 0
        proxy.address = f"127.0.0.1:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
