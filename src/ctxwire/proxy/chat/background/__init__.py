"""Responses that go on without their client: `background` in the Responses API.

`runner.py` makes one in this process. Any process can then tell its state with `progress.py`, and stream it with
`streams.py`.
"""
