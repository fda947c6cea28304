"""Chats from a file to tokens: what reaches the template, and what carries loss."""

import json
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import normalizers, processors
from transformers import PreTrainedTokenizerFast

from barnraise.data import tokenizing
from barnraise.data.chats import DEFAULT_CHAT_TEMPLATE, ChatTemplate
from barnraise.data.pretrained import Voice
from barnraise.data.reading import read_records
from barnraise.data.records import Chat, Source, is_learnt
from barnraise.data.refusals import GuardError
from barnraise.data.shards import MUTED, TOKEN
from barnraise.data.spelling import Speller
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.sources import ChatPart
from tests.data import chat_styles as styles
from tests.data.chat_styles import TOKENS
from tests.samples import prose

MARKERS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|eot_id|>", "<end_of_turn>"]
TOOL = {"type": "function", "function": {"name": "tide", "parameters": {"type": "object"}}}
CALL = {"type": "function", "function": {"name": "tide", "arguments": {"port": "Łeba"}}}
STEADY = ["CHATML", "LLAMA", "MISTRAL", "GEMMA", "EVERY_FIELD"]
"""These write a turn the same wherever it stands."""


def turns(*contents):
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(contents)]


def chat(*contents, system=None):
    return Chat("", 1, [{"role": "system", "content": system}] * bool(system) + turns(*contents))


def marked(source, record, tokens=TOKENS):
    """Each of a chat's texts, with braces around what is learnt."""
    found = []
    for text, answers in ChatTemplate(source, tokens).render(record):
        for start, end in reversed(answers):
            text = f"{text[:start]}{{{text[start:end]}}}{text[end:]}"
        found.append(text)
    return found


def learnt(source, record, tokens=TOKENS):
    texts = ChatTemplate(source, tokens).render(record)
    return [text[start:end] for text, answers in texts for start, end in answers]


def new_tokenizer():
    tokenizer = tokenizing.train_bpe([prose(3_000)], 300)
    tokenizer.add_special_tokens(MARKERS)
    start = ("<s>", tokenizer.token_to_id("<s>"))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[start])
    return tokenizer


