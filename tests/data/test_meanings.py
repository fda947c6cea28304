"""A column that changes what a record means is used, or else its owner is asked."""

import json

import pytest

from barnraise.data.reading import UnclearLayoutError, read_records
from barnraise.data.records import Source, is_learnt
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.sources import Layout, Skipped
from tests.data.test_archives import as_zip
from tests.data.test_tables import PAIRS, ROWS, STORY, as_csv, as_lines, as_parquet, chat, read

__all__ = ["read"]

PAIR = {"question": "Q", "answer": "A"}
METADATA = {"id": 7, "source": "web", "url": "https://a.example/1", "date": "2020-01-02"}


def learnt(items):
    return [item[-1]["content"] for item in items if not isinstance(item, Skipped)]


def as_table(rows):
    return as_csv([list(rows[0]), *(row.values() for row in rows)])


def asked(read, *given, **layout):
    with pytest.raises(UnclearLayoutError) as error:
        read(*given, **layout)
    return error.value


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("label", True, False),
        ("kto_tag", "TRUE", "FALSE"),
        ("isCorrect", 1, 0),
        ("User Feedback", "thumbs up", "Thumbs-Down"),
        ("rating", "good", "bad"),
        ("flagged", "no", "yes"),
        ("rejected", False, True),
        ("weight", 1, 0),
        ("Include", "yes", "no"),
        ("correctness_by_script", True, False),
    ],
)
@pytest.mark.parametrize("layout", [{}, {"prompt": "question", "answer": "answer"}])
def test_answers_that_are_marked_as_bad_are_left_out(read, column, good, bad, layout):
    rows = [PAIR | {"answer": "Bad", column: bad}] * 3 + [PAIR | {column: good}]
    for name, content in (("a.jsonl", as_lines(rows)), ("a.csv", as_table(rows))):
        items = read(name, content, **layout)
        assert (learnt(items), column in items[0].reason) == (["A"], True)
        assert len(learnt(read(name, content, keep="all", **layout))) == 4


@pytest.mark.parametrize(
    ("column", "good", "bad", "keep"),
    [
        ("rating", 5, 1, "rating >= 4"),
        ("Quality Score", 0.9, 0.2, "quality score > 0.5"),
        ("Bewertung", "4,5", "3,5", "bewertung >= 4"),
        ("label", 1, 0, "label = 1"),
        ("status", "done", "rejected", "status != Rejected"),
        ("Urteil", "good", "bad", "urteil == 'good'"),
    ],
)
def test_ratings_are_asked_about_and_a_condition_answers(read, column, good, bad, keep):
    rows = [{"messages": chat("Q", text), column: v} for text, v in (("Bad", bad), ("A", good))]
    error = asked(read, "a.jsonl", as_lines(rows))
    assert (error.question, column in error.reason) == ("rows", True)
    assert learnt(read("a.jsonl", as_lines(rows), keep=keep)) == ["A"]
    assert "no column 'other'" in asked(read, "a.jsonl", as_lines(rows), keep="other = 1").reason


def marked(column, *values):
    return [PAIR | {"answer": f"A{n}", column: value} for n, value in enumerate(values)]


@pytest.mark.parametrize(
    ("column", "good", "bad", "keep"),
    [
        ("poprawna", "tak", "nie", "poprawna = tak"),
        ("判定", "对", "错", "判定 = 对"),
        ("checked_out", 1, 0, "checked_out = 1"),
        ("label", 1, 0, "label = 1"),
        ("Punkte", 9, 2, "Punkte >= 9"),
        ("right_language", "yes", "no", "right_language = yes"),
        ("gesehen", "x", "", "gesehen = x"),
    ],
)
@pytest.mark.parametrize("layout", [{}, {"prompt": "question", "answer": "answer"}])
def test_marks_under_any_name_are_asked_about(read, column, good, bad, keep, layout):
    table = as_table(marked(column, good, bad, good, bad))
    error = asked(read, "a.csv", table, **layout)
    assert (error.question, f'"{keep}"' in error.reason) == ("rows", True)
    assert learnt(read("a.csv", table, keep=keep, **layout)) == ["A0", "A2"]
    assert len(learnt(read("a.csv", table, keep="all", **layout))) == 4


