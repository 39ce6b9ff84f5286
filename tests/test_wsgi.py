import threading

import flask
import httpx
import pytest
from werkzeug.serving import make_server

from ctxwire import Store, WSGIContextMiddleware, blocking, current_conversation, current_identity, propagate
from ctxwire.testing import signed_headers
from tests.support.apps import seen_user
from tests.support.chat import user


@pytest.fixture
def client(keyring, redis_url):
    app = flask.Flask(__name__)
    app.config["PROPAGATE_EXCEPTIONS"] = True
    echo = httpx.MockTransport(lambda request: httpx.Response(200, json=dict(request.headers)))

    @app.get("/open")
    def whose():
        return [seen_user()]

    @app.post("/say")
    def say():
        with (conversation := blocking(current_conversation())).turn():
            conversation.append(user(flask.request.get_data(as_text=True)))
            return propagate(httpx.Client(transport=echo), allow=["http://next"]).get("http://next").json()

    @app.get("/stream")
    def stream():
        def pieces():
            conversation = blocking(current_conversation())
            with conversation.turn(), conversation.reply() as reply:
                for piece in "ab":
                    reply.add(piece)
                    yield f"{seen_user()} "

        return pieces()

    with blocking(Store.from_url(redis_url)) as opened:
        app.wsgi_app = WSGIContextMiddleware(
            app.wsgi_app, keyring=keyring, store=opened, required=True, exempt=["/open"]
        )
        # One thread serves every request, so that a context which stayed behind would show.
        server = make_server("127.0.0.1", 0, app)
        (thread := threading.Thread(target=server.serve_forever, args=[0.01])).start()
        with httpx.Client(base_url=f"http://127.0.0.1:{server.port}", headers=signed_headers(keyring)) as client:
            client.app, client.conversation = app, opened.conversation("test-conversation", user_id="test-user")
            yield client
        server.shutdown()
        thread.join()


def test_a_view_writes_and_passes_on_the_token_and_its_turn(client):
    sent = client.post("/say", content="hi").json()
    assert sent["x-ai-context-token"] == client.headers["x-ai-context-token"]
    assert (len(sent["x-ai-context-turn"]), client.conversation.messages()[0].content) == (32, "hi")
    assert client.get("/open").json() == [None]


def test_a_streamed_body_has_the_context_and_closing_it_early_ends_its_blocks(client):
    assert client.get("/stream").text == "test-user test-user "
    client.app.test_client().get("/stream", headers=dict(client.headers)).close()
    stored = [(one.content, one.metadata.get("incomplete")) for one in client.conversation.messages()]
    assert (stored, client.post("/say", content="free").status_code) == ([("ab", None), ("a", True)], 200)


def test_errors_are_problems(client):
    assert client.post("/say", headers={"x-ai-context-token": "e30"}).json()["status"] == 401
    assert httpx.post(client.base_url.join("/say")).status_code == 401
    with client.conversation.turn():
        for response in client.post("/say"), client.get("/stream"):
            assert (response.status_code, response.headers["retry-after"]) == (409, "1")


@pytest.fixture
def guarded(keyring):
    """A Flask app with default settings, whose CORS headers are added after each request, as extensions do it."""
    app = flask.Flask(__name__)
    app.wsgi_app = WSGIContextMiddleware(app.wsgi_app, keyring=keyring, exempt=["/public/*"])

    @app.get("/me")
    @app.get("/public/me")
    @app.route("/any", methods=["GET", "OPTIONS"])
    def whose():
        who = current_identity()
        return [who and who.user_id]

    @app.after_request
    def allow(response):
        response.headers["access-control-allow-origin"] = "*"
        return response

    return app.test_client()


def test_by_default_a_caller_must_be_known(guarded, keyring):
    assert guarded.get("/me").status_code == 401
    assert guarded.get("/me", headers=signed_headers(keyring, None, user_id="alice")).json == ["alice"]
    assert guarded.get("/public/me").json == [None]


def test_a_preflight_passes_only_if_it_runs_no_view(guarded):
    preflight = {"origin": "https://app.example", "access-control-request-method": "GET"}
    answered = guarded.options("/me", headers=preflight)
    assert (answered.status_code, answered.text, answered.headers["access-control-allow-origin"]) == (200, "", "*")
    assert [guarded.options(path, headers=preflight).status_code for path in ("/any", "/nowhere")] == [401, 401]
    assert guarded.options("/me").status_code == 401
