"""Every address here is a loopback server that the test started; names go to a replaced resolver."""

import io
import itertools
import shutil
import socket
import ssl
import subprocess
import sys
import threading

import pytest
from langchain_core.tools import ToolException
from PIL import Image, ImageDraw, ImageFont

from graphtroupe.attachments import Attachment, load_attachment
from tools import images
from tools.images import load_image, read_text

CHINESE_FONTS = (
    "NotoSansCJK-Regular.ttc",
    "NotoSerifCJK-Bold.ttc",
    "wqy-zenhei.ttc",
    "msyh.ttc",
    "Songti.ttc",
)


def drawn(text="", font=None, page="white", ink="black"):
    image = Image.new("RGBA", (560, 160), page)
    ImageDraw.Draw(image).text((20, 15), text, ink, font or ImageFont.load_default(44), spacing=16)
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return load_attachment(("sign.png", buffer.getvalue()))


SIGN = drawn()


def picture(_):
    return 200, {}, SIGN.data


def redirect(to):
    return lambda _: (302, {"Location": to}, b"")


def refusal(reference, attachments=()):
    with pytest.raises(ToolException) as caught:
        load_image(reference, attachments)
    return str(caught.value)


@pytest.fixture
def dns(monkeypatch):
    """Maps a name to the addresses of each successive look-up."""
    answers, real = {}, socket.getaddrinfo

    def resolve(host, port, *_, **__):
        if host.endswith(".test") and host not in answers:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        hosts = answers[host].pop(0) if host in answers else [host]
        numeric = {"type": socket.SOCK_STREAM, "flags": socket.AI_NUMERICHOST}
        return [entry for one in hosts for entry in real(one, port, **numeric)]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return answers


@pytest.fixture
def inside(serve, dns, monkeypatch):
    """A server on the one loopback address that stays private, while 127.0.0.1 plays a public one."""
    is_public = images._is_public
    monkeypatch.setattr(images, "_is_public", lambda address: address == "127.0.0.1" or is_public(address))
    try:
        return serve(picture, ("127.0.0.2", 0))
    except OSError:
        pytest.skip("This system has only one loopback address.")


