from django.urls import path

from barnraise_web.pages.views import (
    heals,
    operator,
    trust,
)

routes = [
    path("runs/<int:run_id>/trust/", trust.show, name="trust"),
    path("runs/<int:run_id>/access/", trust.access, name="access"),
    path("runs/<int:run_id>/heal/", heals.heal, name="heal"),
    path("runs/<int:run_id>/heal/again/", heals.heal_again, name="heal_again"),
    path("runs/<int:run_id>/heals/<int:heal_id>/undo/", heals.undo, name="undo_heal"),
    path("runs/<int:run_id>/withdraw/", heals.withdraw, name="withdraw"),
    path("runs/<int:run_id>/stop/", operator.stop, name="stop_run"),
    path("runs/<int:run_id>/lift/", operator.lift, name="lift_run"),
    path("verdicts/<int:verdict_id>/", trust.verdict, name="verdict"),
    path("verdicts/<int:verdict_id>/appeal/", trust.appeal, name="appeal"),
    path("verdicts/<int:verdict_id>/decide/", trust.decide, name="decide"),
    path("operator/", operator.show, name="operator"),
    path("operator/stop/", operator.stop, name="stop_site"),
    path("operator/lift/", operator.lift, name="lift_site"),
    path("operator/reports/<int:report_id>/close/", operator.close_report, name="close_report"),
]
