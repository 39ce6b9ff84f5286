"""A Celery task writes to the conversation of the request that queued it.

Set REDIS_URL and CTXWIRE_KEYS, and run these two in this folder:

    celery --app tasks worker
    python tasks.py
"""

import os

from celery import Celery, Task  # type: ignore[import-untyped]

from ctxwire import Keyring, Store, blocking, current_conversation, extract, inject, use_token

REDIS_URL = os.environ["REDIS_URL"]
# The seconds that a task may wait in the queue, retries included.
LONGEST_WAIT = 3600

keyring = Keyring.from_env()
store = Store.from_url(REDIS_URL)
app = Celery("tasks", broker=REDIS_URL, backend=REDIS_URL)


@app.task(bind=True, name="write_report")  # type: ignore[untyped-decorator]
def write_report(task: Task, topic: str) -> None:
    with extract(task.request.headers, keyring=keyring, store=store, required=True, grace=LONGEST_WAIT):
        blocking(current_conversation()).append({"role": "assistant", "content": f"The report on {topic} is ready."})


if __name__ == "__main__":
    # In a service, the middleware has made the token current already.
    with use_token(keyring.mint("conv_1", user_id="alice"), store=store):
        write_report.apply_async(["March"], headers=inject({})).get(timeout=60)
        print(blocking(current_conversation()).messages()[-1].text)  # prints: The report on March is ready.
