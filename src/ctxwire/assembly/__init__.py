"""Turns a history into a prompt that fits. No I/O."""
