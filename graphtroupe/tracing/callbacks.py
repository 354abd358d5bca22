"""LangChain's callbacks: a `Session` passes them on, and a plain function tool fires them."""

from collections.abc import Callable, Mapping
from typing import Any, cast

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import (
    get_callback_manager_for_config,
    patch_config,
    var_child_runnable_config,
)

from graphtroupe.errors import UsageError

_EXAMPLE = 'config={"callbacks": [handler], "tags": ["a"], "metadata": {"a": 1}, "run_name": "a"}'
_FORMS: dict[str, Callable[[Any], bool]] = {
    "callbacks": lambda value: isinstance(value, BaseCallbackManager) or _is_list(value, BaseCallbackHandler),
    "tags": lambda value: _is_list(value, str),
    "metadata": lambda value: isinstance(value, Mapping),
    "run_name": lambda value: isinstance(value, str),
}


def checked_config(config: Any) -> RunnableConfig:
    """What a `Session` takes of LangChain's config. The rest is its own to set."""
    if not isinstance(config, Mapping | None):
        raise UsageError(f"config is a dict, not {type(config).__name__}. Write it as {_EXAMPLE}.")
    given = {name: value for name, value in (config or {}).items() if value not in (None, {}, [], ())}
    for name, value in given.items():
        if name not in _FORMS:
            hint = " The thread is its second argument." if name == "configurable" else ""
            raise UsageError(f'A Session does not take "{name}" in its config.{hint} It takes {_EXAMPLE}.')
        if not _FORMS[name](value):
            raise UsageError(f'"{name}" in config has the wrong form. Write it as {_EXAMPLE}.')
    listed = {name: list(value) for name, value in given.items() if isinstance(value, list | tuple)}
    return cast(RunnableConfig, given | listed)


def _is_list(value: Any, kind: type) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(part, kind) for part in value)


def with_callbacks(
    spec: Mapping[str, Any], call_id: Callable[[], str | None], args: dict[str, Any], run: Callable[[], Any]
) -> Any:
    """`run` as a tool's run, as a LangChain tool would report it. What it calls becomes its child."""
    config = var_child_runnable_config.get() or {}
    callbacks = config.get("callbacks")
    if not getattr(callbacks, "handlers", callbacks):
        return run()
    call = call_id()
    about = {"name": spec["name"], "description": spec.get("description", "")}
    manager = get_callback_manager_for_config(config).on_tool_start(
        about, str(args), name=spec["name"], inputs=args, tool_call_id=call
    )
    token = var_child_runnable_config.set(patch_config(config, callbacks=manager.get_child()))
    try:
        result = run()
    except BaseException as error:
        manager.on_tool_error(error, tool_call_id=call)
        raise
    finally:
        var_child_runnable_config.reset(token)
    manager.on_tool_end(result, name=spec["name"])
    return result
