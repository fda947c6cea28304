"""This package serves the site's HTML pages.

`urls` routes each request to one of the `views`, `forms` checks what people type, `selectors` reads
what only pages need, and `templatetags` holds the templates' filters and tags.
"""
