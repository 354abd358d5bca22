"""Starts Aegra in this process, with a configuration written for the occasion."""

import asyncio
import importlib
import json
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from graphtroupe.errors import UsageError
from graphtroupe.models.choice import choose
from graphtroupe.server import services
from graphtroupe.server.access import Access
from graphtroupe.server.bodies import with_checked_bodies
from graphtroupe.settings import load_settings

if TYPE_CHECKING:
    from graphtroupe.declare.graphs import Graph

_MODULE = "graphtroupe_server"
_NODE_THREADS = 256  # Hand-written nodes run on asyncio's own pool, which has only cores + 4.
_STREAM_GRACE_SECONDS = 5

# Aegra's variables, where its defaults do not suit us. The environment and .env may set them.
_DEFAULTS = {
    "LOG_LEVEL": "WARNING",
    "ENV_MODE": "PRODUCTION",
    # At most 30 connections with our own, so that three servers fit in Postgres's default of 100.
    "SQLALCHEMY_POOL_SIZE": "15",
    "SQLALCHEMY_MAX_OVERFLOW": "0",
    "LANGGRAPH_MIN_POOL_SIZE": "2",
    "LANGGRAPH_MAX_POOL_SIZE": "10",
    "REDIS_MAX_CONNECTIONS": "2000",  # Each open stream holds one.
    "STUCK_PENDING_THRESHOLD_SECONDS": "15",  # How soon a run is queued again after Redis forgot it.
}


def serve(load: Callable[[], dict[str, "Graph"]], host: str, port: int, tell: Callable[[str], Any]) -> None:
    """Blocks until the process is told to stop. `load` gives the graphs by name, once the services answer."""
    settings = load_settings()
    access = Access(settings.server_tokens.get_secret_value() if settings.server_tokens else None)
    access.check_address(host)
    services.check_installation()
    database, redis = services.service_urls(settings)
    model = choose(None, settings)
    services.check_redis(redis)

    from graphtroupe.storage.postgres_connection import connect

    with (
        services.listen(host, port) as listener,
        connect(database) as starting,
        tempfile.TemporaryDirectory(prefix="graphtroupe-") as folder,
    ):
        graphs = load()

        def on_ready() -> None:
            starting.close()
            address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
            users = f"{len(access.users)} with tokens" if access.users else "this machine only"
            tell(f"Serving {', '.join(graphs)} at {address}\nModel: {model.name}. Users: {users}.")
            if model.note:
                tell(model.note)

        for name, value in (*settings.foreign.items(), *_DEFAULTS.items()):
            if value:
                os.environ.setdefault(name, value)
        os.environ.update(
            AEGRA_CONFIG=str(_write_config(Path(folder), list(graphs))),
            DATABASE_URL=database,
            REDIS_URL=redis,
            REDIS_BROKER_ENABLED="true",
            CRON_ENABLED="false",
        )
        app = _load_app(graphs, access, database, model.name, on_ready)
        services.wait_to_start(starting)
        _run(app, listener)


def _write_config(folder: Path, names: list[str]) -> Path:
    (folder / "factories.py").write_text(f"from {_MODULE} import *\n")  # Aegra loads graphs only from files.
    config = {
        "graphs": {name: f"factories.py:graph{number}" for number, name in enumerate(names)},
        "auth": {"path": f"{_MODULE}:auth"},
        "http": {"app": f"{_MODULE}:app", "cors": {"allow_origins": []}},
    }
    (folder / "aegra.json").write_text(json.dumps(config))
    return folder / "aegra.json"


def _load_app(
    graphs: dict[str, "Graph"], access: Access, database: str, model: str, on_ready: Callable[[], None]
) -> Any:
    """Aegra reads its variables and its configuration when it is first imported."""
    from aegra_api.core.auth_middleware import get_auth_instance

    from graphtroupe.server.hooks import Hooks
    from graphtroupe.server.records import Records

    hooks = Hooks(graphs, access, Records(database), model, on_ready)
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    factories = {f"graph{number}": hooks.factory(name) for number, name in enumerate(graphs)}
    vars(module).update(factories, auth=hooks.auth(), app=hooks.app())
    app = importlib.import_module("aegra_api.main").app
    if get_auth_instance() is not module.auth:
        raise RuntimeError("Aegra did not load the handlers that keep users apart.")
    return access.guard(with_checked_bodies(app))


def _run(app: Any, listener: Any) -> None:
    import uvicorn

    config = uvicorn.Config(
        app, log_config=None, lifespan="on", timeout_graceful_shutdown=_STREAM_GRACE_SECONDS
    )
    server = uvicorn.Server(config)

    async def run() -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_NODE_THREADS))
        await server.serve([listener])

    # Uvicorn raises the signal again once it has stopped, which must not skip the clean-up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:  # Psycopg needs it on Windows.
        runner.run(run())
    if not server.started:
        raise UsageError("The server could not start. The log above says why.")
