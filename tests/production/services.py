"""PostgreSQL, Redis and SeaweedFS on loopback, with their data in a folder that is thrown away.

`python -m tests.production.services COMMAND` runs a command whose tests then use them.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import boto3
import psutil
import psycopg
import redis
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.e2e.processes import wait_for

VARIABLE = "TESTS_SERVICES"
"""Holds the addresses of services that are running, as JSON."""
PROGRAMS = Path(sys.prefix, "services/bin")
"""Where `make services` puts them."""
ACCESS_KEY, SECRET_KEY, BUCKET = "tests", "a-secret-of-the-tests", "barnraise"


def program(name):
    return shutil.which(name, path=f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}")


def missing():
    return [name for name in ("initdb", "postgres", "redis-server", "weed") if not program(name)]


_given = set()
"""A port still looks free until its service has started."""


def free_ports(count):
    """From below the range that the system hands out, so that each stays free over a restart."""
    ports = []
    while len(ports) < count:
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port := 10_000 + uuid.uuid4().int % 20_000))
            ports += [port] * (port not in _given)
            _given.add(port)
    return ports


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Service:
    user = None

    def __init__(self, folder):
        self.folder, self.process = folder, None
        folder.mkdir()

    def start(self, wait=True):
        with (self.folder / "log").open("ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            command = list(map(str, self.command()))
            self.process = psutil.Popen(command, cwd=self.folder, user=self.user, **options)
        return self.wait() if wait else self

    def wait(self):
        def is_up():
            assert self.process.poll() is None, (self.folder / "log").read_text()[-3_000:]
            return self.answers()

        wait_for(is_up, type(self).__name__, every=0.2)
        return self

    def kill(self):
        if self.process and self.process.poll() is None:
            self.process.suspend()  # Or it might start another child meanwhile.
            family = [*self.process.children(recursive=True), self.process]
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(family, timeout=10)


class Postgres(Service):
    user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None

    def __init__(self, folder):
        super().__init__(folder)
        (self.port,) = free_ports(1)
        self.url = f"postgresql://barnraise@127.0.0.1:{self.port}"
        if self.user:
            shutil.chown(folder, self.user)
        options = ["-U", "barnraise", "-A", "trust", "-E", "UTF8", "--no-sync", "--locale", "C"]
        initdb = [program("initdb"), "-D", "data", *options]
        subprocess.run(initdb, cwd=folder, user=self.user, check=True, capture_output=True)

    def command(self):
        options = ["-h", "127.0.0.1", "-p", self.port, "-k", "", "-N", 300]
        return [program("postgres"), "-D", "data", *options]

    def answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(f"{self.url}/postgres"):
            return True


class Redis(Service):
    """It keeps nothing on disk, so killing it loses its data."""

    def __init__(self, folder):
        super().__init__(folder)
        (self.port,) = free_ports(1)
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def command(self):
        return [program("redis-server"), "--bind", "127.0.0.1", "--port", self.port, "--save", ""]

    def answers(self):
        with suppress(redis.ConnectionError), redis.from_url(self.url) as client:
            return client.ping()


class Storage(Service):
    def __init__(self, folder):
        super().__init__(folder)
        self.ports = free_ports(8)
        self.url = f"http://127.0.0.1:{self.ports[0]}"
        keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        identity = {"name": "tests", "credentials": keys, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.url,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            config=Config(retries={"total_max_attempts": 1}, read_timeout=5, proxies={}),
        )

    def command(self):
        parts = ("s3", "master", "volume", "filer")
        names = [f"-{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
        ports = [f"{name}={port}" for name, port in zip(names, self.ports, strict=True)]
        options = "-ip=127.0.0.1 -ip.bind=127.0.0.1 -dir=. -master.telemetry=false -s3"
        options += " -s3.config=s3.json -s3.port.iceberg=0 -master.volumeSizeLimitMB=256"
        return [program("weed"), "server", *options.split(), "-volume.max=100", *ports]

    def answers(self):
        with suppress(BotoCoreError, ClientError):
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket=BUCKET)
            return self.client.put_object(Bucket=BUCKET, Key="probe", Body=b"up" * 1_000)


class Services:
    def __init__(self, folder):
        self.postgres = Postgres(folder / "postgres")
        self.redis, self.storage = Redis(folder / "redis"), Storage(folder / "storage")
        self.all = [self.storage, self.postgres, self.redis]

    @property
    def addresses(self):
        return {name: getattr(self, name).url for name in ("postgres", "redis", "storage")}


@contextmanager
def running():
    with tempfile.TemporaryDirectory(prefix="barnraise-services-") as name, ExitStack() as stack:
        Path(name).chmod(0o755)  # PostgreSQL may run as another user.
        services = Services(Path(name))
        for service in services.all:
            stack.callback(service.kill)
            service.start(wait=False)
        for service in services.all:
            service.wait()
        yield services


def shared():
    """The addresses of the services that this process was started beside, if it was."""
    return json.loads(os.environ.get(VARIABLE, "null"))


def new_site(addresses):
    """The variables of a site that has an empty database, and a part of the bucket, to itself."""
    name = f"site_{uuid.uuid4().hex[:12]}"
    with psycopg.connect(f"{addresses['postgres']}/postgres", autocommit=True) as connection:
        connection.execute(f"create database {name}")
    return {
        "BARNRAISE_DATABASE_URL": f"{addresses['postgres']}/{name}",
        "BARNRAISE_REDIS_URL": addresses["redis"],
        "BARNRAISE_S3_ENDPOINT": addresses["storage"],
        "BARNRAISE_S3_BUCKET": f"{BUCKET}/{name}",
        "BARNRAISE_S3_ACCESS_KEY": ACCESS_KEY,
        "BARNRAISE_S3_SECRET_KEY": SECRET_KEY,
        "BARNRAISE_SECRET_KEY": f"The key of {name}, which is as long as Django would have it be.",
    }


def main(command):
    if lacking := missing():
        print(
            f"Production's tests need {', '.join(lacking)}. See `make services`.", file=sys.stderr
        )
        return int(bool(os.environ.get("CI")))
    with running() as services:
        environment = os.environ | {VARIABLE: json.dumps(services.addresses)}
        return subprocess.run(command, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
