"""What people type, checked and shaped for the services."""
