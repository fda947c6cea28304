from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("serving", "0004_fallbacks"),
    ]

    operations = [
        migrations.AddField(
            model_name="service",
            name="tainted",
            field=models.BooleanField(
                default=False, help_text="As a chore last found it. No device then holds the model."
            ),
        ),
    ]
