import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner
from helpers.browser import run_studio, send_request

from oiparts_ros.cli import main
from oiparts_ros.demo import scene

# Loads a snapshot, opens the websocket and fetches the objects, all without a token.
CHECK_ACCESS_SCRIPT = """async ([url, key]) => {
  const waitForSuccess = (target, successEvent) => new Promise((resolve) => {
    target.addEventListener(successEvent, () => resolve(true));
    target.addEventListener("error", () => resolve(false));
  });
  return [
    await waitForSuccess(Object.assign(new Image(), { src: `${url}api/snapshots/${key}` }), "load"),
    await waitForSuccess(new WebSocket(`${url.replace("http", "ws")}api/frames`), "open"),
    await fetch(`${url}api/objects`).then(({ ok }) => ok, () => false),
  ];
}"""


@pytest.fixture
def other_origin():
    """The URL of an empty page that differs from the studio's origin only by its port."""

    class EmptyPageHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), EmptyPageHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_another_origin_cannot_read_or_embed_the_studio(studio, studio_url, other_origin, blank_stream):
    arguments = [studio_url, studio.freeze_frame()]
    assert studio.page.evaluate(CHECK_ACCESS_SCRIPT, arguments) == [True] * 3

    other_page = studio.page.context.new_page()
    other_page.goto(other_origin)
    assert other_page.evaluate(CHECK_ACCESS_SCRIPT, arguments) == [False] * 3
    with other_page.expect_event("requestfailed") as failed_request:
        other_page.set_content(f'<iframe src="{studio_url}"></iframe>')
    assert failed_request.value.url == studio_url
    assert failed_request.value.failure == "net::ERR_BLOCKED_BY_RESPONSE"


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.invalid"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "other.invalid", "Origin": "http://other.invalid"},
        {"Host": "127.0.0.1.other.invalid:80"},
    ],
)
def test_a_cross_origin_request_is_rejected(studio_url, live_node, headers):
    response = send_request(f"{studio_url}api/objects?name={scene.NAME}", "DELETE", headers=headers)
    assert response.status_code == 403
    assert [taught.name for taught in live_node.client.list_objects()] == [scene.NAME]


@pytest.mark.parametrize("host", ["localhost:9000", "[::1]:9000", "127.0.0.1"])
def test_a_loopback_host_header_may_have_any_port(studio_url, host):
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert send_request(f"{studio_url}api/objects", headers=headers).status_code == 200


def test_a_non_loopback_address_requires_the_token(open_page, live_node, blank_stream):
    with run_studio(live_node, "--host", "0.0.0.0") as printed_url:
        url = f"http://127.0.0.1:{urlsplit(printed_url).port}/"
        token = printed_url.partition("#token=")[2]
        for invalid_token in ("", token[:-1], "é"):
            assert send_request(f"{url}api/objects", params={"token": invalid_token}).status_code == 401

        with_token = open_page(f"{url}#token={token}")
        key = with_token.freeze_frame()
        assert with_token.page.url == url

        without_token = open_page(url)
        without_token.fill_input("Token", token[::-1])
        assert without_token.page.evaluate(CHECK_ACCESS_SCRIPT, [url, key]) == [False] * 3
        without_token.press_keys("Enter")
        without_token.expect_text("That is not the token")
        without_token.fill_input("Token", token)
        without_token.press_keys("Enter")
        without_token.expect_text(scene.NAME)


def test_a_short_token_and_a_port_in_use_are_rejected(studio_url, live_node):
    environment = {"ROS_DOMAIN_ID": str(live_node.client.node.context.get_domain_id())}
    for arguments, expected_message in (
        (["--port", "0", "--token", "1234"], "at least 16"),
        (["--port", str(urlsplit(studio_url).port)], "choose another --host or --port"),
    ):
        result = CliRunner(env=environment).invoke(main, ["studio", *arguments], catch_exceptions=False)
        assert result.exit_code == 1
        assert expected_message in result.stderr


@pytest.mark.parametrize(
    ("path", "body", "expected_status"),
    [
        ("api/snapshots", {"files": {"a.png": "bm90IGEgcGljdHVyZQ=="}}, 400),
        ("api/snapshots", {"files": {}}, 400),
        ("api/snapshots", {"files": 3}, 400),
        ("api/snapshots/unknown/predict", {"name": scene.NAME}, 410),
        ("api/frames/unknown/freeze", None, 410),
        ("api/frames/unknown/reject", {"x": 1, "y": 0}, 400),
    ],
)
def test_an_invalid_request_gets_an_error_status(studio_url, path, body, expected_status):
    assert send_request(studio_url + path, "POST", json=body).status_code == expected_status
