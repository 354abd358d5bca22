"""ADK's eval sets, and the files that hold their criteria."""

import base64
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel, to_snake

from graphtroupe.declare.schemas import explain
from graphtroupe.errors import UsageError
from graphtroupe.evals import matching
from graphtroupe.evals.cases import Average, Case, Criteria, Turn
from graphtroupe.evals.rouge import rouge_1
from graphtroupe.evals.trajectory import Trajectory

_FOLDERS_SEARCHED = 3  # As far as tests/, from tests/eval/evalsets/.

_TRAJECTORY, _RESPONSE = "tool_trajectory_avg_score", "response_match_score"
_DEFAULT_CRITERIA = {_TRAJECTORY: 1.0, _RESPONSE: 0.8}
# In ADK these give a figure and no verdict.
_FIGURES = ("tool_call_count_v1", "inference_call_count_v1", "token_usage_v1", "invocation_duration_v1")
_ADK_OWN_CALLS = ("adk_request_confirmation", "adk_request_credential")
_ORDERS = ("EXACT", "IN_ORDER", "ANY_ORDER")

Call = tuple[str, dict[str, Any]]


class _Data(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="allow")


class _FunctionCall(_Data):
    name: str
    args: dict[str, Any] | None = None


class _Blob(_Data):
    data: str
    display_name: str | None = None


class _Part(_Data):
    text: str | None = None
    thought: bool | None = None
    function_call: _FunctionCall | None = None
    inline_data: _Blob | None = None
    file_data: Any = None
    function_response: Any = None


class _Content(_Data):
    parts: list[_Part] | None = None

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts or () if part.text and not part.thought)


class _Event(_Data):
    content: _Content | None = None


class _Strict(_Data):
    """As in ADK. A misspelt expectation must not vanish."""

    model_config = ConfigDict(extra="forbid")


class _Intermediate(_Strict):
    tool_uses: list[_FunctionCall] | None = None
    invocation_events: list[_Event] | None = None
    tool_responses: Any = None
    intermediate_responses: Any = None


class _Invocation(_Strict):
    user_content: _Content
    final_response: _Content | None = None
    intermediate_data: _Intermediate | None = None
    rubrics: Any = None
    invocation_id: Any = None
    app_details: Any = None
    creation_timestamp: Any = None
    duration: Any = None
    model_duration: Any = None
    tool_duration: Any = None

    @property
    def calls(self) -> list[Call]:
        data = self.intermediate_data or _Intermediate()
        parts = (p for e in data.invocation_events or () if e.content for p in e.content.parts or ())
        made = data.tool_uses or [part.function_call for part in parts if part.function_call]
        return [(call.name, call.args or {}) for call in made if call.name not in _ADK_OWN_CALLS]

    @property
    def reply(self) -> str:
        return self.final_response.text if self.final_response else ""


class _SessionInput(_Data):
    user_id: str | None = None
    state: dict[str, Any] | None = None
    events: Any = None


class _Case(_Data):
    eval_id: str
    conversation: list[_Invocation] | None = None
    conversation_scenario: Any = None
    session_input: _SessionInput | None = None
    final_session_state: dict[str, Any] | None = None
    rubrics: Any = None


class _EvalSet(_Data):
    eval_cases: list[_Case]


class _Criterion(_Data):
    threshold: float
    match_type: str | Annotated[int, Field(ge=0, le=2)] = 0
    ignore_args: bool = False

    @property
    def order(self) -> str:
        if isinstance(self.match_type, int):
            return _ORDERS[self.match_type]
        return self.match_type.strip().upper().replace("-", "_").replace(" ", "_")


class _Config(_Data):
    criteria: dict[str, Any] = {}
    custom_metrics: dict[str, Any] | None = None
    multi_run_config: Any = None


def is_adk(data: Any) -> bool:
    if isinstance(data, list):
        return any(isinstance(one, dict) and bool(one.keys() & {"data", "query"}) for one in data)
    return isinstance(data, dict) and bool({"eval_cases", "eval_set_id"} & set(map(to_snake, data)))


def criteria_files(path: Path) -> list[Path]:
    """Those that may apply to the eval set at `path`, best first."""
    folder = path.absolute().parent
    places = [folder / "test_config.json"]
    for above in [folder, *folder.resolve().parents][:_FOLDERS_SEARCHED]:
        places.append(above / "eval_config.json")
        if (above / ".git").exists() or (above / "pyproject.toml").exists():
            break
    return [place for place in places if place.exists()]


def cases_in(data: Any, path: Path, config: Any, files: list[Path]) -> list[Case]:
    """`config` is the content of the first of the criteria `files`, or None if there are none."""
    rules, unscored = (
        _criteria(config, files[0]) if files else _criteria({"criteria": _DEFAULT_CRITERIA}, path)
    )
    thresholds = {name: rule.threshold for name, rule in rules.items()}
    criteria = Criteria(str(files[0]) if files else None, thresholds, [str(file) for file in files[1:]])
    try:
        given = _EvalSet.model_validate(_from_old_form(data, path) if isinstance(data, list) else data)
        return [replace(_case(case, path, rules, unscored), criteria=criteria) for case in given.eval_cases]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else explain(error)
        raise UsageError(f"{path} is not an eval set as ADK writes it: {cause}.") from None


