"""One real agent and its site, with a relay between, for tests and benchmarks that do things."""

import re
import signal
import sys
from contextlib import ExitStack, closing, suppress

import psutil

from barnraise.agent.folders import Folders
from barnraise.agent.settings_file import change_settings
from barnraise.agent.status import status_of
from barnraise.client.credentials import find_credentials, save_credentials
from tests.e2e.processes import COMMAND, Site, wait_for
from tests.e2e.relay import Relay

IMPATIENT = [sys.executable, "-m", "tests.e2e.impatient"]


class Rig(ExitStack):
    def __init__(self, folder, command=COMMAND, **environment):
        super().__init__()
        self.site, self.command = self.enter_context(closing(Site(folder, **environment))), command
        self.client = self.enter_context(self.site.start().client())
        self.home = self.site.link("volunteer")
        self.folders, self.relay = Folders(self.home), Relay(self.site.port)
        self.callback(self.relay.close)
        linked = find_credentials("device", self.home)
        save_credentials("device", linked.model_copy(update={"url": self.relay.url}), self.home)
        self.slot, self.agent = self.folders.slot_here("cpu"), None

    def ensure_running(self, *options):
        if not self.agent or self.agent.popen.poll() is not None:
            self.agent = self.site.agent(self.home, *options, command=self.command)
        return self

    def set(self, **changes):
        change_settings(self.folders.settings, changes)

    @property
    def log(self):
        with suppress(FileNotFoundError):
            return self.folders.log().read_text()
        return ""

    @property
    def trainer(self):
        return next(iter(psutil.Process(self.agent.popen.pid).children()), None)

    def says(self, pattern):
        """Wait until both the agent and its page give such a reason."""

        def said():
            status, on_site = (
                status_of(self.slot),
                self.site.rows("select reason from devices_agent"),
            )
            return status and re.search(pattern, status.reason) and on_site == [(status.reason,)]

        wait_for(said, pattern)

    def count(self, state="handed_in"):
        return self.site.rows("select count(*) from runs_lease where state = ?", state)[0][0]

    def carries_on(self, leases=2):
        goal = self.count() + leases
        wait_for(lambda: self.count() >= goal, "more updates")

    def freeze_in_a_lease(self):
        """Stop the training process after some of a lease's steps. Returns the lease."""

        def caught():
            if not self.log.rstrip().rpartition("\n")[2].count("Took the first step"):
                return None
            self.trainer.send_signal(signal.SIGSTOP)
            wait_for(lambda: self.trainer.status() == psutil.STATUS_STOPPED, "the stop", every=0)
            issued = self.site.rows("select id from runs_lease where state = 'issued'")
            last = self.log.rstrip().rpartition("\n")[2]
            if (
                issued
                and "Took the first step" in last
                and not (self.slot.outbox / "update").exists()
            ):
                return issued[0][0]
            return self.thaw()

        return wait_for(caught, "a lease under way", every=0.01)

    def thaw(self):
        self.trainer.send_signal(signal.SIGCONT)

    def is_credited(self, lease):
        """Wait for that, and return the update's steps."""
        query = (
            "select u.steps from runs_update u join credit_award a on a.update_id = u.id "
            "where u.lease_id = ?"
        )
        return wait_for(lambda: self.site.rows(query, lease), "the lease's credit")[0][0]

    def lost_nothing(self):
        for lease in set(re.findall(r"Uploading the update of lease (\S+)", self.log)):
            self.is_credited(lease.replace("-", ""))
        assert not self.site.rows("select reason from runs_update where state = 'refused'")
        assert "Unexpected error" not in self.log
