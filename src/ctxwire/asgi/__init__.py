"""The two ASGI middlewares."""