def read(tmp_path, *rows):
    (path := tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return list(read_records(Source(path.name, path)))


@st.composite
def chats(draw):
    """Every text is found nowhere else in its chat."""
    numbers = iter(range(1_000))

    def text():
        words = draw(st.text('ab é猫\n"{<', max_size=6))
        return f"w{next(numbers)}x{words}y"

    def maybe(**fields):
        return fields if draw(st.booleans()) else {}

    def answer(**fields):
        own = maybe(reasoning_content=text()) | maybe(weight=0)
        return {"role": "assistant", "content": text()} | own | fields

    found = [{"role": "system", "content": text()}] * draw(st.booleans())
    for _ in range(draw(st.integers(1, 3))):
        found.append({"role": "user", "content": text()} | maybe(name="ada"))
        for _ in range(draw(st.integers(0, 1))):
            names = [f"f{next(numbers)}x" for _ in range(draw(st.integers(1, 2)))]
            calls = [CALL | {"function": CALL["function"] | {"name": name}} for name in names]
            found.append(answer(tool_calls=calls, **maybe(content="")))
            found += [{"role": "tool", "name": name, "content": text()} for name in names]
        found.append(answer())
    found[-1].pop("weight", None)
    return Chat("", 1, found, maybe(tools=[TOOL]))


def marks_of(turn):
    texts = [turn["content"], turn.get("reasoning_content")]
    names = [call["function"]["name"] for call in turn.get("tool_calls", [])]
    return [text.partition("x")[0] + "x" for text in filter(None, texts + names)]


@pytest.mark.parametrize("style", [*STEADY, "QWEN3", "THINKING", "MISTRAL_TOOLS", "DEEPSEEK"])
def test_any_chat_is_learnt_after_the_prompts_that_transformers_would_give(style):
    tokenizer = new_tokenizer()
    library = PreTrainedTokenizerFast(tokenizer_object=new_tokenizer(), **TOKENS)
    source = getattr(styles, style).replace("strftime_now('%d %b %Y')", "''")
    speller = Speller(tokenizer, Voice(template=source, special_tokens=TOKENS))
    speller.make_room_for(get_args(ChatPart))
    library.chat_template = speller.voice.template

    @settings(max_examples=40, deadline=None)
    @given(chats())
    def check(record):
        texts, given = speller.template.render(record), speller.template.adapted(record.turns)
        spelt = speller.chats(texts)
        places = [n for n, turn in enumerate(record.turns) if is_learnt(turn)]
        answers = [(text, *span) for text, spans in texts for span in spans]
        for place, (text, start, end) in zip(places, answers, strict=True):
            assert text[:start] == library.apply_chat_template(
                given[:place], add_generation_prompt=True, tokenize=False, **record.options
            )
            assert text[start:end].endswith(speller.template.end_marker)
            context = [turn for turn in record.turns[:place] if turn["role"] != "assistant"]
            assert all(mark in text[:start] for turn in context for mark in marks_of(turn))
            assert ("tide" in text[:start]) == bool(record.options)
        counted = tokenizer.decode([t for each in spelt for t in each if t < MUTED], False)
        assert counted == "".join(text[start:end] for text, start, end in answers)
        for turn in (turn for turn in record.turns if turn["role"] != "tool"):
            assert all(counted.count(mark) == is_learnt(turn) for mark in marks_of(turn))
        if style in STEADY:
            asked = record.turns if style == "EVERY_FIELD" else given
            expected = library.apply_chat_template(asked, **record.options)["input_ids"]
            assert [(each & TOKEN).tolist() for each in spelt] == [expected]

    check()


@pytest.mark.parametrize(
    ("source", "earlier", "last"),
    [
        (styles.CHATML, "{}<|im_end|>", None),
        (styles.TAGGED, "{}<|im_end|>", None),
        (styles.LLAMA, "{}<|eot_id|>", None),
        (styles.MISTRAL, " {}</s>", None),
        (styles.GEMMA, "{}<end_of_turn>", None),
        (styles.THINKING, "{}<|im_end|>", "<think></think>{}<|im_end|>"),
        (DEFAULT_CHAT_TEMPLATE, " {}\n</s>", None),
        ("{% for m in messages %}{{ m.content + eos_token }}{% endfor %}", "{}</s>", None),
    ],
    ids=range(8),
)
def test_loss_is_on_each_answer_and_its_marker_alone(source, earlier, last):
    template, last = ChatTemplate(source, TOKENS), last or earlier
    ((text, spans),) = template.render(chat("a", "a"))
    assert [(text[:start], text[start:end]) for start, end in spans] == [
        (template.prompt(turns("a")), last.format("a"))
    ]
    # Answers that also occur in the header, and a prompt that quotes a whole chat.
    for prompt in ("assistant", f"Is {text} a chat?"):
        record = chat(prompt, "assistant", "model", "a\n\nb", "t", "t")
        expected = [earlier.format("assistant"), earlier.format("a\n\nb"), last.format("t")]
        assert learnt(source, record) == expected
        assert len(template.render(record)) == 1


def test_reasoning_is_learnt_where_a_template_drops_it_from_earlier_turns():
    record = chat("Q", "<think>old</think>A", "R", "<think>new</think>B")
    assert learnt(styles.THINKING, record) == [
        "<think>old</think>A<|im_end|>",
        "<think>new</think>B<|im_end|>",
    ]
    assert learnt(styles.GEMMA, chat("Q", "  A\n")) == ["A<end_of_turn>"]


def test_a_prompt_that_opens_the_reasoning_is_followed_by_it_or_by_its_end():
    assert marked(styles.DEEPSEEK, chat("Q", "<think>\nWhy</think>A", "R", "B")) == [
        "<s><|user|>Q<|Assistant|><think>\n{Why</think>A</s>}",
        "<s><|user|>Q<|Assistant|>A</s><|user|>R<|Assistant|><think>\n{\n</think>\n\nB</s>}",
    ]


def test_tagged_reasoning_goes_into_the_field_that_the_template_reads():
    source = """{% for m in messages %}<|{{ m.role }}|>{% if m.role == 'assistant' %}
{{ '<think>' + m.thinking if m.thinking else '' }}</think>{% endif %}{{ m.content }}{% endfor %}
{{ '<|assistant|><think>' if add_generation_prompt else '' }}"""
    # This template also ends an answer with nothing but the next header.
    assert learnt(source, chat("Q", "<think>\nWhy\n</think>\n\nA", "R", "B")) == [
        "Why</think>A<|user|>",
        "</think>B<|user|>",
    ]


def test_a_system_prompt_that_only_the_last_question_gets_is_before_each_answer():
    assert marked(styles.MISTRAL_TOOLS, chat("Q", "A", "R", "B", system="Rhyme.")) == [
        "<s>[INST]Rhyme. Q[/INST]{A</s>}",
        "<s>[INST]Q[/INST]A</s>[INST]Rhyme. R[/INST]{B</s>}",
    ]


@pytest.mark.parametrize(
    ("style", "added"),
    [
        ("EVERY_FIELD", []),
        ("MISTRAL_TOOLS", []),
        ("DEEPSEEK", ["tools"]),
        ("CHATML", ["tools", "calls"]),
        ("GEMMA", ["tools", "calls", "results", "system"]),
    ],
)
def test_a_template_is_extended_only_by_what_it_lacks_and_the_chats_hold(style, added):
    voice = Voice(template=getattr(styles, style), special_tokens=TOKENS)
    speller = Speller(new_tokenizer(), voice)
    assert (speller.make_room_for([]), speller.voice) == ([], voice)
    assert speller.make_room_for(["system", "tools", "calls", "results"]) == added
    assert marked(speller.voice.template, chat("Q", "A")) == marked(voice.template, chat("Q", "A"))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({"content": "Wait."}, "Wait.\n<tool_call>"), ({"tool_calls": [CALL, CALL]}, "call>\n<tool_")],
)
def test_a_template_that_shows_only_one_bare_call_is_extended_for_more(fields, expected):
    source = styles.CHATML.replace(
        "m.content", "(m.tool_calls[0] | tojson if m.tool_calls else m.content)"
    )
    calling = {"role": "assistant", "content": "", "tool_calls": [CALL]}
    speller = Speller(new_tokenizer(), Voice(template=source))
    assert speller.make_room_for(Chat("", 1, [*turns("Q"), calling]).parts) == []
    record = Chat("", 1, [*turns("Q"), calling | fields])
    assert speller.make_room_for(record.parts) == ["calls"]
    assert expected in learnt(speller.voice.template, record)[0]


