from django.db import migrations

from barnraise_web.infra.migrating import DropHelpTexts


class Migration(migrations.Migration):
    dependencies = [("infra", "0003_jobs_of_runs")]

    operations = [DropHelpTexts("Identity", "Job")]
