"""What the rest leans on: threads, background tasks, tracing, redaction and profiles."""
