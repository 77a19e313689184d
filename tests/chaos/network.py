"""Hosts that are network namespaces, on a bridge in the test's own namespace."""

import os
import subprocess

from cluster import wait_for

SUBNET = "10.0.0"


def shell(*command):
    done = subprocess.run(command, check=False, capture_output=True, text=True)
    assert done.returncode == 0, f"{' '.join(command)}: {done.stderr}"


class Network:
    def __init__(self, hosts):
        has_address = subprocess.check_output(["ip", "-brief", "-4", "address"], text=True)
        assert not has_address.strip(), "this is not a namespace of its own: run ./x chaos"
        self.addresses = {host: f"{SUBNET}.{number}" for number, host in enumerate(hosts, 10)}
        self.holders, self.blocked = {}, []

    def __enter__(self):
        shell("ip", "link", "set", "lo", "up")
        shell("ip", "link", "add", "hub", "up", "type", "bridge")
        shell("ip", "address", "add", f"{SUBNET}.1/24", "dev", "hub")
        for host in self.addresses:
            self.add(host)
        return self

    def __exit__(self, *_):
        for host, holder in self.holders.items():
            shell("ip", "link", "delete", host)
            holder.communicate()
        shell("ip", "link", "delete", "hub")
        shell("ip", "address", "flush", "dev", "lo")
        shell("ip", "link", "set", "lo", "down")

    def add(self, host):
        # It keeps the namespace while the host's own process is down, and ends with its input.
        holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
        self.holders[host] = holder
        ours, theirs = "/proc/self/ns/net", f"/proc/{holder.pid}/ns/net"
        wait_for("a namespace", lambda: os.readlink(theirs) != os.readlink(ours))
        peer = ["peer", "name", "eth0", "netns", str(holder.pid)]
        shell("ip", "link", "add", host, "up", "master", "hub", "type", "veth", *peer)
        self.ip(host, "link", "set", "lo", "up")
        self.ip(host, "address", "add", f"{self.addresses[host]}/24", "dev", "eth0")
        self.ip(host, "link", "set", "eth0", "up")

    def inside(self, host):
        """What goes before a command that is to run on the host."""
        return ["nsenter", f"--net=/proc/{self.holders[host].pid}/ns/net"]

    def ip(self, host, *arguments):
        shell(*self.inside(host), "ip", *arguments)

    def part(self, host, others):
        """Drops all between them without a word. The test itself still reaches every host."""
        for other in set(others) - {host}:
            for near, far in (host, other), (other, host):
                nobody = ["lladdr", "02:00:00:00:00:00", "dev", "eth0"]
                self.ip(near, "neighbour", "replace", self.addresses[far], *nobody)
                self.blocked.append((near, far))

    def mend(self):
        while self.blocked:
            near, far = self.blocked.pop()
            self.ip(near, "neighbour", "delete", self.addresses[far], "dev", "eth0")