def test_marks_that_first_differ_far_down_are_asked_about(read):
    assert len(learnt(read("a.csv", as_table(marked("juste", *["oui"] * 300))))) == 300
    for column, good, bad in [("juste", "oui", "non"), ("meta", {"juste": 1}, {"juste": 0})]:
        rows = marked(column, *[good] * 300, bad)
        assert "juste" in asked(read, "a.jsonl", as_lines(rows)).reason
    late = marked("meta", *[{"source": "web"}] * 300, {"source": "web", "Correct": False})
    assert len(learnt(read("a.jsonl", as_lines(late)))) == 300


@pytest.mark.parametrize("spell", [dict, json.dumps])
def test_the_fields_of_an_object_are_judged_as_columns_are(read, spell):
    def lines(column, *objects):
        return as_lines(marked(column, *map(spell, objects)))

    verdicts = lines("info", {"id": 4, "passed": False}, {"id": 9, "passed": True})
    assert learnt(read("a.jsonl", verdicts)) == ["A1"]
    scores = lines("meta", {"judge": {"Score": 2}}, {"judge": {"Score": 5}})
    assert '"meta.judge.Score >= 5"' in asked(read, "a.jsonl", scores).reason
    assert learnt(read("a.jsonl", scores, keep="meta.judge.Score >= 5")) == ["A1"]
    askers = lines("asker", {"verified": False}, {"verified": True})
    assert asked(read, "a.jsonl", askers).question == "rows"
    texts = [{"text": STORY, "meta": spell({"url": "", "ironic": n % 2})} for n in range(4)]
    assert "'meta.ironic' beside" in asked(read, "a.jsonl", as_lines(texts)).reason


@pytest.mark.parametrize(
    ("row", "column", "values"),
    [
        ({"text": STORY}, "obscene", [0, 0, 1, 0]),
        ({"text": STORY * 9}, "Stimmung", ["froh", "müde", "froh", "froh"]),
        ({"text": STORY}, "pIC50", [6.1, 7.25, 4.0, 5.5]),
        ({"text": "Good night"}, "suomi", ["Hyvää yötä", "Öitä", "Nuku hyvin", "Kauniita unia"]),
        (PAIR, "Wort", ["Eiche", "Ulme", "Esche", "Birke", "Linde", "Erle"]),
        (PAIR, "subject", ["My parcel has not come", "The lid was cracked through"]),
    ],
)
def test_labels_and_second_texts_under_any_name_are_asked_about(read, row, column, values):
    table = as_table([METADATA | row | {column: value} for value in values])
    assert f"has '{column}' beside" in asked(read, "a.csv", table).reason


def ordinary_rows(n):
    """With the columns of well-known data sets, and others whose values show what they are."""
    text, url, day = f"{STORY * 5} {n}", f"https://a.example/{n}", f"2019-04-{n % 28 + 1:02}"
    name, digest, turns = f"name {n % 7}", f"{n * 7919:032x}", chat(f"Question {n}", text)
    return {
        "alpaca": {"instruction": f"Q{n}", "input": "", "output": text, "text": f"Q{n}\n{text}"},
        "dolly": {"instruction": "Q", "context": "", "response": text, "category": name},
        "c4": {"text": text, "timestamp": f"{day}T12:57:54Z", "url": url},
        "fineweb": {"text": text, "id": f"<urn:{digest}>", "dump": f"CC-MAIN-2013-{n % 3}"}
        | {"url": url, "date": day, "file_path": f"s3://a/{n}", "language": "en"}
        | {"language_score": 1 / (n + 1), "token_count": n * 37 % 101},
        "wikipedia": {"id": str(n * 3), "url": url, "title": f"Page {n}", "text": text},
        "pile": {"text": text, "meta": {"pile_set_name": name}},
        "ultrachat": {"prompt": f"Question {n}", "prompt_id": digest, "messages": turns},
        "openhermes": {"conversations": turns, "source": name, "category": name, "topic": name}
        | {"skip_prompt_formatting": (None, False, True)[n % 3], "views": n % 4, "idx": digest}
        | {"custom_instruction": (None, True)[n % 2], "avatarUrl": url, "model_name": name},
        "results": {"question": "Q", "answer": f"So it is {n % 9}.", "final": n % 9},
        "foreign": {"text": text, "Lfd": 5 * n, "Tag der Ernte": day, "odkaz": url, "kod": digest}
        | {"kieli": ("en", "fi")[n % 2], "Jahr": 1990 + n % 9, "Überschrift": f"Feld {n}"},
    }


