"""Makes a text fit a token budget. No I/O and no model."""
