"""A page's socket says only that something changed. The page then asks for it over HTTP."""

import asyncio
from abc import abstractmethod
from typing import Any

from channels.db import database_sync_to_async
from django.contrib.auth.models import AnonymousUser
from django.db import Error as DatabaseError

from barnraise_web.accounts.models import User
from barnraise_web.api.sockets.base import Consumer
from barnraise_web.infra import events, outages
from barnraise_web.projects.selectors import Visitor
from barnraise_web.runs.selectors.access import visible_runs

_GAP_SECONDS = 0.5


class _Watcher(Consumer):
    """A watcher nudges a page whenever what the page shows has changed.

    Access can be lost in many ways, so it is checked again before every nudge.
    """

    _stale = False
    _nudger: asyncio.Task[None] | None = None

    @abstractmethod
    def group_for(self, visitor: Visitor) -> str | None:
        """Return the group that this visitor may watch here, or None if there is none."""

    async def connect(self) -> None:
        if group := await self._allowed_group():
            await self.join(group)
            await self.accept()
        else:
            await self.close()

    async def disconnect(self, code: int) -> None:
        if self._nudger:
            self._nudger.cancel()

    async def changed(self, event: dict[str, Any]) -> None:
        self._stale = True
        if not self._nudger or self._nudger.done():
            self._nudger = asyncio.create_task(self._nudge())

    async def missed(self, event: dict[str, Any]) -> None:
        await self.changed(event)

    async def _nudge(self) -> None:
        """Tell the page of changes, or close its socket if the visitor has lost access.

        A burst of changes costs one check. Pages refresh at most once a second anyway.
        """
        while self._stale:
            self._stale = False
            try:
                allowed = await self._allowed_group()
            except DatabaseError as error:  # The page connects again.
                outages.note("Pages' sockets are being closed", error)
                allowed = None
            if not allowed:
                await self.close()
                return
            await self.send('{"type": "changed"}')
            await asyncio.sleep(_GAP_SECONDS)

    @database_sync_to_async
    def _allowed_group(self) -> str | None:
        scope: Any = self.scope
        account_id = scope["user"].pk
        account = account_id and User.objects.filter(pk=account_id, is_active=True).first()
        return self.group_for(account or AnonymousUser())


class RunWatcher(_Watcher):
    def group_for(self, visitor: Visitor) -> str | None:
        run_id = self.scope["url_route"]["kwargs"]["run_id"]
        return (
            events.run_group(run_id) if visible_runs(visitor).filter(pk=run_id).exists() else None
        )


class AccountWatcher(_Watcher):
    def group_for(self, visitor: Visitor) -> str | None:
        return events.account_group(visitor.pk) if visitor.pk else None
