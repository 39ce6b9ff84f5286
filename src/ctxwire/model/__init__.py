"""The plain values that the other parts pass around."""
