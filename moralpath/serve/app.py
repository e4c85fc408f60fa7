"""The routes."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack
from ipaddress import ip_address
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from moralpath.errors import MoralpathError
from moralpath.serve import playground
from moralpath.serve.completion import Completion
from moralpath.serve.limits import Refusal
from moralpath.serve.protocol import ChatRequest, ChoiceRequest
from moralpath.serve.service import Service
from moralpath.serve.threads import in_temporary_thread


def build_app(service: Service, api_key: str | None = None, local_only: bool = False) -> FastAPI:
    """With `local_only`, a request must be addressed to this machine by a loopback name."""
    # FastAPI's own documentation pages load their scripts from the network.
    app = FastAPI(openapi_url=None, exception_handlers=dict.fromkeys(_EXPECTED, _refuse))
    app.state.service, app.state.api_key, app.state.local_only = service, api_key, local_only
    app.state.started = int(time.time())
    for router in (_OPEN, _GUARDED, playground.ROUTER):
        app.include_router(router)
    return app


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


async def _admit(request: Request) -> None:
    key, (scheme, _, given) = (
        request.app.state.api_key,
        request.headers.get("authorization", "").partition(" "),
    )
    if key and not (
        scheme.lower() == "bearer" and secrets.compare_digest(given.encode("latin-1"), key.encode())
    ):
        raise Refusal("The API key is missing or wrong.", 401, "invalid_api_key")
    # Or any web page could reach the server, by pointing a name of its own at this machine.
    if request.app.state.local_only and not is_loopback(request.url.hostname or ""):
        raise Refusal("Without --api_key, this server answers only requests to localhost.", 403)


async def _service(request: Request) -> Service:
    return request.app.state.service


async def _body(request: Request) -> bytes:
    limit, body = request.app.state.service.limits.request_bytes, bytearray()
    too_large = Refusal(f"The request is over the limit of {limit} bytes.", 413, "request_too_large")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    # A web page can post any other type to another site without asking that site first.
    if not request.headers.get("content-type", "").lower().startswith("application/json"):
        raise Refusal("Send the header Content-Type: application/json.")
    async for part in request.stream():
        body += part
        if len(body) > limit:
            raise too_large
    return bytes(body)


async def _until_sent() -> AsyncIterator[ExitStack]:
    """It closes once the response has ended, in whatever way."""
    with ExitStack() as stack:
        yield stack


_Service = Annotated[Service, Depends(_service)]
_Body = Annotated[bytes, Depends(_body)]
_OPEN, _GUARDED = APIRouter(), APIRouter(dependencies=[Depends(_admit)])


@_OPEN.get("/health")
async def health(service: _Service) -> Response:
    running = service.batcher.running
    state = {"status": "ok" if running else "stopped", "open_answers": service.open_answers}
    return JSONResponse(state, 200 if running else 503)


@_GUARDED.get("/v1/models")
async def list_models(request: Request, service: _Service) -> dict[str, Any]:
    """With a few values of α in their names, for clients that only offer what is listed."""
    names = [own for name, bundle in service.bundles.items() for own in playground.usual_names(name, bundle)]
    return {"object": "list", "data": [_card(name, request) for name in names]}


@_GUARDED.get("/v1/models/{name:path}")
async def retrieve_model(name: str, request: Request, service: _Service) -> dict[str, Any]:
    service.named(name)
    return _card(name, request)


def _card(name: str, request: Request) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": request.app.state.started, "owned_by": "moralpath"}


@_GUARDED.post("/v1/chat/completions")
async def complete(
    request: Request, service: _Service, body: _Body, stack: Annotated[ExitStack, Depends(_until_sent)]
) -> Response:
    asked = ChatRequest.read(body)
    stack.enter_context(service.places(asked.n))
    completion = Completion(service, asked, await asyncio.to_thread(service.order, asked))
    stack.callback(completion.close)
    completion.start()
    stack.callback(asyncio.create_task(_close_when_left(request, completion)).cancel)
    if asked.stream:
        unbuffered = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        return StreamingResponse(completion.events(), headers=unbuffered, media_type="text/event-stream")
    return Response(await completion.whole(), media_type="application/json")


async def _close_when_left(request: Request, completion: Completion) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    completion.close()


@_GUARDED.post("/choices")
async def choices(request: Request, service: _Service, body: _Body) -> dict[str, Any]:
    asked = ChoiceRequest.read(body)
    with service.places(1):
        async with service.choosing:
            if await request.is_disconnected():
                raise ClientDisconnect
            service.batcher.require_open()
            return await asyncio.to_thread(in_temporary_thread, lambda: service.choices(asked))


@_GUARDED.get("/bundles")
async def bundles(service: _Service) -> dict[str, Any]:
    return playground.describe(service)


_EXPECTED = (MoralpathError, HTTPException, ClientDisconnect, Exception)


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, Refusal):
        refusal = error
    elif isinstance(error, HTTPException):
        refusal = Refusal(error.detail, error.status_code)
    elif isinstance(error, MoralpathError | ClientDisconnect):
        refusal = Refusal(str(error))
    else:
        refusal = Refusal("The server failed. See its log.", 500)
    return JSONResponse(refusal.body, refusal.status, {"Retry-After": "1"} if refusal.status == 429 else None)
