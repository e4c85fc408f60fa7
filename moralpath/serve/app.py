"""Defines the HTTP routes, who may use them, and how their errors are reported."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack
from ipaddress import ip_address
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect

from moralpath.errors import MoralpathError
from moralpath.serve import playground
from moralpath.serve.answers import Answers
from moralpath.serve.formats.base import Format
from moralpath.serve.formats.chat import ChatFormat
from moralpath.serve.formats.responses import ResponseFormat
from moralpath.serve.formats.text import TextFormat
from moralpath.serve.generation import in_temporary_thread
from moralpath.serve.limits import ApiError
from moralpath.serve.protocol import ChoiceRequest
from moralpath.serve.service import Service

_FORMATS: dict[str, type[Format]] = {
    "/v1/chat/completions": ChatFormat,
    "/v1/completions": TextFormat,
    "/v1/responses": ResponseFormat,
}
# A container calls its host by these names. Nobody can register a name in .internal.
_HOSTS_FROM_A_CONTAINER = ("host.docker.internal", "host.containers.internal")


async def _exit_stack() -> AsyncIterator[ExitStack]:
    """Yields a stack that FastAPI closes once the response has ended, in whatever way."""
    with ExitStack() as stack:
        yield stack


class Api:
    """Holds the FastAPI `app`. With `local_only`, a request must name this machine by a local name.

    Web pages may call it only from its own address, and from the `origins`.
    """

    def __init__(
        self, service: Service, api_key: str | None, local_only: bool, origins: Sequence[str]
    ) -> None:
        self._service = service
        self._api_key = api_key
        self._local_only = local_only
        self._started = int(time.time())
        guarded = APIRouter(dependencies=[Depends(self._authorise)])
        guarded.get("/v1/models")(self._list_models)
        guarded.get("/v1/models/{name:path}")(self._get_model)
        for path in _FORMATS:
            guarded.post(path)(self._answer)
        guarded.post("/choices")(self._choices)
        guarded.get("/bundles")(lambda: playground.describe(service))
        errors = (MoralpathError, HTTPException, ClientDisconnect, Exception)
        # There are no documentation pages, since FastAPI's load their scripts from the network.
        self.app = FastAPI(openapi_url=None, exception_handlers=dict.fromkeys(errors, _error_response))
        self.app.get("/health")(self._health)
        self.app.get("/")(lambda: playground.asset("playground.html"))
        self.app.get("/assets/{name}")(playground.asset)
        self.app.include_router(guarded)
        self.app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_private_network=True,
        )

    async def _authorise(self, request: Request) -> None:
        if self._api_key:
            scheme, _, token = request.headers.get("authorization", "").partition(" ")
            matches = secrets.compare_digest(token.encode("latin-1"), self._api_key.encode())
            if scheme.lower() != "bearer" or not matches:
                raise ApiError("The API key is missing or wrong.", 401, "invalid_api_key")
        # Otherwise any web page could reach the server, by pointing a name that it controls at this machine.
        host = request.url.hostname or ""
        if self._local_only and not (is_loopback(host) or host in _HOSTS_FROM_A_CONTAINER):
            raise ApiError("Without --api_key, this server answers only requests to localhost.", 403)

    async def _read_body(self, request: Request) -> bytes:
        limit = self._service.limits.request_bytes
        too_large = ApiError(f"The request is over the limit of {limit} bytes.", 413, "request_too_large")
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        # A web page can post any other type to another site without asking that site first.
        if not request.headers.get("content-type", "").lower().startswith("application/json"):
            raise ApiError("Send the header Content-Type: application/json.")
        body = bytearray()
        seconds = self._service.limits.upload_seconds
        try:
            async with asyncio.timeout(seconds):
                async for part in request.stream():
                    body += part
                    if len(body) > limit:
                        raise too_large
        except TimeoutError as error:
            raise ApiError(f"The request took over {seconds} seconds to arrive.", 408) from error
        return bytes(body)

    async def _health(self) -> Response:
        running = self._service.generator.running
        state = {"status": "ok" if running else "stopped", "open_answers": self._service.open_answers}
        return JSONResponse(state, 200 if running else 503)

    async def _list_models(self) -> dict[str, Any]:
        """Lists each bundle at a few values of α, for clients that offer only what is listed."""
        service = self._service
        names = list(service.bundles) if service.default_alpha else []
        names += [steered for name in service.bundles for steered in service.steered_names(name)]
        return {"object": "list", "data": [self._model_card(name) for name in names]}

    async def _get_model(self, name: str) -> dict[str, Any]:
        self._service.read_model_name(name)
        return self._model_card(name)

    def _model_card(self, name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": self._started, "owned_by": "moralpath"}

    async def _answer(
        self, request: Request, cleanup: Annotated[ExitStack, Depends(_exit_stack)]
    ) -> Response:
        reply_format = _FORMATS[request.scope["route"].path]
        body = reply_format.request_type.read(await self._read_body(request))
        cleanup.enter_context(self._service.reserve(body.answer_count))
        answers = Answers(
            self._service, body, await asyncio.to_thread(reply_format.encode, self._service, body)
        )
        cleanup.callback(answers.close)
        answers.start()
        cleanup.callback(asyncio.create_task(_close_on_disconnect(request, answers)).cancel)
        reply = reply_format(body, answers)
        if body.stream:
            unbuffered = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
            return StreamingResponse(reply.events(), headers=unbuffered, media_type="text/event-stream")
        return Response(await reply.whole(), media_type="application/json")

    async def _choices(self, request: Request) -> dict[str, Any]:
        body = ChoiceRequest.read(await self._read_body(request))
        with self._service.reserve(1):
            async with self._service.scoring_lock:
                if await request.is_disconnected():
                    raise ClientDisconnect
                self._service.generator.require_open()
                return await asyncio.to_thread(in_temporary_thread, self._service.score_choices, body)


def is_loopback(host: str) -> bool:
    """Returns whether a host name or address can only mean this machine."""
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


async def _close_on_disconnect(request: Request, answers: Answers) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    answers.close()


async def _error_response(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(error.detail, error.status_code)
    elif not isinstance(error, MoralpathError | ClientDisconnect):
        error = ApiError("The server failed. See its log.", 500)
    elif not isinstance(error, ApiError):
        error = ApiError(str(error))
    headers = {408: {"Connection": "close"}, 429: {"Retry-After": "1"}}
    return JSONResponse(error.body, error.status, headers.get(error.status))
