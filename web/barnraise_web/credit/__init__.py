"""The ledger of accepted work, and the leaderboards that it feeds."""
