"""Starting from someone's model, and giving back one that their libraries load."""

import io
import json
import zipfile

import pytest
import torch
from peft import PeftModel
from PIL import Image
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageClassification,
    AutoTokenizer,
    pipeline,
)

from barnraise.coordination.memory import Fit
from barnraise.data.shards import read_shard
from barnraise.models.local import import_locally
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.recipe import ModelSection, parse_recipe
from barnraise.simulation import running
from barnraise.training.engine import Engine
from barnraise.training.evaluating import mean_loss
from barnraise.training.writing import classify
from tests import bases
from tests.benchmarks.plain import answer_loss
from tests.samples import album, as_json_lines, questions

CHECKED = questions(12, seed=1)
TURNS = [[{"role": "user", "content": q}, {"role": "assistant", "content": a}] for q, a in CHECKED]


def prepared(folder, **model):
    (folder / "a.jsonl").write_text(as_json_lines(questions(40)))
    (folder / "b.jsonl").write_text(as_json_lines(CHECKED))
    data = {"files": str(folder / "a.jsonl"), "validation": str(folder / "b.jsonl"), "context": 128}
    return running.prepared(
        parse_recipe({"model": {"pretrained": str(folder / "base"), **model}, "data": data})
    )


@torch.no_grad()
def disturb(learner):
    torch.manual_seed(1)
    for tensor in learner.engine.parameters.values():
        tensor += 0.03 * torch.randn_like(tensor)


def exported(learner, folder):
    (folder / "out").mkdir()
    running.export(learner, folder / "out")
    return folder / "out"


def their_loss(model, folder):
    return pytest.approx(answer_loss(model, AutoTokenizer.from_pretrained(folder), TURNS), 1e-4)


@pytest.mark.parametrize("family", bases.FAMILIES)
def test_packed_chats_get_the_librarys_loss_before_and_after_an_adapter(tmp_path, family):
    base = bases.save_language_model(tmp_path / "base", family, torch.bfloat16)
    theirs = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    with prepared(tmp_path, lora={"r": 4, "lora_alpha": 12}, export_precision="float32") as learner:
        assert learner.corpus.held_out[0].rows < len(CHECKED) / 2
        assert learner.held_out_loss() == their_loss(theirs, base)
        sizes = [tensor.numel() for tensor in learner.engine.parameters.values()]
        assert sum(sizes) == learner.plan.blueprint.trained
        assert learner.plan.blueprint.base.size < 2.1 * learner.plan.architecture.parameters
        before = learner.held_out_loss()
        disturb(learner)
        out, after = exported(learner, tmp_path), learner.held_out_loss()
    assert after != pytest.approx(before, 1e-3)
    assert after == their_loss(AutoModelForCausalLM.from_pretrained(out), out)
    assert after == their_loss(PeftModel.from_pretrained(theirs, out / "adapter"), out)


@pytest.mark.parametrize("family", ["qwen2", "gpt2"])
@pytest.mark.parametrize(
    "model",
    [{}, {"frozen_layers": 1}, {"frozen_layers": 2}, {"lora": {"base_bits": 4}}],
    ids=str,
)
def test_each_way_of_tuning_trains_only_its_part_and_exports_whole(tmp_path, family, model):
    base = bases.save_language_model(tmp_path / "base", family)
    with prepared(tmp_path, **model) as learner:
        untouched = answer_loss(
            AutoModelForCausalLM.from_pretrained(base), AutoTokenizer.from_pretrained(base), TURNS
        )
        assert learner.held_out_loss() == pytest.approx(
            untouched, 0.03 if "lora" in model else 1e-4
        )
        disturb(learner)
        rows, gradients = read_shard(learner.corpus.training[0].path)[:2], []
        for fit in (Fit(2), Fit(1, checkpointing=True)):
            Engine(learner.model, fit).compute_gradients(rows, clip=1e9)
            moved = [p.grad.flatten() for p in learner.model.parameters() if p.grad is not None]
            gradients.append(torch.cat(moved))
        assert len(gradients[0]) == learner.plan.blueprint.trained
        assert torch.allclose(*gradients, atol=1e-5)
        out, loss = exported(learner, tmp_path), learner.held_out_loss()
    assert loss == their_loss(AutoModelForCausalLM.from_pretrained(out), out)


