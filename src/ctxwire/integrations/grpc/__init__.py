"""Interceptors that carry the context over gRPC, for its blocking and its asyncio API."""

from importlib.util import find_spec

from ctxwire.errors import InvalidConfig

if find_spec("grpc") is None:
    raise InvalidConfig('This needs grpcio. In ctxwire\'s folder, run pip install ".[grpc]"')

from ctxwire.integrations.grpc._client import ClientInterceptor, async_client_interceptors
from ctxwire.integrations.grpc._server import AsyncServerInterceptor, ServerInterceptor

__all__ = ["AsyncServerInterceptor", "ClientInterceptor", "ServerInterceptor", "async_client_interceptors"]
