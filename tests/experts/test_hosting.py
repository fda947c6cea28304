"""A tree on volunteers' devices, with the real API and real stages."""

from datetime import timedelta

import pytest
from django.utils import timezone

from barnraise.client import RefusedError
from barnraise.protocol import work
from barnraise.protocol.stages import KeptExpert
from barnraise.routed import RoutedModel
from barnraise_web.coordinator import dispatch
from barnraise_web.deletion.projects import delete_run
from barnraise_web.inference.experts.models import Expert
from barnraise_web.inference.serving import texts
from barnraise_web.inference.serving.models import Answer, Fee, Service
from barnraise_web.inference.serving.selectors import hosts_of, keepers_of
from barnraise_web.runs.models import Run
from barnraise_web.runs.services import oversight
from tests.e2e.splitting import memory_for_half
from tests.experts.subjects import BARNS, GENES, SUMS
from tests.factories import api_client, api_token, work_off
from tests.splitting.cast import settle_in
from tests.splitting.conftest import small
from tests.splitting.test_serving import write

pytestmark = pytest.mark.long

__all__ = ["small"]


@pytest.fixture(autouse=True)
def _cached_experts_chosen_each_time(monkeypatch):
    for name in ("_CHOOSING_SECONDS", "_SECONDS_FOR_EACH"):
        monkeypatch.setattr(f"barnraise_web.inference.serving.cached_experts.{name}", 0)


@pytest.fixture
def ask(base, caller, client):
    def ask(prompt, hosts):
        asked = {"prompt": prompt, "temperature": 0, "volunteers": ""}
        shown = client.post(f"/runs/{base.pk}/tree/", asked).url
        write(hosts)
        return client.get(shown).text

    return ask


def begin(caller, base, prompt):
    body = {"model": f"tree:{base.pk}", "prompt": prompt, "stream": True}
    api_client(api_token(caller)).post("/v1/completions", body, "application/json")
    return Answer.objects.latest("created_at")


def hosted(by=hosts_of):
    return [len(by(service.run)) for service in Service.objects.order_by("pk")]


def test_hosts_follow_demand_and_the_parent_stands_in(
    base, grow, owner, client_of, small, caller, ask, monkeypatch
):
    monkeypatch.setattr("barnraise.coordination.hosting.MAX_CACHED_EXPERTS", 0)
    sums, genes, tree = grow("sums"), grow("genes"), client_of(owner).tree(base.pk)
    tree.serve()
    settle_in(hosts := small(1, 2**30))
    assert hosted() == [1, 0, 0]
    assert "<b>base</b>, as no device holds Genes now" in ask(GENES, hosts)
    settle_in(hosts := hosts + small(1, 2**30))
    assert hosted() == [1, 0, 1]
    assert "<b>Genes</b>." in ask(GENES, hosts)
    assert Answer.objects.filter(run=genes.run, state="paid").exists()

    Service.objects.filter(run=sums.run).update(demand=100)
    settle_in(hosts)
    assert hosted() == [1, 1, 0]
    api = api_client(api_token(caller))
    assert f"tree:{base.pk}" in api.get("/v1/models").text
    body = {"model": f"tree:{base.pk}", "prompt": SUMS, "stream": True}
    assert api.post("/v1/completions", body, "application/json").status_code == 200
    assert Answer.objects.get(state="writing").run_id == sums.run
    with pytest.raises(RefusedError, match="served for a tree"):
        client_of(owner).serve(base.pk)
    tree.remove(sums.id)
    assert (Service.objects.count(), Expert.objects.count()) == (2, 1)
    tree.serve(False)
    assert not Service.objects.exists()


@pytest.mark.contract
def test_one_device_answers_for_a_whole_tree_as_its_export_does(
    base, grow, owner, client_of, small, ask, tmp_path
):
    experts = {SUMS: grow("sums"), GENES: grow("genes"), BARNS: grow("barns", frozen_layers=1)}
    (tree := client_of(owner).tree(base.pk)).serve()
    tree.export(tmp_path / "tree")
    exported = RoutedModel(tmp_path / "tree")
    [waiting] = settle_in(hosts := small(1, 2**30))
    assert f"and 3 experts of tree:{base.pk} from its disk" in waiting.reason
    assert hosted(keepers_of) == [0, 1, 1, 1]
    assert client_of(owner).service(experts[SUMS].run).devices == [1]

    def last_answer(prompt):
        page, answer = ask(prompt, hosts), Answer.objects.latest("created_at")
        assert "No hosts" not in page
        assert "On 1 disk" in page
        text = texts.text_of(answer.run, answer.tokens[:20])
        assert text.strip() == exported.generate(prompt, 20).strip()
        return answer

    for prompt in (SUMS, GENES, SUMS, BARNS):
        assert last_answer(prompt).run_id == experts[prompt].run
    assert Fee.objects.filter(kind="served", account=hosts[0].device.owner).count() == 3
    tree.remove(experts[BARNS].id)
    tree.export(tmp_path / "tree")
    exported = RoutedModel(tmp_path / "tree")
    assert last_answer(BARNS).run_id == base.pk
    settle_in(hosts)
    assert set(hosts[0].cached_experts) == {experts[SUMS].run, experts[GENES].run}


