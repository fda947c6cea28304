"""This module fills in the parts of a plan that follow from a pretrained model's weights."""

from pathlib import Path

from barnraise.data.corpus import Corpus
from barnraise.data.pretrained import Pretrained
from barnraise.models.assembling import Locate, stores_transposed
from barnraise.models.four_bit import pack_base
from barnraise.models.tensor_files import TensorFile
from barnraise.models.token_rows import unlearnt
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.plan import Plan


def fitted_to_base(corpus: Corpus, start: Pretrained | None, locate: Locate, folder: Path) -> Plan:
    """Return the plan, fitted to the pretrained model's weights if there are any.

    If the plan asks for a base of four bits, that base is written into `folder` under its hash.
    """
    plan, blueprint, model = corpus.plan, corpus.plan.blueprint, corpus.plan.architecture
    if not start:
        return plan
    whole = TensorFile(locate(start.origin.weights.hash))
    if blueprint.lora:
        new_stops = set(corpus.voice.stops) - set(start.voice.stops)
        tokens = unlearnt(whole, corpus.markers, new_stops)
        blueprint = blueprint.model_copy(update={"token_rows": tokens})
    if blueprint.lora and blueprint.lora.base_bits == 4:
        pack_base(whole, model.linears, stores_transposed(model), path := folder / "packed")
        path.rename(folder / (base := blob_of(path)).hash)
        blueprint = blueprint.model_copy(update={"base": base})
    precision = plan.export_precision or whole.precision
    return plan.model_copy(update={"blueprint": blueprint, "export_precision": precision})
