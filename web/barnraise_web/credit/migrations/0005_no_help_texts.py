from django.db import migrations

from barnraise_web.infra.migrating import DropHelpTexts


class Migration(migrations.Migration):
    dependencies = [("credit", "0004_folding")]

    operations = [
        DropHelpTexts("Award", "Balance", "LedgerEntry", "Priority", "Score", "Spending", "Wallet")
    ]
