"""Browsers give threads shared memory only in a page, and workers, that load nothing foreign."""

ISOLATING_HEADERS = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
}
