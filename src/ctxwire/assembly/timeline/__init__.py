"""A conversation as assembly sees it."""