@pytest.fixture
def allowed(dns, monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_ALLOW_PRIVATE_URLS", "true")


@pytest.mark.parametrize("reference", ["sign.png", " `Sign.PNG` ", "attachment://sign.png"])
def test_an_attachment_by_name_and_the_latest_of_that_name(reference):
    assert load_image(reference, [drawn("older"), SIGN]) == SIGN


@pytest.mark.parametrize("reference", ["sign.png", '"sign.png"', "attachment://sign.png"])
def test_the_exact_name_wins_over_one_in_another_case(reference):
    other = load_attachment(("Sign.png", drawn("other").data))
    assert load_image(reference, [SIGN, other]) == SIGN
    assert load_image(reference, [other, SIGN]) == SIGN


def test_local_files_are_out_of_reach(tmp_path):
    path = tmp_path / "local.png"
    path.write_bytes(SIGN.data)
    for reference in (str(path), path.name, path.as_uri(), ""):
        assert 'The attachments are: "sign.png"' in refusal(reference, [SIGN])
    assert "Attach an image" in refusal(path.name)


def test_an_unchecked_attachment_is_checked():
    broken = Attachment("a.png", "image/png", b"words")
    assert "not an image" in refusal("a.png", [broken])
    with pytest.raises(ToolException, match="not an image"):
        read_text(broken)


@pytest.mark.parametrize("host", ["127.0.0.1", "[::ffff:127.0.0.1]", "shop.test"])
def test_a_private_address_is_refused_however_it_is_written(serve, dns, host):
    server = serve(picture)
    dns["shop.test"] = [["127.0.0.1"]]
    assert "private address" in refusal(f"http://{host}:{server.server_port}/a.png")
    assert not server.seen


def test_a_redirect_to_a_private_address_is_refused(serve, inside):
    outside = serve(redirect(inside.url))
    assert "private address" in refusal(outside.url)
    assert outside.seen and not inside.seen


def test_one_private_address_among_a_names_addresses_is_enough(serve, inside, dns):
    outside = serve(picture, ("127.0.0.1", inside.server_port))
    dns["shop.test"] = [["127.0.0.1", "127.0.0.2"]]
    assert "private address" in refusal(f"http://shop.test:{inside.server_port}/")
    assert not outside.seen and not inside.seen


def test_a_name_that_changes_its_address_after_the_check_gains_nothing(serve, inside, dns, monkeypatch):
    monkeypatch.setenv("http_proxy", inside.url)
    outside = serve(picture, ("127.0.0.1", inside.server_port))
    dns["shop.test"] = [["127.0.0.1"], ["127.0.0.2"]]
    assert load_image(f"http://shop.test:{inside.server_port}/sign.png?size=2", []) == SIGN
    assert outside.seen[0].headers["Host"] == f"shop.test:{inside.server_port}"
    assert not inside.seen


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_https_checks_the_certificate_against_the_name(serve, dns, allowed, monkeypatch):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=shop.test"
    subprocess.run(
        [*make.split(), "-addext", "subjectAltName=DNS:shop.test"], check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    monkeypatch.setenv("SSL_CERT_FILE", "cert.pem")
    port = serve(picture, tls=tls).server_port
    dns["shop.test"], dns["other.test"] = [["127.0.0.1"]], [["127.0.0.1"]]
    assert load_image(f"https://shop.test:{port}/sign.png", []) == SIGN
    assert "CERTIFICATE_VERIFY_FAILED" in refusal(f"https://other.test:{port}/sign.png")


def test_redirects_are_followed(serve, allowed):
    server = serve(
        lambda request: (picture if request.path == "/sign.png" else redirect("sign.png"))(request)
    )
    assert load_image(f"{server.url}/old", []) == SIGN


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (redirect("/again"), "redirects more than 5 times"),
        (redirect("file:///sign.png"), "http(s)"),
        (lambda _: (404, {}, b""), "HTTP 404"),
        (lambda _: (200, {}, b"<html>"), "not an image"),
        (lambda _: (200, {"Content-Length": "99999999999"}, b""), "larger than 20 MB"),
        (lambda _: (200, {}, itertools.repeat(bytes(2**20))), "larger than 20 MB"),
        (lambda _: (200, {"Content-Length": "99999"}, SIGN.data), "complete message"),
    ],
)
def test_a_bad_download_names_its_cause(serve, allowed, answer, cause):
    assert cause in refusal(serve(answer).url)


@pytest.mark.parametrize(
    ("url", "cause"),
    [("http://unknown.test/a", "not found"), ("http://", "http(s)"), ("http://a:b/", "port")],
)
def test_a_bad_url_names_its_cause(dns, url, cause):
    assert cause in refusal(url)


def test_a_stalled_download_is_given_up_on(serve, allowed, monkeypatch):
    monkeypatch.setattr(images, "_DOWNLOAD_SECONDS", 0.2)
    done = threading.Event()
    assert "took too long" in refusal(serve(lambda request: done.wait() and picture(request)).url)
    done.set()


@pytest.mark.slow
def test_english_is_read_line_by_line():
    assert read_text(drawn("Big summer sale\nCall 555 0199")) == "Big summer sale\nCall 555 0199"


@pytest.mark.slow
def test_chinese_is_read():
    for name in CHINESE_FONTS:
        try:
            font = ImageFont.truetype(name, 44)
        except OSError:
            continue
        assert read_text(drawn("欢迎来到北京\n今天天气很好", font)) == "欢迎来到北京\n今天天气很好"
        return
    pytest.skip("needs a Chinese font, such as Debian's fonts-noto-cjk")


@pytest.mark.slow
def test_white_lettering_on_nothing_is_read_and_a_blank_page_is_empty():
    assert read_text(drawn("Keep out", page=(0, 0, 0, 0), ink="white")) == "Keep out"
    assert read_text(SIGN) == ""


def test_without_the_extra_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "rapidocr", None)
    with pytest.raises(ToolException, match=r"pip install \"\.\[ocr\]\""):
        read_text(SIGN)
