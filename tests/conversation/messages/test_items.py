import pytest

from ctxwire import InvalidInput, Item
from tests.support.chat import assistant, contents, user

pytestmark = pytest.mark.parametrize("urls", ["sqlite"], indirect=True)


async def test_a_framework_reads_its_own_items_and_what_others_wrote(conversation):
    items = conversation.items("mine")
    await items.append(Item(user("a"), {"id": 1}), Item(None, {"thought": "b"}))
    await conversation.append(assistant("c"))
    written = [Item(user("a"), {"id": 1}, 1), Item(None, {"thought": "b"}, 2), Item(assistant("c"), None, 3)]
    assert await items.read() == (3, written)
    assert await contents(conversation) == ["a", "c"]


@pytest.mark.parametrize(
    ("given", "options"),
    [
        (Item(None, None), {}),
        (Item({}, None), {}),
        (Item(user("a"), ["a list"]), {}),
        (user("a"), {}),
        (Item(user("a"), None), {"rewind_to": -1}),
        (Item(user("a"), None), {"expect_version": "1"}),
    ],
)
async def test_what_could_not_be_read_back_is_refused(conversation, given, options):
    with pytest.raises(InvalidInput):
        await conversation.items("mine").append(given, **options)
    assert await conversation.version() == 0