@pytest.mark.parametrize("kind", ordinary_rows(0))
def test_ordinary_data_sets_are_ready(read, kind):
    items = read("a.jsonl", as_lines(ordinary_rows(n)[kind] for n in range(250)))
    assert sum(not isinstance(item, Skipped) for item in items) == 250


def test_a_prompt_may_be_a_request_with_its_tools(tmp_path, read):
    tools = [{"type": "function", "function": {"name": "tide"}}]
    request = {"messages": chat("Q"), "tools": tools, "parallel_tool_calls": True}
    row = {"preferred_output": chat("Q", "A")[1:], "non_preferred_output": chat("Q", "X")[1:]}
    (path := tmp_path / "a.jsonl").write_text(as_lines([row | {"input": request}]))
    (record,) = read_records(Source("a.jsonl", path))
    assert (record.turns, record.options) == (chat("Q", "A"), {"tools": tools})
    more = as_lines([row | {"input": request | {"context": "C"}}])
    assert "'input.context' beside" in asked(read, "a.jsonl", more).reason


@pytest.mark.parametrize(
    ("spans", "template"),
    [
        (lambda *t: {"text": t, "answer_start": [0] * len(t)}, "{{ answers.text[0] }}"),
        (lambda *t: [{"text": text, "answer_start": 0} for text in t], "{{ answers[0].text }}"),
    ],
)
def test_an_answer_may_be_a_span_of_its_context(read, spans, template):
    def lines(*answers):
        return as_lines({"context": "C", "question": "Q", "answers": each} for each in answers)

    first, second, third = read("a.jsonl", lines(spans("A"), spans("B", "B"), spans()))
    assert [first, second] == [chat("Q\n\nC", "A"), chat("Q\n\nC", "B")]
    assert "no answer" in third.reason
    several = lines(spans("A", "B"))
    assert template in asked(read, "a.jsonl", several).reason
    assert learnt(read("a.jsonl", several, prompt="question", answer=template)) == ["A"]


def test_a_rating_that_is_the_answer_is_learnt(read):
    table = as_table([{"text": STORY, "stars": 1}])
    assert learnt(read("a.csv", table, prompt="text", answer="stars")) == ["1"]
    assert learnt(read("a.csv", table, prompt="text", answer="{{ stars }}/5")) == ["1/5"]


def test_a_row_that_comes_with_a_picture_is_left_out(read):
    rows = [{"messages": chat("<image>Who?", "Bad"), "images": ["a.png"]}] * 2
    items = read("a.jsonl", as_lines([*rows, {"messages": chat("Q", "A"), "images": []}]))
    assert (learnt(items), "picture" in items[0].reason) == (["A"], True)


