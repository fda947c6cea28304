from django.db import migrations

from barnraise_web.infra.migrating import DropHelpTexts


class Migration(migrations.Migration):
    dependencies = [("serving", "0007_plain_words")]

    operations = [DropHelpTexts("Answer", "Fee", "FreeAnswer", "Service")]