def test_several_speakers_keep_their_names_and_listed_reasoning_is_learnt(tmp_path):
    first, answer, second, last = turns("Hi", "Hello", "Who am I?", "Bo")
    last["reasoning_details"] = [{"type": "reasoning.text", "text": "It says Bo."}]
    named = [first | {"name": "Ada"}, answer, second | {"name": "Bo"}, last]
    (record,) = read(tmp_path, {"messages": named})
    speller = Speller(new_tokenizer(), Voice(template=styles.MISTRAL, special_tokens=TOKENS))
    assert speller.make_room_for(record.parts) == ["names"]
    assert marked(speller.voice.template, record) == [
        "<s>[INST] Ada: Hi [/INST]{ Hello</s>}[INST] Bo: Who am I? [/INST]"
        "{ <think>\nIt says Bo.\n</think>\n\nBo</s>}"
    ]


def test_a_chat_of_which_the_template_would_lose_a_part_is_refused():
    without_system = styles.CHATML.replace("in messages", "in messages if m.role != 'system'")
    calling = [*turns("Q"), {"role": "assistant", "content": "", "tool_calls": [CALL]}]
    for record, cause in [
        (chat("Q", "A", system="Rhyme."), "message 1, of the role system"),
        (Chat("", 1, calling), "a part of message 2"),
        (replace(chat("Q", "A"), options={"tools": [TOOL]}), "its tools"),
        (replace(chat("Q", "A"), options={"documents": [{"text": "Tides"}]}), "its documents"),
    ]:
        with pytest.raises(RefusedError, match=f"leaves out {cause}"):
            ChatTemplate(without_system, TOKENS).render(record)


