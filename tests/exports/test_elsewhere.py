"""Each family's export computes in transformers 4.57 and in llama.cpp what was trained."""

import json

import pytest
import torch
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from barnraise.data.spelling import Speller
from barnraise.data.tokenizing import load_tokenizer
from barnraise.models.llama_cpp.converting import write_gguf
from barnraise.protocol.recipe import parse_recipe
from barnraise.simulation import running
from tests import bases
from tests.benchmarks import exports
from tests.exports import asking, elsewhere
from tests.exports.tuning import TURNS, base_that_never_chatted, chances_after, exported, learner_of
from tests.models.test_pretrained import disturb
from tests.samples import TINY_MODEL, album, prose

pytestmark = pytest.mark.long

_SHARP = TINY_MODEL | {"num_hidden_layers": 2, "initializer_range": 0.15}
_ROTARY = _SHARP | {"rope_theta": 50.0, "max_position_embeddings": 256}
_GROUPED = _ROTARY | {"num_key_value_heads": 1}
_OLD_CONTEXT = {"factor": 4.0, "original_max_position_embeddings": 64}
_LLAMA_3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_WINDOWED = _GROUPED | {"head_dim": 8, "sliding_window": 8, "query_pre_attn_scalar": 20}
CONFIGS = {
    "llama": _GROUPED
    | {"rope_scaling": _LLAMA_3 | _OLD_CONTEXT, "attention_bias": True, "mlp_bias": True},
    "mistral": _GROUPED | {"head_dim": 8, "rope_scaling": {"rope_type": "linear", "factor": 2.0}},
    "qwen2": _GROUPED
    | {"tie_word_embeddings": True, "rope_scaling": {"rope_type": "yarn"} | _OLD_CONTEXT},
    "qwen3": _GROUPED | {"head_dim": 8},
    "gemma": _GROUPED | {"head_dim": 8},
    "gemma2": _WINDOWED | {"final_logit_softcapping": 2.0},
    "gemma3_text": _WINDOWED
    | {"num_hidden_layers": 6, "rope_local_base_freq": 20.0}
    | {"rope_scaling": {"rope_type": "linear", "factor": 2.0}},
    "gpt_neox": _ROTARY | {"partial_rotary_factor": 0.5},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2, "initializer_range": 0.15},
}
_FUNCTION = {"name": "look", "description": "Looks", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": _FUNCTION}]
_CALL = {"type": "function", "function": {"name": "look", "arguments": {"at": "the gate"}}}
WITH_TOOLS = [
    {"role": "system", "content": "Be brief."},
    *TURNS,
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "content": "The smith"},
]


def speller_of(learner):
    return Speller(load_tokenizer(learner.corpus.tokenizer), learner.corpus.voice)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """For each family, an export with the prompt and the chances that the trained model has."""
    found = {}
    for number, (family, config) in enumerate(CONFIGS.items()):
        folder, model = tmp_path_factory.mktemp(family), {"config": config | {"model_type": family}}
        with learner_of(folder, model, tokenizer=("bytes", "bpe")[number % 2]) as learner:
            disturb(learner)
            prompt = speller_of(learner).chat(TURNS)
            out = exported(learner, folder / "out")
            found[family] = out, prompt, chances_after(learner, prompt).tolist()
    return found


def test_transformers_4_and_5_compute_what_was_trained(folders):
    tasks = [{"folder": out, "turns": TURNS, "tokens": 1} for out, _, _ in folders.values()]
    old = elsewhere.ask_old_transformers(tasks)
    for (family, (_, prompt, chances)), task, theirs in zip(
        folders.items(), tasks, old, strict=True
    ):
        for result in (theirs, asking.result_of(**task)):
            assert result["prompt"] == prompt, family
            assert result["chances"] == pytest.approx(chances, abs=1e-3), family


@pytest.mark.parametrize("family", CONFIGS)
def test_llama_cpp_computes_what_was_trained(folders, family, tmp_path):
    out, prompt, chances = folders[family]
    write_gguf(out, tmp_path, family)
    with elsewhere.llama_cpp(tmp_path / "model.gguf") as server:
        assert server.prompt(TURNS) == prompt
        theirs = server.chances(prompt)
    assert theirs == pytest.approx({token: chances[token] for token in theirs}, abs=0.02)


def test_a_classifier_keeps_its_weights_in_transformers_4(tmp_path):
    (tmp_path / "a.zip").write_bytes(album(9))
    table = {"data": {"files": str(tmp_path / "a.zip")}, "training": {"batch": 2}}
    with running.prepared(parse_recipe(table)) as learner:
        disturb(learner)
        pixels = torch.randn(3, *[learner.plan.architecture.image_size] * 2)
        ours = learner.model(pixel_values=pixels[None]).logits[0].tolist()
        task = {"folder": exported(learner, tmp_path / "out"), "pixels": pixels.tolist()}
    assert elsewhere.ask_old_transformers([task])[0]["logits"] == pytest.approx(ours, abs=1e-4)


