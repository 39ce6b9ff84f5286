"""Keeps conversations, in Redis or in SQL, behind one protocol."""