EARLIER = chat("P", "B", "Q")
TRANSCRIPT = "\n\nHuman: P\n\nAssistant: B\n\nHuman: Q\n\nAssistant:"


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": EARLIER, "chosen": "A", "rejected": "X"},
        {"prompt": EARLIER, "output": "O", "chosen_response": "A", "rejected_response": "X"},
        {"messages": EARLIER, "chosen": chat("Q", "A")[1], "rejected": chat("Q", "X")[1]},
        {"messages": EARLIER, "response": "A"},
        {"chosen": chat(*"PBQA"), "rejected": chat(*"PBQX"), "score_chosen": 8},
        {"prompt": "Q", "chosen": chat(*"PBQA"), "rejected": chat(*"PBQX")},
        {"chosen": f"{TRANSCRIPT} A", "rejected": f"{TRANSCRIPT} X"},
        {"prompt": TRANSCRIPT, "chosen": " A", "rejected": " X"},
    ],
)
def test_of_two_answers_only_the_chosen_one_is_learnt(read, row):
    expected = chat(*"PBQA")
    expected[1]["weight"] = 0
    assert read("a.jsonl", as_lines([row])) == [expected]


def test_a_context_follows_a_prompt_of_messages_unless_they_hold_it(read):
    rows = [{"prompt": chat(q), "context": "Tides", "answer": "A"} for q in ("Q", "Tides: Q")]
    assert read("a.jsonl", as_lines(rows)) == [chat("Q\n\nTides", "A"), chat("Tides: Q", "A")]


def test_short_phrases_beside_a_chat_are_asked_about_unless_they_repeat(read):
    rows = [PAIR | {"task": "open question", "premise": f"Plot {n} is dry."} for n in range(4)]
    assert "has 'premise' beside" in asked(read, "a.csv", as_table(rows)).reason


@pytest.mark.parametrize("column", ["documents", "tools"])
def test_documents_or_tools_in_plain_text_can_be_placed_by_a_layout(read, column):
    content = as_lines([PAIR | {column: ["[1] Saw", "[2] Axe"]}])
    assert f"has '{column}' beside" in asked(read, "a.jsonl", content).reason
    layout = {"prompt": f"{{{{ {column} | join(' ') }}}}: {{{{ question }}}}", "answer": "answer"}
    assert read("a.jsonl", content, **layout) == [chat("[1] Saw [2] Axe: Q", "A")]


@pytest.mark.parametrize("mark", [{"loss_mask": 0}, {"label": False}, {"feedback": "thumbs down"}])
def test_an_answer_that_its_own_message_marks_as_bad_is_not_learnt(read, mark):
    messages = chat("Q", "Bad", "R", "Good")
    messages[1] |= mark
    (turns,) = read("a.jsonl", as_lines([{"messages": messages}]))
    assert [turn["content"] for turn in turns if is_learnt(turn)] == ["Good"]


def test_a_prompt_is_kept_unless_its_answer_repeats_it(read):
    system = {"role": "system", "content": "S"}
    rows = [
        {"prompt": prompt, "completion": chat("Q", "A")}
        for prompt in ([system], [system, *chat("Q")])
    ]
    assert read("a.jsonl", as_lines(rows)) == [[system, *chat("Q", "A")]] * 2


@pytest.mark.parametrize(
    "options",
    [
        {"A": "oak", "B": "elm", "C": ""},
        {"Option A": "oak", "Option B": "elm"},
        {"choice2": "elm", "choice1": "oak"},
        {"choices": ["oak", "elm"]},
        {"choices": "['oak', 'elm']"},
        {"options": ["A. oak", "B. elm"]},
        {"options": {"A": "oak", "B": "elm"}},
        {"choices": {"text": ["oak", "elm"], "label": ["A", "B"]}},
        {"choices": [{"label": "A", "text": "oak"}, {"label": "B", "text": "elm"}]},
    ],
)
def test_options_follow_their_question(read, options):
    rows = as_lines([{"question": "Q", **options, "answer": "B"}])
    assert read("a.jsonl", rows) == [chat("Q\n\nA. oak\nB. elm", "B")]
    assert read("a.jsonl", rows, prompt="question", answer="answer") == read("a.jsonl", rows)
    assert read("a.jsonl", rows, prompt="{{ question }}", answer="answer") == [chat("Q", "B")]


