from django.db import migrations

from barnraise_web.infra.migrating import DropHelpTexts


class Migration(migrations.Migration):
    dependencies = [("runs", "0015_list_unaudited_leases")]

    operations = [
        DropHelpTexts(
            "CachedModel",
            "Hand",
            "Heal",
            "Lease",
            "LostBlob",
            "Module",
            "Participant",
            "Piece",
            "Placement",
            "Preparation",
            "Question",
            "Round",
            "Routing",
            "Run",
            "Shard",
            "Update",
            "Version",
            "Withdrawal",
        )
    ]
