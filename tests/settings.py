"""The site's own settings, on a data folder that is thrown away."""

import atexit
import os
import shutil
import tempfile

from barnraise import collector

collector.collect_rarely()

for name in [name for name in os.environ if name.startswith("BARNRAISE_")]:
    del os.environ[name]
_folder = tempfile.mkdtemp(prefix="barnraise-tests-")
atexit.register(shutil.rmtree, _folder, ignore_errors=True)
os.environ["BARNRAISE_DATA_DIR"] = _folder
if os.environ.get("TESTS_SERVICES"):
    from tests.production import services

    os.environ |= services.new_site(services.shared())

from barnraise_web.config.settings import *  # noqa: E402, F403

if not os.environ.get("TESTS_SERVICES"):
    # A file, as in use: threads cannot share SQLite's in-memory database safely.
    DATABASES["default"]["TEST"] = {"NAME": f"{_folder}/test.sqlite3"}  # noqa: F405
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
