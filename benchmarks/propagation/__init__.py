"""What the middleware and the transport add to a request."""
