"""How a budget is divided, and how each part fills its share."""
