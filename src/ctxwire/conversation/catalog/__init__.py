"""Many conversations at once: lists, exports and imports."""
