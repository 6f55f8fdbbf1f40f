"""A client of the API exactly as release 0.1 declared it.

Its messages come from tests/data/api-0.1.binpb, so they never show a field that was added later.
That lets a test compare a whole answer of today's server with the one that 0.1 gave.
"""

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from harness import ROOT

TENANTS = ("default", "north", "south")

_POOL = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString(
    (ROOT / "tests/data/api-0.1.binpb").read_bytes()
).file:
    _POOL.Add(_file)

_CALLS = {
    method.name: method
    for service in ("OptimizerService", "AnalysisService")
    for method in _POOL.FindServiceByName(f"gradus.v1.{service}").methods
}

_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),
]


def request_type(call):
    return message_factory.GetMessageClass(_CALLS[call].input_type)


def tenant_flags(folder):
    """The flags of a server that knows the token of each of TENANTS."""
    folder.mkdir(exist_ok=True)
    (folder / "tokens").write_text("".join(f"token-of-{name} {name}\n" for name in TENANTS))
    return "--token-file", folder / "tokens"


class Api:
    """Calls a server that was given `tenant_flags`. It never sends a call again."""

    def __init__(self, server):
        self.server = server
        self._channel = grpc.insecure_channel(server.address, _OPTIONS)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._channel.close()

    def crash_and_restart(self):
        self._channel.close()
        self.server.crash_and_restart()
        self._channel = grpc.insecure_channel(self.server.address, _OPTIONS)

    def begin(self, tenant, call, request):
        """Returns a future, or for a call whose reply is a stream, an iterator."""
        method = _CALLS[call]
        shape = "_".join(
            "stream" if streams else "unary"
            for streams in (method.client_streaming, method.server_streaming)
        )
        stub = getattr(self._channel, shape)(
            f"/{method.containing_service.full_name}/{call}",
            request_serializer=lambda message: message.SerializeToString(),
            response_deserializer=message_factory.GetMessageClass(method.output_type).FromString,
        )
        return (stub if method.server_streaming else stub.future)(
            iter([request]) if method.client_streaming else request,
            metadata=[("authorization", f"Bearer token-of-{tenant}")],
            timeout=120,
        )

    def call(self, tenant, call, request=None, **fields):
        """Returns the reply, or for a call whose reply is a stream, the list of its messages."""
        begun = self.begin(tenant, call, request or request_type(call)(**fields))
        return list(begun) if _CALLS[call].server_streaming else begun.result()

    def outcome(self, tenant, call, request=None, **fields):
        """The name of the status that a call ends with."""
        try:
            self.call(tenant, call, request, **fields)
        except grpc.RpcError as refusal:
            return refusal.code().name
        return "OK"

    def list(self, tenant):
        sessions, token = [], ""
        while True:
            page = self.call(tenant, "ListSessions", page_size=25, page_token=token)
            sessions += page.sessions
            if not (token := page.next_page_token):
                return sessions
