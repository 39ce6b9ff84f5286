"""Relays HTTP and WebSockets between a caller and an upstream."""
