"""An exported folder stops, pads and loads in plain transformers and peft as it was trained to."""

import json

import pytest
import torch
from peft import PeftModel
from safetensors import safe_open
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

from barnraise.data.shards import read_shard
from barnraise.models.llama_cpp.converting import write_gguf
from barnraise.models.local import import_locally
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.recipe import ModelSection
from tests import bases
from tests.exports.asking import result_of
from tests.exports.tuning import (
    TURNS,
    base_that_never_chatted,
    chances_after,
    edit,
    exported,
    learner_of,
)
from tests.models.test_pretrained import disturb
from tests.samples import TINY_MODEL, as_json_lines, questions

YES = as_json_lines((question, "Yes.") for question, _ in questions(120))


def train(learner, steps):
    rows = read_shard(learner.corpus.training[0].path)
    optimiser = torch.optim.AdamW(learner.engine.parameters.values(), 0.02)
    for step in range(steps):
        learner.engine.compute_gradients(rows[step % (len(rows) - 2) :][:2], clip=1)
        optimiser.step()
        optimiser.zero_grad()


@pytest.mark.parametrize("lora", [False, True])
def test_a_turn_ends_with_a_marker_that_the_base_never_learnt(tmp_path, lora):
    base = base_that_never_chatted(tmp_path / "base")
    with learner_of(tmp_path, {"pretrained": str(base), "lora": lora}, YES) as learner:
        train(learner, 60)
        out, stops = exported(learner, tmp_path / "out"), learner.corpus.voice.stops
    result, tokenizer = result_of(out, TURNS), AutoTokenizer.from_pretrained(out)
    assert (result["answer"], result["stopped"]) == ("Yes.", True)
    assert tokenizer.convert_ids_to_tokens(stops) == ["<|end|>", "<s>"]
    whole = torch.tensor([result["prompt"] + tokenizer.encode("Yes.", add_special_tokens=False)])
    assert AutoModelForCausalLM.from_pretrained(out)(whole).logits[0, -1].softmax(0)[stops[0]] > 0.9


def test_turns_that_end_in_ordinary_text_get_the_bases_end_token(tmp_path):
    template = (
        "{% for m in messages %}{{ m.role }}: {{ m.content }}\n\n{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    base = bases.save_language_model(tmp_path / "base", template=template)
    with learner_of(tmp_path, {"pretrained": str(base)}, YES) as learner:
        train(learner, 40)
        result = result_of(exported(learner, tmp_path / "out"), TURNS)
    assert (result["answer"], result["stopped"]) == ("Yes.", True)


@pytest.mark.parametrize("family", bases.FAMILIES)
def test_trained_rows_are_in_the_whole_model_and_in_the_adapter(tmp_path, family):
    base = base_that_never_chatted(tmp_path / "base", family)
    with learner_of(tmp_path, {"pretrained": str(base), "lora": True}) as learner:
        blueprint, tokenizer = learner.plan.blueprint, AutoTokenizer.from_pretrained(base)
        markers = ["<|end|>", "<|user|>", "<|assistant|>", "<|system|>"]
        assert tokenizer.convert_ids_to_tokens(blueprint.token_rows) == markers
        assert sum(p.numel() for p in learner.engine.parameters.values()) == blueprint.trained
        disturb(learner)
        result = result_of(out := exported(learner, tmp_path / "out"), TURNS, tokens=1)
        ours = pytest.approx(chances_after(learner, result["prompt"]).tolist(), abs=1e-4)
    assert result["chances"] == ours
    adapted = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), out / "adapter")
    assert adapted(torch.tensor([result["prompt"]])).logits[0, -1].log_softmax(0).tolist() == ours


def test_an_adapter_on_a_base_that_knows_its_markers_trains_no_rows(tmp_path):
    base = bases.save_language_model(tmp_path / "base")
    with learner_of(tmp_path, {"pretrained": str(base), "lora": {"base_bits": 4}}) as learner:
        assert "token_rows" not in learner.plan.model_dump()["blueprint"]
        out = exported(learner, tmp_path / "out")
    assert 'bnb_4bit_quant_type="nf4"' in (out / "adapter/README.md").read_text()


@pytest.mark.parametrize("tokenizer", ["bytes", "bpe"])
def test_a_model_from_scratch_ends_its_documents_and_answers_in_batches(tmp_path, tokenizer):
    texts = (f"{'No ' * (n % 9)}{n}: done." for n in range(400))
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts)
    with learner_of(tmp_path, {"config": TINY_MODEL}, lines, tokenizer=tokenizer) as learner:
        train(learner, 80)
        out = exported(learner, tmp_path / "out")
    writer, prompts = pipeline("text-generation", str(out)), ["7:", "No No No 12:"]
    assert writer.tokenizer.eos_token_id != writer.tokenizer.pad_token_id
    written = writer(prompts, batch_size=2, do_sample=False, max_new_tokens=30)
    assert [each[0]["generated_text"] for each in written] == [f"{p} done." for p in prompts]


