"""A real S3 server on loopback: MinIO, with one bucket, `sweeps`."""

import os
import shutil
import subprocess
from contextlib import closing
from http.client import HTTPConnection

from tests.support.processes import end, free_port, listening, wait_until

WHY_NOT = None if shutil.which("minio") else "needs minio, such as conda-forge's minio-server"


class S3Server:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        (folder / "sweeps").mkdir(parents=True)
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": "not-a-real-secret",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def __enter__(self):
        settings = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": "not-a-real-secret"}
        settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
        command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{self.port}", self.folder]
        self.process = subprocess.Popen(
            command, env=os.environ | settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        wait_until(self._is_ready, 60)
        return self

    def __exit__(self, *_):
        end(self.process)

    def _is_ready(self):
        if not listening(self.port):
            return False
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
