"""Compression within a conversation, with hints from the store's models."""
