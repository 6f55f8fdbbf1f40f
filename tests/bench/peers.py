"""Parameter servers built on torch, as one would write them. Each holds float32 fused Adam."""

import concurrent.futures
import functools
import multiprocessing
import os
import sys

import grpc
import numpy as np
import torch
from harness import free_port
from torch.distributed import rpc

from gradus.v1 import service_pb2_grpc, step_pb2

UNLIMITED = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


@functools.lru_cache(maxsize=1)
def model(size):
    parameter = torch.nn.Parameter(torch.zeros(size))
    return parameter, torch.optim.Adam([parameter], fused=True)


def adam_step(gradient):
    parameter, optimizer = model(gradient.numel())
    parameter.grad = gradient
    optimizer.step()
    return parameter.detach()


def join_rpc(name, rank, port):
    os.environ.update(TP_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    options = rpc.TensorPipeRpcBackendOptions(
        init_method=f"tcp://127.0.0.1:{port}", _transports=["uv"], _channels=["basic"]
    )
    rpc.init_rpc(name, rank=rank, world_size=2, rpc_backend_options=options)


class TorchService(service_pb2_grpc.OptimizerServiceServicer):
    def Step(self, request, context):
        point = adam_step(torch.frombuffer(request.gradient.raw, dtype=torch.float32))
        return step_pb2.StepResponse(next={"point": {"raw": point.numpy().tobytes()}})


def serve(rpc_port, grpc_port):
    sys.stderr = open(os.devnull, "w")  # noqa: SIM115 - torch warns that the gradient is read-only.
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(2), options=UNLIMITED)
    service_pb2_grpc.add_OptimizerServiceServicer_to_server(TorchService(), server)
    server.add_insecure_port(f"127.0.0.1:{grpc_port}")
    server.start()
    join_rpc("server", 0, rpc_port)
    rpc.shutdown()  # Waits for the client's.
    server.stop(0)


class Peers:
    """Both servers, in one other process."""

    def __enter__(self):
        ports = free_port(), free_port()
        self._process = multiprocessing.get_context("spawn").Process(
            target=serve, args=ports, daemon=True
        )
        self._process.start()
        join_rpc("client", 1, ports[0])
        self._stub = service_pb2_grpc.OptimizerServiceStub(
            grpc.insecure_channel(f"127.0.0.1:{ports[1]}", UNLIMITED)
        )
        return self

    def __exit__(self, *_):
        rpc.shutdown()
        self._process.join()

    def over_rpc(self, gradient):
        return rpc.rpc_sync("server", adam_step, args=(gradient,))

    def over_grpc(self, gradient):
        reply = self._stub.Step(step_pb2.StepRequest(gradient={"raw": gradient.tobytes()}))
        return np.frombuffer(reply.next.point.raw, np.float32)
