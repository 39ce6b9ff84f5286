"""Finds out who is calling the gateway, and for whom."""
