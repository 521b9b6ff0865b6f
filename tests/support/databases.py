"""Real database servers and an S3 server. Each can be killed and started again on its data."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import sqlalchemy as sa

from support.services import Server, is_listening, program

IS_ROOT = os.geteuid() == 0


class DatabaseServer(Server):
    url = ""  # Without a database.

    def new_database(self):
        """The URL of an empty database, as a user would give it to `-o`."""
        return f"{self.url}/db_{uuid4().hex[:12]}"


def query(url, statement):
    """Run one SQL statement on the database of an `-o` URL. Returns its rows as dicts."""
    drivers = {"mysql": "mysql+pymysql", "postgresql": "postgresql+psycopg", "sqlite": "sqlite"}
    address = sa.make_url(url)
    address = address.set(drivername=drivers[address.drivername], query={})
    engine = sa.create_engine(address, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
    with engine.connect().execution_options(no_parameters=True) as connection:
        result = connection.exec_driver_sql(statement)
        return [dict(row) for row in result.mappings()] if result.returns_rows else []


class SqlServer(DatabaseServer):
    admin_url = ""

    def new_database(self):
        url = super().new_database()
        query(self.admin_url, f"CREATE DATABASE {url.rpartition('/')[2]}")
        return url

    def is_ready(self):
        with suppress(sa.exc.DBAPIError):
            return is_listening(self.port) and query(self.admin_url, "SELECT 1")


class PostgresServer(SqlServer):
    def __init__(self, folder):
        super().__init__(folder)
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}"
        self.admin_url = f"{self.url}/postgres"
        # PostgreSQL refuses to run as root, and another user cannot enter pytest's folders.
        self._data, user = tempfile.mkdtemp(prefix="fetchman2-postgres-"), []
        if IS_ROOT:
            shutil.chown(self._data, "nobody")
            user = [program("setpriv"), "--reuid=nobody", "--regid=65534", "--clear-groups"]
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
        postgres = debian[-1] if debian else Path(program("postgres"))
        create = [*user, postgres.with_name("initdb"), "-D", self._data, "-U", "postgres"]
        create += ["-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(create, check=True, capture_output=True, cwd=self._data)
        self.command = [*user, postgres, "-D", self._data, "-h", "127.0.0.1", "-p", self.port]
        self.command += ["-k", ""]

    def stop(self):
        self.process.send_signal(signal.SIGINT)  # SIGTERM would wait for every client.
        self.process.wait()

    def kill(self):
        self.process.send_signal(signal.SIGQUIT)  # A crash that takes its children along.
        self.process.wait()

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._data)


class MariaDbServer(SqlServer):
    """With the worst defaults that users meet: latin1, and no strict mode."""

    def __init__(self, folder):
        super().__init__(folder)
        self.url = f"mysql://root@127.0.0.1:{self.port}"
        self.admin_url = f"{self.url}/mysql"
        options = ["--no-defaults", f"--datadir={self.folder.resolve() / 'data'}"]
        options += ["--innodb-log-file-size=32M", *(["--user=root"] if IS_ROOT else [])]
        create = [program("mariadb-install-db"), *options, "--skip-test-db"]
        create += ["--auth-root-authentication-method=normal", "--skip-name-resolve"]
        subprocess.run(create, check=True, capture_output=True)
        self.command = [program("mariadbd"), *options, "--bind-address=127.0.0.1"]
        self.command += [f"--port={self.port}", "--socket=socket", "--skip-name-resolve"]
        self.command += ["--character-set-server=latin1", "--sql-mode="]


class MysqlServer(SqlServer):
    """MySQL 8 as it comes, whose default login needs RSA. `url` is a user's with a password."""

    def __init__(self, folder):
        super().__init__(folder)
        self.url = f"mysql://user:secret@127.0.0.1:{self.port}"
        self.admin_url = f"mysql://root@127.0.0.1:{self.port}/mysql"
        # Debian's MariaDB also answers to `mysqld`, but has no ibd2sdi.
        mysqld = Path(program("ibd2sdi")).with_name("mysqld")
        options = ["--no-defaults", f"--datadir={self.folder.resolve() / 'data'}"]
        options += ["--innodb-redo-log-capacity=8M", *(["--user=root"] if IS_ROOT else [])]
        users = self.folder.resolve() / "users.sql"
        users.write_text("CREATE USER user IDENTIFIED BY 'secret';\nGRANT ALL ON *.* TO user;\n")
        create = [mysqld, *options, "--initialize-insecure", f"--init-file={users}"]
        create += ["--innodb-flush-method=nosync", "--innodb-doublewrite=OFF", "--skip-log-bin"]
        subprocess.run(create, check=True, capture_output=True)
        self.command = [mysqld, *options, "--bind-address=127.0.0.1", f"--port={self.port}"]
        self.command += ["--socket=socket", "--mysqlx=OFF", "--performance-schema=OFF"]


class MongoServer(DatabaseServer):
    def __init__(self, folder):
        super().__init__(folder)
        self.url = f"mongodb://127.0.0.1:{self.port}"
        self.command = [program("mongod"), "--dbpath", ".", "--bind_ip", "127.0.0.1"]
        self.command += ["--port", self.port, "--nounixsocket", "--wiredTigerCacheSizeGB", "0.25"]


class S3Server(Server):
    """moto, which also answers for other AWS services. It keeps its data in memory only.

    Put `environment` into os.environ, and every AWS client comes here and nowhere else.
    """

    def __init__(self, folder):
        super().__init__(folder)
        self.url = f"http://127.0.0.1:{self.port}"
        self.command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", self.port]
        self.environment = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def client(self, service="s3"):
        import boto3

        return boto3.Session("testing", "testing", region_name="us-east-1").client(
            service, endpoint_url=self.url
        )

    def new_bucket(self):
        name = f"bucket-{uuid4().hex[:12]}"
        self.client().create_bucket(Bucket=name)
        return name
