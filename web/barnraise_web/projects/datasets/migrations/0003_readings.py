from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("datasets", "0002_question"),
    ]

    operations = [
        migrations.AddField(
            model_name="datafile",
            name="readings",
            field=models.JSONField(default=list),
        ),
    ]
