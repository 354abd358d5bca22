from pathlib import Path

import pytest

from tests.support.documents import pdf

MAKER = """
from graphtroupe import Context, File, Step, build

def make(context: Context) -> list[File]:
    return [File(name, "new") for name in context.message.split(",")]

graph = build(Step("make", make))
"""


@pytest.fixture(autouse=True)
def maker(write):
    write("maker.py", MAKER)


def saved():
    return {path.name: path.read_text() for path in Path("out").iterdir()}


def test_a_document_is_attached(cli, server, write):
    write("notes.docx", pdf(["Green tea"]))
    write("prices.csv", "item;price\r\nCafé;3\r\n".encode("cp1252"))
    server.script({"science-teacher": "Read."})
    done = cli("run", "science_teacher", "Read.", "--attach", "notes.docx", "--attach", "prices.csv")
    assert done.code == 0, done.err
    assert "Café,3" in server.requests[0].text and "notes.docx" in server.requests[0].text


def test_files_are_listed_and_can_be_saved_later(cli):
    done = cli("run", "maker.py", "a.txt", "--thread", "t")
    assert "File: a.txt (3 bytes)\nTo save: graphtroupe history files t --save-files FOLDER" in done.err
    assert not Path("a.txt").exists()
    cli("run", "maker.py", "b.txt", "--thread", "t")
    assert [file["name"] for file in cli("history", "files", "t", "--json").json["files"]] == [
        "a.txt",
        "b.txt",
    ]
    assert cli("history", "files", "t", "--save-files", "out").code == 0
    assert saved() == {"a.txt": "new", "b.txt": "new"}


def test_nothing_is_overwritten_and_the_same_file_is_saved_once(cli, write):
    write("out/a.txt", "mine")
    for _ in range(2):
        (file,) = cli("run", "maker.py", "a.txt", "--save-files", "out", "--json").json["files"]
        assert (file["name"], file["size"], Path(file["path"])) == ("a.txt", 3, Path("out/a-2.txt"))
    assert saved() == {"a.txt": "mine", "a-2.txt": "new"}


def test_nothing_is_written_outside_the_folder(cli, tmp_path):
    Path("out").mkdir()
    Path("out/link.txt").symlink_to(tmp_path / "elsewhere.txt")
    names = f"../up.txt,link.txt,..,nul.txt,a:b?c:d.txt,{'茶' * 150}.txt"
    files = cli("run", "maker.py", names, "--save-files", "out", "--json").json["files"]
    assert [file["path"] for file in files] == [
        str(Path("out", name))
        for name in ("up.txt", "link-2.txt", "file", "_nul.txt", "b_c_d.txt", f"{'茶' * 66}.txt")
    ]
    assert not (tmp_path / "elsewhere.txt").exists() and not Path("up.txt").exists()


def test_a_wrong_folder_is_refused_before_the_turn(cli):
    done = cli("run", "maker.py", "a.txt", "--save-files", "maker.py")
    assert done.code == 2 and "Cannot save files in maker.py: it is a file" in done.err
    assert cli("history", "--json").json == {"conversations": []}


def test_a_file_that_cannot_be_saved_fails_the_command(cli, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("ui.cli.files._write", full)
    done = cli("run", "maker.py", "a.txt", "--save-files", "out")
    assert (
        done.code == 1 and "Could not save a.txt (3 bytes): No space" in done.err and "To save:" in done.err
    )
