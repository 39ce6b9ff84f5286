"""An event loop whose timers fire when a test says so, however long the machine takes."""

import asyncio
import time


class StillLoop(asyncio.SelectorEventLoop):
    """Its time stands still between calls of `advance`. Pass it to `serve`, which runs it in a thread."""

    def __init__(self):
        super().__init__()
        self._now = 0.0
        self._released_at = None

    def time(self):
        if self._released_at is None:
            return self._now
        return self._now + time.monotonic() - self._released_at

    def advance(self, seconds):
        """Moves the time on, from another thread, and returns when the timers that came due have fired."""

        async def move():
            self._now += seconds
            fired = self.create_future()
            self.call_at(self._now, fired.set_result, None)
            await fired

        asyncio.run_coroutine_threadsafe(move(), self).result()

    def release(self):
        """Lets the time run from here on, which a server needs to shut down."""
        self._released_at = time.monotonic()
