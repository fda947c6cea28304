"""This module defines the headers of the page on which a tab trains, and of its workers' scripts.

Browsers give threads shared memory only if the page and its workers load nothing from other
origins. A worker obeys the policy that comes with its own script, not its page's.
"""

from barnraise_web.infra import content_policy

ISOLATING_HEADERS = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
    content_policy.HEADER: content_policy.policy(wasm=True),
}
