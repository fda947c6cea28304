"""Settings for retention, and for caps on storage and traffic."""
