from django.urls import path, re_path

from barnraise_web.pages.urls.prefixes import CHECKPOINT, PROJECT
from barnraise_web.pages.views import (
    checkpoints,
    contribute,
    home,
    models,
    new_run,
    runs,
    serving,
)

routes = [
    path("", home.show, name="home"),
    re_path(PROJECT + r"runs/new/\Z", new_run.start, name="new_run"),
    re_path(PROJECT + r"runs/merge/\Z", new_run.blend, name="blend"),
    path("runs/<int:run_id>/", runs.show, name="run"),
    path("runs/<int:run_id>/live/", runs.live, name="run_live"),
    path("runs/<int:run_id>/glance/", home.live, name="home_live"),
    path("runs/<int:run_id>/offer/", contribute.live, name="contribute_live"),
    path("runs/<int:run_id>/download/", models.download, name="download"),
    path("runs/<int:run_id>/gguf/", models.gguf, name="gguf"),
    path("runs/<int:run_id>/model/", models.show, name="model"),
    path("runs/<int:run_id>/model/live/", models.live, name="model_live"),
    path("runs/<int:run_id>/data/", runs.preview, name="preview"),
    path("runs/<int:run_id>/start/", runs.steer, {"command": "start"}, name="start"),
    path("runs/<int:run_id>/delete/", runs.delete, name="delete_run"),
    path("runs/<int:run_id>/extend/", runs.extend, name="extend"),
    path("runs/<int:run_id>/pause/", runs.steer, {"command": "pause"}, name="pause"),
    path("runs/<int:run_id>/resume/", runs.steer, {"command": "resume"}, name="resume"),
    path("runs/<int:run_id>/cancel/", runs.cancel, name="cancel"),
    path(CHECKPOINT, checkpoints.show, name="checkpoint"),
    path(CHECKPOINT + "blobs/<str:blob_hash>/", models.blob, name="playground_blob"),
    path(CHECKPOINT + "roll-back/", checkpoints.roll_back, name="roll_back"),
    path(CHECKPOINT + "serve/", serving.steer, name="serve"),
    path(CHECKPOINT + "fork/", checkpoints.fork, name="fork"),
]
