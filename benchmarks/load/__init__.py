"""The context server on Redis with the PostgreSQL archive: under Locust, and at its peak."""
