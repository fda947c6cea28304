from django.db import migrations

from barnraise_web.infra.migrating import DropHelpTexts


class Migration(migrations.Migration):
    dependencies = [("keeping", "0002_visitor_traffic")]

    operations = [DropHelpTexts("Stock", "Traffic")]
