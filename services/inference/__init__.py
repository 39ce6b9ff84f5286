"""Assembles the prompt and streams an answer."""
