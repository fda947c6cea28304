from django.db import migrations

from barnraise_web.infra.migrating import DropHelpTexts


class Migration(migrations.Migration):
    dependencies = [("accounts", "0005_plain_words")]

    operations = [DropHelpTexts("LinkRequest", "SignupLink")]
