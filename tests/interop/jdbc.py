"""The stock JDBC driver in a JVM of its own, whose objects Py4J lets a test call."""

import subprocess
from urllib.parse import urlencode

from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway
from pyspark import SparkContext
from pyspark.errors.exceptions import captured
from server import PASSWORDS


def convert_only_sparks(error, convert=captured.convert_exception):
    """PySpark hooks all of Py4J, and would look for the driver's exceptions in its own JVM."""
    if error._gateway_client is SparkContext._gateway._gateway_client:
        return convert(error)
    return captured.UnknownException(desc="", stackTrace="")


captured.convert_exception = convert_only_sparks


class Jvm:
    def __init__(self, jar):
        self.jar = jar

    def __enter__(self):
        port, token, self.process = launch_gateway(
            classpath=str(self.jar),
            javaopts=["--add-opens=java.base/java.nio=ALL-UNNAMED", "-XX:TieredStopAtLevel=1"],
            die_on_exit=True,
            enable_auth=True,
            return_proc=True,
            redirect_stderr=subprocess.DEVNULL,
        )
        self.gateway = JavaGateway(
            gateway_parameters=GatewayParameters(port=port, auth_token=token)
        )
        self.java = self.gateway.jvm.java
        return self

    def __exit__(self, *_):
        self.gateway.close()
        self.process.kill()
        self.process.wait()

    def connect(self, server, user="admin", **options):
        """`user` counts only on a server that has users."""
        if server.ca_file:
            options |= {"tlsRootCerts": server.ca_file, "useSystemTrustStore": "false"}
        else:
            options["useEncryption"] = "false"
        login = self.java.util.Properties()
        if server.user and user:
            login.setProperty("user", user)
            login.setProperty("password", options.pop("password", PASSWORDS[user]))
        url = f"jdbc:arrow-flight-sql://127.0.0.1:{server.port}?{urlencode(options)}"
        return self.java.sql.DriverManager.getConnection(url, login)


def rows(result, *columns):
    """The rows of a `ResultSet` as text: the named columns, or all."""
    columns = columns or range(1, result.getMetaData().getColumnCount() + 1)
    found = []
    while result.next():
        found.append(tuple(result.getString(column) for column in columns))
    result.close()
    return found


def run(connection, sql):
    """A query's rows, or a write's count."""
    statement = connection.createStatement()
    has_rows = statement.execute(sql)
    outcome = rows(statement.getResultSet()) if has_rows else statement.getUpdateCount()
    statement.close()
    return outcome
