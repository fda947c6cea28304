"""What storage or bad arithmetic can do to a blob, and what a run then says of itself."""

import math

import torch

from barnraise.models.tensor_files import TensorFile
from barnraise.models.weights import save_weights
from barnraise_web.infra.blobs import scratch_folder
from barnraise_web.infra.storage import storage
from tests.factories import api_client, api_token

UNSEEN_ROW = 255
"""Of the embeddings. No text has that byte."""


def one_nan(name, tensor):
    if "embed" in name:
        tensor[UNSEEN_ROW, 0] = math.nan
    return tensor


def noise(name, tensor):
    return tensor + 10 * torch.randn(tensor.shape, generator=torch.Generator().manual_seed(0))


def altered(store, blob_hash, alter):
    """A new blob with that one's weights, changed."""
    weights = TensorFile(store.path(blob_hash))
    with scratch_folder() as folder:
        save_weights({name: alter(name, weights[name]) for name in weights}, folder / "new")
        return store.take(folder / "new")


def damage(store, blob_hash):
    """Flip a bit. In weights it is a value's lowest, which only the hash gives away."""
    content = bytearray(store.read(blob_hash))
    content[-400 if len(content) > 400 else -1] ^= 1
    store.delete(blob_hash)
    with scratch_folder() as folder:
        (folder / "blob").write_bytes(content)
        storage().take(store.key(blob_hash), folder / "blob", keep_copy=False)


def lose(store, blob_hash):
    store.delete(blob_hash)


def status(run):
    api = api_client(api_token(run.project.owner))
    return api.get(f"/api/v1/runs/{run.pk}/").json()["status"]
