"""A real Kafka broker on loopback, and a stand-in for a schema registry."""

import base64
import http.server
import io
import json
import os
import subprocess
import threading
import uuid

import fastavro
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewTopic
from server import free_port, wait_for, write_certificates

USER, PASSWORD = "ann", "kafka-sesame"
SETTINGS = """
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:{port},SASL_SSL://127.0.0.1:{secure},CONTROLLER://127.0.0.1:{controller}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
log.dirs={folder}/log
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
broker.session.timeout.ms=3000
broker.heartbeat.interval.ms=500
ssl.keystore.type=PEM
ssl.keystore.location={folder}/keystore.pem
sasl.enabled.mechanisms=SCRAM-SHA-512
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=\
    org.apache.kafka.common.security.scram.ScramLoginModule required;
"""


class Broker:
    def __init__(self, jars, folder):
        port, secure, controller = free_port(), free_port(), free_port()
        self.address, self.secure_address = f"127.0.0.1:{port}", f"127.0.0.1:{secure}"
        self.folder, self.settings = folder, folder / "server.properties"
        self.java = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", f"{jars}/*"]
        self.client = {"bootstrap.servers": self.address, "log_level": 0}
        self.authority, certificate, key = write_certificates(folder)
        (folder / "keystore.pem").write_text(key.read_text() + certificate.read_text())
        ports = {"port": port, "secure": secure, "controller": controller}
        self.settings.write_text(SETTINGS.format(folder=folder, **ports))

    def __enter__(self):
        cluster = base64.urlsafe_b64encode(b"\0" + os.urandom(15)).decode().rstrip("=")
        login = f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"
        tool = ["kafka.tools.StorageTool", "format", "-t", cluster, "-c", self.settings]
        subprocess.run([*self.java, *tool, "--add-scram", login], check=True, capture_output=True)
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with (self.folder / "broker.log").open("ab") as log:
            command = [*self.java, "kafka.Kafka", self.settings]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        self.admin = AdminClient(self.client)

        def answers():
            try:
                return self.admin.list_topics(timeout=1).brokers
            except KafkaException:
                return False

        wait_for("the broker", answers)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def topic(self, partitions=1):
        name = f"topic-{uuid.uuid4().hex[:8]}"
        self.admin.create_topics([NewTopic(name, partitions)])[name].result()
        wait_for("the topic", lambda: self.admin.list_topics(name).topics[name].partitions)
        return name

    def producer(self, **settings):
        return Producer(self.client | {"enable.idempotence": True} | settings)

    def send(self, topic, *messages, partition=0):
        """Each is a value, or a key and a value. What is not bytes or None goes as JSON."""
        producer = Producer(self.client)
        for message in messages:
            key, value = map(encoded, message if isinstance(message, tuple) else (None, message))
            producer.produce(topic, value, key, partition=partition)
        assert producer.flush(60) == 0


def encoded(value):
    return value if value is None or isinstance(value, bytes) else json.dumps(value).encode()


class Registry(http.server.ThreadingHTTPServer):
    """Answers the two requests that a consumer makes. A schema's subject is its id."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RegistryHandler)
        self.url, self.schemas = f"http://127.0.0.1:{self.server_port}", []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def register(self, schema, references=()):
        """Gives a function that encodes a record."""
        named = {name: kind for it in references for name, kind in it.named.items()}
        parsed, number = fastavro.parse_schema(schema, named), len(self.schemas)
        listed = [{"name": "", "subject": str(it.number), "version": 1} for it in references]
        self.schemas.append({"schema": json.dumps(schema), "references": listed})

        def encode(record):
            out = io.BytesIO()
            fastavro.schemaless_writer(out, parsed, record)
            return b"\0" + number.to_bytes(4, "big") + out.getvalue()

        encode.number, encode.named = number, named
        return encode


class RegistryHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        parts = self.path.split("/")
        number = int(parts[3] if parts[1] == "schemas" else parts[2])
        is_known = number < len(self.server.schemas)
        self.send_response(200 if is_known else 404)
        self.end_headers()
        self.wfile.write(
            encoded(self.server.schemas[number] if is_known else {"error_code": 40403})
        )

    def log_message(self, *_):
        pass
