"""What storage can do to a blob, and what a run then says of itself."""

from barnraise_web.infra.blobs import scratch_folder
from barnraise_web.infra.shelves import shelf
from tests.factories import api_client, api_token


def damage(store, blob_hash):
    """Flip a bit. In weights it is a value's lowest, which only the hash gives away."""
    content = bytearray(store.read(blob_hash))
    content[-400 if len(content) > 400 else -1] ^= 1
    store.delete(blob_hash)
    with scratch_folder() as folder:
        (folder / "blob").write_bytes(content)
        shelf().take(store.key(blob_hash), folder / "blob", keep_copy=False)


def lose(store, blob_hash):
    store.delete(blob_hash)


def status(run):
    api = api_client(api_token(run.project.owner))
    return api.get(f"/api/v1/runs/{run.pk}/").json()["status"]
