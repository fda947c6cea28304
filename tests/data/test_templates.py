import pytest
from tokenizers import Tokenizer, models

from barnraise.data.chats import ChatTemplate
from barnraise.data.pretrained import Voice
from barnraise.data.refusals import GuardError
from barnraise.data.templates import Template, budgets
from barnraise.models.portable import CONFIG, TEMPLATE, portable
from barnraise.models.voices import voice_in
from barnraise.protocol.errors import RefusedError
from tests.data.chat_styles import CHATML, GEMMA, LLAMA, MISTRAL, TAGGED, THINKING, TOKENS
from tests.data.test_chats import turns as chat


def test_the_text_is_that_of_transformers_but_for_a_fixed_date():
    from transformers.utils.chat_template_utils import render_jinja_template

    turns = chat("<é>", " A ", "R", "<think>x</think>B")
    extras = "{{ messages | tojson(indent=2) }}{{ messages | map(attribute='role') | join(',') }}"
    extras += "{% set n = namespace(a=1) %}{% set n.a = n.a * 2 %}{{ '{}%'.format('%03d' % n.a) }}"
    for source in (CHATML + extras, TAGGED, MISTRAL, GEMMA, THINKING):
        (expected,), _ = render_jinja_template([turns], chat_template=source, **TOKENS)
        assert Template(source).render({"messages": turns} | TOKENS) == expected
    assert ChatTemplate(LLAMA, TOKENS).prompt(chat("Q")).startswith("<s>01 Jan 2025")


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


def test_a_template_that_is_not_utf_8_is_refused(tmp_path):
    Tokenizer(models.BPE()).save(str(tmp_path / "tokenizer.json"))
    (tmp_path / TEMPLATE).write_bytes("Réponse\r\n".encode())
    assert voice_in(tmp_path, {}, "base").template == "Réponse\n"
    (tmp_path / TEMPLATE).write_bytes(content := "Réponse".encode("cp1252"))
    with pytest.raises(RefusedError, match=r"base has a chat_template\.jinja that is not UTF-8"):
        voice_in(tmp_path, {}, "base")
    with pytest.raises(RefusedError, match="not UTF-8"):
        portable({CONFIG: b'{"model_type": "llama"}', TEMPLATE: content}, Voice(), "float32")
