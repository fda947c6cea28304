"""This module gives a run more tokens."""

import math

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.resources import RunState
from barnraise_web.accounts.models import User
from barnraise_web.projects.oversight import log
from barnraise_web.projects.quotas import require_room
from barnraise_web.projects.selectors import require_may_add
from barnraise_web.runs.models import Run
from barnraise_web.runs.paths.selectors import refuse_a_path
from barnraise_web.runs.services import creating, rounds
from barnraise_web.runs.services.locking import announce, locked, shift


def require_may_extend(user: User, run: Run) -> None:
    require_may_add(user, run.project)
    creating.refuse_a_blend(run)
    refuse_a_path(run, "extend")
    if not run.head_id or run.state == RunState.CANCELLED:
        raise RefusedError(Code.WRONG_STATE, f"You cannot extend a run that is {run.state}.")


def extend(user: User, run_id: int, tokens: int) -> Run:
    """Add tokens to the run's budget, so that even a finished run goes on.

    The learning rate follows the new budget, so it may rise again.
    """
    with locked(run_id) as run:
        require_may_extend(user, run)
        require_room(run.project, 1)
        for part in run.parts:
            with locked(part.pk) as path:
                _add_tokens(path, math.ceil(tokens / len(run.parts)))
        _add_tokens(run, tokens)
        log(user, f"Raised the budget to {run.plan.tokens:,} tokens.", run.project, run.pk)
        return Run.objects.get(pk=run.pk)


def _add_tokens(run: Run, tokens: int) -> None:
    steps = max(run.plan.total_steps, run.newest.position.spent)
    run.plan = creating.with_more_tokens(run.plan, steps, tokens)
    assert run.plan_data
    # The log is signed with the rest as it was stored, which may lack keys that plans now have.
    run.plan_data |= {"tokens": run.plan.tokens}
    run.recipe = creating.with_budget(run.recipe, run.plan)
    run.save(update_fields=["plan_data", "recipe"])
    if run.is_mixture and run.ended_at:
        shift(run, RunState.RUNNING, ended_at=None)
    elif run.state in (RunState.FINISHING, RunState.FINISHED):
        rounds.reopen(run)
    announce(run)
