"""A volunteer with a browser, and what the site knows of their tab. Benchmarks use these too."""

from urllib.parse import urlsplit

from playwright.sync_api import expect

from tests.e2e.browsing import CHROMIUM, PATIENCE_MS, press
from tests.e2e.processes import wait_for

_UPDATES = """
select {} from runs_update u join runs_lease l on l.id = u.lease_id
join accounts_device d on d.id = l.device_id
where u.run_id = ? and d.id = ? and u.state not in ('received', 'refused') order by u.id
"""


def chromium_with_a_card(playwright):
    """Its WebGPU adapter is made of software."""
    return playwright.chromium.launch(executable_path=CHROMIUM, args=["--enable-unsafe-webgpu"])


class Tab:
    """As its site knows it."""

    wait_for = staticmethod(wait_for)

    def __init__(self, site, run):
        self.site, self.run, self.device = site, run, None

    def identify(self, account):
        ((self.device,),) = self.site.rows(
            "select d.id from accounts_device d join accounts_user u on u.id = owner_id "
            "where shown_as = ? and kind = 'tab'",
            account,
        )

    def updates(self, columns="u.id"):
        return self.site.rows(_UPDATES.format(columns), self.run.id, self.device)

    def carries_on(self, leases=2):
        goal = len(self.updates()) + leases
        self.wait_for(lambda: len(self.updates()) >= goal, "the tab's updates")

    def audits(self):
        """The findings on its leases, and who replayed each: a tab, a cpu, or None for the site."""
        return self.site.rows(
            "select finding, kind from trust_audit left join accounts_device d "
            "on d.id = auditor_id where author_id = ? and closed_at is not null",
            self.device,
        )

    def replays(self):
        """The findings on others' leases that it replayed, and how far from them it was."""
        return self.site.rows(
            "select finding, evidence_data ->> '$.author_to_peer.whole' from trust_audit "
            "where auditor_id = ? and closed_at is not null",
            self.device,
        )


class Volunteer(Tab):
    """One browser profile, which is one device."""

    def __init__(self, browser, site, run, url=None, processors=2):
        super().__init__(site, run)
        self.url = url or site.url
        self.context = browser.new_context(base_url=self.url)
        self.context.set_default_timeout(PATIENCE_MS)
        self.pretend(f"navigator, 'hardwareConcurrency', {{value: {processors}}}")
        self.errors, self.requests, self.held = [], [], set()
        self.context.on("request", self._note)
        self.context.on("weberror", lambda error: self.errors.append(error.error))
        self.page = self.context.new_page()

    def pretend(self, definition):
        self.context.add_init_script(f"Object.defineProperty({definition})")

    def open(self):
        if self.page.is_closed():
            self.page = self.context.new_page()
        self.page.goto(f"/contribute/?run={self.run.id}")
        expect(self.page.locator("[data-start]")).to_be_enabled()
        return self

    def contribute(self, effort=100):
        self.page.get_by_label("Effort").fill(str(effort))
        press(self.page, "Contribute")
        expect(self.page.locator("[data-figures]")).to_be_visible()
        self.identify(self.page.locator("[data-account]").text_content())
        return self

    def stop(self):
        press(self.page, "Stop")
        expect(self.page.locator("#tab-bar")).to_be_hidden()

    def shows(self, activity):
        """It looks at every frame, as some activities last only moments."""
        found = "text => document.querySelector('[data-activity]').textContent.includes(text)"
        self.page.wait_for_function(found, arg=activity)

    def wait_for(self, condition, what, seconds=480):
        """Playwright hears of requests, and answers routes, only while it is being called."""
        wait_for(lambda: (self.context.cookies(), condition())[1], what, seconds)

    def check(self):
        """Its weights were always the site's, and it spoke to no other host."""
        versions = self.site.rows(
            "select number, hash from runs_version where run_id = ?", self.run.id
        )
        assert self.held
        assert self.held <= set(versions)
        assert not self.site.rows("select 1 from runs_participant where mends")
        assert {urlsplit(url).netloc for url in self.requests} == {urlsplit(self.url).netloc}
        assert self.errors == []

    def _note(self, request):
        self.requests.append(request.url)
        if request.url.endswith("/api/v1/work/") and (replica := request.post_data_json["replica"]):
            self.held.add((replica["version"]["number"], replica["version"]["hash"]))
