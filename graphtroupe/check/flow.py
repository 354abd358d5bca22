"""Follows every route through the tree, to see which keys are set when each block reads them.

Sets of keys are bit masks, so that a thousand agents are checked as quickly, each, as ten.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any, NamedTuple, assert_never

from graphtroupe.check.cases import check_function_cases, check_key_cases
from graphtroupe.check.keys import own_arguments
from graphtroupe.check.report import Report, suggestion
from graphtroupe.check.writes import may_skip
from graphtroupe.declare.blocks import Agent, Ask, ForEach, Loop, Parallel, Sequential, Step, Switch
from graphtroupe.declare.schemas import Schema, schema_of
from graphtroupe.declare.template import TODAY, USER_PREFIX, Read
from graphtroupe.wiring import Key, Site

_NEVER = -1  # Every bit: a route that is never taken rules nothing out.


class After(NamedTuple):
    must: int
    """Set on every route that ends the block in the ordinary way."""
    may: int
    """Set on some route."""
    at_exit: int = _NEVER
    """Set on every route that leaves it through `exit_loop`."""


class Flow:
    def __init__(
        self, report: Report, global_reads: Iterable[Read] = (), initial: Mapping[str, Any] | None = None
    ) -> None:
        self._report, self._initial = report, initial or {}
        self._global_reads = list(global_reads)

    def follow(self, site: Site, must: int, may: int) -> After:
        """Tools and hooks need not write, so their keys are set on only some routes."""
        coders = [site]
        if isinstance(site.block, Agent) and site.children:  # A specialist may write, and then transfer.
            coders = [each for each in site.walk() if each.is_in_call_or_item == site.is_in_call_or_item]
        possible = _mask(site, (name for each in coders for name in each.sets))
        spared = ~self._cleared_by(coders)
        if not site.after or site.before:
            must, may = must & spared, may | possible
        after = self._block(site, must, may)
        if site.after:
            after = After(after.must & spared, after.may, _without(after.at_exit, ~spared))
        sure = after.must & must if may_skip(site) else after.must
        at_exit = after.at_exit & {"before": must, None: _NEVER}.get(site.exit_point, after.must)
        return After(_NEVER if site.exit_point == "always" else sure, after.may | possible, at_exit)

    def _cleared_by(self, sites: Iterable[Site]) -> int:
        """The keys that their tools and hooks may unset."""
        masks = (_mask(site, (name for name in site.unsets if name not in self._initial)) for site in sites)
        return reduce(or_, masks, 0)

    def _block(self, site: Site, must: int, may: int) -> After:
        match site.block:
            case Agent():
                return self._agent(site, must, may)
            case Parallel():
                return self._parallel(site, site.block, must, may)
            case Loop():
                return self._loop(site, site.block, must, may)
            case ForEach():
                return self._for_each(site, site.block, must, may)
            case Step() | Ask():
                self._check_reads(site, must, may)
                return self._write(site, must, may)
            case Switch():
                return self._switch(site, site.block, must, may)
            case Sequential():
                return self._in_order(site, must, may)
            case _:
                assert_never(site.block)

    def _write(self, site: Site, must: int, may: int) -> After:
        written = _mask(site, site.writes)
        return After(must if site.may_be_none else must | written, may | written)

    def _in_order(self, site: Site, must: int, may: int) -> After:
        at_exit, reached = _NEVER, must >= 0
        for child in site.children:
            if reached and must < 0:
                fix = "Put the exit in a Switch, or move it to the end."
                self._report.add(
                    child, "It never runs, because the loop is always left before it.", fix, warning=True
                )
                reached = False
            must, may, leaving = self.follow(child, must, may)
            at_exit &= leaving
        return After(must, may, at_exit)

    def _agent(self, site: Site, must: int, may: int) -> After:
        arguments = own_arguments(self._report, site)
        for read in site.reads:
            if read.key in arguments:
                self._check_type(site, read, schema_of(arguments[read.key]), "It")
            else:
                self._check_read(site, read, must, may, "It")
        # A wrong read in the global instruction is reported at the first agent only.
        self._global_reads = [
            read
            for read in self._global_reads
            if self._check_read(site, read, must, may, "The global instruction")
        ]
        for tool in site.tool_blocks:
            definition = site.tools.get(tool.name)
            given = _mask(tool, definition.fields if definition else ())
            outer = [site.space.keys[name] for name in tool.passed_down if name in site.space.keys]
            sure, possible = (
                _mask(tool, (key.name for key in outer if key.bit & had)) for had in (must, may)
            )
            Flow(self._report, initial=self._initial).follow(tool, given | sure, given | possible)
            for key in (key for key in outer if key.name in tool.space.keys):
                key.readers += tool.space.keys[key.name].readers
        after = self._write(site, must, may)._replace(at_exit=must if site.exits else _NEVER)
        # A transfer is sure to write nothing, so every specialist starts from what its supervisor had.
        for child in site.children:
            other = self.follow(child, must, may)
            after = After(after.must & other.must, after.may | other.may, after.at_exit & other.at_exit)
        return after

    def _parallel(self, site: Site, block: Parallel, must: int, may: int) -> After:
        joined, possible, at_exit, exits = must, may, must, False
        cleared = cleared_at_exit = 0
        writers: dict[str, Site] = {}
        for branch in site.children:
            after = self.follow(branch, must, may)
            possible |= after.may
            cleared |= must & ~after.must
            cleared_at_exit |= must & ~(after.must & after.at_exit)
            exits = exits or after.at_exit != _NEVER
            if branch.name not in block.optional:
                joined |= after.must
                at_exit |= after.must & after.at_exit
            for name, writer in branch.shared_writes().items():
                if (first := writers.setdefault(name, writer)) is not writer:
                    message = f'It writes "{name}", and so does "{first.name}" in a parallel branch.'
                    self._report.add(writer, message, "Give each branch its own key.")
        return After(joined & ~cleared, possible, at_exit & ~cleared_at_exit if exits else _NEVER)

    def _loop(self, site: Site, block: Loop, must: int, may: int) -> After:
        if block.max_iterations != 1:
            for child in site.children:
                may |= _mask(child, child.shared_writes())
                must &= ~self._cleared_by(child.walk())
        after = self._in_order(site, must, may)
        self._check_reads(site, after.must, after.may)
        return self._write(site, after.must & after.at_exit, after.may)

    def _for_each(self, site: Site, block: ForEach, must: int, may: int) -> After:
        self._check_reads(site, must, may)
        for read in site.reads:
            key = site.space.keys.get(read.key)
            if key and (kinds := key.schema.kinds(read.fields)) and "array" not in kinds:
                fix = "Give its writer a type such as list[str]."
                self._report.add(site, f'It runs over "{read}", which is not a list.', fix)
        given = _mask(site, [block.item, *(site.writes if block.concurrency == 1 else ())])
        exits = self._in_order(site, must | given, may | given).at_exit != _NEVER
        after = self._write(site, must, may)
        return after._replace(at_exit=after.must if exits else _NEVER)

    def _switch(self, site: Site, block: Switch, must: int, may: int) -> After:
        if site.reader:
            self._check_reads(site, must, may)
            check_function_cases(self._report, site, block)
        elif site.reads and site.cases:
            read, key = site.reads[0], site.space.keys.get(site.reads[0].key)
            unset = key is not None and not key.bit & must
            # To write None is to leave a key unset, so there None is a value of its type like any other.
            nullable = key is not None and unset and all(each.may_be_none for each in key.writers)
            has_none = any(None in case.values for case in site.cases)
            if has_none and key and key.name in self._initial:  # Such a key holds None, and stays set.
                unset = self._initial[key.name] is None or any(key.name in w.unsets for w in key.writers)
            if nullable or has_none:
                site.reads = (read := replace(read, optional=True),)
            if self._check_read(site, read, must, may, "It"):
                check_key_cases(self._report, site, read, may_be_unset=unset)
        on_all, possible, at_exit = _NEVER if site.cases else must, may, _NEVER
        for case in site.cases:
            after = self.follow(case.target, must, may) if case.target else After(must, may)
            on_all, possible, at_exit = on_all & after.must, possible | after.may, at_exit & after.at_exit
        return self._write(site, on_all, possible)._replace(at_exit=at_exit)

    def _check_reads(self, site: Site, must: int, may: int) -> None:
        for read in site.reads:
            self._check_read(site, read, must, may, "until" if isinstance(site.block, Loop) else "It")

    def _check_read(self, site: Site, read: Read, must: int, may: int, who: str) -> bool:
        site.never_reads = must < 0
        if read.key == TODAY:
            return self._check_type(site, read, schema_of(str), who)
        key = site.space.keys.get(read.key)
        if key is None:
            self._report_read(
                site, read, f'{who} reads "{read.key}", which nobody writes.', _unknown_fix(site, read)
            )
            return False
        if key.readers[-1:] != [site]:
            key.readers.append(site)
        if not key.bit & (may if read.optional else must):
            reason, fix = _why_unset(site, key, possible=bool(key.bit & may))
            self._report_read(site, read, f'{who} reads "{key.name}", {reason}.', fix)
            return False
        return self._check_type(site, read, key.schema, who)

    def _check_type(self, site: Site, read: Read, schema: Schema, who: str) -> bool:
        for depth, name in enumerate(read.fields):
            if not schema.shapes(read.fields[: depth + 1]):
                known = [
                    f for shape in schema.shapes(read.fields[:depth]) for f in shape.get("properties", ())
                ]
                fix = f"{suggestion(name, known)}The fields are: {', '.join(known)}."
                fix = fix if known else "Give its writer an output_schema with that field."
                self._report_read(
                    site, read, f'{who} reads "{read}", but {schema} has no field "{name}".', fix
                )
                return False
            if depth and not read.optional and "null" in (schema.kinds(read.fields[:depth]) or ()):
                message = f'{who} reads "{read}", but "{read.fields[depth - 1]}" may be None.'
                allow = "Add a case for None" if _is_switched_on(site) else f"Write {{{read}?}}"
                self._report_read(site, read, message, f"{allow}, or make that field required.")
                return False
        if read.expects is not Any and _cannot_fit(schema, wanted := schema_of(read.expects)):
            message = f'{who} takes "{read.key}" as {wanted}, but it is {schema}.'
            self._report_read(site, read, message, "Change one of the two types.")
            return False
        return True

    def _report_read(self, site: Site, read: Read, message: str, fix: str) -> None:
        # `{ key? }` was plain text in release 0.1.0, and a graph that holds it must still build.
        if read.spaced:
            message += f" So {read.spaced} is filled with nothing."
        self._report.add(site, message, fix, warning=bool(read.spaced))


def _without(keys: int, cleared: int) -> int:
    return keys if keys == _NEVER else keys & ~cleared


def _mask(site: Site, names: Iterable[str]) -> int:
    return sum(
        {site.space.keys[name].bit for name in names if isinstance(name, str) and name in site.space.keys}
    )


def _is_switched_on(site: Site) -> bool:
    """Whether the block's one read is the key that a `Switch` goes by."""
    return isinstance(site.block, Switch) and site.reader is None


