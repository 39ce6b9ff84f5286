"""How messages are written: whole, streamed or as a framework's items, and under a turn."""
