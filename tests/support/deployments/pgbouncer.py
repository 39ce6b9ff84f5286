import os
import shutil
import subprocess

from tests.support.deployments.base import HOST, Deployment
from tests.support.deployments.postgres import USER
from tests.support.servers import accepts_connections, wait_until


class PgBouncer(Deployment):
    """A pooler in transaction mode, which gives each transaction the session that has been idle for longest."""

    def __init__(self, folder, postgres):
        super().__init__(folder)
        self.postgres = postgres

    def deploy(self):
        self.port = self.reserve_port()
        settings = self.folder / "pgbouncer.ini"
        settings.write_text(
            f"[databases]\n* = host={HOST} port={self.postgres.port} user={USER}\n"
            f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\nmin_pool_size = 4\n"
        )
        program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
        # It refuses to stay root.
        account = ["--user", "nobody"] if os.geteuid() == 0 else []
        process = self.stack.enter_context(subprocess.Popen([program, "--quiet", *account, settings]))
        self.stack.callback(process.kill)
        wait_until(lambda: accepts_connections(self.port), 30)

    def in_front_of(self, url):
        return url.replace(f":{self.postgres.port}/", f":{self.port}/")
