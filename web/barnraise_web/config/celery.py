"""The Celery application. Request code sends tasks by name, and so never imports torch."""

from celery import Celery

from barnraise_web.config import backends

TICK_SECONDS = 0.5
GENERAL = "general"
QUEUES = {
    "merging": ("merge", "merge_slice", "heal", "withdraw", "fork", "blend", "export", "cut"),
    "checking": ("screen", "compare", "evaluate", "errands", "inquire", "pay"),
    "importing": ("prepare", "survey", "import", "graphs"),
    GENERAL: (),
}
"""With the tasks that each takes. The last takes all others."""

app = Celery("barnraise", fixups=[])
app.conf.update(
    **backends.broker(),
    task_default_queue=GENERAL,
    task_routes={task: {"queue": queue} for queue, tasks in QUEUES.items() for task in tasks},
    task_ignore_result=True,
    # A message only calls a worker to the database, and the sweep repeats any that is lost.
    task_publish_retry=False,
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    broker_channel_error_retry=True,
    worker_prefetch_multiplier=0,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    beat_schedule={"tick": {"task": "tick", "schedule": TICK_SECONDS, "options": {"expires": 5}}},
)
app.set_default()


def queue_of(task: str) -> str:
    return next((queue for queue, tasks in QUEUES.items() if task in tasks), GENERAL)
