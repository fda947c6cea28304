import pytest

from barnraise.coordination import audits, scores
from tests import factories


@pytest.fixture(autouse=True)
def _steady(steady_paces):
    pass


@pytest.fixture
def run(project):
    return factories.make_run(project, steps=400, method={"lease_steps": 4})


@pytest.fixture
def chance(monkeypatch):
    """Sets the chance of an audit, and that of a referee's recheck.

    Unless `scored`, no score is odd, as with false work that only a replay shows.
    """
    is_odd = scores.is_odd

    def set_chance(audit, recheck=0.0, scored=False):
        monkeypatch.setattr(scores, "is_odd", is_odd if scored else lambda *_: False)
        monkeypatch.setattr(audits, "audit_chance", lambda record: audit)
        monkeypatch.setattr(audits, "RECHECK_SHARE", recheck)

    return set_chance
