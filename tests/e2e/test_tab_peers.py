"""Chunks between real Chromium and a real agent, over WebRTC."""

import re
from contextlib import closing

import pytest

from tests.e2e.browsing import CHROMIUM
from tests.e2e.processes import Site
from tests.e2e.splitting import log_of
from tests.e2e.tabs import Volunteer
from tests.samples import TINY_MODEL, write_recipe

pytestmark = pytest.mark.long

ON_LOOPBACK = [
    "--disable-features=WebRtcHideLocalIpsWithMdns",
    "--allow-loopback-in-peer-connection",
]
# Of the two kinds of peer, only an agent's description names a SHA-512 fingerprint.
COUNT_AGENTS_BYTES = """
window.fromAgent = 0;
const create = RTCPeerConnection.prototype.createDataChannel;
RTCPeerConnection.prototype.createDataChannel = function (...given) {
  const channel = create.apply(this, given);
  channel.addEventListener("message", ({data}) => {
    const isAgent = this.remoteDescription.sdp.includes("sha-512");
    if (isAgent && data.byteLength > 8000) window.fromAgent += data.byteLength;
  });
  return channel;
};
"""


def test_tabs_and_an_agent_give_each_other_chunks(playwright, tmp_path):
    browser = playwright.chromium.launch(executable_path=CHROMIUM, args=ON_LOOPBACK)
    tables = {
        "model": {"config": TINY_MODEL | {"hidden_size": 256}},
        "method": {"lease_steps": 2, "overlap": False},
        "trust": {"audits": False},
    }
    with closing(Site(tmp_path, BARNRAISE_TABS="guests")) as site, site.start().client() as client:
        run = client.submit(write_recipe(tmp_path, steps=10**5, **tables))
        site.agent(site.link("ada", direct=True))
        tabs = [Volunteer(browser, site, run, processors=1) for _ in range(3)]
        for tab in tabs:
            tab.context.add_init_script(COUNT_AGENTS_BYTES)
            tab.open().page.get_by_label("Share downloads").select_option("direct")
            tab.contribute()

        def both_ways():
            from_tabs = re.search(r"Fetched \d+ bytes, 0 of them", log_of(site, "ada"))
            return from_tabs and any(tab.page.evaluate("fromAgent") > 32_000 for tab in tabs)

        tabs[0].wait_for(both_ways, "chunks both ways")
        for tab in tabs:
            tab.carries_on(1)
            tab.check()
        assert "bad chunk" not in log_of(site, "ada")
