"""Every benchmark, one after another."""
