"""What a site says is data, and bounded."""

import gzip
import json
import uuid
from contextlib import closing

import pytest
from pydantic import ValidationError

from barnraise.agent.display import Display
from barnraise.agent.errors import ShortageError
from barnraise.agent.settings_file import change_settings, read_settings
from barnraise.agent.syncing import Sync
from barnraise.client.transport import Transport
from barnraise.protocol.errors import UnreachableError
from barnraise.protocol.work import Work
from tests.agent.homes import RUN, Home, take
from tests.training.rig import lease_of


def assignment():
    blob, version = {"hash": "0" * 64, "size": 1}, {"number": 0, "hash": "0" * 64}
    run, lease = RUN.model_dump(mode="json"), lease_of().model_dump(mode="json")
    run["blueprint"]["base"] = dict(blob)
    lease["data"] = [{"shard": dict(blob), "seed": 0, "first": 0, "count": 1}]
    route = [{"kind": "patch", "blob": blob, "version": version}]
    return {"type": "assignment", "run": run, "route": route, "lease": lease}


def texts_in(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, str):
            yield value, key
        elif isinstance(item, dict | list):
            yield from texts_in(item)


def test_no_text_of_an_assignment_can_be_a_path_but_the_names_that_are_only_shown():
    message, free = assignment(), set()
    Work.model_validate(message)
    for holder, key in list(texts_in(message)):
        before, holder[key] = holder[key], "../../.bashrc"
        try:
            Work.model_validate(message)
            free.add(key)
        except ValidationError:
            pass
        holder[key] = before
    assert free == {"name", "project"}


@pytest.mark.parametrize(
    "key", ["auto_map", "trust_remote_code", "_name_or_path", "attn_implementation"]
)
def test_a_model_cannot_name_code(key):
    message = assignment()
    message["run"]["blueprint"]["architecture"][key] = "someone/code"
    with pytest.raises(ValidationError):
        Work.model_validate(message)


def test_a_download_stays_within_its_claim_and_on_the_site(server, tmp_path):
    with Home(tmp_path, disk_gb=0.01) as home, closing(Transport(server.url)) as site:
        cache, blob = home.cache(site=site), home.blob(bytes(100_000))
        route = f"/api/v1/runs/1/blobs/{blob.hash}/"
        server.answers[route] = [
            (200, {}, bytes(200_000)),
            (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(10**7))),
            (302, {"Location": f"{server.url}/elsewhere"}, b""),
        ]
        sizes, count = [], home.traffic.received
        home.traffic.received = lambda n, check: (count(n, check), sizes.append(home.used_bytes()))
        for _ in range(3):
            with pytest.raises(UnreachableError):
                take(cache, blob)
        with pytest.raises(ShortageError):
            take(cache, blob.model_copy(update={"size": 10**12}))
    assert max(sizes) < 101_000
    assert [path for path, _ in server.requests] == [route] * 3


def test_an_endless_answer_is_cut_off(server, monkeypatch):
    monkeypatch.setattr("barnraise.client.transport._MAX_ANSWER_BYTES", 1_000)
    answer = {"type": "wait", "reason": "x" * 2_000, "seconds": 1}
    server.answers["/api/v1/work/"] = (200, {}, json.dumps(answer).encode())
    with closing(Transport(server.url)) as site, pytest.raises(UnreachableError):
        site.get("work/", Work)


def test_the_site_sets_only_what_is_a_setting_and_only_while_it_may(tmp_path):
    home = Home(tmp_path)
    path, sync = home.folders.settings, Sync(home.folders, str(uuid.uuid4()))

    def answer(**settings):
        with sync.exchanging() as exchange:
            exchange.from_site = settings
        return exchange.changes

    answer(hours='"\n[x]', disk_gb=5)
    answer(command="x", web_settings=False, disk_gb=7)
    assert read_settings(path).model_dump(exclude_defaults=True) == {"disk_gb": 7}
    change_settings(path, {"web_settings": False})
    answer(web_settings=True, disk_gb=9_000)
    assert answer() == {"web_settings": False, "disk_gb": 7}
    assert read_settings(path).disk_gb == 7


def test_its_words_cannot_steer_the_terminal(capsys):
    Display("site").note("\x1b]52;c;code\x07")
    assert "\x1b" not in capsys.readouterr().out
