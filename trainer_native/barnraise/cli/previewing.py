"""This module describes a run's preview as lines for a terminal."""

from collections.abc import Iterator

from barnraise.protocol.preview import Preview, SourcePreview
from barnraise.protocol.wording import counted, short_bytes, short_duration, spelt_out

_SKIPS_SHOWN = 5


def describe(preview: Preview, examples: bool) -> str:
    sources = (line for source in preview.sources for line in source_lines(source, examples))
    caution = [preview.estimate.caution] if examples and preview.estimate.caution else []
    return "\n".join([*sources, preview.trial, *_estimate(preview), *caution])


def source_lines(source: SourcePreview, examples: bool) -> Iterator[str]:
    survey = source.survey
    yield (
        f"{source.name}: {counted(survey.records, 'record')}, "
        f"{counted(survey.duplicates, 'duplicate')}, "
        f"{survey.skipped:,} skipped. {source.tokens:,} tokens to train on, with loss on "
        f"{source.counted_tokens:,}, and {source.held_out_tokens:,} held out."
    )
    if source.split_chats:
        yield (
            f"  Shortened to fit the context: {counted(source.split_chats, 'chat')}. They lose "
            "old exchanges first, then an answer's end, and last a question's middle."
        )
    if source.often_split:
        yield "  Raise data.context to learn them whole."
    yield from (f"  {change}" for change in source.changes)
    for skip in survey.skips[:_SKIPS_SHOWN]:
        yield f"  Skipped {skip.place}: {skip.reason}"
    for number, spans in enumerate(source.examples if examples else [], 1):
        yield f"--- Record {number}, with the loss between \u27e6 and \u27e7 ---"
        marked = (f"\u27e6{span.text}\u27e7" if span.counted else span.text for span in spans)
        yield spelt_out("".join(marked)).rstrip()


def _estimate(preview: Preview) -> Iterator[str]:
    estimate = preview.estimate
    memory, joining = short_bytes(estimate.device_bytes), short_bytes(estimate.joining_bytes)
    yield (
        f"A device needs {memory} of memory, downloads {joining} once, and moves "
        f"{short_bytes(estimate.round_bytes)} each way in a round, for about "
        f"{counted(estimate.rounds, 'round')}. "
        f"The site will store {short_bytes(estimate.storage_bytes)}."
    )
    yield preview.passes_in_words
    if estimate.seconds:
        who = f"the {estimate.devices} online now" if estimate.devices else "one like the site's"
        yield f"It takes about {short_duration(estimate.seconds)} on these devices: {who}."
