PROJECT = r"^projects/(?P<owner>[\w.-]{1,40})/(?P<slug>[\w-]{1,60})/"
CHECKPOINT = "runs/<int:run_id>/versions/<int:number>/"
