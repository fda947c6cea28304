"""The site's commands, which join `barnraise` by entry point. Importing them is cheap."""
