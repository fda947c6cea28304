"""An OpenID Connect provider on loopback, which signs in whoever a test names."""

import base64
import hashlib
import json
import secrets
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt

CLIENT, SECRET = "barnraise", "the client's secret, which is long enough"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, provider = urlsplit(self.path), self.server
        if url.path == "/authorize":
            asked = dict(parse_qsl(url.query))
            self.answer(302, {}, Location=provider.authorize(asked))
        elif url.path == "/userinfo":
            self.answer(200, provider.tokens[self.headers["Authorization"].split()[1]])
        else:
            self.answer(200, provider.configuration)

    def do_POST(self):
        asked = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        tokens = self.server.exchange(asked)
        self.answer(200 if tokens else 400, tokens or {"error": "invalid_grant"})

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


class Provider(ThreadingHTTPServer):
    """`person` has the claims of whoever comes next. `flaws` replace those of the ID token."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.person, self.flaws, self.codes, self.tokens = {}, {}, {}, {}

    @property
    def environment(self):
        values = {"ISSUER": self.url, "CLIENT_ID": CLIENT, "CLIENT_SECRET": SECRET, "NAME": "Lab"}
        return {f"BARNRAISE_OIDC_{name}": value for name, value in values.items()}

    @property
    def configuration(self):
        paths = {"authorization": "authorize", "token": "token", "userinfo": "userinfo"}
        endpoints = {f"{name}_endpoint": f"{self.url}/{path}" for name, path in paths.items()}
        return {"issuer": self.url, "jwks_uri": f"{self.url}/keys", **endpoints}

    def authorize(self, asked):
        """Returns where the browser goes next."""
        self.codes[code := secrets.token_hex()] = (self.person, asked["code_challenge"])
        return f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"

    def exchange(self, asked):
        person, challenge = self.codes.pop(asked["code"], (None, None))
        proof = base64.urlsafe_b64encode(hashlib.sha256(asked["code_verifier"].encode()).digest())
        if asked["client_secret"] != SECRET or proof.decode().rstrip("=") != challenge:
            return None
        self.tokens[token := secrets.token_hex()] = person
        claims = {"iss": self.url, "aud": CLIENT, "exp": time.time() + 600} | person | self.flaws
        return {"access_token": token, "id_token": jwt.encode(claims, SECRET, "HS256")}