def test_an_answer_that_is_a_place_among_the_options_is_asked_about(read):
    rows = as_lines([{"question": "Q", "choices": ["1", "7"], "answer": 1}])
    template = '{{ "ABCD"[answer|int] }}'
    assert template in asked(read, "a.jsonl", rows).reason
    assert read("a.jsonl", rows, prompt="question", answer=template) == [
        chat("Q\n\nA. 1\nB. 7", "B")
    ]
    numbered = as_table([{"question": "Q", "option1": "oak", "option2": "elm", "answer": 2}])
    assert read("a.csv", numbered) == [chat("Q\n\n1. oak\n2. elm", "2")]


@pytest.mark.parametrize("row", [PAIR, {"messages": chat("Q", "A")}])
@pytest.mark.parametrize("column", ["reasoning", "Complex_CoT", "rationale"])
def test_reasoning_beside_an_answer_is_learnt_with_it(read, row, column):
    ((_, answer),) = read("a.jsonl", as_lines([row | {column: "R"}]))
    assert answer == {"role": "assistant", "content": "A", "reasoning_content": "R"}


@pytest.mark.parametrize(
    ("row", "column"),
    [
        ({"text": STORY, "label": 0}, "label"),
        ({"text": STORY, "sentiment": "glad"} | METADATA, "sentiment"),
        ({"id": 3, "text": "Where is my card", "category": "arrival"}, "category"),
        ({"sequence": "ACGT" * 20, "fitness": 0.4}, "fitness"),
        ({"Nr.": 1, "Begriff": "Gen", "Erklärung": STORY}, "Begriff"),
        ({"title": "Why is it so?", "body": STORY} | METADATA, "title"),
        ({"prompt": "Tell a tale", "text": STORY} | METADATA, "prompt"),
        ({"text": STORY, "image": "a.png"}, "image"),
        (PAIR | {"explanation": "Since it is."}, "explanation"),
        (PAIR | {"Hintergrund": STORY * 2}, "Hintergrund"),
        (PAIR | {"corrected_answer": "B"}, "corrected_answer"),
        (PAIR | {"Option A (text)": "oak"}, "Option A (text)"),
        ({"question": "Q", "1": "oak", "2": "elm", "answer": "2"}, "2"),
        ({"messages": chat("Q", "A"), "systemInstruction": {"text": "S"}}, "systemInstruction"),
        ({"messages": chat("Q", "A"), "available_tools": [{"name": "tide"}]}, "available_tools"),
        ({"messages": chat("Q", "A"), "context": "C"}, "context"),
        ({"messages": chat("Q", "A"), "chosen": "Better", "rejected": "Worse"}, "chosen"),
    ],
)
def test_a_column_that_may_matter_is_not_dropped_unasked(read, row, column):
    error = asked(read, "a.jsonl", as_lines([row]))
    assert (error.question, f"has '{column}' beside" in error.reason) == ("columns", True)
    assert read("a.jsonl", as_lines([row]), text="{{ 'Mine' }}") == ["Mine"]


@pytest.mark.parametrize(
    "row",
    [
        {"text": STORY},
        {"poem": STORY * 4},
        PAIR,
        {"messages": chat(STORY * 2, "A"), "prompt": STORY * 2},
        {"instruction": STORY, "output": "A", "text": f"### Task\n{STORY}\n### Answer\nA"},
    ],
)
def test_metadata_raises_no_question(read, row):
    plain = read("a.jsonl", as_lines([row]))
    assert read("a.jsonl", as_lines([row | METADATA | {"category": "farm"}])) == plain
    assert not isinstance(plain[0], Skipped)


@pytest.mark.parametrize("blank", [False, True])
def test_a_column_that_is_first_filled_far_down_counts(read, blank):
    def with_last(**more):
        early = PAIR | dict.fromkeys(more, "") if blank else PAIR
        rows = [early] * 300 + [PAIR | more, early]
        return ("a.csv", as_table(rows)) if blank else ("a.jsonl", as_lines(rows))

    assert len(learnt(read(*with_last(label=False)))) == 301
    assert read(*with_last(passage="P"))[-2:] == [chat("Q\n\nP", "A"), chat("Q", "A")]
    assert learnt(read(*with_last(chosen="C", rejected="X")))[-2:] == ["C", "A"]
    assert "explanation" in asked(read, *with_last(explanation="E")).reason
    assert asked(read, *with_last(score=4)).question == "rows"
    assert learnt(read(*with_last(score=4), keep="score > 3")) == ["A"]


