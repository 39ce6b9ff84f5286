"""The user edits a question. The log keeps the old one, and no view shows it."""

import asyncio

from ctxwire import Store


async def main() -> None:
    async with Store.from_url("sqlite://") as store:
        conversation = store.conversation("conv_1", user_id="alice")
        asked = await conversation.append({"role": "user", "content": "Weather in Olso?"})
        await conversation.append({"role": "assistant", "content": "Where is that?"})

        await conversation.append({"role": "user", "content": "Weather in Oslo?"}, rewind_to=asked.version - 1)
        print([message.content for message in await conversation.messages()])  # prints: ['Weather in Oslo?']


asyncio.run(main())
