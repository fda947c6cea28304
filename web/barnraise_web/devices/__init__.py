"""What agents say of themselves, their settings, and their unfinished uploads."""
