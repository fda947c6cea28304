from django.db import migrations

from barnraise_web.infra.migrating import DropHelpTexts


class Migration(migrations.Migration):
    dependencies = [("trust", "0004_plain_words")]

    operations = [DropHelpTexts("Audit", "Inquiry", "Inspection", "Score", "Verdict")]
