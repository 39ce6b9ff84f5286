"""The sample services. Each reads CTXWIRE_KEYS and STORE_URL, and uses only ctxwire's public API."""
