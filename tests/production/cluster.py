"""A site in production's shape: several processes that share only PostgreSQL, Redis and S3."""

import os
import subprocess

import httpx
import psycopg

from tests.e2e.processes import COMMAND, Site, wait_for
from tests.production.services import free_ports, new_site


class Cluster(Site):
    """Each process has a data folder of its own, as on a machine of its own."""

    def __init__(self, folder, addresses, webs=1, workers=("",), **environment):
        """`workers` gives each one's queues. An empty one means all."""
        super().__init__(folder, **(new_site(addresses) | environment))
        self.ports = free_ports(webs)
        self.port = self.ports[0]
        self.url = f"http://127.0.0.1:{self.port}"
        self.roles = {"beat": ["--role", "beat"]}
        for number, port in enumerate(self.ports):
            self.roles[f"web-{number}"] = ["--role", "web", "--port", port]
        for number, queues in enumerate(workers):
            self.roles[f"worker-{number}"] = [
                "--role",
                "worker",
                *["--queues", queues] * bool(queues),
            ]
        self.running, self.data_root = {}, folder

    def start(self):
        for name in self.roles:
            self.launch(name)
        for name in self.roles:
            self.running[name].expect("Barnraise")
        for port in self.ports:
            wait_for(lambda port=port: is_up(port), "a web process")
        self.server = self.running["web-0"]
        return self

    def launch(self, name):
        """It does not wait."""
        arguments = ["serve", *self.roles[name], "--data-dir", self.data_root / name]
        log = self.folder / f"{name}-{len(self.processes)}.log"
        self.running[name] = self.spawn(arguments, log, **self.environment)
        return self.running[name]

    def manage(self, *arguments):
        command = [*COMMAND, "manage", "--data-dir", self.data_dir, *arguments]
        environment = os.environ | {name: str(value) for name, value in self.environment.items()}
        return subprocess.run(command, env=environment, check=True, capture_output=True, text=True)

    def rows(self, query, *parameters):
        with psycopg.connect(self.environment["BARNRAISE_DATABASE_URL"]) as database:
            cursor = database.execute(query.replace("?", "%s"), parameters or None)
            return cursor.fetchall() if cursor.description else []


def is_up(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False).is_success
    except httpx.TransportError:
        return False
