import os
import re
from pathlib import Path

import pytest

from graphtroupe.errors import UsageError
from graphtroupe.settings import VARIABLES, load_settings

ROOT = Path(__file__).parents[1]
KEY = "AIzaSyD-0123456789_abcdef"
CLEAN = f"# Réglages\nGOOGLE_API_KEY={KEY}\nGRAPHTROUPE_MAX_MODEL_CALLS=7\n"
BARE = CLEAN.partition("\n")[2]


def load(content):
    Path(".env").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_settings()


SAVED = {
    "clean": CLEAN,
    "BOM": BARE.encode("utf-8-sig"),
    "two files joined": "".join(f"\ufeff{line}\n" for line in BARE.splitlines()),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without BOM": CLEAN.encode("utf-16-le"),
    "UTF-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "Latin-1": CLEAN.encode("latin-1"),
    "GBK": ("# 设置\n" + BARE).encode("gbk"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "double quotes": re.sub("=(.*)", r'="\1"', CLEAN),
    "single quotes": re.sub("=(.*)", r"='\1'", CLEAN),
    "curly quotes": re.sub("=(.*)", r"=“\1”", CLEAN),
    "spaces": re.sub("(.*)=(.*)", "  \\1 = \\2 \u00a0", CLEAN),
    "comments": re.sub("=(.*)", r"=\1  # mine", CLEAN),
    "export": re.sub("(?m)^G", "export G", CLEAN),
    "cmd": re.sub("(?m)^G", "set G", CLEAN),
    "PowerShell": re.sub("(?m)^(G.*)=(.*)", r'$env:\1 = "\2"', CLEAN),
    "lower case": re.sub("(?m)^G.*=", lambda name: name[0].lower(), CLEAN),
    "other name": CLEAN.replace("GOOGLE", "GEMINI"),
    "other name beside an empty one": CLEAN.replace("GOOGLE", "GEMINI") + "GOOGLE_API_KEY=\n",
    "other name beside a placeholder": CLEAN.replace("GOOGLE", "GEMINI") + "GOOGLE_API_KEY=your-key\n",
    "other programs' lines": CLEAN + 'DEBUG\nPEM="one\ntwo"\n',
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it(content):
    settings = load(content)
    assert (settings.google_api_key.get_secret_value(), settings.max_model_calls) == (KEY, 7)
    assert settings.placeholders == ()


@pytest.mark.parametrize(
    "value",
    [
        "",
        '""',
        "  # paste it here",
        "your-api-key",
        "YOUR_KEY_HERE",
        "<key>",
        "...",
        "sk-xxxx",
        "AIza...",
        "你的密钥",
    ],
)
def test_a_placeholder_is_no_key(value):
    assert load(f"GOOGLE_API_KEY={value}\n").google_api_key is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("GRAPHTROUPE_MAX_MODEL_CALLS=many", "GRAPHTROUPE_MAX_MODEL_CALLS in .env is wrong: it should be"),
        ("GRAPHTROUPE_MAX_TRANSFERS=0\nGRAPHTROUPE_VISION=maybe", "MAX_TRANSFERS .*greater than 0.*VISION"),
        ("GRAPHTROUPE_MODEL_TIMEOUT=nan", "GRAPHTROUPE_MODEL_TIMEOUT"),
        ("GRAPHTROUPE_SEARCH=bing", "'duckduckgo' or 'google'"),
        ("OPENAI_BASE_URL=localhost:11434", "OPENAI_BASE_URL .* starts with http://"),
        ("OPENAI_BASE_URL=http://localhost:port", "OPENAI_BASE_URL"),
        (f"GEMINI_API_KEY={KEY} {KEY}", "GEMINI_API_KEY in .env is wrong: .*copy it again"),
        (f'# One\n\nGOOGLE_API_KEY="{KEY}\n', "Line 3 of .env"),
        (f"GOOGLE_API_KEY: {KEY}", "Line 1 of .env"),
        (f"GOOGLE_API_KEY:{KEY}", "Line 1 of .env"),
        (f"GOOGLE_API_KEY＝{KEY}", "Line 1 of .env"),
        (f"A=1\n{KEY}", "Line 2 of .env"),
        ("GRAPHTROUPE_MODLE=local", "Did you mean GRAPHTROUPE_MODEL"),
        (f"GRAPHTROUPE_GOOGLE_API_KEY={KEY}", "Did you mean GOOGLE_API_KEY"),
        ("GRAPHTROUPE_MODEL=local:/données".encode("latin-1"), "Save the file as UTF-8"),
        (r"{\rtf1\ansi A=1}", "not a plain text file"),
        (b"PK\x03\x04\x00\x00", "not a plain text file"),
        (b"#" * 1_000_001, "too large"),
    ],
    ids=lambda value: ascii(value[:28]),
)
def test_a_mistake_is_named_in_one_line_without_the_key(content, message):
    with pytest.raises(UsageError, match=message) as caught:
        load(content)
    assert "\n" not in str(caught.value)
    assert KEY not in str(caught.value)


def test_a_windows_path_in_quotes_keeps_its_backslashes():
    assert load(r'GRAPHTROUPE_MODEL="local:C:\new\tiny.gguf"').model == r"local:C:\new\tiny.gguf"


def test_the_environment_wins_unless_it_is_empty(monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", '"from-the-environment"\r')
    monkeypatch.setenv("GRAPHTROUPE_MAX_MODEL_CALLS", "")
    settings = load(CLEAN)
    assert (settings.google_api_key.get_secret_value(), settings.max_model_calls) == (
        "from-the-environment",
        7,
    )


def test_settings_are_cached_until_something_changes(monkeypatch, tmp_path):
    assert load(CLEAN) is load_settings()
    assert load(CLEAN.replace("=7", "=8")).max_model_calls == 8
    monkeypatch.setenv("GRAPHTROUPE_MAX_MODEL_CALLS", "9")
    assert load_settings().max_model_calls == 9
    Path(".env").unlink()
    monkeypatch.setenv("GRAPHTROUPE_HOME", "data")
    assert (load_settings().google_api_key, load_settings().home) == (None, tmp_path / "data")
    Path(".env").mkdir()  # A virtual environment.
    monkeypatch.chdir(".env")
    assert load_settings().home == tmp_path / ".env" / "data"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAPHTROUPE_HOME", "~/data")
    assert load_settings().home == Path.home() / "data"


def test_keys_stay_out_of_sight_and_out_of_the_environment():
    other = "sk-ant-0123456789abcdef"
    settings = load(f"{CLEAN}ANTHROPIC_API_KEY={other}\n")
    assert {KEY, other} <= set(settings.secrets())
    assert not re.search(f"{KEY}|{other}", f"{settings!r} {settings} {settings.model_dump_json()}")
    assert "GOOGLE_API_KEY" not in os.environ


@pytest.mark.parametrize("file", [".env.example", "docs/settings.md"])
def test_every_setting_is_listed_and_no_other(file):
    text = (ROOT / file).read_text(encoding="utf-8")
    assert set(re.findall(r"\b(?:GRAPHTROUPE|GOOGLE|GEMINI|OPENAI)_[A-Z_]+", text)) == set(VARIABLES)


def test_the_example_changes_nothing_until_its_lines_are_used():
    example = (ROOT / ".env.example").read_text(encoding="utf-8")
    assert load_settings().model_dump() == load(example).model_dump()
    assert load(re.sub(r"(?m)^# (?=\w+=)", "", example)).requests_per_minute == 15
