from tests.members.conftest import as_user, receiver
from tests.trust.conftest import _steady, chance, run

__all__ = ["_steady", "as_user", "chance", "receiver", "run"]
