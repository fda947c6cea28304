"""Mail that waits to be sent gets a plainer name."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0004_link_request_outcome"),
    ]

    operations = [migrations.RenameModel("Letter", "OutgoingMail")]
