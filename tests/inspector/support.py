from ctxwire import Budget, Document, use_token
from tests.support.chat import alice, assistant, calling, orders, small_talk, user

KEY = "an-access-key-for-tests"
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
FORGOTTEN = "My aunt breeds llamas."
HOSTILE = '<script>document.title = "run"</script><img src=x onerror=alert(1)>\x1b[2J\x9b\u202e[red]{{ 7 * 7 }}'


async def strange_answer(open_store, keyring):
    """Three services write one conversation. Returns its one prompt, which is trimmed."""
    stores = [open_store(service=name) for name in ("dialogue", "orders", "inference")]
    dialogue, tool, inference = map(alice, stores)
    await dialogue.append(*small_talk(10), user(FORGOTTEN), *small_talk(30, 10)[1:])
    await dialogue.add_documents(Document("returns", "Returns take 30 days."))
    with use_token(keyring.mint("c1", user_id="alice", request_id="request-7", trace_id=TRACE)):
        [call] = (await dialogue.append(user("Where is order A00305?"), calling("c"))).tool_calls
        await tool.add_tool_result(call, orders())
        prompt = await inference.assemble(budget=Budget(700, reserve=100), system="Be brief.")
    await stores[-1].flush()
    await dialogue.append(assistant("It is in town 16."))
    for store in stores:
        await store.close()
    return prompt
