"""Purses are called wallets."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("credit", "0002_stages"),
    ]

    operations = [
        migrations.RemoveConstraint("purse", "an_accounts_purse_or_a_projects"),
        migrations.RenameModel("Purse", "Wallet"),
        migrations.AlterField(
            model_name="award",
            name="share",
            field=models.FloatField(default=1, help_text="Of a pipeline's lease."),
        ),
        migrations.AddConstraint(
            model_name="wallet",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("account__isnull", False), ("project", None)),
                    models.Q(
                        ("account", None), ("millicredits__gte", 0), ("project__isnull", False)
                    ),
                    _connector="OR",
                ),
                name="an_accounts_wallet_or_a_projects",
            ),
        ),
    ]
