"""Devices that hold stages, with the real API and the real stages, in the test's own process."""

from concurrent.futures import ThreadPoolExecutor

from barnraise.agent import orders
from barnraise.agent.training.station import Station
from barnraise.protocol import work
from barnraise.protocol.hatch import Hatch
from barnraise.protocol.stages import Holding, KeptExpert, LinkMeasure, StageOffer
from tests.factories import HARDWARE, Volunteer, work_off


class Small(Volunteer):
    """`station.HatchPost` must be replaced by something that takes the device as the secret."""

    def __init__(self, folder, memory_bytes):
        super().__init__()
        self.folder = folder / str(self.device.pk)
        self.folder.mkdir()
        self.hardware = HARDWARE.model_copy(update={"memory_bytes": memory_bytes})
        self.reports, self.offer, self.fetched_bytes = [], StageOffer(serves=True), 0
        self.station = Station(HARDWARE, lambda progress: not self.reports.append(progress))
        self.keeps_envelopes, self.cached_experts, self.allowance = True, {}, work.Allowance()

    def ask(self):
        """Once, and do all that the answer calls for but a lease or a chain."""
        request = work.WorkRequest(
            hardware=self.hardware, allowance=self.allowance, peers="direct", stage=self.offer
        )
        response = self.api.post("/api/v1/work/", request.model_dump(), "application/json")
        assert response.status_code == 200, response.content
        answer = work.Work.model_validate_json(response.content).root
        if isinstance(answer, work.Summons):
            dossier = (self.folder / answer.lease.hex).read_bytes() * self.keeps_envelopes
            assert self.api.put(f"/api/v1/leases/{answer.lease}/dossier/", dossier).json() == {}
        elif isinstance(answer, work.Posting):
            self._prepare(answer)
        return answer

    def join(self, posting):
        lease = posting.lease
        self._tell(finished=lease.id)
        files = {"update": self.folder / "update", "dossier": self.folder / lease.id.hex}
        done = self.station.work(
            orders.JoinPipeline(lease=lease, pipeline=posting.pipeline, blobs=self.folder, **files)
        )
        if done.trained:
            self.updates[lease.id] = files["update"].read_bytes(), done.trained
        return done

    def _prepare(self, posting):
        self.run = posting.run
        self._fetch(posting.lease.shards if posting.lease else [], self.folder)
        if pieces := posting.pieces:
            self._fetch(pieces.blobs, self.folder)
            self.fetched_bytes = sum(blob.size for blob in pieces.blobs)
            hatch = Hatch(port=1, secret=str(self.device.pk))
            order = orders.TakeStage(
                posting=posting, blobs=self.folder, scratch=self.folder, hatch=hatch
            )
            held = {"span": posting.span, "version": posting.version, "training": posting.batch > 0}
            self._tell(key=self.station.work(order).key, holding=Holding(run=self.run.id, **held))
            self._keep([])
        if posting.cached_experts is not None:
            self._keep(posting.cached_experts)
        fast = {"round_trip_seconds": 1e-6, "bytes_per_second": 1e12}
        self._tell(links=[*self.offer.links, *(LinkMeasure(peer=m, **fast) for m in posting.mates)])

    def _keep(self, cached_experts):
        self.cached_experts = {
            cached_expert.run.id: cached_expert for cached_expert in cached_experts
        }
        for cached_expert in cached_experts:
            self.run = cached_expert.run
            self._fetch(cached_expert.blobs, self.folder)
        self._tell(
            cached_experts=[
                KeptExpert(run=g.run.id, version=g.version, state="ready") for g in cached_experts
            ]
        )

    def _tell(self, **news):
        self.offer = self.offer.model_copy(update=news)


def settle_in(devices):
    """Have them ask until none has anything more to prepare. Returns the last answers."""
    for _ in range(12):
        answers = [device.ask() for device in devices]
        work_off("cut")
        if not any(map(_is_preparing, answers)):
            return [device.ask() for device in devices]
    raise AssertionError(answers)


def pipeline_round(devices, alter=None):
    """`alter` may change the update's bytes. Returns the lease."""
    postings = settle_in(devices)
    assert all(getattr(posting, "lease", None) for posting in postings), postings
    with ThreadPoolExecutor(len(devices)) as threads:
        results = list(threads.map(Small.join, devices, postings))
    [(conductor, done)] = [pair for pair in zip(devices, results, strict=True) if pair[1].trained]
    lease, passes = postings[0].lease, ",".join(map(str, done.passes))
    update = alter and alter(conductor, lease)
    assert conductor.hand_in(lease, update, passes=passes).status_code == 201
    work_off("screen", "merge", "inspections", "compare")
    return lease


def _is_preparing(answer):
    if isinstance(answer, work.Wait):
        return "cutting" in answer.reason or "loading" in answer.reason
    return not (isinstance(answer, work.Posting) and (answer.lease or answer.chain))
