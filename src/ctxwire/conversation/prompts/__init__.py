"""How a prompt is made from a log, recorded and rebuilt."""
