"""What Aegra loads by name: the graph factories, the authorisation handlers and the app."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from aegra_api.core.database import db_manager
from fastapi import FastAPI, HTTPException
from langgraph_sdk import Auth
from langgraph_sdk.runtime import ServerRuntime
from starlette.requests import Request
from starlette.responses import Response

from graphtroupe.declare.graphs import Graph
from graphtroupe.errors import BusyError, GraphtroupeError, StorageError, UsageError
from graphtroupe.runtime.threads import off_loop
from graphtroupe.server.access import Access
from graphtroupe.server.policy import check_checkpoint, confine_config
from graphtroupe.server.records import Records, busy
from graphtroupe.server.routes import Routes, answer
from graphtroupe.server.served import Caller, Saver, served
from graphtroupe.server.user_store import UserStore

_POOL_CHECK_SECONDS = 2


def refusal(error: GraphtroupeError) -> Exception:
    status = 409 if isinstance(error, BusyError) else 503 if isinstance(error, StorageError) else 422
    answer: Exception = HTTPException(status, str(error))
    return answer


def _saver() -> Saver:
    return Saver(db_manager.get_checkpointer())


@dataclass
class Hooks:
    graphs: dict[str, Graph]
    access: Access
    records: Records
    model: str
    on_ready: Callable[[], None]

    def factory(self, name: str) -> Callable[..., Awaitable[Graph]]:
        async def make(config: dict[str, Any], runtime: ServerRuntime[Any]) -> Graph:
            if runtime.access_context == "assistants.read":
                return self.graphs[name]
            user, execution = runtime.ensure_user(), runtime.execution_runtime
            confine_config(config, user, running=execution is not None)
            chosen, context = name, execution.context if execution else None
            if execution is None:
                # Aegra goes by the thread's metadata, which a client or a refused run can change.
                own = await off_loop(self.records.graph_of, config["configurable"]["thread_id"])
                chosen = own or name
                try:
                    await off_loop(check_checkpoint, _saver(), config["configurable"])
                except UsageError as error:
                    raise HTTPException(404, str(error)) from None
            if chosen not in self.graphs:
                raise HTTPException(404, f'The server no longer has the graph "{chosen}".')
            return served(
                self.graphs[chosen], Caller(self._store(user.identity), chosen, context or {}, refusal)
            )

        return make

    def auth(self) -> Auth:
        """Aegra itself keeps each user's threads, runs, assistants and store items apart."""
        auth = Auth()

        @auth.authenticate
        async def identify(headers: dict[str, str]) -> Auth.types.MinimalUserDict:
            return {"identity": self.access.identify(headers)}

        @auth.on.threads.create_run
        async def admit(ctx: Auth.types.AuthContext, value: Any) -> None:
            await self._admit(value.get("thread_id") or "", ctx.user.identity, value.get("command"))

        @auth.on.threads.delete
        async def only_when_idle(ctx: Auth.types.AuthContext, value: Any) -> None:
            # A run on another server would write on, and leave its state to the next user of the id.
            thread = value.get("thread_id") or ""
            if await off_loop(self.records.is_busy, thread, ctx.user.identity):
                raise refusal(busy(thread))

        @auth.on.store
        async def plain_names_only(ctx: Auth.types.AuthContext, value: Any) -> None:
            # The store joins a namespace with full stops, so "ann.lee" would be a folder of "ann".
            if "." in ctx.user.identity:
                raise HTTPException(403, "The store API is closed to a user whose name has a full stop.")

        @auth.on.crons
        async def no_crons(ctx: Auth.types.AuthContext, value: Any) -> None:
            raise HTTPException(403, "This server runs no scheduled jobs.")

        return auth

    def app(self) -> Any:
        app = FastAPI(title="graphtroupe", lifespan=self._lifespan)
        app.add_api_route("/graphtroupe/{name}", self._route, methods=["POST"], include_in_schema=False)
        return app

    async def _route(self, name: str, arguments: dict[str, Any], request: Request) -> Response:
        storage = {"checkpointer": _saver(), "store": db_manager.get_store()}
        store = self._store(self.access.identify(request.headers))
        routes = Routes(store, lambda graph: graph.copy(storage), self.model)
        try:
            value = await off_loop(answer, routes, name, arguments)
        except GraphtroupeError as error:
            raise refusal(error) from None
        return Response(json.dumps(value), media_type="application/json")

    def _store(self, user: str) -> UserStore:
        return UserStore(self.records, self.graphs, user)

    async def _admit(self, thread: str, user: str, command: Any) -> None:
        # An early answer. `Records.hold` settles it for runs that arrive together.
        if await off_loop(self.records.is_busy, thread, user):
            raise refusal(busy(thread))
        if command:
            # Aegra takes answers only while the thread's status is "interrupted", which a refused run ends.
            head = await _saver().aget_tuple({"configurable": {"thread_id": thread}})
            if head and any(channel == "__interrupt__" for _, channel, _ in head.pending_writes):
                await off_loop(self.records.mark_paused, thread, user)

    @asynccontextmanager
    async def _lifespan(self, _: Any) -> AsyncIterator[None]:
        await off_loop(self.records.open)
        checking = asyncio.create_task(self._keep_pools_fresh())
        self.on_ready()
        try:
            yield
        finally:
            checking.cancel()

    async def _keep_pools_fresh(self) -> None:
        """Left alone, a pool backs off after each dead connection, and times out after a Postgres restart."""
        while True:
            await asyncio.sleep(_POOL_CHECK_SECONDS)
            await db_manager.lg_pool.check()
            await off_loop(self.records.drop_dead_connections)
