"""This package accounts for credit, in the ledger of accepted work and all that it feeds.

The ledger feeds the leaderboards, and the wallets from which credit is spent.
"""