def _cannot_fit(held: Schema, wanted: Schema) -> bool:
    have, want = held.kinds(), wanted.kinds()
    if have is None or want is None:
        return False
    return not have & (want | {"integer"} if "number" in want else want)


def _unknown_fix(site: Site, read: Read) -> str:
    nearest = suggestion(read.key, [*site.space.keys, TODAY])
    if not nearest and read.key in ("message", "messages", "state", "context"):
        return "A function finds the user's message and all keys in a parameter of type Context."
    if any(inner.role == "tool" for inner in (site, *site.enclosing())):
        shared = f'Tool(block, reads=["{read.key}"])'
        return (
            f"{nearest}A block used as a tool sees only its own keys: pass the value in its input_schema, "
            f"or share its caller's key with {shared}."
        )
    literal = f" For literal braces, write {{{{{read}}}}}." if isinstance(site.block, Agent | Ask) else ""
    literal = f" For literal braces, write {{{{{read}?}}}}." if read.spaced else literal
    return f"{nearest}Give a block this output_key, or declare it in build(inputs=...).{literal}"


def _why_unset(site: Site, key: Key, *, possible: bool) -> tuple[str, str]:
    optional = f"Write {{{key.name}?}}, or give the parameter a default"
    optional = "Add a case for None" if _is_switched_on(site) else optional
    around = [site, *site.enclosing()]
    if key.private_to and key.private_to not in around:
        reason = f'which is private to each item of "{key.private_to.name}"'
        return reason, "Give the ForEach an output_key, and read that."
    if any(key.name in outer.passed_down for outer in around):
        return "which its caller may not have set", f"{optional}, or give it a value in build(initial=...)."
    if not key.writers:
        source = "an earlier conversation" if key.name.startswith(USER_PREFIX) else "an optional input"
        return f"which only {source} may have set", f"{optional}."
    clearer = next((each for each in key.writers if key.name in each.unsets), None)
    if possible and clearer:
        reason = f'which a tool or hook of "{clearer.name}" may clear'
        return reason, f'{optional}, or give it a value with build(initial={{"{key.name}": ...}}).'
    writer = key.writers[0]
    writers_side = [writer, *writer.enclosing()]
    meeting = next(outer for outer in around if outer in writers_side)
    if isinstance(meeting.block, Parallel):
        return f'which "{writer.name}" writes in a sibling branch', "Move the reader to after the Parallel."
    if isinstance(writer.block, ForEach) and meeting is writer and writer is not site:
        return (
            "which is not ready while items run concurrently",
            "Read it after the ForEach, or set concurrency=1.",
        )
    if possible and all(key.name in each.sets and key.name not in each.writes for each in key.writers):
        reason = f'which a tool or hook of "{writer.name}" writes on only some routes'
        return reason, f'{optional}, or give it a value with build(initial={{"{key.name}": ...}}).'
    if not possible and isinstance(meeting.block, Switch) and meeting is not site:
        reason = f'which "{writer.name}" writes in another case of "{meeting.name}"'
        return reason, "Move the writer to before the Switch."
    if not possible:
        reason = f'too early: "{writer.name}" has not written it by then'
        return reason, "Move the writer to before the reader."
    order = {inner: index for index, inner in enumerate(meeting.walk())}
    loop = next((outer for outer in around if isinstance(outer.block, Loop) and outer in writers_side), None)
    if loop and site is not loop and (order[writer] >= order[site] or writer is meeting):
        return f'too early: it is unset in the first round of "{loop.name}"', f"{optional}."
    return f'which "{writer.name}" writes on only some routes', f"{optional}, or write it on every route."
