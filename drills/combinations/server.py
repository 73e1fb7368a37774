"""The HTTP target with its lookups, as a process of its own. It writes each call down, then answers."""

import asyncio
import json
import time

from aiohttp import web

from drills import target_server

_FLAKY = {"healthy": 94, "unavailable": 3, "503 after acting": 0.5, "500": 1, "dropping": 1, "slow": 0.5}
# A caller that gives up has gone some time before we hear of it.
_HEARING = 0.25


class Server(target_server.Server):
    def __init__(self, *arguments) -> None:
        super().__init__(*arguments)
        self._has: set[str] = set()
        self._cache: dict[str, str] = {}

    def _note(self, **fields: object) -> None:
        self._record.write(json.dumps(fields).encode() + b"\n")

    async def _call(self, request: web.BaseRequest) -> web.StreamResponse:
        mode = self._mode
        if mode == "flaky":
            (mode,) = self._random.choices(list(_FLAKY), list(_FLAKY.values()))
        if request.path == "/verify":
            name = request.query["name"]
            return await self._answer(request, mode, {"name": name}, 200 if name in self._has else 404)
        try:
            body = json.loads(await request.content.read())
        except ConnectionError:
            return web.Response(status=400)  # the worker died while it was sending
        if request.path == "/open-parts":
            body["parts"] = [part for part in body["parts"] if part["name"] not in self._has]
        if request.path in ("/lookup", "/open-parts"):
            return await self._answer(request, mode, body)
        return await self._act(request, "rejected" if body["bad"] else mode, body)

    async def _act(self, request: web.BaseRequest, mode: str, body: dict) -> web.StreamResponse:
        name, key, id = body["name"], request.headers["Idempotency-Key"], self._random.getrandbits(60)
        accepted = mode not in ("rejected", "unavailable", "500")
        worker, stamp = request.headers["x-worker"], request.headers["x-stamp"]
        self._note(
            id=id,
            at=time.time(),
            name=name,
            accepted=accepted,
            key=key,
            worker=worker,
            stamp=stamp,
            answer=mode,
        )
        if accepted:
            name = self._cache.setdefault(key, name) if request.path == "/keyed" else name
            self._has.add(name)
        try:
            await asyncio.sleep(body["takes"])
            response = await self._answer(request, mode, {"name": name})
        except asyncio.CancelledError:
            self._note(id=id, until=time.time() - _HEARING)
            raise
        self._note(id=id, until=time.time() - (_HEARING if mode in ("slow", "dropping") else 0.01))
        return response

    async def _answer(self, request: web.BaseRequest, mode: str, body: dict, status: int = 200):
        if mode == "hanging":
            await asyncio.Future()
        if mode == "dropping" and request.transport:
            request.transport.abort()
        if mode == "slow":
            return await self._dribble(request, json.dumps(body).encode(), status)
        status = {"rejected": 422, "unavailable": 503, "503 after acting": 503, "500": 500}.get(mode, status)
        return web.json_response(
            body, status=status, headers={"Retry-After": "0"} if mode == "unavailable" else {}
        )

    async def _dribble(self, request: web.BaseRequest, body: bytes, status: int) -> web.StreamResponse:
        """The body ends within the route's timeout, or long after it."""
        response = web.StreamResponse(status=status, headers={"Content-Type": "application/json"})
        response.content_length = len(body)
        try:
            await response.prepare(request)
            await response.write(body[:5])
            await asyncio.sleep(self._random.choice([0.3, 1.5, 600]))
            await response.write(body[5:])
        except ConnectionError:
            pass
        return response


if __name__ == "__main__":
    target_server.serve(Server)