def test_a_four_bit_base_is_small_and_gives_the_gradients_of_its_unpacked_self(tmp_path):
    bases.save_language_model(tmp_path / "base")
    with prepared(tmp_path, lora={"base_bits": 4}) as learner:
        plan, layer = learner.plan, learner.model.model.layers[0].mlp.up_proj.base_layer
    saved = plan.origin.weights.size - plan.blueprint.base.size
    assert saved > 3 * plan.architecture.layers * plan.architecture.layer_matrices
    inputs = torch.randn(5, layer.in_features, requires_grad=True)
    outputs = layer(inputs), inputs @ layer.unpacked().T
    assert torch.allclose(*(torch.autograd.grad(o.square().sum(), inputs)[0] for o in outputs))


@pytest.mark.parametrize("model", [{"lora": True}, {"frozen_layers": 1}, None], ids=str)
def test_a_classifier_sees_a_picture_as_its_published_pipeline_does(tmp_path, model):
    (tmp_path / "a.zip").write_bytes(album(9))
    base = bases.save_classifier(tmp_path / "base")
    table = {"model": {"pretrained": str(base), **model}} if model else {}
    data = {"data": {"files": str(tmp_path / "a.zip")}, "training": {"batch": 2}}
    with running.prepared(parse_recipe(table | data)) as learner:
        assert (
            sum(p.numel() for p in learner.engine.parameters.values())
            == learner.plan.blueprint.trained
        )
        disturb(learner)
        row, out = read_shard(learner.corpus.training[0].path)[:1], exported(learner, tmp_path)
        assert mean_loss(learner.model, [row]) > 0
    label, name = learner.corpus.sources[0].examples[0][0].text.split(": ")
    assert learner.corpus.labels[row[0, 0]] == label
    picture = Image.open(io.BytesIO(zipfile.ZipFile(tmp_path / "a.zip").read(name)))
    reader = pipeline("image-classification", str(out))
    ours = dict(zip(learner.corpus.labels, classify(learner.model, row), strict=True))
    assert {c["label"]: c["score"] for c in reader(picture)} == pytest.approx(ours, 1e-4)
    if model and "lora" in model:
        theirs = AutoModelForImageClassification.from_pretrained(
            base, num_labels=3, ignore_mismatched_sizes=True
        )
        inputs = reader.image_processor(picture, return_tensors="pt")
        logits = PeftModel.from_pretrained(theirs, out / "adapter")(**inputs).logits
        assert logits[0].softmax(0).tolist() == pytest.approx(list(ours.values()), 1e-4)


def edit(name, **keys):
    def change(folder):
        path = folder / name
        path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | keys))

    return change


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "only as a pickle"),
        (lambda f: (f / "model.safetensors").write_bytes(b"\x80\x04K\x01."), "cannot be read"),
        (edit("config.json", auto_map={"AutoModel": "x.Y"}), "no remote code"),
        (edit("tokenizer_config.json", auto_map={"AutoTokenizer": "x.Y"}), "no remote code"),
        (edit("config.json", model_type="bert"), "of the type 'bert'"),
        (edit("config.json", quantization_config={}), "is quantised"),
        (edit("config.json", num_hidden_layers=3), "do not fit its config.json"),
        (edit("config.json", scale_attn_weights=False), None),
        (edit("config.json", hidden_act="eval"), "hidden_act"),
        (edit("model.safetensors.index.json", weight_map={"a": "../x.bin"}), "names other files"),
        (lambda f: (f / "tokenizer.json").unlink(), "no readable tokenizer.json"),
        (lambda f: (f / "config.json").write_text("[" * 100_000), "damaged config.json"),
    ],
)
def test_what_cannot_be_trained_safely_is_refused_with_the_cause(tmp_path, spoil, cause):
    spoil(bases.save_language_model(tmp_path / "base", "llama" if cause else "gpt2"))
    with pytest.raises(RefusedError, match=cause or "sets scale_attn_weights to False"):
        import_locally(ModelSection(pretrained=str(tmp_path / "base")), tmp_path)


@pytest.mark.parametrize(
    ("model", "template", "cause"),
    [
        ({"lora": {"targets": ["c_attn"]}}, "", "has no c_attn. Choose from q_proj"),
        ({"frozen_layers": 3}, "", "only 2 layers"),
        ({}, "{{ messages.__class__.__mro__ }}", "sandbox"),
        (
            {},
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            "template",
        ),
    ],
)
def test_a_recipe_that_the_model_rules_out_is_refused(tmp_path, model, template, cause):
    bases.save_language_model(tmp_path / "base", template=template or bases.TEMPLATE)
    with pytest.raises(RefusedError, match=cause), prepared(tmp_path, **model):
        pass
