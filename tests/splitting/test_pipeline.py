"""A split model against the whole one."""

import io
import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import pairwise

import numpy as np
import pytest
import torch
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from barnraise.codecs.frame import Frame, shapes_of
from barnraise.coordination.memory import Fit
from barnraise.data.shards import FIRST, MUTED
from barnraise.models.assembling import assemble, stores_transposed
from barnraise.models.building import build_model, trained_parameters
from barnraise.models.four_bit import pack_base
from barnraise.models.tensor_files import TensorFile
from barnraise.models.weights import save_weights, weights_of
from barnraise.pipeline import boundary
from barnraise.pipeline.member import Duty
from barnraise.pipeline.passes import Passes
from barnraise.pipeline.pipelining import Desk, Pipelining
from barnraise.pipeline.serving import Host
from barnraise.pipeline.stage import Stage
from barnraise.protocol.blueprint import Blueprint, Lora
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.stages import Chain, Drawing, Hand, Pipeline, Span
from barnraise.training.drawing import regrets
from barnraise.training.engine import Engine
from barnraise.training.lease import do_lease
from barnraise.training.methods import HALVES
from barnraise.training.replaying import distance_between
from tests.coordination.builders import plan
from tests.samples import BATCH, TINY_MODEL
from tests.splitting.office import KilledError, Office
from tests.training.rig import always, lease_of, rows

SIZES = TINY_MODEL | {"num_hidden_layers": 4, "initializer_range": 0.15}
GROUPED = SIZES | {"num_key_value_heads": 1}
FAMILIES = {
    "llama": GROUPED,
    "mistral": GROUPED | {"sliding_window": 8},
    "qwen2": GROUPED | {"tie_word_embeddings": True},
    "qwen3": GROUPED | {"head_dim": 16},
    "gemma": GROUPED | {"head_dim": 16},
    "gemma2": GROUPED | {"head_dim": 16, "sliding_window": 8},
    "gemma3_text": GROUPED | {"head_dim": 16, "sliding_window": 8},
    "gpt_neox": SIZES,
    "gpt2": {"n_embd": 32, "n_layer": 4, "n_head": 2, "initializer_range": 0.15},
}
SPANS = [Span(first=first, end=end) for first, end in pairwise((0, 1, 3, 4))]


class Split:
    def __init__(self, folder, family="llama", **tuning):
        architecture = plan(
            model={"config": FAMILIES[family] | {"model_type": family}}
        ).architecture
        self.blueprint, self.base = Blueprint(architecture=architecture), None
        if tuning:
            save_weights(weights_of(build_model(architecture)), path := folder / "base")
            if tuning.get("lora") and tuning["lora"].base_bits == 4:
                linears, transposed = architecture.linears, stores_transposed(architecture)
                pack_base(TensorFile(path), linears, transposed, path := folder / "packed")
            self.base = TensorFile(path.rename(folder / (blob := blob_of(path)).hash))
            self.blueprint = Blueprint(architecture=architecture, base=blob, **tuning)
        self.whole = assemble(self.blueprint, folder.joinpath)
        with torch.no_grad():  # An adapter begins at zero, where half its gradients are too.
            for parameter in trained_parameters(self.whole).values():
                parameter.add_(torch.randn_like(parameter), alpha=0.02)
        self.weights = weights_of(self.whole)

    def stage(self, span, fit=None):
        own = {name: tensor.clone() for name, tensor in self.weights.items()}
        return Stage(self.blueprint, span, self.base, own, fit or Fit(BATCH))

    def lease_by_pipeline(self, lease, places, bits=32, envelopes_left=None):
        """The result, of which there must be one at most."""
        office, keys = Office(), [Ed25519PrivateKey.generate() for _ in places]
        hands = [
            Hand(device=uuid.uuid4(), stage=n, key=k.public_key().public_bytes_raw().hex(), speed=1)
            for n, k in zip(places, keys, strict=True)
        ]
        pipeline, members = Pipeline(spans=SPANS, hands=hands, rows=1, bits=bits), []
        office.envelopes_left = {
            hands[n].device: left for n, left in (envelopes_left or {}).items()
        }
        for me, (hand, key) in enumerate(zip(hands, keys, strict=True)):
            duty = Duty(lease, pipeline, me, self.blueprint.architecture, shapes_of(self.weights))
            desk = Desk(office.post_for(hand.device), key, io.BytesIO())
            stage = self.stage(SPANS[hand.stage])
            members.append(Pipelining(stage, duty, self.weights, rows(0, lease.steps), desk))

        def take_part(member):
            with suppress(KilledError):
                return member.run(always)

        with ThreadPoolExecutor(len(members)) as threads:
            results = list(filter(None, threads.map(take_part, members)))
        assert len(results) <= 1
        self.dead = office.dead
        return results[0] if results else None

    def distance_from_whole(self, result, lease):
        device = HALVES["default"].Device(Engine(self.whole, Fit(BATCH)))
        update, effort = do_lease(device, self.weights, rows(0, lease.steps), lease, always)
        assert (result.steps, result.loss) == (lease.steps, pytest.approx(effort.loss, 0.01))
        return distance_between(result.update, update, shapes_of(self.weights)).whole


