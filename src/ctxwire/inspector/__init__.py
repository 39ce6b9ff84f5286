"""Shows what a model was given and why: the pages of `ctxwire inspect`, and what `show` and `replay` print."""
