from django.db import migrations

from barnraise_web.infra.migrating import DropHelpTexts


class Migration(migrations.Migration):
    dependencies = [("notices", "0002_sealed_secrets")]

    operations = [DropHelpTexts("Delivery", "Event")]