@pytest.mark.contract
def test_cached_experts_follow_the_disk_demand_and_access(
    base, grow, owner, stranger, client_of, small, caller
):
    sums, genes = grow("sums"), grow("genes")
    client_of(owner).tree(base.pk).serve()
    [host], load = small(1, 2**30), Service.objects.get(run=base).load
    one = Service.objects.get(run=sums.run).version.weights.size
    host.allowance = work.Allowance(disk_bytes=load.disk_bytes(0, load.layers) + one * 3 // 2)
    settle_in([host])
    assert list(host.cached_experts) == [sums.run]
    host.offer.cached_experts.append(
        KeptExpert(run=genes.run, version=genes.version, state="ready")
    )
    host.ask()
    assert hosted(keepers_of) == [0, 1, 0]
    Service.objects.filter(run=genes.run).update(demand=5)
    settle_in([host])
    assert hosted(keepers_of) == [0, 0, 1]

    settle_in([host, other := small(1, 2**30)[0]])
    assert (hosted(), hosted(keepers_of)) == ([1, 0, 1], [0, 1, 1])
    assert begin(caller, base, GENES).devices == [str(other.device.pk)]
    dispatch.leave(other.device)
    write([host])
    assert Answer.objects.values_list("state", "chains").get() == ("paid", 2)

    Run.objects.get(pk=genes.run).barred.add(host.device.owner)
    assert hosted(keepers_of) == [0, 0, 0]
    settle_in([host])
    assert hosted(keepers_of) == [0, 1, 0]
    oversight.set_access(stranger, sums.run, "private")
    assert hosted(keepers_of) == [0, 0, 0]
    settle_in([host])
    assert not host.cached_experts


@pytest.mark.contract
def test_no_expert_is_lost_to_a_busy_small_or_stalling_device_or_its_own_project(
    base, grow, owner, stranger, client_of, small, caller, client
):
    sums, genes, tree = grow("sums"), grow("genes", admit=False), client_of(owner).tree(base.pk)
    client_of(stranger).serve(sums.run)
    settle_in([host := small(1, 2**30)[0]])
    tree.serve()
    settle_in([host])
    assert (hosted(), hosted(keepers_of)) == ([1, 0], [0, 1])
    listed = api_client(api_token(caller)).get("/v1/models").text
    assert str(Service.objects.get(run=sums.run)) in listed

    queued = begin(caller, base, BARNS)
    tree.admit(genes.id)
    settle_in([host])
    assert hosted(keepers_of) == [0, 1, 1]
    client.force_login(stranger)
    page = client.get(f"/runs/{genes.run}/model/").text
    assert "is the expert on" in page
    assert "Stop serving" not in page

    half = memory_for_half(Service.objects.get(run=sums.run).load)
    settle_in([*small(1, half), host])
    assert (sum(hosted()), hosted(keepers_of)) == (2, [0, 1, 1])

    def time_out(answer, seconds=200, chained_seconds=200):
        moved, chained = (timezone.now() - timedelta(seconds=s) for s in (seconds, chained_seconds))
        Answer.objects.filter(pk=answer.pk).update(moved_at=moved, chained_at=chained)
        work_off()
        assert Answer.objects.get(pk=answer.pk).ending == "failure"

    time_out(queued, seconds=1_000)
    time_out(begin(caller, base, SUMS), chained_seconds=10)
    assert not host.device.strikes.exists()
    time_out(begin(caller, base, SUMS))
    assert "no run needs help" in host.ask().reason
    settle_in([other := small(1, 2**30)[0]])
    assert hosted(keepers_of) == [0, 1, 1]
    begin(caller, base, SUMS)
    write([other])
    time_out(begin(caller, base, GENES))
    assert not other.device.strikes.exists()

    last = begin(caller, base, GENES)
    client.force_login(owner)
    assert "Its tree of experts" in client.get(f"/runs/{base.pk}/delete/").text
    delete_run(owner, base.pk)
    assert Answer.objects.get(pk=last.pk).ending == "failure"
    assert Service.objects.values_list("run", "expert_of").get() == (sums.run, None)
