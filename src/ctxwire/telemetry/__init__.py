"""Spans, metrics and log lines. Until something is set up to receive them, each costs only a check."""
