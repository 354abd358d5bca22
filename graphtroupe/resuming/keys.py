"""Whether the blocks that are still to run will find the keys that they read."""

from collections.abc import Container, Mapping
from typing import Any

from graphtroupe.declare.blocks import Agent, ForEach, Loop
from graphtroupe.declare.exact import visible
from graphtroupe.declare.schemas import explain
from graphtroupe.declare.template import Read
from graphtroupe.resuming.order import Changed
from graphtroupe.wiring import Key, Site, Wiring

PROMISED: Any = object()
"""Stands for the value of a key that a block is still to write."""


def follow_keys(
    wiring: Wiring,
    site: Site,
    keys: dict[str, Any],
    to_run: Container[Site],
    under_way: Mapping[Site, Mapping[str, Any]],
) -> None:
    """Adds to `keys` what the blocks will write, and raises `Changed` for a read that would fail.

    `build` has checked every route, so only what the turn has passed already can be missing.
    `under_way` has the branches that were followed in their own subgraphs, with the keys that they end with.
    """
    if site in under_way:
        keys.update({name: under_way[site][name] for name in site.shared_writes() if name in under_way[site]})
        return
    runs, reads_last = site in to_run, isinstance(site.block, Loop)
    if runs and not reads_last:
        _check_reads(wiring, site, keys)
    if runs and isinstance(site.block, ForEach):
        keys.update(dict.fromkeys([site.block.item, *site.writes], PROMISED))
    for child in site.children:
        follow_keys(wiring, child, keys, to_run, under_way)
    if runs and reads_last:
        _check_reads(wiring, site, keys)
    if runs:
        keys.update(dict.fromkeys(site.writes, PROMISED))


def _check_reads(wiring: Wiring, site: Site, keys: Mapping[str, Any]) -> None:
    if site.never_reads:
        return
    reads: list[Read] = list(site.reads)
    if isinstance(site.block, Agent):
        if site.block.input_schema is not None and site.role != "tool":
            return  # Its keys may come from the message.
        if wiring.instruction and site.space is wiring.root.space:
            reads += wiring.instruction.reads
    for read in reads:
        key, value = site.space.keys.get(read.key), keys.get(read.key)
        if key is None or value is PROMISED or (value is None and read.key in keys):
            continue
        if read.key in keys:
            try:
                key.schema.refit(value)
            except ValueError as error:
                stored = f"the stored value does not fit ({explain(error)})"
                raise Changed(f'"{site.name}" reads "{read.key}" as {key.schema}, and {stored}') from None
            if read.fields and not read.optional and _lacks_field(key, read, visible(value)):
                raise Changed(f'"{site.name}" reads "{read}", which the stored value does not have')
        elif not read.optional:
            source = f'"{key.writers[0].name}" did not write' if key.writers else "was not given"
            raise Changed(f'"{site.name}" reads "{read.key}", which {source} in this turn')


def _lacks_field(key: Key, read: Read, value: Any) -> bool:
    """Whether the key's type has gained the field since. A field with a default lets the old value fit."""
    try:
        read.value({read.key: value})
    except LookupError:
        return any(
            read.fields[-1] in shape.get("properties", ()) for shape in key.schema.shapes(read.fields[:-1])
        )
    return False
