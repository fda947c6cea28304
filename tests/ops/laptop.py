"""`python -m tests.ops.laptop DIR` backs up a site on SQLite and a folder, in mid-run."""

import sys
from pathlib import Path
from unittest import mock

from barnraise_web.cli import site


def main(target):
    site.set_up(None)
    site.migrate()
    from django.test.utils import setup_test_environment

    from barnraise_web.infra import child
    from barnraise_web.ops.backups.taking import back_up
    from tests.factories import Volunteer, make_project, make_user
    from tests.ops.history import advance, make_short_run

    def in_process(module, text, *_):
        return *child.answer(module[1], module[2], text), ""

    setup_test_environment()
    with (
        mock.patch("barnraise_web.infra.children._run", in_process),
        mock.patch("barnraise_web.jobs.preparing.try_out", return_value=("", None)),
    ):
        run = make_short_run(make_project(make_user()), steps=6, trust={"audits": False})
    advance(run, 2, [device := Volunteer()])
    device.hand_in(device.take_lease())
    back_up(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
