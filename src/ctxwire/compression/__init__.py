"""Makes a text fit a token budget, with no I/O and no model.

`compress.py` leads the way. `kinds.py` recognises the payload and reads it with one of the `readers`. If no lossless
layout fits, a `Digest` from `records`, `nested` or `text` offers its best lines to a `Page`, which takes as many as
fit.
"""
