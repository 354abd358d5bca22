"""Copies LangGraph's checkpoints. pyproject.toml bounds its version."""

import itertools

from langchain_core.runnables import RunnableConfig

from graphtroupe.sessions.stored import Stored


def copy_up_to(source: Stored, checkpoint_id: str, target: Stored) -> None:
    """Copy a root checkpoint and its ancestors, but nothing that was written after it."""
    saved = {found.checkpoint["id"]: found for found in source.saver.list(source.config(checkpoint_ns=""))}
    chain = [saved[checkpoint_id]._replace(pending_writes=[])]
    while parent := chain[-1].parent_config:
        chain.append(saved[parent["configurable"]["checkpoint_id"]])
    config: RunnableConfig = target.config(checkpoint_ns="")
    known: dict[str, object] = {}
    for found in reversed(chain):
        versions = found.checkpoint["channel_versions"]
        new = {name: version for name, version in versions.items() if known.get(name) != version}
        config, known = target.saver.put(config, found.checkpoint, found.metadata, new), dict(versions)
        tasks = itertools.groupby(found.pending_writes or (), key=lambda write: write[0])
        for place, (task, writes) in enumerate(tasks):
            # Writes are replayed in the order of their tasks' paths, which a saver does not give back.
            target.saver.put_writes(config, [write[1:] for write in writes], task, f"{place:010d}")
