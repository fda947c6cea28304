import json
import logging
import subprocess
import sys

import pytest
from django.urls import reverse

from barnraise_web.ops.monitoring.logs import JsonFormatter, TextFormatter
from barnraise_web.ops.monitoring.redacting import Redactor

SECRET = "s3cr3tS3CR3T-s3cr3tS3CR3T_s3cr3t"
LEAKS = [
    f"the token brn_{SECRET}/gpu0 is unknown",
    f"hf_{SECRET} and whsec_{SECRET}=",
    f"Authorization: Bearer {SECRET}",
    f"['barnraise', 'bearer.{SECRET}']",
    f"postgresql://barnraise:{SECRET}@db:5432/barnraise",
    f"redis://:p@ss/{SECRET}@cache:6379/0",
    f"host=db password={SECRET} user=me",
    f"{{'password1': 'two {SECRET}', \"token\": \"{SECRET}\"}}",
    f"403 for 'https://s3.example.org/b/k?X-Amz-Date=1&X-Amz-Signature={SECRET}'",
    f"/link/?code={SECRET}",
    f"/accounts/login/?next=%2Finvitations%2F{SECRET}%2F",
    f"Cookie: sessionid={SECRET}; theme=dark",
    "Internal Server Error: " + reverse("pages:invitation", args=[SECRET]),
    reverse("pages:signup_link", args=[f"a:b.{SECRET}"]),
    reverse("account_confirm_email", args=[f"MQ:1a:{SECRET}"]),
    reverse("account_reset_password_from_key", args=["1", SECRET]),
]


def failure(text):
    try:
        raise RuntimeError("outer") from ValueError(text)
    except RuntimeError:
        record = logging.LogRecord("a", logging.ERROR, "", 0, "Saw %s", (text,), sys.exc_info())
    record.fields = {"detail": {"inner": text}, "status": 500}
    return record


@pytest.mark.parametrize("formatter", [TextFormatter, JsonFormatter])
def test_no_secret_is_left_in_a_message_a_field_or_a_traceback(formatter):
    for text in LEAKS:
        line = formatter().format(failure(text))
        assert "s3cr3t" not in line, text
        assert "ValueError" in line


def test_a_record_is_one_line_of_json():
    line = JsonFormatter().format(failure('two\nlines, "quoted" at /a/?b=c'))
    entry = json.loads(line)
    assert "\n" not in line
    assert (entry["level"], entry["logger"], entry["status"]) == ("error", "a", 500)
    assert entry["message"] == 'Saw two\nlines, "quoted" at /a/?[hidden]'
    assert entry["traceback"].endswith("RuntimeError: outer")


def test_what_an_operator_needs_is_left():
    for text in (
        "The job 'merge 12' failed. Is http://storage:8333/barnraise-blobs/run-1/ up?",
        f"Storage has no run-3/{'ab12' * 16}",
        "in hf_hub_download_to_cache_directory, for ada@example.org, with 4,096 tokens",
    ):
        assert Redactor()(text) == text


def test_the_sites_own_secrets_are_known_in_any_shape(monkeypatch, tmp_path):
    (tmp_path / "key").write_text("from a file\n")
    monkeypatch.setenv("BARNRAISE_S3_SECRET_KEY_FILE", str(tmp_path / "key"))
    monkeypatch.setenv("BARNRAISE_REDIS_URL", "redis://:odd%20password@cache/0")
    monkeypatch.setenv("BARNRAISE_PUBLIC_URL", "https://train.example.org")
    text = Redactor()("from a file, odd password, https://train.example.org")
    assert text == "[hidden], [hidden], https://train.example.org"


def test_the_variables_set_the_form_and_level_and_uncaught_errors_go_to_the_log():
    script = f"""
import logging.config, threading
from barnraise_web.config import backends, variables
from barnraise_web.ops.monitoring.logs import log_uncaught_errors
logging.config.dictConfig(backends.logging(variables.read_variables()))
log_uncaught_errors()
logging.getLogger("barnraise_web.any").debug("ours")
logging.getLogger("botocore").info("a library's")
(thread := threading.Thread(target=int, args=["brn_{SECRET}"], name="odd")).start()
thread.join()
int("brn_{SECRET}")
"""
    variables = {"BARNRAISE_LOG_FORMAT": "json", "BARNRAISE_LOG_LEVEL": "debug"}
    done = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True)
    messages = [json.loads(line)["message"] for line in done.stderr.splitlines()]
    assert messages == ["ours", "The thread odd failed", "The process failed"]
    assert b"s3cr3t" not in done.stderr