@pytest.mark.parametrize(
    ("family", "tuning"),
    [
        *((family, {}) for family in FAMILIES),
        ("gemma", {"lora": Lora(rank=2)}),
        ("gpt2", {"lora": Lora(rank=2, base_bits=4)}),
        ("gemma", {"lora": Lora(rank=2), "token_rows": [32, 101]}),
        ("gpt_neox", {"lora": Lora(rank=2), "token_rows": [32, 101]}),
        ("qwen2", {"frozen_layers": 2}),
    ],
    ids=str,
)
def test_stages_give_the_whole_models_gradients_and_write_its_text(tmp_path, family, tuning):
    split, batch = Split(tmp_path, family, **tuning), rows(0, 1)
    batch[0, 9] |= FIRST | MUTED
    batch[1, :20] |= MUTED
    batch[2] |= MUTED
    loss = Engine(split.whole, Fit(BATCH)).compute_gradients(batch, clip=1e9)
    fits = Fit(BATCH), Fit(1, checkpointing=True), Fit(1)
    stages = [split.stage(span, fit) for span, fit in zip(SPANS, fits, strict=True)]
    first, middle, last = (Passes(stage, batch, 1) for stage in stages)
    sent = [middle.forward(n, first.forward(n, None).detach()).detach() for n in range(BATCH)]
    for micro in reversed(range(BATCH)):
        first.backward(micro, middle.backward(micro, last.turn(micro, sent[micro])))
    assert last.loss == pytest.approx(loss, 1e-5)
    for name, parameter in trained_parameters(split.whole).items():
        parts = [s.engine.parameters[name].grad for s in stages if name in s.engine.parameters]
        assert torch.allclose(sum(parts), parameter.grad, atol=1e-6, rtol=1e-3), name
    held = sum(parameter.numel() for stage in stages for parameter in stage.model.parameters())
    tied = split.whole.config.tie_word_embeddings * (256 * 32 + split.blueprint.token_values)
    assert held == sum(parameter.numel() for parameter in split.whole.parameters()) + tied

    office, path = Office(), [uuid.uuid4() for _ in SPANS]
    drawing = Drawing(temperature=0.7, top_p=0.9, seed=5, vocabulary=256)
    prompt = [int(token) for token in rows(0, 1)[0, :12]]
    terms = {"bits": 32, "most_tokens": 12, "stops": [], "drawing": drawing}
    with ExitStack() as stack:
        hosts = [
            stack.enter_context(closing(Host(split.stage(span), me, office.post_for(me), 32)))
            for span, me in zip(SPANS, path, strict=True)
        ]
        written = list(hosts[0].write(Chain(id=uuid.uuid4(), path=path, tokens=prompt, **terms)))
    assert len(written) == 12
    assert max(regrets(split.whole, prompt + written, len(prompt), drawing)) < 1e-4
    assert max(regrets(split.whole, prompt + written[::-1], len(prompt), drawing)) > 0.1


def test_a_pipelines_update_is_the_whole_models_however_it_is_routed_and_nearly_so_compressed(
    tmp_path,
):
    split, lease = Split(tmp_path, "qwen2"), lease_of(steps=4)
    exact = split.lease_by_pipeline(lease, [0, 0, 1, 1, 1, 2])
    assert split.distance_from_whole(exact, lease) < 1e-3
    assert sum(exact.passes) == lease.steps * BATCH * len(SPANS)
    assert set(Frame(exact.update, shapes_of(split.weights))) == set(split.weights)
    assert split.distance_from_whole(split.lease_by_pipeline(lease, [0, 1, 1, 2], 8), lease) < 0.15


@pytest.mark.parametrize("seed", range(6))
def test_losing_a_device_of_each_stage_at_any_envelope_changes_nothing(tmp_path, seed):
    split, lease, draws = Split(tmp_path, "qwen2"), lease_of(steps=4), random.Random(seed)
    victims = [seed % 2, 2 + draws.randrange(2), 4 + draws.randrange(2)]
    result = split.lease_by_pipeline(
        lease, [0, 0, 1, 1, 2, 2], envelopes_left={n: draws.randrange(22) for n in victims}
    )
    assert len(split.dead) == 3
    assert split.distance_from_whole(result, lease) < 1e-3
    assert sum(result.passes) == lease.steps * BATCH * len(SPANS)


def test_a_pipeline_that_loses_a_whole_stage_ends_with_nothing(tmp_path):
    assert not Split(tmp_path).lease_by_pipeline(
        lease_of(steps=4), [0, 0, 1, 2], envelopes_left={2: 12}
    )


def test_an_outlier_spoils_only_its_own_block():
    values = torch.from_numpy(np.random.default_rng(0).normal(size=(3, 70))).float()
    values[0, 0] = 1_000
    content = boundary.encode(values, 8)
    assert len(content) == boundary.size_of(210, 8) < 1.15 * 210
    assert (boundary.decode(content, (3, 70), 8) - values).flatten()[32:].abs().max() < 0.02
