"""The policies, which rank what is older than the window."""