def _criteria(data: Any, path: Path) -> tuple[dict[str, _Criterion], list[str]]:
    scored, unscored = {}, []
    try:
        config = _Config.model_validate(data)
        for name, given in config.criteria.items():
            if name in (_TRAJECTORY, _RESPONSE) and name not in (config.custom_metrics or ()):
                rule = _rule(name, given, path)
                options = [option for option, value in (rule.model_extra or {}).items() if value]
                if options or rule.order not in _ORDERS:
                    unscored.append(f"{name} with {', '.join(options) or rule.order}")
                else:
                    scored[name] = rule
            elif name not in _FIGURES:
                unscored.append(name)
    except ValidationError as error:
        raise UsageError(f"{path} is wrong: {explain(error)}.") from None
    if not (scored or unscored):
        raise UsageError(f'{path} has no criteria. List some under "criteria", or remove the file.')
    return scored, unscored + ["multi_run_config"] * bool(config.multi_run_config)


def _rule(name: str, given: Any, path: Path) -> _Criterion:
    try:
        return _Criterion.model_validate(given if isinstance(given, dict) else {"threshold": given})
    except ValidationError as error:
        raise UsageError(f'{path} is wrong at "{name}": {explain(error)}.') from None


def _case(case: _Case, path: Path, criteria: dict[str, _Criterion], unscored: list[str]) -> Case:
    asked, session = case.conversation or [], case.session_input or _SessionInput()
    if not (asked or case.conversation_scenario):
        raise ValueError(f'the case "{case.eval_id}" has no conversation')
    parts = [part for invocation in asked for part in invocation.user_content.parts or ()]
    unplayable = {
        "conversation_scenario": case.conversation_scenario,
        "session_input.events": session.events,
        "a message with file_data": any(part.file_data for part in parts),
        "a message with function_response": any(part.function_response for part in parts),
    }
    if blocking := [name for name, given in unplayable.items() if given]:
        return Case(name=case.eval_id, turns=[], unscored=[*blocking, *unscored])
    turns = [_turn(invocation.user_content, f'{path}, case "{case.eval_id}"') for invocation in asked]
    final = {name: matching.equal(value) for name, value in (case.final_session_state or {}).items()}
    turns[-1] = replace(turns[-1], keys=final)
    has_rubrics = bool(case.rubrics or any(invocation.rubrics for invocation in asked))
    return Case(
        name=case.eval_id,
        turns=turns,
        user=session.user_id or "eval",
        state=session.state or {},
        averages=[
            _trajectory(asked, rule) if name == _TRAJECTORY else _response(asked, rule)
            for name, rule in criteria.items()
        ],
        unscored=unscored + ["rubrics"] * has_rubrics,
    )


def _turn(content: _Content, where: str) -> Turn:
    blobs = [part.inline_data for part in content.parts or () if part.inline_data]
    files = [(blob.display_name or "", base64.urlsafe_b64decode(blob.data + "==")) for blob in blobs]
    return Turn(message=content.text, where=where, attachments=files)


def _trajectory(asked: list[_Invocation], rule: _Criterion) -> Average:
    def both(index: int, actual: Trajectory) -> tuple[list[Call], list[Call]]:
        made = [(call.name, call.args) for call in actual.calls if not call.nested]  # ADK does not see those.
        wanted = asked[index].calls
        if rule.ignore_args:
            return [(name, {}) for name, _ in made], [(name, {}) for name, _ in wanted]
        return made, wanted

    def score(index: int, actual: Trajectory) -> float:
        made, wanted = both(index, actual)
        if rule.order == "IN_ORDER":
            rest = iter(made)
            return all(call in rest for call in wanted)
        if rule.order == "ANY_ORDER":
            return all(made.count(call) >= wanted.count(call) for call in wanted)
        return made == wanted

    def say(index: int, actual: Trajectory) -> str:
        made, wanted = both(index, actual)
        return f"the calls were {matching.shown(made)}, not {matching.shown(wanted)}"

    return Average(_TRAJECTORY, rule.threshold, score, say)


def _response(asked: list[_Invocation], rule: _Criterion) -> Average:
    return Average(
        _RESPONSE,
        rule.threshold,
        lambda index, actual: rouge_1(actual.result.reply or "", asked[index].reply),
        lambda index, actual: (
            f"the reply was {matching.shown(actual.result.reply)}, not {matching.shown(asked[index].reply)}"
        ),
    )


def _from_old_form(data: list[Any], path: Path) -> dict[str, Any]:
    """ADK still reads a list of cases with `data`, and a bare list of turns with `query`."""
    cases = data if "data" in data[0] else [{"name": path.name, "data": data}]
    return {
        "eval_cases": [
            {
                "eval_id": case["name"],
                "session_input": case.get("initial_session"),
                "conversation": [_from_old_turn(turn) for turn in case["data"]],
            }
            for case in cases
        ]
    }


def _from_old_turn(turn: dict[str, Any]) -> dict[str, Any]:
    uses = turn.get("expected_tool_use") or ()
    return {
        "user_content": {"parts": [{"text": turn["query"]}]},
        "final_response": {"parts": [{"text": turn.get("reference")}]},
        "intermediate_data": {"tool_uses": [{"name": u["tool_name"], "args": u["tool_input"]} for u in uses]},
    }
