"""The sample gateway."""
