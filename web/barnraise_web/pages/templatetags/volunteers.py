from django import template

from barnraise_web.accounts import aliases

register = template.Library()
register.filter("shown_name", aliases.shown_name)
