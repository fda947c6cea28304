"""Files of rows. One module reads each format, and `shapes` makes records of the rows."""
