from django.urls import path

from barnraise_web.pages.views import (
    contribute,
    dashboard,
    devices,
    guests,
    joining,
    linking,
    tokens,
)

routes = [
    path("join/", joining.ask_for_link, name="ask_for_link"),
    path("invited/<str:key>/", joining.follow_link, name="signup_link"),
    path("terms/", joining.notice, {"name": "terms"}, name="terms"),
    path("privacy/", joining.notice, {"name": "privacy"}, name="privacy_notice"),
    path("contribute/", contribute.show, name="contribute"),
    path("contribute/device/", guests.tab_device, name="tab_device"),
    path("contribute/guest/disown/", guests.disown, name="disown_guest"),
    path("link/", linking.link, name="link"),
    path("dashboard/", dashboard.show, name="dashboard"),
    path("dashboard/devices/live/", devices.live_list, name="devices_live"),
    path("dashboard/devices/confirm/", devices.confirm, name="confirm_devices"),
    path("dashboard/devices/<uuid:device_id>/", devices.show, name="device"),
    path("dashboard/devices/<uuid:device_id>/live/", devices.live, name="device_live"),
    path("dashboard/devices/<uuid:device_id>/pause/", devices.pause, name="pause_device"),
    path("dashboard/devices/<uuid:device_id>/rename/", devices.rename, name="rename_device"),
    path("dashboard/devices/<uuid:device_id>/revoke/", devices.revoke, name="revoke_device"),
    path("dashboard/tokens/new/", tokens.create, name="new_token"),
    path("dashboard/tokens/<int:token_id>/", tokens.show, name="token"),
    path("dashboard/tokens/<int:token_id>/revoke/", tokens.revoke, name="revoke_token"),
]
