"""Teams of volunteers, and the machines that a token enrols."""