def test_an_unclear_table_in_an_archive_is_asked_about(read):
    files = {"a.jsonl": as_lines([PAIR]), "b.csv": "Frage;Antwort\nWer?;Ich"}
    content = as_zip({name: text.encode() for name, text in files.items()})
    assert asked(read, "a.zip", content).columns == ["Frage", "Antwort"]
    assert learnt(read("a.zip", content, prompt="Frage", answer="Antwort")) == ["Ich"]
    described = as_zip({"a.jsonl": as_lines([PAIR]).encode(), "config.json": b'{"rows": 1}'})
    assert learnt(read("a.zip", described)) == ["A"]


COLUMNS = {name: [row[name] for row in ROWS] for name in ("question", "answer")}


@pytest.mark.parametrize(
    "table",
    [
        {name: dict(zip("729", cells, strict=True)) for name, cells in COLUMNS.items()},
        {name: dict(zip("xyz", cells, strict=True)) for name, cells in COLUMNS.items()},
        dict(zip("012", ROWS, strict=True)),
        dict(zip("xyz", ROWS, strict=True)),
        {"columns": list(COLUMNS), "index": [0, 1, 2], "data": PAIRS},
        {"schema": {"fields": [{"name": "index"}], "primaryKey": ["index"]}, "data": ROWS},
        COLUMNS,
    ],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_each_orient_of_pandas_is_read(read, table, indent):
    assert read("a.json", json.dumps(table, indent=indent)) == [chat(*pair) for pair in PAIRS]


def test_bare_values_need_their_columns_picked(read):
    assert asked(read, "a.json", json.dumps(PAIRS)).columns == ["column 1", "column 2"]
    picked = read("a.json", json.dumps(PAIRS), prompt="column 1", answer="column 2")
    assert picked == [chat(*pair) for pair in PAIRS]


@pytest.mark.parametrize("name", ["a.faa", "sequence.txt", "download"])
def test_fasta_gives_a_text_for_each_sequence(read, name):
    content = ">one | first\r\nMKTAYIAKQRQI\r\nSFVK\r\n\r\n>two\r\nGATTACAGATTACA\r\n"
    assert read(name, content) == ["MKTAYIAKQRQISFVK", "GATTACAGATTACA"]
    assert read(name, content, prompt="header", answer="sequence")[1] == chat("two", "GATTACA" * 2)


def test_a_text_that_starts_with_a_quotation_is_not_fasta(read):
    assert read("a.md", "> Quoted\nEVERYTHING else is prose.\n")[0].startswith("> Quoted")
    with pytest.raises(RefusedError, match="FASTQ"):
        read("a.fq", "@read\nGATTACA\n+\nIIIIIII\n")


@pytest.mark.parametrize("name", ["a.parquet", "a.json"])
def test_tools_and_arguments_keep_exactly_their_own_fields(tmp_path, name):
    def row(arguments):
        function = {"name": "f", "parameters": {key: {"type": "number"} for key in arguments}}
        call = {"type": "function", "function": {"name": "f", "arguments": arguments}}
        turns = [*chat("Q"), {"role": "assistant", "content": "", "tool_calls": [call]}]
        return {"messages": turns, "tools": [{"type": "function", "function": function}]}

    rows = [row({"depth": 1.5}), row({"width": 2.5})]
    (tmp_path / name).write_bytes(
        as_parquet(rows) if "parquet" in name else json.dumps(rows).encode()
    )
    chats = read_records(Source(name, tmp_path / name, Layout()))
    assert [{"messages": each.turns} | each.options for each in chats] == rows
