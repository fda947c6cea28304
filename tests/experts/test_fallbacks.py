"""An answer whose expert goes away, with the real API and real stages."""

from datetime import timedelta

import pytest
from django.db.models import Sum
from django.utils import timezone

from barnraise.routed import RoutedModel
from barnraise_web.coordinator import dispatch
from barnraise_web.inference.serving.models import Answer, Fee, Strike
from barnraise_web.inference.serving.paying import price_of
from barnraise_web.runs.models import Run
from barnraise_web.runs.services import oversight
from tests.experts.subjects import GENES
from tests.factories import work_off
from tests.splitting.cast import settle_in
from tests.splitting.conftest import small
from tests.splitting.test_serving import wallets, write

pytestmark = [pytest.mark.long, pytest.mark.contract]

__all__ = ["small"]


class Asked:
    """A question for Genes, beneath Sums, where each model has a device of its own."""

    def __init__(self, client, base, sums, genes, hosts):
        self.client, self.base, self.sums, self.genes = client, base.pk, sums.run, genes.run
        self.hosts = {host.offer.holding.run: host for host in hosts}
        self.credit = sum(wallets().values())
        asked = {"prompt": GENES, "temperature": 0, "volunteers": ""}
        self.page = client.post(f"/runs/{base.pk}/tree/", asked).url

    @property
    def answer(self):
        return Answer.objects.get(part_of=None)

    def send(self, run, tokens):
        answer = self.answer
        body = {"first": len(answer.prompt) + len(answer.tokens), "tokens": list(tokens)}
        self.hosts[run].api.post(f"/api/v1/chains/{answer.chain}/", body, "application/json")

    def lose(self, run):
        dispatch.leave(self.hosts[run].device)
        self.wait(10)

    def wait(self, seconds):
        silent = Answer.objects.filter(part_of=None)
        silent.update(moved_at=timezone.now() - timedelta(seconds=seconds))
        work_off()


@pytest.fixture
def asked(base, grow, owner, client_of, small, caller, client, settings, monkeypatch):
    monkeypatch.setattr("barnraise.coordination.hosting.MAX_CACHED_EXPERTS", 0)
    monkeypatch.setattr(
        "barnraise_web.inference.serving.paying.price_of_answer", lambda _, tokens: 2 * tokens
    )
    settings.ANSWERS_CHECKED = 1
    sums, genes = grow("sums"), grow("genes", under="Sums")
    client_of(owner).tree(base.pk).serve()
    settle_in(hosts := small(3, 2**30))
    return Asked(client, base, sums, genes, hosts)


def test_the_nearest_model_above_goes_on_and_each_is_paid_for_its_own(
    asked, owner, client_of, tmp_path
):
    client_of(owner).tree(asked.base).export(tmp_path / "tree")
    begun = RoutedModel(tmp_path / "tree").generate(GENES, 5)
    asked.send(asked.genes, begun.encode())
    asked.wait(10)
    dispatch.leave(asked.hosts[asked.genes].device)
    asked.wait(0)
    assert asked.answer.run_id == asked.genes
    asked.wait(10)
    assert asked.answer.run_id == asked.sums
    asked.lose(asked.sums)
    write([asked.hosts[asked.base]])

    live = asked.client.get(asked.page.replace("/tree/", "/tree/live/")).text
    assert "<b>base</b>, as no device holds Genes now. It was begun by Genes." in live
    assert "No hosts" in live
    answer = asked.answer
    assert bytes(answer.tokens[:5]).decode() == begun
    assert (answer.state, answer.ending, Strike.objects.count()) == ("paid", "length", 0)
    paid = -Fee.objects.filter(kind="asked").aggregate(all=Sum("millicredits"))["all"]
    assert paid == price_of(answer.run, len(answer.prompt) + len(answer.tokens))
    work = {asked.genes: len(answer.prompt) + 5, asked.base: len(answer.prompt + answer.tokens)}
    served = Fee.objects.filter(kind="served")
    assert served.count() == 2
    for run, tokens in work.items():
        fee = served.get(run=run, account=asked.hosts[run].device.owner)
        assert fee.millicredits == pytest.approx(paid / 2 * tokens / sum(work.values()), abs=1)
    assert sum(wallets().values()) == asked.credit


def test_a_host_does_not_escape_the_check_by_leaving(asked):
    asked.send(asked.genes, b"QQQ")
    asked.lose(asked.genes)
    write([asked.hosts[asked.sums]])
    assert Strike.objects.get().device == asked.hosts[asked.genes].device
    assert set(Answer.objects.values_list("state", flat=True)) == {"paid"}
    assert not Fee.objects.exists()
    assert sum(wallets().values()) == asked.credit


def test_an_answer_that_fails_after_it_fell_back_is_free(asked, settings):
    settings.ANSWERS_CHECKED = 0
    asked.send(asked.genes, b"QQQ")
    asked.lose(asked.genes)
    asked.wait(1_000)
    assert asked.answer.ending == "failure"
    assert not Fee.objects.exists()
    assert sum(wallets().values()) == asked.credit


def test_an_answer_stays_within_its_experts_access_and_skips_what_is_hidden(asked, stranger):
    asked.send(asked.genes, b"QQQ")
    for run in (asked.genes, asked.sums):
        oversight.set_access(stranger, run, "private")
    asked.lose(asked.genes)
    assert asked.answer.run_id == asked.genes
    Run.objects.get(pk=asked.sums).project.members.create(
        account=asked.hosts[asked.sums].device.owner
    )
    oversight.set_access(stranger, asked.genes, "open")
    asked.wait(10)
    assert asked.answer.run_id == asked.base


def test_a_closed_experts_answer_moves_if_it_has_not_begun_and_ends_as_it_would_have(
    asked, stranger
):
    Answer.objects.update(stops=list(b"!"))
    oversight.set_access(stranger, asked.genes, "invited")
    asked.lose(asked.genes)
    assert asked.answer.run_id == asked.sums
    asked.send(asked.sums, b"ab!cd")
    assert (bytes(asked.answer.tokens), asked.answer.ending) == (b"ab!", "stop")
