"""The sample services. Each reads CTXWIRE_KEYS and CTXWIRE_STORE, and uses only ctxwire's public API."""
