"""The site's half of each training method. The device's half is data in the lease."""
