"""This module works out what a visitor's browser is offered."""

from django.conf import settings
from django.db.models import Max
from django.urls import reverse

from barnraise.coordination import tabs
from barnraise.protocol.messages import Blob
from barnraise.protocol.tabs import Offer, Playground, Step, Wording, Writer
from barnraise_web.devices.tabs.models import Graph
from barnraise_web.projects.selectors import Visitor
from barnraise_web.runs.models import Run, Version
from barnraise_web.runs.selectors.demands import runs_wanting_help, why_it_stands_still
from barnraise_web.runs.selectors.prompts import ANSWER_TOKENS, samples_of
from barnraise_web.runs.selectors.versions import route_to_head

_MOST_CONSIDERED = 50


def runs_for_tabs(visitor: Visitor) -> list[Run]:
    """Return the runs that the visitor's tab could help once they have a graph, newest first."""
    if settings.TAB_POLICY == "off":
        return []
    graphless = Graph.objects.filter(purpose=Graph.Purpose.STEP, hash="").values("run")
    runs = runs_wanting_help(visitor).exclude(pk__in=graphless)[:_MOST_CONSIDERED]
    return [run for run in runs if not tabs.why_not_in_a_tab(run.plan)]


def offer_of(run: Run, visitor: Visitor) -> Offer:
    """Return what the run offers the visitor's tab. The run must have been prepared."""
    graph = run.graphs.filter(purpose=Graph.Purpose.STEP).first()
    obstacle, plan, step, joining = _obstacle(run, graph, visitor), run.plan, None, 0
    if graph and not obstacle:
        step = Step(graph=graph.blob, hidden_matrices=run.hidden_matrices)
        blobs = [graph.blob, *run.brief.blobs, *(hop.blob for hop in route_to_head(run, None))]
        shard = run.training_shards.aggregate(largest=Max("size", default=0))["largest"]
        joining = shard + sum(blob.size for blob in blobs)
    return Offer(
        run=run.pk,
        ended=bool(run.ended_at),
        obstacle=obstacle,
        suits_tabs=not tabs.why_not_in_a_tab(plan) and (not graph or bool(graph.hash)),
        step=step,
        memory_bytes=tabs.memory_bytes(plan),
        joining_bytes=joining,
    )


def playground_of(checkpoint: Version) -> Playground | None:
    """Return what a browser needs to run the checkpoint, or None if the site must answer."""
    run = checkpoint.run
    graph = run.graphs.filter(purpose=Graph.Purpose.ANSWER).exclude(hash="").first()
    # A browser decodes no more than 8 bits of a picture.
    if not graph or settings.TAB_POLICY == "off" or run.plan.shading.levels:
        return None
    writer = None
    if usual := samples_of(run):
        wording = Wording.model_validate(graph.wording_data)
        writer = Writer(
            tokenizer=usual.tokenizer, wording=wording, stops=usual.stops, tokens=ANSWER_TOKENS
        )
    return Playground(
        blobs=f"{reverse('pages:checkpoint', args=[run.pk, checkpoint.number])}blobs/",
        graph=graph.blob,
        weights=[*run.brief.blobs, checkpoint.weights],
        writer=writer,
        labels=run.preparation.labels,
        background=run.plan.shading.background,
    )


def graph_blob(run: Run, blob_hash: str) -> Blob | None:
    return next((graph.blob for graph in run.graphs.filter(hash=blob_hash)), None)


def _obstacle(run: Run, graph: Graph | None, visitor: Visitor) -> str:
    if reason := why_it_stands_still(run) or tabs.why_not_in_a_tab(run.plan):
        return f"This run {reason}."
    if not runs_wanting_help(visitor).filter(pk=run.pk).exists():
        return "This run is not open to you. Its project's members can invite you."
    if not graph:
        return "The site is getting this run ready for browsers. The button comes on by itself."
    return "" if graph.hash else "The site could not get this run's model ready for browsers."
