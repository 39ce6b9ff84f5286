"""The gateway as an HTTP and WebSocket relay."""
