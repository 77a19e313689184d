"""What the tests of all sources do."""

from server import SecureCluster, wait_for


def with_(options):
    given = ", ".join(f"{name} = '{value}'" for name, value in options.items())
    return f"WITH ({given})" if given else ""


def status(server, source):
    return next(row for row in server.query("SHOW SOURCES").to_pylist() if row["name"] == source)


def await_status(server, source, state, error=""):
    def has_it():
        row = status(server, source)
        return row["state"] == state and error in (row["error"] or "") and row

    try:
        return wait_for(f"{source} to be {state}", has_it)
    except AssertionError as failure:
        raise AssertionError(status(server, source)) from failure


def kill_grebe(server):
    if not isinstance(server, SecureCluster):
        server.restart()
        return
    coordinators = [server.leader, server.standby]
    [leader] = wait_for(
        "a leader",
        lambda: [it for it in coordinators if "\ngrebe_leader 1" in server.metrics_of(it)],
    )
    leader.kill()
    server.connection.close()
    server.use(next(it for it in coordinators if it is not leader))
    leader.launch()