def test_a_template_that_was_extended_gives_the_same_prompt_everywhere(tmp_path):
    template = bases.TEMPLATE.replace(
        "in messages", "in messages if m.role in ['user', 'assistant']"
    )
    base = bases.save_language_model(tmp_path / "base", dtype=torch.bfloat16, template=template)
    answers = ({"role": "assistant", "content": f"Yes, {n}."} for n in range(60))
    lines = "\n".join(json.dumps({"messages": [*WITH_TOOLS, a], "tools": TOOLS}) for a in answers)
    with learner_of(tmp_path, {"pretrained": str(base)}, lines, context=512) as learner:
        speller, out = speller_of(learner), exported(learner, tmp_path / "out")
        text = speller.template.prompt(WITH_TOOLS, {"tools": TOOLS})
    assert all(part in text for part in ("Be brief", "<tools>", "<tool_call>", "<tool_response>"))
    prompt = speller.text(text).tolist()
    task = {"folder": out, "turns": WITH_TOOLS, "tools": TOOLS, "tokens": 1}
    assert elsewhere.ask_old_transformers([task])[0]["prompt"] == prompt
    write_gguf(out, tmp_path, "tools")
    with elsewhere.llama_cpp(tmp_path / "model.gguf") as server:
        assert server.prompt(WITH_TOOLS, tools=TOOLS) == prompt
        assert server.prompt(WITH_TOOLS[:2]) == speller.chat(WITH_TOOLS[:2])


def _pieces(marking):
    """As SentencePiece's are stored: Llama 2's by a normaliser, and Mistral's by `Metaspace`."""
    tokenizer = Tokenizer(models.BPE(byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    trainer = trainers.BpeTrainer(vocab_size=90, show_progress=False)
    tokenizer.train_from_iterator(prose().splitlines(), trainer)
    table = json.loads(tokenizer.to_str())["model"]
    vocabulary = [*table["vocab"], *(f"<0x{byte:02X}>" for byte in range(256))]
    numbered = {token: number for number, token in enumerate(vocabulary)}
    merges = list(map(tuple, table["merges"]))
    tokenizer = Tokenizer(models.BPE(numbered, merges, byte_fallback=True))
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    if marking == "normaliser":
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    return tokenizer


def _parted_by(digits):
    rule = (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    tokenizer = Tokenizer(models.BPE())
    in_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    steps = [pre_tokenizers.Split(Regex(rule), "isolated"), in_bytes]
    tokenizer.pre_tokenizer, tokenizer.decoder = (
        pre_tokenizers.Sequence(steps),
        decoders.ByteLevel(),
    )
    alphabet = in_bytes.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=340, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([prose(5_000), "in 12345.\n" * 200], trainer)
    return tokenizer


@pytest.mark.parametrize(
    "make",
    [
        lambda: _pieces("normaliser"),
        lambda: _pieces("metaspace"),
        lambda: _parted_by(r"\p{N}{1,3}"),
        lambda: _parted_by(r"\p{N}"),
    ],
    ids=["Llama 2", "Mistral", "Llama 3", "Qwen"],
)
def test_llama_cpp_spells_as_each_kind_of_tokenizer_does(tmp_path, make):
    base, tokenizer = bases.save_language_model(tmp_path / "base"), make()
    tokenizer.add_special_tokens(["<s>", "<|end|>", "<|user|>", "<|assistant|>"])
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<s>",
        eos_token="<|end|>",
        chat_template=bases.TEMPLATE,
    ).save_pretrained(base)
    turns = [{"role": "user", "content": "Zoë's smith mends the gate in 12345.\n\n  Why? 谷仓"}]
    with learner_of(tmp_path, {"pretrained": str(base)}) as learner:
        prompt = speller_of(learner).chat(turns)
        write_gguf(exported(learner, tmp_path / "out"), tmp_path, "kind")
    with elsewhere.llama_cpp(tmp_path / "model.gguf") as server:
        assert server.prompt(turns) == prompt


def test_a_fine_tune_and_a_model_from_scratch_answer_alike_and_stop_everywhere(tmp_path):
    """The tiny twin of `make bench-exports`."""
    elsewhere.require(elsewhere.LLAMA_SERVER)
    base = base_that_never_chatted(tmp_path / "base", dtype=torch.bfloat16, steps=60)
    tuning = {"model": {"pretrained": str(base), "lora": True}, "training": {"tokens": 30_000}}
    figures = exports.compare({"tuned": tuning, "scratch": exports.SCRATCH}, tmp_path)
    for name in ("tuned", "scratch"):
        assert figures[f"{name}_same"] == figures[f"{name}_stopped"] == 1, figures
        assert figures[f"{name}_answer"].startswith("Yes, the "), figures
