"""Flight SQL on bare pyarrow, for a client that keeps neither cookies nor tokens."""

from pyarrow import flight


def field(number, content):
    """A length-delimited field of a protobuf message."""
    length, prefix = len(content), b""
    while length >= 128:
        prefix, length = prefix + bytes([length % 128 + 128]), length // 128
    return bytes([number * 8 + 2]) + prefix + bytes([length]) + content


class RawClient:
    def __init__(self, server, port=None, **headers):
        url = server.url.replace(str(server.port), str(port or server.port))
        trust = {"tls_root_certs": server.ca_file.read_bytes()} if server.ca_file else {}
        settings = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        self.flight = flight.connect(url, generic_options=settings, **trust)
        self.options = flight.FlightCallOptions(
            headers=[(name.encode(), value.encode()) for name, value in headers.items()]
        )

    def info(self, sql):
        kind = b"type.googleapis.com/arrow.flight.protocol.sql.CommandStatementQuery"
        command = field(1, kind) + field(2, field(1, sql.encode()))
        descriptor = flight.FlightDescriptor.for_command(command)
        return self.flight.get_flight_info(descriptor, self.options)

    def fetch(self, ticket):
        return self.flight.do_get(ticket, self.options).read_all()

    def run(self, sql):
        return self.fetch(self.info(sql).endpoints[0].ticket)
