import pytest

from barnraise.data.chats import DEFAULT_CHAT_TEMPLATE, ChatTemplate
from barnraise.data.refusals import GuardError
from barnraise.data.templates import Template, budgets
from barnraise.protocol.errors import RefusedError

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
CHATML = """{% for m in messages %}
{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>' }}
{% endfor %}
{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""
TAGGED = CHATML.replace("{{ '<|im_start|>' + m", "{% generation %}{{ '<|im_start|>' + m").replace(
    "{% endfor", "{% endgeneration %}{% endfor"
)
LLAMA = """{{ bos_token }}{{ strftime_now('%d %b %Y') }}{% for m in messages %}
{{ '<|start_header_id|>' ~ m.role ~ '<|end_header_id|>\n\n' ~ m.content | trim }}<|eot_id|>
{%- endfor %}
{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' if add_generation_prompt }}"""
MISTRAL = """{{ bos_token }}{% for m in messages %}
{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('Roles must alternate') }}
{% elif m.role == 'user' %}{{ '[INST] ' + m.content + ' [/INST]' }}
{%- else %}{{ ' ' + m.content + eos_token }}{% endif %}{% endfor %}"""
GEMMA = """{% for m in messages %}{% set role = 'model' if m.role == 'assistant' else m.role %}
<start_of_turn>{{ role }}
{{ m.content.strip() }}<end_of_turn>
{% endfor %}{% if add_generation_prompt %}{{ '<start_of_turn>model\n' }}{% endif %}"""
THINKING = """{% for m in messages %}<|im_start|>{{ m.role }}
{% set parts = m.content.split('</think>') %}
{% if m.role == 'assistant' and loop.last %}
<think>{{ parts[0].replace('<think>', '') if parts[1:] }}</think>{% endif %}
{{ parts[-1] }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""


def chat(*contents):
    return [
        {"role": ("user", "assistant")[index % 2], "content": content}
        for index, content in enumerate(contents)
    ]


def learnt(source, turns, tokens=TOKENS):
    text, spans = ChatTemplate(source, tokens).render(turns)
    return [text[start:end] for start, end in spans]


@pytest.mark.parametrize(
    ("source", "earlier", "last"),
    [
        (CHATML, "{}<|im_end|>", None),
        (TAGGED, "{}<|im_end|>", None),
        (LLAMA, "{}<|eot_id|>", None),
        (MISTRAL, " {}</s>", None),
        (GEMMA, "{}<end_of_turn>", None),
        (THINKING, "{}<|im_end|>", "<think></think>{}<|im_end|>"),
        (DEFAULT_CHAT_TEMPLATE, " {}\n</s>", None),
        ("{% for m in messages %}{{ m.content + eos_token }}{% endfor %}", "{}</s>", None),
    ],
    ids=range(8),
)
def test_loss_is_on_each_answer_and_its_marker_alone(source, earlier, last):
    template, last = ChatTemplate(source, TOKENS), last or earlier
    text, spans = template.render(chat("a", "a"))
    assert [(text[:start], text[start:end]) for start, end in spans] == [
        (template.prompt(chat("a")), last.format("a"))
    ]
    # Answers that also occur in the header, and a prompt that quotes a whole chat.
    for prompt in ("assistant", text):
        turns = chat(prompt, "assistant", "model", "a\n\nb", "t", "t")
        expected = [earlier.format("assistant"), earlier.format("a\n\nb"), last.format("t")]
        assert learnt(source, turns) == expected


def test_answers_are_found_when_the_template_rewrites_them():
    turns = chat("Q", "<think>old</think>A", "R", "<think>new</think>B")
    assert learnt(THINKING, turns) == ["A<|im_end|>", "<think>new</think>B<|im_end|>"]
    assert learnt(GEMMA, chat("Q", "  A\n")) == ["A<end_of_turn>"]
    with_tool = [*chat("Q", "call"), {"role": "tool", "content": "B"}, *chat("Q", "B")[1:]]
    assert learnt(CHATML, with_tool) == ["call<|im_end|>", "B<|im_end|>"]


def test_with_no_end_token_a_blank_line_ends_an_answer():
    turns = chat("Q", "A\n\nB", "R", "C")
    text, _ = ChatTemplate(DEFAULT_CHAT_TEMPLATE, {}).render(turns)
    assert text == "User: Q\nAssistant: A\n\nB\n\nUser: R\nAssistant: C\n\n"
    assert learnt(DEFAULT_CHAT_TEMPLATE, turns, {}) == [" A\n\nB\n\n", " C\n\n"]


def test_the_text_is_that_of_transformers_but_for_a_fixed_date():
    from transformers.utils.chat_template_utils import render_jinja_template

    turns = chat("<é>", " A ", "R", "<think>x</think>B")
    extras = "{{ messages | tojson(indent=2) }}{{ messages | map(attribute='role') | join(',') }}"
    extras += "{% set n = namespace(a=1) %}{% set n.a = n.a * 2 %}{{ '{}%'.format('%03d' % n.a) }}"
    for source in (CHATML + extras, TAGGED, MISTRAL, GEMMA, THINKING):
        (expected,), _ = render_jinja_template([turns], chat_template=source, **TOKENS)
        assert ChatTemplate(source, TOKENS).render(turns)[0] == expected
    assert ChatTemplate(LLAMA, TOKENS).prompt(chat("Q")).startswith("<s>01 Jan 2025")


def test_a_rejected_chat_is_not_the_templates_fault():
    with pytest.raises(RefusedError, match="must alternate") as refusal:
        ChatTemplate(MISTRAL, TOKENS).render(chat("Q", "A")[::-1])
    assert not isinstance(refusal.value, GuardError)
    with pytest.raises(GuardError, match="leaves out"):
        ChatTemplate("Hello", TOKENS)


def doubling(expression, start="'ab'"):
    step = f"{{% set n.a = {expression} %}}"
    return f"{{% set n = namespace(a={start}) %}}{{% for _ in range(99) %}}{step}{{% endfor %}}"


HOSTILE = {
    "sandbox": [
        "{{ ''.__class__.__mro__ }}",
        "{{ x['__class__'] }}",
        "{{ range.__globals__ }}",
        "{{ '{0.__class__}'.format(x) }}",
        "{{ x | map(attribute='__class__') | list }}",
        "{{ x.append(1) }}",
        "{{ (1).to_bytes(999999999) }}",
        "{% include 'secrets' %}",
    ],
    "too many steps": [
        "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(40) }}",
        "{{ range(99999) | select('in', [-1]) | list }}",
    ],
    "too long a range": ["{% for a in range(10 ** 12) %}{% endfor %}"],
    "recurses": [
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{% for a in x recursive %}{{ loop(x) }}{% endfor %}",
        "{% block a %}{{ self.a() }}{% endblock %}",
        "{{ " + "(" * 999 + "1" + ")" * 999 + " }}",
    ],
    "too large|too many steps": [
        "{{ 'a' * 10 ** 10 }}",
        "{{ '%9999999999d' is odd }}",
        "{{ ('a' * 9999999) | sort }}",
        "{{ 9 ** (9 ** 9) }}",
        "{{ 'a' | center(10 ** 10) }}",
        "{{ 'a'.zfill(10 ** 10) }}",
        "{{ 'a\nb' | indent(10 ** 10) }}",
        "{{ x | tojson(indent=10 ** 10) }}",
        "{{ '%9999999999d' % 1 }}",
        "{{ '{:9999999999}'.format(1) }}",
        "{{ ('a' * 99999).replace('', 'b' * 99999) }}",
        "{{ ('a' * 999999).join('b' * 9999) }}",
        "{% set a %}{% for _ in range(9999) %}" + "a" * 9999 + "{% endfor %}{% endset %}",
        "{% macro f(a) %}{{ f(varargs, varargs, varargs) }}{% endmacro %}{{ f(1, 2) }}",
        *map(doubling, ["n.a + n.a", "n.a ~ n.a", "[n.a, n.a]", "dict(a=n.a, b=n.a)"]),
        doubling("n.a * n.a", "7"),
    ],
    "width": ["{{ '%*d' % (10 ** 10, 1) }}", "{{ '{:{}}'.format(1, '9999999999') }}"],
    "too long an attribute": ["{{ x | sort(attribute='0,' * 9999) }}"],
    "not valid": ["{{ x", "{{ x | pprint }}"],
}


@pytest.mark.parametrize(
    ("cause", "source"),
    [(cause, source) for cause, sources in HOSTILE.items() for source in sources],
    ids=lambda value: value[:30],
)
def test_a_hostile_template_is_stopped_with_the_cause(monkeypatch, cause, source):
    monkeypatch.setattr(budgets, "MAX_STEPS", 20_000)
    with pytest.raises(GuardError, match=cause):
        Template(source).render({"x": [1]})
    assert Template("{{ x[0] + 1 }}").render({"x": [1]}) == "2"
