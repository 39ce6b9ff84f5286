"""The gateway's chat endpoint, which keeps the history on the server.

Start at `pipeline`, which takes a request through its five steps. `dialect` lists what those need to know of an API,
and `completions` has the answers for OpenAI's Chat Completions.
"""
