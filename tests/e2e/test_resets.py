"""A proxy's reset can replace the status of a refusal and leave its reason."""

import concurrent.futures
import itertools

import grpc
from harness import Endpoint

import gradus


def test_both_libraries_retry_cancelled_with_a_reason():
    calls = itertools.count()

    def every_other_time(_request, context):
        if next(calls) % 2 == 0:
            context.set_trailing_metadata([("gradus-reason", "STORE_FAILED")])
            context.abort(grpc.StatusCode.CANCELLED, "reset")
        return b""

    handler = grpc.method_handlers_generic_handler(
        "gradus.v1.OptimizerService",
        {"ListSessions": grpc.unary_unary_rpc_method_handler(every_other_time)},
    )
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(1), [handler])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        with gradus.Client(address) as client:
            assert client.list() == []
        Endpoint(address).cli("list")
    finally:
        server.stop(0).wait()
    assert next(calls) == 4