def test_a_template_that_writes_only_the_first_call_loses_no_other_unseen():
    calls = [CALL | {"function": {"name": "tide", "arguments": {"hour": n}}} for n in (1, 2)]
    record = Chat("", 1, [*turns("Q"), {"role": "assistant", "content": "", "tool_calls": calls}])
    source = "{% for m in messages %}{{ m.content }}{{ (m.tool_calls or [])[:N] }}</s>{% endfor %}"
    assert "'hour': 2" in learnt(source.replace("N", "2"), record)[0]
    with pytest.raises(RefusedError, match="leaves out a part of message 2"):
        learnt(source.replace("N", "1"), record)


def test_anthropics_tools_and_results_are_read(tmp_path):
    use = {"type": "tool_use", "id": "t", "name": "tide", "input": {"port": "Łeba"}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": [{"type": "text", "text": "3"}]}
    tools = [{"name": "tide", "input_schema": {"type": "object"}}]
    messages = turns("Q", [use], [result, {"type": "text", "text": "R"}], "A")
    (record,) = read(tmp_path, {"messages": messages, "tools": tools})
    assert record.options == {"tools": [TOOL]}
    assert record.turns[1:] == [
        {"role": "assistant", "content": "", "tool_calls": [CALL | {"id": "t"}]},
        {"role": "tool", "content": "3", "tool_call_id": "t"},
        *turns("R", "A"),
    ]


def test_a_rejected_chat_is_not_the_templates_fault():
    with pytest.raises(RefusedError, match="must alternate") as refusal:
        ChatTemplate(styles.MISTRAL, TOKENS).render(chat("Q", "A", system="S"))
    assert not isinstance(refusal.value, GuardError)
    with pytest.raises(GuardError, match="leaves out"):
        ChatTemplate("Hello", TOKENS)


def test_with_no_end_token_a_blank_line_ends_an_answer():
    assert marked(DEFAULT_CHAT_TEMPLATE, chat("Q", "A\n\nB", "R", "C"), {}) == [
        "User: Q\nAssistant:{ A\n\nB\n\n}User: R\nAssistant:{ C\n\n}"
    ]


def test_no_start_or_end_token_is_doubled():
    speller = Speller(new_tokenizer(), Voice(special_tokens=TOKENS))
    bare, spelt_out = speller.documents(["Plot 2", "<s>Plot 2</s>"])
    assert bare.tolist() == spelt_out.tolist()
    assert speller.prompt("<s>Plot", chat=False) == speller.prompt("Plot", chat=False)
    assert speller.prompt("Plot", chat=True).count(speller.lead) == 1
    assert marked(styles.MISTRAL, chat("<s>Q", "A</s>")) == ["<s>[INST] Q [/INST]{ A</s>}"]


def test_the_same_tokens_are_learnt_where_the_tokenizer_changes_the_text():
    tokenizer = new_tokenizer()
    tokenizer.normalizer = normalizers.NFKC()
    speller = Speller(tokenizer, Voice(template=styles.CHATML))
    (tokens,) = speller.chats(speller.template.render(chat("ﬁ ½ ①", "ﬂour")))
    assert tokenizer.decode(tokens[tokens < MUTED].tolist(), False) == "flour<|im_end|>"


def test_chats_that_begin_alike_are_spelt_as_each_is_alone():
    speller = Speller(new_tokenizer(), Voice(template=styles.CHATML))
    records = [chat("Is it", "so", f"the{end}", "No", system="Rhymé") for end in (" end", "n", "é")]
    texts = [text for record in records for text in speller.template.render(record)]
    alone = [speller.chats([text])[0].tolist() for text in texts]
    assert [tokens.tolist() for tokens in speller.chats(texts)] == alone


def test_a_long_chat_gives_each_answer_its_question_and_what_else_fits():
    speller = Speller(tokenizing.bytes_tokenizer(), Voice(special_tokens={"eos_token": "$"}))
    record = chat("a", "A", "b", "B", "c", "C", "d" * 80, "D", "e", "E" * 80, system="S")
    pieces = [
        "".join(chr(t & TOKEN) if t >= MUTED else f"[{chr(t)}]" for t in piece).replace("][", "")
        for piece in map(np.ndarray.tolist, speller.shortened(record, 56))
    ]
    assert pieces == [
        "System: S\nUser: a\nAssistant:[ A\n$]User: b\nAssistant:[ B\n$]",
        "System: S\nUser: b\nAssistant: B\n$User: c\nAssistant:[ C\n$]",
        f"System: S\nUser: {'d' * 80}\nAssistant:[ D\n$]",
        f"System: S\nUser: e\nAssistant:[ {'E' * 80}\n$]",
    ]


def test_every_spelling_of_a_call_gives_the_same_chat(tmp_path):
    function = CALL["function"]
    as_text = function | {"arguments": json.dumps(function["arguments"])}
    asked, answered = turns("Tide?", "Low.")
    result = {"role": "tool", "content": '{"m": 1}'}

    def openai(calling, **row):
        return {"messages": [asked, {"role": "assistant"} | calling, result, answered]} | row

    speakers = ["human", "function_call", "observation", "gpt"]
    values = ["Tide?", json.dumps(function), {"m": 1}, [{"type": "text", "value": "Low."}]]
    sharegpt = [{"from": who, "value": value} for who, value in zip(speakers, values, strict=True)]
    used = {"type": "tool_use", "name": "tide", "input": function["arguments"]}
    expected = [asked, {"role": "assistant", "content": "", "tool_calls": [CALL]}, result, answered]
    for row in [
        openai({"content": None, "tool_calls": [CALL | {"function": as_text}]}, tools=[TOOL]),
        openai({"function_call": as_text, "name": None}, functions=[TOOL["function"]]),
        openai({"content": [used]}, tools=[json.dumps(TOOL)]),
        {"conversations": sharegpt, "tools": json.dumps([TOOL["function"]])},
    ]:
        assert read(tmp_path, row) == [Chat("", 1, expected, {"tools": [TOOL]})]


@pytest.mark.parametrize("flag", [{"weight": 0}, {"train": False}, {"masked": True}, {"loss": "0"}])
def test_an_answer_that_is_marked_or_lies_in_the_prompt_carries_no_loss(tmp_path, flag):
    asked, wrong, again, right = turns("Q", "Wrong", "Again", "Right")
    for row in [
        {"messages": [asked, wrong | flag, again, right | {"weight": 1}, asked, wrong | flag]},
        {"prompt": [asked, wrong, again], "completion": [right]},
        {"prompt": json.dumps([asked, wrong, again]), "completion": right},
    ]:
        (record,) = read(tmp_path, row)
        assert marked(styles.MISTRAL, record) == [
            "<s>[INST] Q [/INST] Wrong</s>[INST] Again [/INST]{ Right</s>}"
        ]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"weight": 0}, "None of its answers is to be learnt."),
        ({"weight": 0.5}, "Message 2 has the weight '0.5'. Use 0 or 1."),
        ({"images": ["a.png"]}, "Message 2 comes with a picture"),
        ({"tool_calls": [{"arguments": {}}]}, "without naming it"),
        ({"tool_calls": [{"name": "f", "arguments": "{1"}]}, "arguments that are not a JSON"),
        ({"note": json.loads("[" * 60 + "]" * 60)}, "nested too deeply"),
        ({"name": "\ud800"}, "half a character"),
    ],
)
def test_a_message_whose_meaning_is_unclear_is_skipped_with_the_cause(tmp_path, fields, cause):
    asked, answered = turns("Q", "A")
    good, bad = {"messages": [asked, answered]}, {"messages": [asked, answered | fields]}
    assert cause in read(tmp_path, good, bad)[1].reason


def test_a_system_column_is_kept_beside_a_chats_own_system_prompt(tmp_path):
    row = {"messages": chat("Q", "A", system="Rhyme.").turns, "system": "Be brief."}
    assert read(tmp_path, row) == [chat("Q", "A", system="Be brief.\n\nRhyme.")]
    assert read(tmp_path, row | {"system": "Rhyme."}) == [chat("Q", "A", system="Rhyme.")]
