"""A `Switch` on the command line."""

DESK = """
from typing import Literal
from graphtroupe import Agent, Context, Sequential, Step, Switch, build

def triage(context: Context) -> Literal["buy", "browse", "spam", "<b>help", "talk"]:
    return context.message

seller = Step("seller", lambda: "We have tea.")
talk = Sequential("talk", [Agent("first", "Talk."), Agent("second", "Talk.")])
cases = {"buy": seller, "browse": seller, "spam": None, "talk": talk}
route = Switch("route", on="kind", cases=cases, default=Agent("helper", "Help."))
graph = build(Sequential("desk", [Step("triage", triage, output_key="kind"), route]))
"""


def test_check_lists_the_cases_and_counts_the_dearest(cli, write):
    write("desk.py", DESK)
    out = cli("check", "desk.py").out
    assert (
        "route switches on kind\n  buy, browse: seller\n  spam: nothing\n  talk: talk\n  default: helper"
        in out
    )
    assert "read by route" in out and "run to the end: 2." in out


def test_a_run_and_an_export_name_the_choice(cli, write):
    write("desk.py", DESK)
    assert '[route]\n  -> "browse" runs seller' in cli("run", "desk.py", "browse", "--thread", "t").out
    assert '"spam" runs nothing' in cli("run", "desk.py", "spam", "--thread", "t").out
    assert '**route** chose **seller** for `"browse"`.' in cli("history", "export", "t").out
