from django.db import migrations

from barnraise_web.infra.migrating import DropHelpTexts


class Migration(migrations.Migration):
    dependencies = [("devices", "0002_keep_direct_links")]

    operations = [DropHelpTexts("Agent")]