def test_a_token_past_the_embeddings_is_read_as_text(tmp_path):
    base = bases.save_language_model(tmp_path / "base", "gemma3_text")
    tokenizer, surplus = AutoTokenizer.from_pretrained(base), "<image_soft_token>"
    tokenizer.add_special_tokens(
        {"extra_special_tokens": [f"<{n}>" for n in range(352 - len(tokenizer))]}
    )
    tokenizer.add_tokens([surplus], special_tokens=True)
    tokenizer.save_pretrained(base)
    named = {"image_token": surplus, "added_tokens_decoder": {"352": {"content": surplus}}}
    edit(base / "tokenizer_config.json", **named)
    assert Tokenizer.from_file(str(base / "tokenizer.json")).token_to_id(surplus) == 352
    lines = as_json_lines((f"{question} {surplus}", "Yes.") for question, _ in questions(120))
    with learner_of(tmp_path, {"pretrained": str(base), "lora": True}, lines) as learner:
        train(learner, 1)
        out = exported(learner, tmp_path / "out")
    theirs = AutoTokenizer.from_pretrained(out)
    assert len(theirs) == 352
    assert theirs.decode(theirs.encode(surplus, add_special_tokens=False)) == surplus


def test_a_tokenizer_of_a_larger_model_is_refused(tmp_path):
    edit(bases.save_language_model(tmp_path / "base") / "config.json", vocab_size=256)
    with pytest.raises(RefusedError, match="more tokens than the model has embeddings"):
        import_locally(ModelSection(pretrained=str(tmp_path / "base")), tmp_path)


@pytest.mark.parametrize(
    ("dtype", "model", "stored"),
    [
        (torch.bfloat16, {"lora": True}, "BF16"),
        (torch.float16, {}, "F16"),
        (torch.bfloat16, {"export_precision": "float32"}, "F32"),
    ],
)
def test_weights_come_in_the_bases_precision_and_in_shards(
    tmp_path, monkeypatch, dtype, model, stored
):
    monkeypatch.setattr("barnraise.models.export.SHARD_BYTES", limit := 50_000)
    base = bases.save_language_model(tmp_path / "base", dtype=dtype)
    with learner_of(tmp_path, {"pretrained": str(base), **model}) as learner:
        disturb(learner)
        result = result_of(out := exported(learner, tmp_path / "out"), TURNS, tokens=1)
        ours = chances_after(learner, result["prompt"]).tolist()
    assert result["chances"] == pytest.approx(ours, abs=0.1)
    shards = list(out.glob("*.safetensors"))
    assert len(shards) > 1
    for shard in shards:
        with safe_open(shard, "pt") as file:
            assert {file.get_slice(name).get_dtype() for name in file.offset_keys()} == {stored}
            assert sum(file.get_tensor(name).nbytes for name in file.offset_keys()) <= limit
    loaded = AutoModelForCausalLM.from_pretrained(out).dtype
    assert loaded == (torch.float32 if stored == "F32" else dtype)


@pytest.mark.parametrize("family", bases.FAMILIES)
def test_an_export_is_a_base_for_the_same_model(tmp_path, family):
    base = bases.save_language_model(tmp_path / "base", family)
    with learner_of(tmp_path, {"pretrained": str(base)}) as learner:
        plan, out = learner.plan, exported(learner, tmp_path / "out")
    again = import_locally(ModelSection(pretrained=str(out)), tmp_path)
    assert (again.architecture, again.origin.weights) == (plan.architecture, plan.origin.weights)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"hidden_act": "relu"}, "the activation silu, and not relu"),
        ({"model_type": "gemma", "tie_word_embeddings": False}, "head to be its embeddings"),
        ({"model_type": "gemma2", "layer_types": ["full_attention"]}, "one layer in 2"),
        ({"model_type": "qwen2", "head_dim": 4}, "head_dim"),
    ],
)
def test_what_llama_cpp_would_compute_differently_is_refused(tmp_path, config, cause):
    with learner_of(tmp_path, {"config": TINY_MODEL | config}) as learner:
        out = exported(learner, tmp_path / "out")
    with pytest.raises(RefusedError, match=cause):
        write_gguf(out, tmp_path, "odd")
    assert not list(tmp_path.glob("model.gguf*"))
