from django.db import migrations

from barnraise_web.infra.migrating import DropHelpTexts


class Migration(migrations.Migration):
    dependencies = [("experts", "0002_plain_names")]

    operations = [DropHelpTexts("Expert", "Tree")]
