"""Who is calling the gateway, and for whom."""
