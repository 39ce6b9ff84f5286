"""Finds help pages. In a conversation it also loads them, so that inference will see them."""

import tomllib
from pathlib import Path

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from ctxwire import ContextMiddleware, Document, Store, current_conversation, current_token
from services.plumbing import service
from services.retrieval.index import Index

PAGES = tomllib.loads(Path(__file__).with_name("knowledge.toml").read_text("utf-8"))
index = Index(PAGES)


class Search(BaseModel):
    query: str


async def search(request: Request) -> JSONResponse:
    query = Search.model_validate_json(await request.body()).query
    found = [Document(page_id, PAGES[page_id]) for page_id in index.search(query, limit=2)]
    # add_documents skips what the conversation has already.
    loaded = await current_conversation().add_documents(*found) if current_token() else []
    return JSONResponse({"documents": [{"id": page.id, "text": page.text} for page in found], "loaded": loaded})


store = Store.from_env(service="retrieval")
app = service(Route("/search", search, methods=["POST"]))
app.add_middleware(ContextMiddleware, store=store, exempt=["/healthz"])
