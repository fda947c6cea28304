"""This module serves a run's metrics as files."""

from typing import Literal

from django.http import StreamingHttpResponse
from django.urls import path
from rest_framework.request import Request
from rest_framework.views import APIView

from barnraise.protocol.messages import Message
from barnraise_web.api.bodies import BYTES, described, query_as
from barnraise_web.exports.metrics import metrics_download
from barnraise_web.runs.selectors.access import get_run


class WhichFormat(Message):
    # DRF's own negotiation would take this name for itself. Ours does not read it.
    format: Literal["csv", "tensorboard"] = "csv"


class RunMetrics(APIView):
    @described("get_metrics", BYTES, query=WhichFormat)
    def get(self, request: Request, run_id: int) -> StreamingHttpResponse:
        """Download the losses, throughput and traffic of every version.

        The file is either CSV or a TensorBoard event file.
        """
        run = get_run(request.user, run_id)
        return metrics_download(run, query_as(WhichFormat, request).format)


routes = [path("runs/<int:run_id>/metrics/", RunMetrics.as_view())]
