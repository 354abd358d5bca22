"""`run --id`, and an empty `--user`."""

import pytest


@pytest.mark.parametrize("thread", [(), ("--thread", "t")])
def test_the_same_command_with_an_id_runs_once(cli, server, thread):
    server.script({"*": "Air scatters blue light."})
    command = ("run", "science_teacher", "Why?", "--id", "request-81", *thread)
    first = cli(*command, "--json").json
    assert cli(*command, "--json").json == first
    assert cli(*command).out.count(first["reply"]) == 1 and len(server.requests) == 1
    other = cli("run", "science_teacher", "How?", "--id", "request-81", *thread)
    assert other.code == 2 and "other text" in other.err


def test_an_id_needs_one_message(cli, server):
    refused = cli("run", "science_teacher", "--id", "a")
    assert refused.code == 2 and "cannot chat" in refused.err


def test_an_empty_user_opens_no_named_users_thread(cli, server):
    cli("run", "science_teacher", "Why?", "--thread", "t", "--user", "ana")
    refused = cli("run", "science_teacher", "And?", "--thread", "t", "--user", "")
    assert refused.code == 2 and "another user" in refused.err
    assert cli("history", "--user", "", "--json").json == {"conversations": []}
