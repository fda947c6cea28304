"""The Celery application. Request code sends tasks by name, and so never imports torch."""

from celery import Celery

TICK_SECONDS = 0.5

app = Celery("barnraise", broker="memory://localhost/", fixups=[])
app.conf.update(
    # The default of one second would be added to every round twice.
    broker_transport_options={"polling_interval": 0.01},
    task_ignore_result=True,
    worker_prefetch_multiplier=0,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    beat_schedule={"tick": {"task": "tick", "schedule": TICK_SECONDS}},
)
app.set_default()
