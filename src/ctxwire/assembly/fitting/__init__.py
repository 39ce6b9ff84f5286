"""Makes one message fit an allowance."""
