from django.db import migrations

from barnraise_web.infra.migrating import DropHelpTexts


class Migration(migrations.Migration):
    dependencies = [("tabs", "0001_initial")]

    operations = [DropHelpTexts("Graph")]
