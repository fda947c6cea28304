"""Pages' sockets. They only say that something changed; the page then asks for it over HTTP."""

from abc import abstractmethod
from typing import Any

from channels.db import database_sync_to_async

from barnraise_web.infra import events
from barnraise_web.live.base import Consumer
from barnraise_web.projects.selectors import Visitor
from barnraise_web.runs.selectors.access import visible_runs


class _Watcher(Consumer):
    @abstractmethod
    def group_for(self, visitor: Visitor) -> str | None:
        """What this visitor may watch here, if anything."""

    async def connect(self) -> None:
        scope: Any = self.scope
        if group := await database_sync_to_async(self.group_for)(scope["user"]):
            await self.join(group)
            await self.accept()
        else:
            await self.close()

    async def changed(self, event: dict[str, Any]) -> None:
        await self.send('{"type": "changed"}')


class RunWatcher(_Watcher):
    def group_for(self, visitor: Visitor) -> str | None:
        run_id = self.scope["url_route"]["kwargs"]["run_id"]
        return (
            events.run_group(run_id) if visible_runs(visitor).filter(pk=run_id).exists() else None
        )


class AccountWatcher(_Watcher):
    def group_for(self, visitor: Visitor) -> str | None:
        return events.account_group(visitor.pk) if visitor.pk else None
