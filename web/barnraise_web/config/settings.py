"""Django's settings."""

from urllib.parse import urlsplit

import django_stubs_ext
import psutil

from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.limits import MAX_FILES
from barnraise_web.config import authority, backends, environment
from barnraise_web.config.environment import MB
from barnraise_web.config.joining import *  # noqa: F403
from barnraise_web.config.keeping import *  # noqa: F403
from barnraise_web.config.merging import *  # noqa: F403
from barnraise_web.config.monitoring import *  # noqa: F403
from barnraise_web.config.peers import *  # noqa: F403
from barnraise_web.config.serving import *  # noqa: F403
from barnraise_web.config.storage import *  # noqa: F403

django_stubs_ext.monkeypatch()  # Lets generic Django classes take type arguments.

DATA_DIR = environment.data_dir()
PUBLIC_URL = environment.public_url()
PROJECT_POLICY = environment.choice("PROJECTS", ["approval", "open", "staff"])
AUDIT_WINDOW_SECONDS = 3_600 * environment.number("AUDIT_WINDOW_HOURS", 24, 0.001, 24 * 90)
MAX_UPLOAD_BYTES = int(MB * environment.number("MAX_UPLOAD_MB", 2_000, 1, 1e6))
STORAGE_BYTES = int(MB * environment.number("STORAGE_MB", 100_000, 0, 1e10))
STALL_SECONDS = 60 * environment.number("STALL_MINUTES", 60, 0.01, 60 * 24 * 30)
WORK_MEMORY_BYTES = int(
    MB * environment.number("MEMORY_MB", psutil.virtual_memory().total / 2 / MB, 1, 1e8)
)
OUTBOUND_NETWORKS = environment.networks("OUTBOUND_NETWORKS")
TRUSTED_PROXIES = environment.networks("TRUSTED_PROXIES", "127.0.0.0/8 ::1")
WORK_THREADS = int(environment.number("THREADS", max((psutil.cpu_count() or 1) // 4, 1), 1, 1024))

authority.trust(DATA_DIR)

SECRET_KEY = environment.secret_key(DATA_DIR)
ALLOWED_HOSTS = environment.own_host_names()
if PUBLIC_URL:
    ALLOWED_HOSTS.append(urlsplit(PUBLIC_URL).hostname or "")
    CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = PUBLIC_URL.startswith("https:")
if SECURE_SSL_REDIRECT:
    SECURE_SSL_HOST = urlsplit(PUBLIC_URL).netloc
    # These take no cookie, and probes and agents beside the site reach them without the proxy.
    SECURE_REDIRECT_EXEMPT = [r"^(api|v1)/", r"^(healthz|readyz|metrics)$"]
    # The default is under the year that browsers' preload lists ask for, so it can be undone.
    SECURE_HSTS_SECONDS = int(86_400 * environment.number("HSTS_DAYS", 180, 0, 730))
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
    ACCOUNT_DEFAULT_HTTP_PROTOCOL = "https"
DATA_UPLOAD_MAX_NUMBER_FILES = MAX_FILES
# The form for a new run has three fields for each file.
DATA_UPLOAD_MAX_NUMBER_FIELDS = 4 * MAX_FILES

INSTALLED_APPS = [
    "barnraise_web.pages",  # First, so that its templates replace allauth's.
    "barnraise_web.infra",
    "barnraise_web.accounts",
    "barnraise_web.accounts.teams",
    "barnraise_web.projects",
    "barnraise_web.projects.datasets",
    "barnraise_web.runs",
    "barnraise_web.devices",
    "barnraise_web.devices.tabs",
    "barnraise_web.credit",
    "barnraise_web.inference.serving",
    "barnraise_web.inference.experts",
    "barnraise_web.audits",
    "barnraise_web.runs.notices",
    "barnraise_web.ops.retention",
    "barnraise_web.ops.monitoring",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "allauth",
    "allauth.account",
    "allauth.mfa",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    "rest_framework",
    "drf_spectacular",
]
MIDDLEWARE = [
    "barnraise_web.ops.monitoring.middleware.measuring",
    "barnraise_web.ops.retention.middleware.metering",
    "barnraise_web.infra.content_policy.middleware",
    "barnraise_web.infra.proxies.middleware",
    "barnraise_web.infra.nulls.middleware",
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "barnraise_web.pages.returning.middleware",
]
CSRF_FAILURE_VIEW = "barnraise_web.pages.returning.csrf_failure"
ROOT_URLCONF = "barnraise_web.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
STATIC_URL = "/static/"
TIME_ZONE = "UTC"
USE_I18N = False

DATABASES = {"default": backends.database(DATA_DIR)}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
CACHES = {"default": backends.cache()}
if backends.redis_url():
    CACHES["default"]["BACKEND"] = "barnraise_web.infra.cache.SharedCache"
CHANNEL_LAYERS = {"default": backends.channel_layer()}

AUTH_USER_MODEL = "accounts.User"
AUTHENTICATION_BACKENDS = ["allauth.account.auth_backends.AuthenticationBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
LOGIN_URL = "account_login"
LOGIN_REDIRECT_URL = "/dashboard/"
ACCOUNT_ADAPTER = "barnraise_web.accounts.claiming.Adapter"
ACCOUNT_LOGIN_METHODS = {"username", "email"}
ACCOUNT_SIGNUP_FIELDS = ["username*", "email*", "password1*"]
ACCOUNT_USERNAME_VALIDATORS = "barnraise_web.accounts.models.USERNAME_VALIDATORS"
ACCOUNT_EMAIL_SUBJECT_PREFIX = "[Barnraise] "

_SMTP_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_SMTP_SECURITY = environment.choice("SMTP_SECURITY", list(_SMTP_PORTS))
EMAIL_HOST = environment.text("SMTP_HOST")
EMAIL_BACKEND = f"django.core.mail.backends.{'smtp' if EMAIL_HOST else 'console'}.EmailBackend"
EMAIL_PORT = int(environment.number("SMTP_PORT", _SMTP_PORTS[_SMTP_SECURITY], 1, 65_535))
EMAIL_HOST_USER = environment.text("SMTP_USER")
EMAIL_HOST_PASSWORD = environment.text("SMTP_PASSWORD")
if not (EMAIL_HOST_USER + EMAIL_HOST_PASSWORD).isascii():  # smtplib would fail at every mail.
    raise BarnraiseError(
        f"{environment.PREFIX}SMTP_USER and SMTP_PASSWORD may hold only ASCII characters. "
        "Give the site another account or password on the mail server."
    )
EMAIL_USE_TLS, EMAIL_USE_SSL = _SMTP_SECURITY == "starttls", _SMTP_SECURITY == "tls"
EMAIL_TIMEOUT = 20
DEFAULT_FROM_EMAIL = environment.text(
    "MAIL_FROM", f"Barnraise <barnraise@{urlsplit(PUBLIC_URL).hostname or 'localhost'}>"
)

# Someone who signs in through a provider has no password to give again, but can get a code.
ACCOUNT_REAUTHENTICATION_METHODS = ["password", "mfa", *["code"] * bool(EMAIL_HOST)]

MFA_ADAPTER = "barnraise_web.accounts.two_factor.Adapter"
MFA_FORMS = {"activate_totp": "barnraise_web.accounts.two_factor.SetUpForm"}
MFA_SUPPORTED_TYPES = ["totp", "recovery_codes"]
MFA_TOTP_ISSUER = "Barnraise"
MFA_TOTP_TOLERANCE = 1  # Periods of 30 s, for phones' clocks and slow typing.
# With mail, whoever signed up with another's address could lock its owner out. Without, nobody
# can confirm an address, or get in by one.
MFA_ALLOW_UNVERIFIED_EMAIL = not EMAIL_HOST

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["barnraise_web.api.access.BearerAuthentication"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "barnraise_web.api.negotiation.FirstRenderer",
    "DEFAULT_PARSER_CLASSES": ["rest_framework.parsers.JSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "barnraise_web.api.problems.handle_exception",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Barnraise",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "SERVE_INCLUDE_SCHEMA": False,
    "SCHEMA_PATH_PREFIX": "/api/v1/",
    "POSTPROCESSING_HOOKS": [],
}
