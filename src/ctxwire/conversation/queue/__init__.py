"""Tool results as events, which a worker records."""
