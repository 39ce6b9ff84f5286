import json
from typing import get_type_hints

import grpc
import pytest

from ctxwire.server.operations import OPERATIONS
from ctxwire.server.rpc import PROTO, http_name
from tests.support.chat import calling, user
from tests.support.servers import PATIENCE

protos, services = grpc.protos_and_services(PROTO)


@pytest.fixture
def ask(server, headers):
    with grpc.insecure_channel(server.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        stub = services.ContextStub(channel)

        def ask(method, metadata=(), **fields):
            takes = protos.DESCRIPTOR.services_by_name["Context"].methods_by_name[method].input_type.name
            pairs = [(name.lower(), value) for name, value in (headers | dict(metadata)).items()]
            return getattr(stub, method)(getattr(protos, takes)(**fields), metadata=pairs, timeout=PATIENCE)

        yield ask


def test_the_proto_has_the_operations_and_fields_of_the_http_api():
    methods = protos.DESCRIPTOR.services_by_name["Context"].methods
    in_proto = {
        one.name: [set(map(http_name, shape.fields)) for shape in (one.input_type, one.output_type)] for one in methods
    }
    assert in_proto == {one.name: [set(one.takes.model_fields), set(get_type_hints(one.gives))] for one in OPERATIONS}


def test_a_whole_turn_and_http_sees_it(ask, client):
    in_turn = {"x-ai-context-turn": ask("TakeTurn").turn}
    given = [user("go") | {"vendor": 2**70}, calling("a", "b")]
    for replayed in False, True:
        done = ask("Append", in_turn | {"idempotency-key": "k"}, messages_json=map(json.dumps, given))
        assert (done.version, done.replayed) == (2, replayed)
    ask("AddToolResult", call=done.tool_calls[0].ref, result_json='{"n": 1}')
    ask("PublishToolResult", call=done.tool_calls[1].ref, result_bytes=b"\x00\xff", content_type="image/png")
    text, binary = (ask("GetArtifact", id=call.artifact_id) for call in ask("ListToolCalls", wait=60).tool_calls)
    assert (text.text, binary.content_bytes) == ('{"n":1}', b"\x00\xff")

    ask("SetState", name="n", value_json="1")
    assert ask("AddDocuments", documents=[{"id": "d", "text": "Five days."}]).ids == ["d"]
    assert (ask("GetState").state_json, ask("ListDocuments").documents[0].kind) == ('{"n":1}', "knowledge")
    assert "Five days." in "".join(ask("Assemble", budget=900).messages_json)
    assert (ask("RemoveDocument", id="d").ids, ask("GetConversation").turn_count) == (["d"], 1)
    assert ask("RenewTurn", in_turn).lease == 30
    ask("ReleaseTurn", in_turn)
    assert list(map(json.loads, ask("ListMessages", before=3).messages_json)) == given
    assert client.get("/conversation/messages?before=3").json()["messages"] == given
    assert client.post("/conversation/turn").status_code == 200


@pytest.mark.parametrize(
    ("method", "fields", "code", "cause"),
    [
        ("Append", {"messages_json": ["{"]}, "INVALID_ARGUMENT", "messages_json is not JSON"),
        ("ListMessages", {"last": -1}, "INVALID_ARGUMENT", "last"),
        ("GetConversation", {}, "NOT_FOUND", "never written"),
        ("RenewTurn", {}, "ABORTED", "no turn"),
        ("GetState", {"metadata": {"X-AI-Context-Token": "e30"}}, "UNAUTHENTICATED", "signature"),
    ],
)
def test_an_error_has_a_code_and_a_cause(ask, method, fields, code, cause):
    with pytest.raises(grpc.RpcError) as error:
        ask(method, **fields)
    assert (error.value.code().name, cause in error.value.details()) == (code, True)


def test_a_streamed_reply_is_followed(server, headers, ask):
    with grpc.insecure_channel(server.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        pieces = [protos.Piece(chunk_json=json.dumps(text)) for text in ("one ", "two")]
        metadata = [(name.lower(), value) for name, value in headers.items()]
        replied = services.ContextStub(channel).Reply(iter(pieces), metadata=metadata, timeout=PATIENCE)
    assert (replied.stopped, replied.stored.version) == (False, 1)
    chunk, message = ask("Follow", after="0", until_idle=True)
    assert (chunk.kind, chunk.text, json.loads(message.message_json)["content"]) == ("chunk", "one two", "one two")
