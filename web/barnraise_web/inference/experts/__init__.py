"""Trees of experts: a base, the fine-tunes that others attach to it, and the way down."""
