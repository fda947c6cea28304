"""This module checks a database's migrations, and brings an empty one to those of a backup."""

from collections.abc import Collection

from django.apps.registry import Apps
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.recorder import MigrationRecorder

from barnraise.protocol.errors import BarnraiseError

Key = tuple[str, str]


def applied_migrations() -> list[Key]:
    return sorted(MigrationRecorder(connection).applied_migrations())


def require_current() -> None:
    """Refuse a database whose migrations are not exactly this release's.

    A backup migrates nothing, since an older release may be serving the site.
    """
    if not (applied := applied_migrations()):
        raise BarnraiseError(
            "There is no site here to back up. Check --data-dir and the site's variables."
        )
    executor = MigrationExecutor(connection)
    if _unknown(executor, applied) or executor.migration_plan(executor.loader.graph.leaf_nodes()):
        raise BarnraiseError(
            "The database belongs to another release. Back up with the one that serves the site."
        )


def require_known(migrations: Collection[Key]) -> None:
    if unknown := _unknown(MigrationExecutor(connection), migrations):
        raise BarnraiseError(
            f"A later release made this backup: it has the migration {'.'.join(min(unknown))}. "
            "Upgrade Barnraise first."
        )


def migrate_to(migrations: Collection[Key]) -> Apps:
    """Bring the database to these migrations, and return the models as they were at that point.

    The database must have nothing to lose, since its tables may be dropped.
    """
    if not set(applied_migrations()) <= set(migrations):
        _drop_tables()  # Not every migration can be reversed.
    executor = MigrationExecutor(connection)
    graph = executor.loader.graph
    plan = executor.migration_plan(graph.leaf_nodes())
    plan = [step for step in plan if (step[0].app_label, step[0].name) in migrations]
    if plan:
        executor.migrate(graph.leaf_nodes(), plan)
    return executor.loader.project_state([key for key in migrations if key in graph]).apps


def _unknown(executor: MigrationExecutor, migrations: Collection[Key]) -> set[Key]:
    known = executor.loader.disk_migrations
    squashed = {key for migration in known.values() for key in migration.replaces}
    return set(migrations) - set(known) - squashed


def _drop_tables() -> None:
    own = connection.introspection.django_table_names(only_existing=True, include_views=False)
    with connection.schema_editor() as editor:
        for table in [*own, MigrationRecorder.Migration._meta.db_table]:
            editor.execute(editor.sql_delete_table % {"table": editor.quote_name(table)})
