"""The gateway and the context server through ever new conversations: what leaks, and what a turn costs."""
