"""Tool results, and the originals that are kept beside them."""
