"""Devices that cheat, and what must be true of the ledger whatever they do."""

from django.db.models import Sum

from barnraise.codecs.frame import Frame, encode_frame
from barnraise_web.credit.models import Award, Balance
from barnraise_web.credit.selectors import wealth_of
from tests.factories import Volunteer, do_inspections, make_user, take_leases, work_off


class Cheat(Volunteer):
    """While `alter` is set, it changes each tensor that it hands in."""

    alter = staticmethod(lambda name, tensor: -tensor)

    def hand_in(self, lease, update=None, **report):
        if self.alter:
            shapes = self.device.leases.get(pk=lease.id).run.tensor_shapes
            honest = Frame(self.updates[lease.id][0], shapes)
            update = encode_frame({n: self.alter(n, t) for n, t in honest.items()}, lease.codec)
        return super().hand_in(lease, update, **report)


def honest_devices(count):
    return [Volunteer(make_user(f"honest{number}")) for number in range(count)]


def play(run, rounds, devices):
    """Rounds among whichever of the devices the site still gives leases to."""
    for _ in range(rounds):
        working = [d for d in devices if not d.device.verdicts.filter(bans=True, reversed=False)]
        for device, lease in take_leases(working):
            assert device.hand_in(lease).status_code == 201
        work_off()
        do_inspections(working)
    run.refresh_from_db()


def finish(run, devices):
    while run.state == "running":
        play(run, 1, devices[:1])
    do_inspections(devices)
    work_off()
    run.refresh_from_db()


def held_of(account_id):
    return wealth_of(account_id)["held"] / 1_000


def check_ledger():
    for balance in Balance.objects.all():
        stated = balance.millicredits, balance.held, balance.tokens
        sums = balance.entries.aggregate(m=Sum("millicredits"), h=Sum("held"), t=Sum("tokens"))
        worths = [award.worth for award in Award.objects.filter(balance=balance)]
        assert stated == tuple(sums.values()) == tuple(map(sum, zip(*worths, strict=True)))
        assert balance.held >= 0
