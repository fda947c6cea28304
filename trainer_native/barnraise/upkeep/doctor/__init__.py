"""These modules check a machine, and give a remedy for each problem that they find."""
