from django.db import migrations

from barnraise_web.infra.migrating import DropHelpTexts


class Migration(migrations.Migration):
    dependencies = [("projects", "0004_correct_the_log")]

    operations = [DropHelpTexts("Invitation")]
