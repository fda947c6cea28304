"""Whatever is said on a socket, or in its handshake, the site answers in an orderly way."""

import json

import pytest
from asgiref.sync import async_to_sync
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from barnraise.protocol import sockets
from tests.factories import Volunteer, make_user
from tests.site.test_sockets import PATIENCE, Socket, connected, cookie, like_a_server

pytestmark = pytest.mark.django_db(transaction=True)
brief = settings(
    max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)
near_misses = st.fixed_dictionaries(
    {"type": st.sampled_from(["heartbeat", "wake", "halt", "relay", "expel"]) | values},
    optional=dict.fromkeys({"text", *sockets.Heartbeat.model_fields} - {"type"}, values),
)
frames = st.one_of(
    st.builds(lambda data: {"bytes": data}, st.binary()),
    st.builds(lambda text: {"text": text}, st.text() | (values | near_misses).map(json.dumps)),
)
field = st.text(st.characters(min_codepoint=32, max_codepoint=255), max_size=40)


def is_heartbeat(frame):
    try:
        return bool(sockets.Heartbeat.model_validate_json(frame.get("text", "")))
    except ValidationError:
        return False


def test_anything_but_a_heartbeat_closes_a_devices_socket_and_a_pages_ignores_all(owner):
    token = Volunteer(owner).token

    async def speak(said):
        async with connected(sockets.DEVICE_SOCKET_PATH, authorization=f"Bearer {token}") as socket:
            assert (await socket.hear())["type"] == "welcome"
            for frame in said:
                await socket.send_input({"type": "websocket.receive", **frame})
            if not all(map(is_heartbeat, said)):
                assert await socket.hear() == {"closed": sockets.CLOSE_BAD_MESSAGE}
        assert socket.output_queue.empty() or not all(map(is_heartbeat, said))
        async with connected("/ws/account/", **signed_in) as page:
            for frame in said:
                await page.send_input({"type": "websocket.receive", **frame})
        assert page.output_queue.empty()

    signed_in = cookie(make_user())

    @brief
    @given(st.lists(frames, min_size=1, max_size=3))
    @example([{"text": "[" * 16_000}])
    @example([{"text": '{"type": "heartbeat"}'}, {"text": "9" * 16_000}])
    def check(said):
        async_to_sync(speak)(said)

    check()


def test_a_handshake_without_a_real_token_or_session_is_refused():
    async def knock(scope):
        socket = Socket(like_a_server, {"type": "websocket", **scope})
        await socket.send_input({"type": "websocket.connect"})
        answer = await socket.receive_output(PATIENCE)
        await socket.send_input({"type": "websocket.disconnect", "code": 1006})
        await socket.wait(PATIENCE)
        return answer["type"]

    @brief
    @given(
        path=st.sampled_from([sockets.DEVICE_SOCKET_PATH, "/ws/account/"])
        | st.builds("/ws/runs/{}/".format, st.integers(0, 10**30) | st.text()),
        headers=st.fixed_dictionaries(
            {},
            optional={
                "authorization": field | field.map("Bearer {}".format),
                "cookie": field | field.map("sessionid={}".format),
                "origin": field,
                "host": field,
            },
        ),
        offers=st.lists(field | field.map("bearer.{}".format), max_size=2),
    )
    def check(path, headers, offers):
        pairs = [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
        scope = {"path": path, "headers": pairs, "subprotocols": offers}
        assert async_to_sync(knock)(scope) == "websocket.close"

    check()
