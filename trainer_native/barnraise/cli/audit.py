"""The `audit` command does someone's settled lease again, and compares the results."""

import random
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated
from uuid import UUID

import typer

from barnraise.agent import orders
from barnraise.agent.machine.capacity import processors
from barnraise.agent.trainer import Trainer
from barnraise.cli.progress import showing_progress
from barnraise.cli.runs import AsJson, RunName, parse_run
from barnraise.client.credentials import Credentials, find_credentials
from barnraise.client.transport import Transport
from barnraise.coordination.verdicts import limit_for
from barnraise.protocol.errors import BarnraiseError, RefusedError
from barnraise.protocol.messages import Message
from barnraise.protocol.progress import Meter, report
from barnraise.protocol.resources import ChallengeInfo, Page, SettledLease, UpdateInfo
from barnraise.protocol.wording import printable
from barnraise.protocol.work import Arithmetic

app = typer.Typer()


class Outcome(Message):
    lease: str
    account: str
    distance: float
    tolerance: float
    agrees: bool
    challenge: ChallengeInfo | None


@app.command(rich_help_panel="Volunteering")
def audit(
    run: RunName,
    lease: Annotated[
        UUID | None, typer.Argument(help="From the run's trust page. By default, one at random.")
    ] = None,
    challenge: Annotated[
        bool, typer.Option("--challenge", help="If it disagrees, stake a deposit on a verdict.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Do someone's settled lease again, and compare the results."""
    url, number = parse_run(run)
    credentials = _credentials_for(url)
    with closing(Transport(credentials.url, credentials.token)) as site:
        route = f"runs/{number}/leases/{lease or _any_settled(site, number)}/"
        settled = site.get(route, SettledLease)
        with showing_progress():
            distance, limit = _measure(site, settled)
        agrees, filed = distance <= limit, None
        if challenge and not agrees:
            try:
                filed = site.post(f"{route}challenge/", ChallengeInfo)
            except RefusedError as refusal:
                raise BarnraiseError(f"It is {distance:.3f} from its replay. {refusal}") from None
    outcome = Outcome(
        lease=settled.id,
        account=settled.account,
        distance=distance,
        tolerance=limit,
        agrees=agrees,
        challenge=filed,
    )
    print(outcome.model_dump_json() if as_json else printable(_summary(outcome, settled, run)))


def _credentials_for(url: str | None) -> Credentials:
    for found in (find_credentials("device"), find_credentials("login")):
        if found and url in (None, found.url):
            return found
    raise BarnraiseError(f"Auditing needs an account. Run `barnraise link {url or 'URL'}` first.")


def _any_settled(site: Transport, run: int) -> str:
    updates = site.get_all(f"runs/{run}/updates/", Page[UpdateInfo])
    if leases := [update.lease for update in updates if update.replayable]:
        return random.choice(leases)
    raise BarnraiseError(f"Run {run} has no lease to replay yet. It must be audited and settled.")


def _measure(site: Transport, settled: SettledLease) -> tuple[float, float]:
    """Return the update's distance from its replay, and the limit that a referee would apply."""
    with TemporaryDirectory(prefix="barnraise-") as scratch:
        folder = Path(scratch)
        blobs = {settled.update, *settled.run.blobs, *settled.replay.blobs}
        meter = Meter("Downloading the lease", sum(blob.size for blob in blobs))
        for blob in blobs:
            site.download(settled.run.id, blob, folder / blob.hash, meter.add)
        trainer = Trainer(folder / "log")

        def replay(arithmetic: Arithmetic, against: str) -> float:
            order = orders.RunInspection(
                run=settled.run,
                task=settled.replay.model_copy(update={"arithmetic": arithmetic}),
                blobs=folder,
                result=folder / arithmetic,
                compare_with=folder / against,
            )
            report(f"Doing the lease again, with {arithmetic} arithmetic")
            reply = trainer.run_inspection(order, lambda steps: True)
            assert isinstance(reply, orders.Replayed)
            return reply.distance or 0.0

        try:
            trainer.start(orders.Setup(threads=max(int(processors() / 2), 1)))
            distance = replay("exact", settled.update.hash)
            spread = replay("rough", "exact") if distance > settled.tolerance else 0
        finally:
            trainer.stop()
    return distance, limit_for(settled.tolerance, spread)


def _summary(outcome: Outcome, settled: SettledLease, run: str) -> str:
    measured = (
        f"Lease {outcome.lease} of {outcome.account} is {outcome.distance:.3f} from its replay, "
        f"and honest arithmetic stays within {outcome.tolerance:.3f}."
    )
    if outcome.agrees:
        return f"{measured} They agree."
    if filed := outcome.challenge:
        return f"{measured} Challenged, for a deposit of {filed.deposit:g}. See {filed.url}"
    return (
        f"{measured} They disagree. To have a referee decide, for a deposit of "
        f"{settled.deposit:g} credit:\nbarnraise audit {run} {outcome.lease} --challenge"
    )
