"""Finds the doctests and asserts in a text, and runs code against them in the sandbox."""

import ast
import doctest
import json
import re
import secrets
import textwrap
import warnings

from markdown_it import MarkdownIt
from pydantic import BaseModel

from tools.code import run_python

MAX_ASSERT_LINES = 30


class Example(BaseModel):
    source: str
    want: str | None = None
    """What a doctest must show. None for an assert."""


class Outcome(BaseModel):
    test: str
    passed: bool
    problem: str = ""


def code_in(reply: str) -> str:
    """The code blocks of a reply that define something, or the reply itself if it has no block."""
    blocks = _blocks(reply) or [reply.strip()]
    defining = [block for block in blocks if re.search(r"^(def|class|async def) ", block, re.MULTILINE)]
    return "\n\n".join(defining or blocks[:1]).strip()


def examples_in(text: str) -> list[Example]:
    """The text's doctests, and then its asserts. They may stand in code blocks or in prose."""
    text = "\n".join(text.splitlines())
    asserts = []
    for part in [*_blocks(text), re.sub(r"(?ms)^ {0,3}```[^`\n]*$.*?(^ {0,3}```|\Z)", "", text)]:
        tree = _parse(textwrap.dedent(part))
        asserts += _asserts_in_code(tree) if tree else _asserts_in_prose(part)
    return [*_doctests(text), *(Example(source=source) for source in dict.fromkeys(asserts))]


def _blocks(text: str) -> list[str]:
    return [token.content for token in MarkdownIt().parse(text) if token.markup.startswith("```")]


def _parse(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _doctests(text: str) -> list[Example]:
    """More lenient than `doctest`, since a message is indented and quoted in any way."""
    text = re.sub(r"(?m)(\"\"\"|'''|```)[ \t]*$", "\n", text)
    text = re.sub(r"(?<=[.:]) >>> ", "\n>>> ", text)
    pattern = r"(?m)^[ \t]*>>> ?(\S.*(?:\n[ \t]*\.\.\. .*)*)((?:\n(?![ \t]*(?:>>>|assert |$)).*)*)"
    found, setup = [], ""
    for source, want in re.findall(pattern, text):
        source, want = re.sub(r"\n[ \t]*\.\.\. ", "\n", source), textwrap.dedent(want).strip()
        last = tree.body[-1] if (tree := _parse(source)) and tree.body else None
        if not want and isinstance(last, ast.Expr) and isinstance(last.value, ast.Compare):
            want = "True"
        if want or not tree or isinstance(last, ast.Assert):
            found.append(Example(source=setup + source, want=want or None))
            setup = ""
        else:
            setup += f"{source}\n"
    return found


def _asserts_in_code(tree: ast.Module) -> list[str]:
    """Each statement that asserts, after the statements that prepare for it."""
    found, setup = [], ""
    for node in tree.body:
        source = ast.unparse(node)
        if isinstance(node, ast.FunctionDef) and node.name.startswith("test"):
            source += f"\n{node.name}()"
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            continue  # It would replace the code that is being tested.
        elif isinstance(node, ast.If) and "__name__" in ast.unparse(node.test):
            source = ast.unparse(ast.Module(node.body, []))
        if any(isinstance(part, ast.Assert) for part in ast.walk(node)):
            found.append(setup + source)
            setup = ""
        else:
            setup += f"{source}\n"
    return found


def _asserts_in_prose(text: str) -> list[str]:
    found = []
    text = re.sub(r"(?m)^[ \t]*(>>>|\.\.\.).*", "", text)
    for part in re.split(r"(?=\bassert\b)", text)[1:]:
        lines = part.partition("`")[0].split("\n")[:MAX_ASSERT_LINES]
        starts = ["\n".join(lines[:count]) for count in range(1, len(lines) + 1)]
        starts.insert(1, lines[0].partition(". ")[0])
        tried = (re.sub(r"(,? and|[.,;])$", "", start.rstrip()) for start in starts)
        source = next(filter(_parse, tried), lines[0])
        # The English word is no test. A mistyped test is kept, so that it is seen to fail.
        if re.match(r"assert\W+(not )?[\w.]+\(", source) or ("(" in source and _parse(source)):
            found.append(source)
    return found


# Runs inside the sandbox. A report begins with a random mark, which the tested code is not given, and an
# example that has no report has failed. So neither printing nor exiting early can pass for success.
_RUNNER = """
import ast, io, json, sys

def run(code, sources, mark, out=sys.stdout, dumps=json.dumps):
    module = sys.modules["solution"] = type(sys)("solution")

    def attempt(source, is_example):
        sys.stdout = sys.stderr = shown = io.StringIO()
        try:
            tree = ast.parse(source, "<code>")
            last = [tree.body.pop()] if is_example else []
            exec(compile(tree, "<code>", "exec"), vars(module))
            shown.seek(0), shown.truncate()
            if last and isinstance(last[0], ast.Assert) and isinstance(test := last[0].test, ast.Compare):
                test.left = ast.NamedExpr(ast.Name("_got", ast.Store()), test.left)
                last[0].msg = last[0].msg or ast.parse("f'got {_got!r}'", mode="eval").body
            exec(compile(ast.fix_missing_locations(ast.Interactive(last)), "<test>", "single"), vars(module))
            return shown.getvalue(), None
        except BaseException as error:
            return "", f"{type(error).__name__}: {error}".removesuffix(": ")[:300]

    _, broken = attempt(code, False)
    for source, length in sources:
        shown, error = ("", f"The code did not load. {broken}") if broken else attempt(source, True)
        out.write(f"\\n{mark}{dumps([shown[:length], error])}\\n")
"""


def run_examples(code: str, examples: list[Example]) -> list[Outcome]:
    """One outcome for each example. What a doctest expects is compared here, outside the sandbox."""
    mark = secrets.token_hex(8)
    sources = [(each.source, 0 if each.want is None else 2 * len(each.want) + 300) for each in examples]
    output = run_python(f"{_RUNNER}\nrun({code!r}, {sources!r}, {mark!r})")["output"]
    reports = iter(re.findall(rf"(?m)^{mark}(\[.*\])$", output))
    ending = output.strip().rpartition("\n")[2][:300]
    unfinished = json.dumps(["", f"It did not finish. {'' if mark in ending else ending}".strip()])
    return [_judge(example, *json.loads(next(reports, unfinished))) for example in examples]


def _judge(example: Example, shown: str, error: str | None) -> Outcome:
    want, shown = example.want, shown.strip()
    if want is None:
        passed = error is None
    elif want.startswith("Traceback"):
        passed = error is not None and _same(want.splitlines()[-1].strip(), error)
    else:
        passed = error is None and _same(want, shown or "None")
    problem = "" if passed else error or f"Got {shown or None}"
    test = example.source if want is None else f"{example.source}  # expected: {' '.join(want.split())}"
    return Outcome(test=test, passed=passed, problem=problem)


def _same(want: str, got: str) -> bool:
    if doctest.OutputChecker().check_output(want, got, doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS):
        return True
    try:  # People write "a" where Python shows 'a'.
        return bool(ast.literal_eval(want) == ast.literal_eval(got))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return False
