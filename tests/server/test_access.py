import socket

import pytest

from graphtroupe.errors import UsageError
from graphtroupe.server.access import Access
from graphtroupe.settings import load_settings
from ui.cli import main

ANN, BOB = "ann-0123456789abcdef", "bob:0123456789abcdef"


@pytest.fixture
def no_binding(monkeypatch):
    monkeypatch.setattr(socket.socket, "bind", lambda *_: pytest.fail("A socket was bound."))


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "team.example", "localhost.example"])
def test_other_addresses_are_refused_without_tokens(host, no_binding, capsys):
    assert main(["serve", "--host", host]) == 2
    assert "GRAPHTROUPE_SERVER_TOKENS" in capsys.readouterr().err
    Access(f"ann:{ANN}").check_address(host)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "localhost"])
def test_an_old_python_is_named(host, no_binding, monkeypatch, capsys):
    monkeypatch.setattr(
        "graphtroupe.server.services.sys", type("Sys", (), {"version_info": (3, 11), "version": "3.11.7"})
    )
    assert main(["serve", "--host", host]) == 2
    assert "needs Python 3.12 or later, and this is 3.11.7" in capsys.readouterr().err


@pytest.mark.parametrize("listing", [f"ann:{ANN},bob:{BOB}", f" ann : {ANN} ;\r\n bob:{BOB}, \n"])
def test_tokens_map_to_users_and_count_as_secrets(listing, monkeypatch):
    access = Access(listing)
    assert access.identify({"authorization": f"bearer {ANN}"}) == "ann"
    assert access.identify({"x-api-key": BOB}) == "bob"
    for headers in ({}, {"authorization": "Bearer "}, {"x-api-key": ANN[:-1]}, {"host": "localhost"}):
        with pytest.raises(PermissionError):
            access.identify(headers)
    monkeypatch.setenv("GRAPHTROUPE_SERVER_TOKENS", listing)
    assert {ANN, BOB} <= set(load_settings().secrets())


@pytest.mark.parametrize(
    "listing",
    [ANN, "ann:short", f"system:{ANN}", f"a/b:{ANN}", f"ann:{ANN},bob:{ANN}", f"ann:{ANN} bob:{BOB}", ","],
)
def test_a_wrong_list_is_refused_without_quoting_it(listing):
    with pytest.raises(UsageError, match="GRAPHTROUPE_SERVER_TOKENS") as refusal:
        Access(listing)
    assert ANN not in str(refusal.value)


def test_without_tokens_web_pages_are_kept_out():
    access = Access(None)
    assert {access.identify({"host": host}) for host in ("127.0.0.1:2026", "[::1]:2026", "localhost")} == {
        "default"
    }
    for headers in ({"host": "page.example:2026"}, {"host": "["}, {"host": "localhost", "origin": "null"}):
        with pytest.raises(PermissionError):
            access.identify(headers)
