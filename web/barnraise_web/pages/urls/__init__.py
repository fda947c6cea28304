from barnraise_web.pages.urls import accounts, files, metrics, oversight, projects, runs

app_name = "pages"
urlpatterns = [
    route for area in (accounts, files, metrics, oversight, projects, runs) for route in area.routes
]
