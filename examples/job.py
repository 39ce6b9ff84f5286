"""A job mints its own context token, and takes it into a thread."""

import secrets
from concurrent.futures import ThreadPoolExecutor

from ctxwire import Keyring, bind_context, current_token, use_token

keyring = Keyring({"k1": secrets.token_urlsafe(32)})


def whose() -> str:
    token = current_token()
    return token.user_id if token else "nobody"


with ThreadPoolExecutor() as executor, use_token(keyring.mint("conv_1", user_id="alice", actor_id="nightly-job")):
    print(executor.submit(bind_context(whose)).result())  # prints: alice
    print(executor.submit(whose).result())  # prints: nobody
